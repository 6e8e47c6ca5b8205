// The server formats times, so it needs the viewer's zone.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `agentops_zone=${zone}; path=/; max-age=31536000; samesite=lax`;

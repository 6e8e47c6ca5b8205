// The server formats times, so it needs the viewer's zone.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `agentops_zone=${zone}; path=/; max-age=31536000; samesite=lax`;

// A search with times must mean the same to whoever gets its address, so that has to name their zone.
const address = document.querySelector("[data-address]")?.dataset.address;
const url = new URL(location);
if (address && new URLSearchParams(address).has("zone") && !url.searchParams.has("zone")) {
  url.searchParams.set("zone", new URLSearchParams(address).get("zone"));
  history.replaceState(null, "", url);
}

// The socket names what changed. The page then fetches itself again, and htmx swaps in the
// regions marked hx-swap-oob.

import { carry } from "./drafts.js";

const MIN_GAP_MS = 400;
// Announcements may be lost, and some changes, such as a worker's death, have none.
const POLL_MS = 10000;
const BUSY_POLL_MS = 1500;
const RECONNECT_MS = 1000;

const refresher = document.getElementById("refresher");
const indicator = document.getElementById("connection");
const topics = new Set(["kill_switch", "approval", "alert", "user", "deputy", "breaker", "policy", ...refresher.dataset.topics.split(" ")]);

// A region with a form has a version, so that what someone is typing is not swapped away.
const contentOf = (region) => region.dataset.version ?? region.innerHTML;
const regions = document.querySelectorAll("[hx-swap-oob]");
const shown = new Map([...regions].map((region) => [region.id, contentOf(region)]));

let planned = null;
let socket = null;
let fetched = true;
let refreshedAt = 0;
const afterSwap = new Map();

// Rows must not move while someone is choosing among them.
const isChoosing = (region) => region.querySelector("input[form=bulk]:checked");

function refresh() {
  planned ??= setTimeout(() => {
    planned = null;
    refreshedAt = performance.now();
    htmx.trigger(refresher, "refresh");
  }, refreshedAt + MIN_GAP_MS - performance.now());
}

function showConnection() {
  const live = fetched && socket.readyState === WebSocket.OPEN;
  indicator.dataset.state = live ? "live" : "lost";
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/live/`);
  socket.onopen = () => {
    showConnection();
    refresh();
  };
  socket.onmessage = ({ data }) => {
    if (JSON.parse(data).some((topic) => topics.has(topic))) refresh();
  };
  socket.onclose = () => {
    // It may have been closed because the user has lost a role, which only the page can say.
    refresh();
    showConnection();
    setTimeout(connect, RECONNECT_MS);
  };
}

refresher.addEventListener("htmx:configRequest", ({ detail }) => {
  const steady = document.querySelector("[data-refresh]");
  // A page that cannot be fetched again, such as an error, gets its banners from another.
  detail.path = refresher.dataset.source || location.pathname + (steady?.dataset.refresh ?? location.search);
});

refresher.addEventListener("htmx:afterRequest", ({ detail }) => {
  fetched = detail.xhr.status > 0 && detail.xhr.status < 500;
  showConnection();
});

document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const old = detail.target;
  const fresh = detail.fragment.firstElementChild;
  const content = contentOf(fresh);
  detail.shouldSwap = content !== shown.get(old.id) && !isChoosing(old);
  // A click is lost if what was pressed is gone by the time it is let go.
  if (detail.shouldSwap && old.matches(":active")) {
    detail.shouldSwap = false;
    refresh();
  }
  if (!detail.shouldSwap) return;
  shown.set(old.id, content);
  // What the reader opened or closed stays so. htmx itself restores focus by id.
  for (const details of old.querySelectorAll("details[data-chosen]")) {
    const twin = fresh.querySelector(`#${CSS.escape(details.id)}`);
    twin?.toggleAttribute("open", details.open);
    twin?.toggleAttribute("data-chosen", true);
  }
  afterSwap.set(old.id, carry(old));
  if (fresh.dataset.icon) document.querySelector("link[rel=icon]").href = fresh.dataset.icon;
});

document.addEventListener("htmx:oobAfterSwap", () => {
  for (const [id, restore] of afterSwap) restore(document.getElementById(id));
  afterSwap.clear();
});

document.addEventListener("change", ({ target }) => {
  if (target.type === "checkbox") refresh();
});

document.addEventListener("click", ({ target }) => {
  target.closest("details[id] > summary")?.parentElement.toggleAttribute("data-chosen", true);
});

// Otherwise Back and Reload would offer to post the form again, or fail with a browser's error.
if ("posted" in refresher.dataset) history.replaceState(null, "", location.href);

connect();
setInterval(refresh, POLL_MS);
// Work whose progress has no announcements, such as a verification.
setInterval(() => document.querySelector("[data-busy]") && refresh(), BUSY_POLL_MS);

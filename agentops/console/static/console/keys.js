const isTyping = (element) => element.matches("textarea, select, input:not([type=checkbox], [type=radio])");

function move(step) {
  const rows = [...document.querySelectorAll("main :is(.rows tbody tr, .entry)")]
    .filter((row) => row.checkVisibility() && row.querySelector("a, summary"));
  const at = rows.findLastIndex((row) => row.contains(document.activeElement));
  rows[Math.max(at + step, 0)]?.querySelector("a, summary").focus();
}

function search() {
  const box = document.querySelector("input[type=search]");
  if (box) box.select(), box.focus();
  else location.assign(document.querySelector("nav a[href='/audit/']") ? "/audit/#q" : "/tasks/#q");
}

const KEYS = {
  "/": search,
  "?": () => document.getElementById("keys").togglePopover(),
  j: () => move(1),
  k: () => move(-1),
  c: () => document.querySelector("#panel textarea")?.focus(),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.form) {
    event.preventDefault();
    const button = target.matches("button") ? target : [...target.form.elements].find((each) => each.type === "submit");
    if (!event.repeat) button?.click();
  } else if (KEYS[key] && !(isTyping(target) || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    KEYS[key]();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  // Without https there is no clipboard to write to.
  await (navigator.clipboard?.writeText(target.dataset.copy) ?? prompt("Copy it:", target.dataset.copy));
  target.classList.add("copied");
  setTimeout(() => target.classList.remove("copied"), 1500);
});

document.addEventListener("change", ({ target }) => {
  const boxes = [...document.querySelectorAll("input[form=bulk]")];
  if (target.id === "select-all") for (const box of boxes) box.checked = target.checked;
  const count = document.getElementById("selected");
  if (count) count.textContent = `${boxes.filter((box) => box.checked).length} selected. Updates are paused.`;
});

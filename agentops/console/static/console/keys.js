// The keys that `?` lists. None of them decides anything by itself.

const isTyping = (element) => element.matches("textarea, select, input:not([type=checkbox], [type=radio])");
const firstVisible = (selector, within = document) =>
  [...within.querySelectorAll(selector)].find((element) => element.checkVisibility());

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

// On a request the focus goes to the group, and not to a button, or `a` and Enter would decide.
function goToButtons() {
  const group = firstVisible("main [data-buttons]");
  (group?.hasAttribute("tabindex") ? group : group && firstVisible("button", group))?.focus();
}

const KEYS = {
  "/": search,
  "?": () => document.getElementById("keys").togglePopover(),
  j: () => move(1),
  k: () => move(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("input[form=bulk]")?.click(),
  X: () => document.getElementById("select-all")?.click(),
  a: goToButtons,
  c: () => {
    const comment = document.getElementById("comment");
    comment?.closest("details")?.toggleAttribute("open", true);
    comment?.focus();
  },
  n: () => document.querySelector("a[rel=next]")?.click(),
};

// Ctrl-Enter never chooses among outcomes. It presses a form's only button, or the one that is marked.
function submitFrom(field) {
  if (field.matches("button")) return field.click();
  // A part that folds out, such as an edit, has its own button.
  const part = field.closest("details, form") ?? field.form;
  const buttons = [...part.querySelectorAll("button:not([type=button], [hidden])")]
    .filter((button) => button.closest("details, form") === part);
  const button = buttons.length === 1 ? buttons[0] : buttons.find((each) => "shortcut" in each.dataset);
  if (button) button.click();
  else firstVisible("[data-buttons][tabindex]", part)?.focus();
}

// Safari ends a composition before it reports the key that ended it, and marks that key with 229.
const isComposing = (event) => event.isComposing || event.keyCode === 229;

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (isComposing(event)) {
    // This Enter picks a word in an input method, and must not also send the form.
    if (key === "Enter" && target.matches("input")) event.preventDefault();
    return;
  }
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.form) {
    event.preventDefault();
    if (!event.repeat) submitFrom(target);
  } else if (KEYS[key] && !isTyping(target) && !hasModifier) {
    event.preventDefault();
    KEYS[key]();
  }
});

// What someone has typed outlives the region that it was typed in, a reload, and a new sign-in.

import { texts } from "./texts.js";

const FIELDS = "textarea, input:is(:not([type]), [type=text], [type=date], [type=datetime-local])";
const typedIn = (region) =>
  [...region.querySelectorAll(FIELDS)].filter((field) => field.value !== field.defaultValue);
const nameOf = (field) => field.dataset.draft ?? `${field.form.getAttribute("id")} ${field.name}`;
const fieldNamed = (name, region) =>
  [...region.querySelectorAll(FIELDS)].find((field) => nameOf(field) === name);

function fill(field, value) {
  field.value = value;
  field.closest("details")?.toggleAttribute("open", true);
  field.closest("[popover]")?.togglePopover(true);
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

// Returns what is to be done once the fresh region is in the page.
export function carry(old) {
  const drafts = typedIn(old).map((field) => [nameOf(field), field.value, field === document.activeElement]);
  const open = old.querySelector(":popover-open")?.getAttribute("id");
  return (fresh) => {
    for (const [name, value, hadFocus] of drafts) {
      const field = fieldNamed(name, fresh) ?? keep(name, fresh);
      field.value = value;
      field.closest("details")?.toggleAttribute("open", true);
      if (hadFocus) queueMicrotask(() => field.focus());
    }
    document.getElementById(open)?.togglePopover(true);
  };
}

// The field is gone, as when someone else has decided. Its text stays in view, to be copied.
function keep(name, region) {
  const label = Object.assign(document.createElement("label"), { className: "more", textContent: texts.keptDraft });
  const field = label.appendChild(document.createElement("textarea"));
  field.dataset.draft = name;
  region.append(label);
  return field;
}

// An edit comes back only while the request's digest is the one that it was typed under.
const FORMS = "form[method=post][id]";
const keyOf = (field) =>
  [location.pathname, location.search, nameOf(field), field.name.startsWith("args.") ? field.form.elements.digest.value : ""].join(" ");

let isSubmitted = false;
let isDiscarded = false;
document.addEventListener("submit", () => (isSubmitted = true));
document.addEventListener("click", ({ target }) => (isDiscarded = Boolean(target.closest("#discard"))));

addEventListener("pagehide", () => {
  for (const field of isSubmitted ? [] : typedIn(document)) {
    // A dialog that was closed has been given up.
    const isGivenUp = field.closest("[popover]:not(:popover-open)") || (isDiscarded && field.closest("#edit"));
    if ((field.dataset.draft || field.closest(FORMS)) && !isGivenUp) sessionStorage.setItem(keyOf(field), field.value);
  }
});

for (const field of document.querySelectorAll(`${FORMS} :is(${FIELDS})`)) {
  const draft = sessionStorage.getItem(keyOf(field));
  sessionStorage.removeItem(keyOf(field));
  if (draft !== null) fill(field, draft);
}

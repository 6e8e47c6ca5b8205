// What someone has typed outlives the region that it was typed in.

const typedIn = (region) =>
  [...region.querySelectorAll("textarea, input:not([type])")].filter((field) => field.value !== field.defaultValue);
// A form with several has them in the same order each time.
const nameOf = (field, region) =>
  field.dataset.draft ?? `${field.form.id} ${field.name} ${[...region.querySelectorAll(`[name="${field.name}"]`)].filter((each) => each.form.id === field.form.id).indexOf(field)}`;
const fieldNamed = (name, region) =>
  [...region.querySelectorAll("form [name]")].find((field) => nameOf(field, region) === name);

// Returns what is to be done once the fresh region is in the page.
export function carry(old) {
  const drafts = typedIn(old).map((field) => [nameOf(field, old), field.value, field === document.activeElement]);
  const open = old.querySelector(":popover-open")?.id;
  return (fresh) => {
    document.getElementById(open)?.togglePopover(true);
    for (const [name, value, hadFocus] of drafts) {
      const field = fieldNamed(name, fresh) ?? keep(name, fresh);
      field.value = value;
      if (hadFocus) field.focus();
    }
  };
}

function keep(name, region) {
  const label = Object.assign(document.createElement("label"), { className: "more", textContent: "What you were typing" });
  const field = label.appendChild(document.createElement("textarea"));
  field.dataset.draft = name;
  region.append(label);
  return field;
}

// It also outlives a reload or a new sign-in. An edit does not, since the arguments may have changed.
const regions = () => document.querySelectorAll("[data-version]");
const keyOf = (field, region) => `${location.pathname} ${nameOf(field, region)}`;
let isSubmitted = false;
document.addEventListener("submit", () => (isSubmitted = true));

addEventListener("pagehide", () => {
  for (const region of isSubmitted ? [] : regions()) {
    for (const field of typedIn(region)) {
      if (!keyOf(field, region).includes(" args.")) sessionStorage.setItem(keyOf(field, region), field.value);
    }
  }
});

for (const region of regions()) {
  for (const field of region.querySelectorAll("form textarea")) {
    field.value ||= sessionStorage.getItem(keyOf(field, region)) ?? "";
    sessionStorage.removeItem(keyOf(field, region));
  }
}

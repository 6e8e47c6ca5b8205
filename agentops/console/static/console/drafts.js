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
      const field = fieldNamed(name, fresh) ?? keep(name, fresh, value);
      field.value = value;
      if (hadFocus) field.focus();
    }
  };
}

function keep(name, region, value) {
  const label = Object.assign(document.createElement("label"), { className: "more", textContent: "What you were typing" });
  const field = label.appendChild(document.createElement("textarea"));
  field.dataset.draft = name;
  region.append(label);
  // For when its form is shown again. An edit is left out, since the arguments may have changed.
  const store = () => name.includes(" args.") || sessionStorage.setItem(`${location.pathname} ${name}`, field.value);
  field.value = value;
  store();
  field.addEventListener("input", store);
  return field;
}

for (const region of document.querySelectorAll("[data-version]")) {
  for (const field of region.querySelectorAll("form textarea")) {
    const key = `${location.pathname} ${nameOf(field, region)}`;
    field.value ||= sessionStorage.getItem(key) ?? "";
    sessionStorage.removeItem(key);
  }
}

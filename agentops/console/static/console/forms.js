// Conveniences for the forms. The server checks the same things, for a browser without scripts.

import { texts } from "./texts.js";

// Approve waits while an edit is unsaved. After a refused edit, the fields start out changed.
function isEdited(edit) {
  const differs = (field) => {
    if (field.type === "radio") return field.checked !== field.defaultChecked;
    if (field.options) return [...field.options].some((option) => option.defaultSelected && !option.selected);
    // A browser leaves out seconds that are zero.
    return field.value !== field.defaultValue && !(field.type === "datetime-local" && `${field.value}:00` === field.defaultValue);
  };
  return "unsaved" in edit.dataset || [...edit.querySelectorAll("[name^='args.']")].some(differs);
}

function showUnsavedEdit() {
  const edit = document.getElementById("edit");
  if (!edit) return;
  const isUnsaved = isEdited(edit);
  document.getElementById("approve").disabled = isUnsaved;
  document.getElementById("unsaved").hidden = !isUnsaved;
  document.getElementById("shortcut")?.toggleAttribute("hidden", isUnsaved);
  edit.querySelector("button").classList.toggle("primary", isUnsaved);
}

document.addEventListener("input", ({ target }) => {
  showUnsavedEdit();
  const ownAnswer = document.getElementById("own-answer");
  if (ownAnswer && target.closest("#own-value")) ownAnswer.checked = true;
});
addEventListener("pageshow", showUnsavedEdit);
showUnsavedEdit();

document.addEventListener("change", ({ target }) => {
  const boxes = [...document.querySelectorAll("input[form=bulk]")];
  if (target.id === "select-all") for (const box of boxes) box.checked = target.checked;
  const count = document.getElementById("selected");
  if (count) count.textContent = texts.rowsSelected.replace("{count}", boxes.filter((box) => box.checked).length);
});

// The server would refuse the whole form, and what was typed with it.
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.maxBytes) return;
  const inputs = [...target.form.querySelectorAll("[data-max-bytes]")];
  const total = inputs.flatMap((input) => [...input.files]).reduce((sum, file) => sum + file.size, 0);
  for (const input of inputs) input.setCustomValidity("");
  if (total > target.dataset.maxBytes) target.setCustomValidity(texts.filesTooLarge);
  target.reportValidity();
});

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  // Without https there is no clipboard to write to.
  await (navigator.clipboard?.writeText(target.dataset.copy) ?? prompt(texts.copyByHand, target.dataset.copy));
  target.dataset.copied = texts.copied;
  target.classList.add("copied");
  setTimeout(() => target.classList.remove("copied"), 1500);
});

// A dialog that was not carried out opens again, and a refused form starts at its first mistake.
document.querySelector("[data-reopen]")?.popoverTargetElement?.togglePopover(true);
(document.querySelector("[aria-invalid=true]") ?? document.querySelector("#start:not(:has([autofocus])) .field :is(input, textarea, select)"))?.focus();

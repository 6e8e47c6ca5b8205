// A decision leads to the next request, whose button is in the same place. The second half of a
// double click must not land on it.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button[name=decision]")) event.preventDefault();
});

// The answer to a second submit would hide that of the first.
const RESEND_MS = 3000;
const sent = new WeakSet();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  if (sent.has(form)) event.preventDefault();
  sent.add(form);
  setTimeout(() => sent.delete(form), RESEND_MS);
});

// Enter on an option would submit its form, and no single key decides anything.
document.addEventListener("keydown", (event) => {
  const isAlone = event.key === "Enter" && !(event.ctrlKey || event.metaKey);
  if (isAlone && event.target.matches("#panel :is(input, select)")) event.preventDefault();
});

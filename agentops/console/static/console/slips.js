// Guards against a click or a key that was not meant.

// The second half of a double click may land on a page that the first half has opened.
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

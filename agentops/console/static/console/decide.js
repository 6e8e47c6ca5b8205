// A decision leads to the next request, whose button is in the same place. The second half of a
// double click must not land on it.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button[name=decision]")) event.preventDefault();
});

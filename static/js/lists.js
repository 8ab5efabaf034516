// Keys and small comforts for lists: j and k move among rows, Enter opens one, / searches, [ and ] turn pages.
function move(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : Math.max(0, Math.min(at + by, rows.length - 1))]?.focus();
}

const keys = {
  j: () => move(1),
  k: () => move(-1),
  "/": () => document.querySelector("[data-search], .top [type=search]")?.focus(),
  "]": () => document.querySelector("[rel=next]")?.click(),
  "[": () => document.querySelector("[rel=prev]")?.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), select, textarea")) return;
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});

document.addEventListener("change", (event) => {
  if ("submit" in event.target.dataset) event.target.form.requestSubmit();
});

// Empty fields stay out of the URL, which people paste to each other.
document.addEventListener("formdata", (event) => {
  if (event.target.method !== "get") return;
  for (const [name, value] of [...event.formData]) if (value === "") event.formData.delete(name);
}, true);

document.addEventListener("click", (event) => {
  if (event.target.closest("a, input") || String(getSelection())) return;
  event.target.closest(".episodes tbody tr")?.querySelector("[data-row]").click();
});

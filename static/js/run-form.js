// Shows only the fields that the chosen harness uses, and keeps the hidden ones out of the submission.
(() => {
  const harness = document.querySelector("#run-form [name=harness]");
  if (!harness) return;
  const update = () => {
    for (const part of document.querySelectorAll("[data-not-for], [data-only-for]")) {
      const { notFor, onlyFor } = part.dataset;
      part.hidden = onlyFor ? onlyFor !== harness.value : notFor.split(" ").includes(harness.value);
      for (const field of part.querySelectorAll("[name]")) field.disabled = part.hidden;
    }
  };
  harness.addEventListener("change", update);
  update();
})();

// The upload form: names the taskset after its file, and says so while a large file goes up.
const form = document.querySelector("[data-upload]");
if (form) {
  const { file, name } = form.elements;
  const note = form.querySelector("[data-uploading]");
  file.addEventListener("change", () => {
    name.value ||= (file.files[0]?.name ?? "").replace(/(\.[a-z][a-z0-9]{1,6}){1,2}$/i, "").replace(/[^\p{L}\p{N}._-]+/gu, "-");
  });
  form.addEventListener("submit", () => (note.hidden = false));
  window.addEventListener("pageshow", () => (note.hidden = true));
}

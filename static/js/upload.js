// The drop zone. Whatever is chosen goes up as one tar, since a form loses folders and takes only so many files.
(() => {
  const form = document.getElementById("upload");
  const [zone, chosen, error, bar, submit] = ["[data-drop]", "[data-chosen]", "[data-error]", "progress", ".primary"]
    .map((selector) => form.querySelector(selector));
  const files = new Map();
  const encoder = new TextEncoder();

  function show() {
    const tops = [...new Set([...files.keys()].map((path) => path.split("/")[0]))];
    const bytes = [...files.values()].reduce((sum, file) => sum + file.size, 0);
    const size = bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
    const names = tops.slice(0, 3).join(", ") + (tops.length > 3 ? ` and ${tops.length - 3} more` : "");
    chosen.firstElementChild.textContent = `${names}: ${files.size.toLocaleString()} file${files.size === 1 ? "" : "s"}, ${size}`;
    chosen.hidden = !files.size;
    error.hidden = true;
    return names;
  }

  function add(path, file) {
    // Two runs' results.jsonl may be chosen one after the other.
    const known = files.get(path);
    const differs = known && (known.size !== file.size || known.lastModified !== file.lastModified);
    if (!path.includes("/.git/")) files.set(differs ? `${files.size + 1}/${path}` : path, file);
  }

  async function walk(entry) {
    if (entry.isFile) return add(entry.fullPath.slice(1), await new Promise((done, fail) => entry.file(done, fail)));
    const reader = entry.createReader();
    for (let batch; (batch = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
      await Promise.all(batch.map(walk));
    }
  }

  function header(size, type) {
    const block = new Uint8Array(512);
    const put = (at, text) => block.set(encoder.encode(text), at);
    put(0, "file");
    put(100, "0000644");
    block[124] = 0x80; // the size in base 256, which has no limit of 8 GB
    new DataView(block.buffer).setBigUint64(128, BigInt(size));
    put(148, "        ");
    put(156, type);
    put(257, "ustar  ");
    put(148, block.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0") + "\0");
    return block;
  }

  function tar() {
    const padding = (size) => new Uint8Array(-size & 511);
    const parts = [...files].flatMap(([path, file]) => {
      const name = encoder.encode(`${path}\0`);
      return [header(name.length, "L"), name, padding(name.length), header(file.size, "0"), file, padding(file.size)];
    });
    return new Blob([...parts, new Uint8Array(1024)]);
  }

  function fail(message) {
    error.textContent = message;
    error.hidden = submit.disabled = false;
    bar.hidden = true;
  }

  function send() {
    const body = new FormData(form);
    body.set("files", tar(), "upload.tar");
    body.set("packed", show());
    const request = new XMLHttpRequest();
    request.open("POST", form.action);
    request.setRequestHeader("Accept", "application/json");
    request.responseType = "json";
    request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    request.onerror = () => fail("The upload broke off. If it is very large, use `envhub import` on the server.");
    request.onload = () => {
      if (request.response?.url) location.assign(request.response.url);
      else if (request.status === 413) fail("That is more than this site takes in one upload. Use `envhub import` on the server.");
      else fail(request.response?.detail ?? `The upload was refused (${request.status}). Reload the page and try again.`);
    };
    submit.disabled = true;
    bar.hidden = false;
    request.send(body);
  }

  form.addEventListener("change", ({ target }) => {
    if (target.type !== "file") return;
    for (const file of target.files) add(file.webkitRelativePath || file.name, file);
    target.value = "";
    show();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (files.size) send();
    else fail("Choose a file, a folder or an archive first.");
  });
  form.querySelector("[data-clear]").addEventListener("click", () => (files.clear(), show()));
  document.addEventListener("dragover", (event) => (event.preventDefault(), zone.classList.add("over")));
  document.addEventListener("dragleave", () => zone.classList.remove("over"));
  document.addEventListener("drop", async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file")
      .map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
    submit.disabled = true;
    try {
      await Promise.all(dropped.map((item) => (item instanceof File ? add(item.name, item) : walk(item))));
      show();
      submit.disabled = false;
    } catch (cause) {
      fail(`What was dropped could not all be read: ${cause.message}`);
    }
  });
})();

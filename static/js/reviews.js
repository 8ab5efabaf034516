// The verdict panel. Its forms work without this; it adds the keys, and saves without leaving the page.
(() => {
  const frame = document.getElementById("verdict-panel");
  if (!frame || frame.dataset.ready) return;
  const panel = frame.querySelector("[data-panel]");
  const problem = frame.querySelector("[data-problem]");
  const all = (selector) => [...panel.querySelectorAll(selector)];
  let step = frame.dataset.currentStep;

  function followStep() {
    for (const input of all("[name=step]")) input.value = step;
    for (const name of all("[data-step-name]")) name.textContent = step ? `step ${step}` : "the episode";
    for (const entry of all("[data-at]")) entry.classList.toggle("here", !!step && entry.dataset.at === step);
    // y and x act on the open flag at this step, or else on the first.
    const open = all("[data-flag=open]");
    const keyed = open.find((flag) => flag.dataset.at === step) || open[0];
    for (const flag of open) flag.classList.toggle("keyed-flag", flag === keyed);
  }

  function complain(text) {
    problem.textContent = text;
    problem.hidden = !text;
    if (text) problem.scrollIntoView({ block: "nearest" });
  }

  // What is half typed in the other forms survives the swap.
  function swap(html, saved) {
    const drafts = all("textarea, select[data-touched]").filter((field) => field.form !== saved && field.value);
    panel.innerHTML = html;
    for (const draft of drafts) {
      const action = draft.form.getAttribute("action");
      const field = panel.querySelector(`form[action="${action}"] [name=${draft.name}]`);
      if (!field) continue;
      field.value = draft.value;
      field.dataset.touched = "1";
      field.closest("details")?.setAttribute("open", "");
    }
    followStep();
    document.dispatchEvent(new Event("reviewchange"));
  }

  async function save(form, button) {
    panel.setAttribute("aria-busy", "true");
    complain("");
    try {
      const body = new FormData(form, button);
      const response = await fetch(form.action, { method: "POST", body, headers: { "X-Panel": "1" } });
      if (response.redirected) throw new Error("You are signed out. Sign in in another tab, then try again.");
      if (!response.headers.get("Content-Type")?.includes("json")) {
        throw new Error(`The server answered ${response.status}. Reload the page and try again.`);
      }
      const answer = await response.json();
      if (answer.problem) throw new Error(answer.problem);
      // It stays busy, so that a second key cannot land on the episode being left.
      if (answer.next) return location.assign(answer.next);
      swap(answer.html, form);
    } catch (error) {
      complain(error instanceof TypeError ? "The server did not answer. Try again." : error.message);
    }
    panel.removeAttribute("aria-busy");
  }

  panel.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!panel.hasAttribute("aria-busy")) save(event.target, event.submitter);
  });
  panel.addEventListener("change", (event) => (event.target.dataset.touched = "1"));

  panel.addEventListener("keydown", (event) => {
    const field = event.target;
    if (!field.matches("textarea, select") || event.isComposing) return;
    if (event.key === "Escape") return field.blur();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    if (field.form.matches("[data-verdict]")) field.blur();
    else field.form.requestSubmit();
  });

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || !/^[a-z1-5]$/.test(event.key)) return;
    if (event.target.closest("input, textarea, select") || document.querySelector("dialog[open]")) return;
    const control = panel.querySelector(`[data-key="${event.key}"], .keyed-flag [data-flag-key="${event.key}"]`);
    if (!control) return;
    event.preventDefault();
    control.closest("details")?.setAttribute("open", "");
    if (control.matches("button")) control.click();
    else control.focus();
  });

  document.addEventListener("stepchange", (event) => {
    step = event.detail.step > 0 ? String(event.detail.step) : "";
    followStep();
  });
  // Back must show the verdict just given, not the page as it was left.
  addEventListener("pageshow", (event) => {
    const returned = event.persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward";
    if (!returned) return;
    fetch(frame.dataset.url, { cache: "no-store" })
      .then((response) => response.json())
      .then((answer) => swap(answer.html, panel.querySelector("[data-verdict]")))
      .catch(() => complain("This may be out of date. Reload the page."))
      .finally(() => panel.removeAttribute("aria-busy"));
  });

  followStep();
  frame.dataset.ready = "1";
})();

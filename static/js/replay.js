// The episode's page. The URL holds all state, and the server draws the pane for any URL.
import { Finder } from "./replay-find.js";

const PLAY_MS = 1200;
const POLL_MS = 1000;
const CACHED_PANES = 60;
const byId = (id) => document.getElementById(id);
const [root, pane, outline, slider] = ["replay", "pane", "outline", "slider"].map(byId);
const panes = new Map();
const firstTab = new URLSearchParams(location.search).has("tab") ? "step" : root.dataset.tab;
let [step, count, tab] = [Number(root.dataset.step), Number(root.dataset.count), root.dataset.tab];
let turn = 0; // only the latest request may draw
let player = null;
let toastTimer = null;

const query = () => new URLSearchParams(location.search);
const finder = new Finder({ pane, outline, go, say, load, current: () => step });

async function load(part, params) {
  const response = await fetch(`${location.pathname}${part}/?${params}`);
  if (response.redirected) location.reload(); // signed out
  if (!response.ok || response.redirected) throw new Error(`The server answered ${response.status}.`);
  return response.text();
}

function paneAt(number) {
  const params = new URLSearchParams({ step: number, tab });
  for (const name of ["try", "path"]) if (query().has(name)) params.set(name, query().get(name));
  const key = String(params);
  if (!panes.has(key)) {
    if (panes.size >= CACHED_PANES) panes.delete(panes.keys().next().value);
    panes.set(key, load("pane", params));
    panes.get(key).catch(() => panes.delete(key));
  }
  return panes.get(key);
}

function go(changes, { replace = false, scrolled = false } = {}) {
  const params = query();
  for (const [name, value] of Object.entries({ step, tab, ...changes })) {
    if (value === null || (name === "tab" && value === "step" && count)) params.delete(name);
    else params.set(name, value);
  }
  if (params.get("tab") !== "files") params.delete("path");
  if (String(params) !== String(query())) history[replace ? "replaceState" : "pushState"](null, "", `?${params}`);
  return show({ scrolled });
}

async function show({ scrolled = false, fresh = false } = {}) {
  const [lastStep, lastTab, mine] = [step, tab, ++turn];
  step = Math.max(0, Math.min(Number.parseInt(query().get("step") ?? 1) || 0, count));
  tab = root.querySelector(`a[data-tab="${CSS.escape(query().get("tab"))}"]`)?.dataset.tab ?? (count ? "step" : firstTab);
  drawPosition();
  if (step !== lastStep) document.dispatchEvent(new CustomEvent("stepchange", { detail: { step } }));
  if (scrolled) return;
  const drawn = !fresh && pane.dataset.tab === tab && (tab === "scoring" || (tab === "transcript" && article()));
  if (!drawn) {
    try {
      const html = await paneAt(step);
      if (mine !== turn) return;
      drawPane(html, { keepScroll: tab === lastTab && (fresh || (tab === "files" && step !== lastStep)) });
    } catch (error) {
      return say(`Could not load the step. ${error.message}`);
    }
  }
  settle({ scroll: !fresh });
}

function drawPane(html, { keepScroll }) {
  const [top, treeTop] = [pane.scrollTop, pane.querySelector(".tree")?.scrollTop ?? 0];
  pane.innerHTML = html;
  pane.scrollTop = keepScroll ? top : 0;
  pane.querySelector(".tree")?.scrollTo(0, treeTop);
  window.htmx?.process(pane);
}

function settle({ scroll }) {
  pane.dataset.tab = tab;
  pane.dataset.step = step;
  if (scroll && tab === "transcript") article()?.scrollIntoView();
  if (scroll && tab === "files" && !pane.scrollTop) pane.querySelector(".line.add")?.scrollIntoView({ block: "center" });
  finder.highlight({ scroll: scroll && tab !== "transcript" });
  if (tab === "step") for (const near of [step + 1, step + 2, step - 1]) if (near >= 0 && near <= count) paneAt(near);
}

const article = () => pane.querySelector(`[data-number="${step}"]`);

function drawPosition() {
  for (const link of root.querySelectorAll(".steplist [aria-current], .stage > .tabs [aria-current]")) link.removeAttribute("aria-current");
  for (const link of root.querySelectorAll(`.steplist [data-step="${step}"]`)) {
    link.setAttribute("aria-current", "step");
    link.scrollIntoView({ block: "nearest" });
  }
  root.querySelector(`a[data-tab="${tab}"]`).setAttribute("aria-current", "page");
  Object.assign(slider, { max: count, value: step });
  byId("position").textContent = `${step} / ${count}`;
  for (const link of root.querySelectorAll("a[data-tab]")) link.href = withQuery(link.href, { step });
  for (const link of root.querySelectorAll("[data-neighbour]")) {
    link.href = withQuery(link.href, { list: query().get("list"), find: query().get("find"), tab: tab === "scoring" && count ? tab : null });
  }
}

function withQuery(address, changes) {
  const url = new URL(address);
  for (const [name, value] of Object.entries(changes)) value === null ? url.searchParams.delete(name) : url.searchParams.set(name, value);
  return url;
}

function drawTicks() {
  const ticks = [...outline.querySelectorAll("[data-edit], [data-flag]")].map((link) => {
    const tick = document.createElement("i");
    tick.style.left = `${(100 * link.dataset.step) / count}%`;
    tick.className = "flag" in link.dataset ? "flag" : "";
    return tick;
  });
  byId("ticks").replaceChildren(...ticks);
}

function say(words) {
  byId("toast").textContent = words;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 2500);
}

// Scoring is the same at every step, so moving from there shows the step.
const moveTo = (number, options) => go({ step: Math.max(0, Math.min(number, count)), tab: tab === "scoring" ? "step" : tab }, options);

function jump(mark, direction) {
  const numbers = [...outline.querySelectorAll(`[data-${mark}]`)].map((link) => Number(link.dataset.step));
  if (direction < 0) numbers.reverse();
  if (!numbers.length) return say(`No step has ${mark === "edit" ? "an edit" : "a flag"}.`);
  moveTo(numbers.find((number) => (number - step) * direction > 0) ?? numbers[0]);
}

function play(on = !player) {
  clearInterval(player);
  if (on && step >= count) moveTo(1);
  player = on ? setInterval(() => (step < count ? moveTo(step + 1, { replace: true }) : play(false)), PLAY_MS) : null;
  byId("play").setAttribute("aria-pressed", on);
}

function toggleFolds() {
  const closed = [...pane.querySelectorAll("details:not([open])")];
  for (const fold of closed) fold.dataset.unfolded = "";
  for (const fold of pane.querySelectorAll("[data-unfolded]")) fold.open = closed.length > 0;
}

function help() {
  const theirs = root.querySelector("template[data-keys]");
  if (theirs) byId("review-keys").replaceChildren(theirs.content.cloneNode(true));
  byId("review-keys").hidden = !theirs;
  byId("keys").showModal();
}

async function refresh({ always = false } = {}) {
  const params = query();
  if (!always) params.set("seen", root.dataset.state);
  const answer = await load("frame", params);
  if (!answer) return;
  const frame = JSON.parse(answer);
  // The review panel has flags to show once an episode has ended, but a half-written comment comes first.
  if ("active" in root.dataset && !frame.active && !typing(document.activeElement)) return location.reload();
  const following = step === count && frame.count > count && tab !== "scoring";
  if (frame.active || !("active" in root.dataset)) root.dataset.state = frame.state;
  count = frame.count;
  byId("summary").innerHTML = frame.summary;
  outline.innerHTML = frame.outline;
  panes.clear();
  drawTicks();
  if (following) await go({ step: count }, { replace: true });
  else if (always || step >= count) await show({ fresh: true });
  else drawPosition();
}

async function poll() {
  if (!document.hidden) await refresh().catch(() => say("The server is not answering. Still trying."));
  setTimeout(poll, POLL_MS);
}

const typing = (element) => element.matches("textarea, select, input:not([type=range], [type=radio], [type=checkbox])");
const actions = { next: () => moveTo(step + 1), previous: () => moveTo(step - 1), flag: () => jump("flag", 1), play: () => play(), help };
const keys = {
  j: actions.next,
  k: actions.previous,
  ArrowRight: actions.next,
  ArrowLeft: actions.previous,
  g: () => moveTo(0),
  G: () => moveTo(count),
  f: actions.flag,
  F: () => jump("flag", -1),
  e: () => jump("edit", 1),
  E: () => jump("edit", -1),
  n: () => finder.jump(1),
  N: () => finder.jump(-1),
  "/": () => finder.focus(),
  Escape: () => finder.clear(),
  p: actions.play,
  o: toggleFolds,
  "?": help,
};

document.addEventListener("keydown", (event) => {
  const chord = (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (chord || event.defaultPrevented || typing(event.target) || document.querySelector("dialog[open]")) return;
  if (event.key.startsWith("Arrow") && event.target.matches("input")) return;
  const link = root.querySelector(`:is(.bar, .tabs) [data-key="${CSS.escape(event.key)}"]`);
  if (!keys[event.key] && !link) return;
  event.preventDefault();
  if (event.key !== "p") play(false);
  link ? link.click() : keys[event.key]();
});

root.addEventListener("click", (event) => {
  actions[event.target.closest("[data-do]")?.dataset.do]?.();
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || "reload" in link.dataset) return;
  if (link.matches(".rest") && query().get("find")) link.href = `${withQuery(link.href, { find: query().get("find") })}`.replace(/(#.*)?$/, "#match");
  const wanted = Object.fromEntries(new URLSearchParams(link.search));
  if (link.pathname !== location.pathname || !("step" in wanted || "tab" in wanted)) return;
  event.preventDefault();
  play(false);
  go({ tab: tab === "scoring" ? "step" : tab, ...wanted });
});

// In the whole transcript, the current step is the one at the top of the pane.
pane.addEventListener("scrollend", () => {
  if (tab !== "transcript" || pane.dataset.tab !== tab) return;
  const { top, bottom } = pane.getBoundingClientRect();
  const box = article()?.getBoundingClientRect();
  if (box && box.bottom > top + 40 && box.top < bottom) return;
  const first = [...pane.querySelectorAll("[data-number]")].find((each) => each.getBoundingClientRect().bottom > top + 40);
  if (first) go({ step: first.dataset.number }, { replace: true, scrolled: true });
});

slider.addEventListener("input", () => moveTo(Number(slider.value), { replace: true }));
addEventListener("popstate", () => {
  play(false);
  finder.follow();
  show();
});
document.addEventListener("reviewchange", () => refresh({ always: true }));

outline.querySelector("[aria-current]").scrollIntoView({ block: "center" });
drawPosition();
drawTicks();
settle({ scroll: true });
finder.follow();
// With the focus here, the space bar and Page Down scroll the evidence.
pane.dataset.quiet = "";
pane.addEventListener("blur", () => delete pane.dataset.quiet);
pane.focus({ preventScroll: true });
if ("active" in root.dataset) setTimeout(poll, POLL_MS);

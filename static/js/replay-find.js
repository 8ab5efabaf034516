// Find across all of an episode's steps. The server searches them; this marks the matches in the pane.
const TYPING_MS = 150;
const MOST_MARKS = 2000;

export class Finder {
  constructor(page) {
    this.page = page;
    this.input = document.querySelector("#find input");
    this.list = document.getElementById("found");
    this.searched = "";
    this.input.addEventListener("input", () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.search(), TYPING_MS);
    });
    this.input.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.clear();
    });
    this.input.form.addEventListener("submit", async (event) => {
      event.preventDefault();
      page.pane.focus();
      await this.search();
      if (this.input.value) this.jump(1, { staying: true });
    });
  }

  focus() {
    this.input.focus();
    this.input.select();
  }

  clear() {
    this.input.value = "";
    if (document.activeElement === this.input) this.page.pane.focus();
    this.search();
  }

  /** Take the phrase from the URL. */
  follow() {
    this.input.value = new URLSearchParams(location.search).get("find") ?? "";
    this.search();
  }

  search() {
    if (this.input.value !== this.searched) {
      this.searched = this.input.value;
      this.pending = this.draw(this.searched).catch((error) => this.page.say(`Could not search. ${error.message}`));
    }
    return this.pending;
  }

  async draw(phrase) {
    this.page.go({ find: phrase || null }, { replace: true, scrolled: true });
    const html = phrase && (await this.page.load("find", new URLSearchParams(location.search)));
    if (phrase !== this.searched) return;
    this.list.innerHTML = html;
    this.list.hidden = !phrase;
    this.page.outline.hidden = Boolean(phrase);
    const steps = this.list.querySelectorAll("a").length;
    document.getElementById("found-count").textContent = phrase && `${steps} step${steps === 1 ? "" : "s"}`;
    this.page.go({}, { replace: true, scrolled: true });
    this.highlight({ scroll: true });
  }

  jump(direction, { staying = false } = {}) {
    const links = [...this.list.querySelectorAll("a")];
    if (!links.length) return this.searched ? this.page.say("No step holds this text.") : this.focus();
    if (direction < 0) links.reverse();
    const ahead = (link) => (link.dataset.step - this.page.current()) * direction >= (staying ? 0 : 1);
    (links.find(ahead) ?? links[0]).click();
  }

  highlight({ scroll }) {
    const ranges = this.searched ? rangesOf(this.searched, this.page.pane) : [];
    CSS.highlights?.set("found", new Highlight(...ranges));
    for (const range of ranges) {
      const fold = range.startContainer.parentElement.closest("details");
      if (fold) fold.open = true;
    }
    const here = this.list.querySelector(`[data-step="${this.page.current()}"]`);
    if (here && document.activeElement !== this.input && !ranges.length && this.page.pane.querySelector(".rest")) {
      this.page.pane.querySelector(".rest").focus();
      this.page.say("The match is in the part that is left out here. Enter opens it.");
    }
    if (!scroll || !ranges.length) return;
    const [match, pane] = [ranges[0].getBoundingClientRect(), this.page.pane.getBoundingClientRect()];
    if (match.bottom > pane.bottom || match.top < pane.top) this.page.pane.scrollBy(0, match.top - pane.top - pane.height / 3);
  }
}

// Highlighted code is cut into many nodes, so a match may start in one and end in another.
function rangesOf(phrase, within) {
  const walker = document.createTreeWalker(within, NodeFilter.SHOW_TEXT, (node) => (node.parentElement.closest("summary") ? NodeFilter.FILTER_REJECT : NodeFilter.FILTER_ACCEPT));
  const nodes = [];
  let text = "";
  while (walker.nextNode()) {
    nodes.push({ node: walker.currentNode, start: text.length });
    text += walker.currentNode.data;
  }
  const pattern = new RegExp(phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  const ranges = [];
  let at = 0;
  const place = (offset, slack) => {
    while (nodes[at + 1]?.start <= offset - slack) at += 1;
    return [nodes[at].node, offset - nodes[at].start];
  };
  for (const match of text.matchAll(pattern)) {
    const range = new Range();
    range.setStart(...place(match.index, 0));
    range.setEnd(...place(match.index + match[0].length, 1));
    if (ranges.push(range) >= MOST_MARKS) break;
  }
  return ranges;
}

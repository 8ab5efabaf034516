// j and k move both transcripts to the same step, and the URL follows.
const panes = [...document.querySelectorAll(".pane")];
const inUrl = () => Number.parseInt(new URLSearchParams(location.search).get("step")) || 0;

function show(step) {
  const articles = panes.map((pane) => pane.querySelector(`[data-number="${step}"]`));
  for (const article of articles) article?.scrollIntoView();
  return articles.some(Boolean);
}

document.addEventListener("keydown", (event) => {
  const move = { j: 1, k: -1 }[event.key];
  if (!move || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const step = inUrl() + move;
  if (show(step)) history.replaceState(null, "", `?step=${step}`);
});
show(inUrl());

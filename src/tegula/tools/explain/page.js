// `data-from` lists the source lines that a row came from: its own first, then the calls that inlined it.
const buttons = [...document.querySelectorAll("button")];

function revealLit(container) {
  const row = container?.querySelector(".lit");
  if (!row) return;
  const pane = row.closest("section");
  pane.scrollTop += row.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 4;
}

function showStage(chosen) {
  for (const button of buttons) button.classList.toggle("chosen", button === chosen);
  for (const listing of document.querySelectorAll("#stages .listing")) listing.hidden = listing.id !== chosen.dataset.stage;
  revealLit(document.getElementById(chosen.dataset.stage));
}

function light(row) {
  const [key] = row.dataset.from.split(" ");
  for (const lit of document.querySelectorAll(".lit")) lit.classList.remove("lit");
  for (const match of document.querySelectorAll(`[data-from~="${key}"]`)) match.classList.add("lit");
  revealLit(document.querySelector(row.closest("#stages") ? "#source" : "#stages .listing:not([hidden])"));
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const row = target.closest("[data-from]");
  if (button) showStage(button);
  else if (row) light(row);
});

if (buttons.length) showStage(buttons.at(-1));

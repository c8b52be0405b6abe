// The URL fragment holds the whole state of the view, and the page is rendered from it.
const FILTERS = ["search", "suite", "status"];
let shown = {};

function viewNow() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...FILTERS, "case", "at"].map((name) => [name, given.get(name) ?? ""]));
}

function showView() {
  const view = viewNow(), was = shown;
  shown = view;
  if (FILTERS.some((name) => view[name] !== was[name])) {
    for (const name of FILTERS) showFilter(byId(name), view[name]);
    showMatrix(view);
  }
  if (view.at !== was.at) goTo(view.at);
  if (view.case === was.case) return;
  const number = view.case ? cases.findIndex((result) => addressOf(result) === view.case) : -1;
  byId("absent")?.remove();
  if (number >= 0) return showCase(number);
  byId("detail").close();
  if (view.case) byId("changes").prepend(make("p", { id: "absent", className: "warn" }, `This run has no case ${view.case}.`));
}

// An address may name a suite that this run does not have.
function showFilter(field, value) {
  field.querySelector(".absent")?.remove();
  if (field.options && ![...field.options].some((option) => option.value === value)) {
    field.append(make("option", { className: "absent", value }, `${value} (not in this run)`));
  }
  if (field.value !== value) field.value = value;
}

function goTo(section) {
  byId(section)?.focus({ preventScroll: true });
  byId(section)?.scrollIntoView();
}

function change(part, how = "pushState") {
  const given = Object.entries({ ...viewNow(), ...part }).filter(([, value]) => value);
  history[how](null, "", `#${new URLSearchParams(given)}`.replaceAll("%2F", "/"));
  showView();
}

byId("suite").append(...tables.map((table) => make("option", {}, table.suite)));
// Typing a word adds one entry to the browser's history, not one for each letter.
byId("search").oninput = () => change({ search: byId("search").value }, shown.search && byId("search").value ? "replaceState" : "pushState");
for (const name of ["suite", "status"]) byId(name).oninput = () => change({ [name]: byId(name).value });
byId("detail").onclose = () => !byId("detail").open && !byId("absent") && shown.case && change({ case: "" }, "replaceState");
document.onclick = (event) => {
  const { address, at } = event.target.closest("[data-address], [data-at]")?.dataset ?? {};
  if (!(address || at) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  change(at ? { at } : { case: address });
  if (at) goTo(at);
};
for (const block of document.querySelectorAll("main pre")) block.replaceChildren(...withWholeOptions(block.textContent));
onpopstate = showView;
showView();
// Build the search index now, so that the first keystroke is not slow.
setTimeout(() => cases.forEach(textOf), SETTLED_MS);
if (byId("latency")) watchLatency();
if (byId("distributions")) drawBenchmark();

// The matrix, a page of rows at a time.
const PAGE = 60;
const textOf = (r) => (r.searched ??= `${r.id} ${r.suite} ${r.headline ?? ""} ${r.standing} ${r.cell} ${r.text ?? ""}`.toLowerCase());

function cell(entry, column) {
  if (!entry) return make("td");
  const [number, twin] = entry, result = cases[number], tone = tones[result.standing];
  const href = `#${new URLSearchParams({ case: addressOf(result) })}`;
  const link = make("a", { className: `cell ${tone}`, href }, `${signs[tone]} ${result.cell}${twin ? ` =${twin}` : ""}`);
  link.dataset.address = addressOf(result);
  const holder = make("td", {}, link);
  holder.dataset.column = column;
  return holder;
}

function showTable(table, rows, matches) {
  const used = table.columns.map((_, at) => at).filter((at) => rows.some(([, entries]) => matches(entries[at])));
  const body = make("tbody"), more = make("button", { className: "plain" });
  const addRows = () => {
    for (const [name, entries] of rows.slice(body.rows.length, body.rows.length + PAGE)) {
      const cells = used.map((at) => cell(matches(entries[at]) && entries[at], table.columns[at]));
      body.append(make("tr", {}, make("th", {}, name), ...cells));
    }
    more.textContent = `Show more (${rows.length - body.rows.length} left)`;
    more.hidden = body.rows.length === rows.length;
  };
  addRows();
  more.onclick = () => {
    const first = body.rows.length;
    addRows();
    body.rows[first].querySelector(".cell").focus();
  };
  const head = make("thead", {}, make("tr", {}, ...["model", ...used.map((at) => table.columns[at])].map((c) => make("th", {}, c))));
  return [make("h3", {}, table.suite), make("div", { className: "scroll" }, make("table", {}, head, body)), more];
}

function fitTables() {
  for (const frame of byId("tables").querySelectorAll(".scroll")) frame.classList.toggle("fits", frame.firstChild.offsetWidth <= frame.clientWidth);
}
new ResizeObserver(() => requestAnimationFrame(fitTables)).observe(byId("tables"));

function showMatrix({ search, suite, status }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const isMatch = cases.map((r) => (!status || tones[r.standing] === status) && words.every((word) => textOf(r).includes(word)));
  const matches = (entry) => entry && isMatch[entry[0]];
  const isBad = ([, entries]) => entries.some((entry) => entry && tones[cases[entry[0]].standing] === "bad");
  const parts = tables.filter((table) => !suite || table.suite === suite).flatMap((table) => {
    const rows = table.rows.filter(([, entries]) => entries.some(matches));
    return rows.length ? showTable(table, [...rows.filter(isBad), ...rows.filter((row) => !isBad(row))], matches) : [];
  });
  byId("tables").replaceChildren(...(parts.length ? parts : [make("p", {}, "No case matches.")]));
  requestAnimationFrame(fitTables);
}

// The history of one case: as text, as a strip of marks, and as a chart of its paired ratios.
const MOST_STRETCHES = 8, MOST_NAMED_UPGRADES = 6;
const timeOf = (started) => `${started.slice(0, 10)} ${started.slice(11, 19)} UTC`;

function stretchLine(runs, { nights, standing, outcome }) {
  const ends = (field) => [...new Set([nights[0], nights.at(-1)].map((night) => field(runs[night])))].join(" to ");
  const what = outcome === "pass" || standing.endsWith(outcome.replace("-", " ")) ? "" : ` ${outcome},`;
  const count = `${nights.length} run${nights.length === 1 ? "" : "s"}`;
  return make("li", {}, tagOf(standing), `${what} ${ends(([at]) => at.slice(0, 10))}: ${count}, TVM ${ends(([, tvm]) => tvm)}`);
}

// Consecutive runs with the same result. Runs without the case do not break a sequence.
function stretchesOf(past, runs, ends) {
  const found = [];
  past.stretches.forEach(([start, code], i) => {
    if (!code) return;
    const [standing, outcome] = ends[code], last = found.at(-1), stop = past.stretches[i + 1]?.[0] ?? runs.length;
    if (last?.standing !== standing || last?.outcome !== outcome) found.push({ nights: [], standing, outcome });
    for (let night = start; night < stop; night++) found.at(-1).nights.push(night);
  });
  return found;
}

function drawHistory(element, past, runs, standings) {
  let night = 0;
  const share = (thousandths) => Math.expm1(thousandths / 1000);
  const points = past.gaps.map((gap, i) => {
    const level = past.levels[i], y = share(level);
    night += gap;
    return { night, y, below: y - share(level - past.below[i]), above: share(level + Math.min(past.above[i], 1000)) - y };
  });
  const x = (each) => runs[each][0], isMany = points.length > 60;
  const whenOf = (each) => `${timeOf(x(each))}, TVM ${label(runs[each][1])}`;
  const trace = (name, own, color, symbol) => ({
    name, mode: "markers", marker: { color, symbol, size: isMany ? 4 : 8 }, x: own.map((p) => x(p.night)), y: own.map((p) => p.y),
    hovertext: own.map((p) => `${whenOf(p.night)}<br>${percent(1 + p.y)} (${percent(1 + p.y - p.below)} to ${percent(1 + p.y + p.above)})`),
    error_y: { array: own.map((p) => p.above), arrayminus: own.map((p) => p.below), width: isMany ? 0 : 3, thickness: isMany ? 0.5 : 1.5 },
  });
  const isBad = (p) => tones[standings.get(p.night)] === "bad", isStored = (p) => past.unpaired.includes(p.night);
  const traces = [
    trace("timed in pairs", points.filter((p) => !isBad(p) && !isStored(p)), INKS.link, "circle"),
    trace("against stored samples", points.filter((p) => !isBad(p) && isStored(p)), INKS.skip, "circle-open"),
    trace("failed the gate", points.filter(isBad), INKS.bad, "x"),
  ];
  // Events are marks along the bottom. The legend names them, so that labels cannot overlap.
  const event = (name, nights, y, symbol) => ({ name, mode: "markers", yaxis: "y2", x: nights.map(x), y: nights.map(() => y), hovertext: nights.map(whenOf), marker: { symbol, size: 7, color: INKS.skip } });
  const seen = [...standings.keys()], upgrades = seen.filter((each, i) => i > 0 && runs[each][1] !== runs[seen[i - 1]][1]);
  const rebased = (isUntied) => past.rebased.filter(([, how]) => (how === UNTIED) === isUntied).map(([each]) => each);
  traces.push(
    ...(upgrades.length > MOST_NAMED_UPGRADES
      ? [event("another TVM", upgrades, 0.3, "triangle-up")]
      : upgrades.map((each, i) => event(label(`TVM ${runs[each][1]}`), [each], 0.3, ["triangle-up", "triangle-down", "diamond", "star", "cross", "hourglass"][i]))),
    event("new baseline", rebased(false), 0.75, "square"),
    event("new baseline, assumed unchanged", rebased(true), 0.75, "square-open"),
  );
  const line = { color: INKS.bad, width: 1, dash: "dot" }, heights = points.map((p) => p.y);
  const top = Math.max(...heights, 0.05), bottom = Math.min(...heights, -0.05), room = (top - bottom) / 4;
  draw(element, () => [traces, {
    height: 290, xaxis: { anchor: "y2", nticks: 6 },
    yaxis: { tickformat: "+.0%", domain: [0.12, 1], range: [bottom - room, top + room] },
    yaxis2: { domain: [0, 0.1], range: [0, 1], visible: false, fixedrange: true },
    shapes: past.steps.map((each, i) => ({ type: "line", x0: x(each), x1: x(each), y0: 0, y1: 1, yref: "paper", line, name: "lasting step", showlegend: !i })),
  }]);
}

async function showHistory(past, into) {
  const { runs, ends } = await unpack("runs"), stretches = stretchesOf(past, runs, ends);
  const standings = new Map(stretches.flatMap(({ nights, standing }) => nights.map((night) => [night, standing])));
  const marks = [...standings].map(([night, standing]) =>
    make("span", { className: tones[standing], title: `${timeOf(runs[night][0])}, TVM ${runs[night][1]}: ${standing}` }, signs[tones[standing]]));
  const earlier = stretches.length - MOST_STRETCHES;
  const list = (some) => make("ul", { className: "stretches" }, ...some.map((each) => stretchLine(runs, each)));
  into.append(
    make("h3", {}, `History, oldest first (${marks.length})`),
    ...past.words.filter(Boolean).map((text) => make("p", { className: "since" }, text)),
    past.hidden ? quiet(`Older runs are not shown (${past.hidden}). The dates above come from all runs.`) : "",
    make("div", { className: "strip" }, ...marks),
    earlier > 0 ? make("details", {}, make("summary", {}, `${earlier} earlier`), list(stretches.slice(0, earlier))) : "",
    list(stretches.slice(-MOST_STRETCHES)),
  );
  if (!(past.levels?.length > 1)) return;
  into.append(make("h3", {}, "Time of each run's library, against the earliest baseline"));
  const chart = into.appendChild(make("div", { className: "chart", id: "history-chart" }));
  await loadPlotly();
  if (chart.isConnected) drawHistory(chart, past, runs, standings);
}

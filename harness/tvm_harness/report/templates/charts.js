// The charts of latency. The style sheet colours their text and lines, so they follow the theme.
const MOST_ROWS = 30, TYPING_MS = 1000, SETTLED_MS = 300;
// These colours are legible in both the light and the dark theme.
const INKS = { bad: "#e5484d", ok: "#2f9e5b", known: "#c98a04", skip: "#848d97", link: "#3b82e0" };
const SHAPES = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon", "cross"];
let plotlySource;

// Plotly interprets a few HTML tags in labels.
const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

// A name may take two fifths of the chart, on two lines; a longer one loses its middle.
function rowLabel(text, element) {
  const most = Math.max(Math.floor((0.4 * element.clientWidth) / 6.5), 14);
  if (text.length <= most) return label(text);
  // Lines end after a separator, unless one word fills the line.
  const first = text.match(new RegExp(`^.{1,${most - 1}}[-_ ,/]`))?.[0] ?? text.slice(0, most);
  const rest = text.slice(first.length), end = rest.slice(1 - most);
  return `${label(first)}<br>${label(rest.length > most ? `…${end.match(/[-_ ,/].+/)?.[0] ?? end}` : rest)}`;
}

const rowAxis = (names, element) => ({
  tickvals: names.map((_, row) => row), ticktext: names.map((name) => rowLabel(name, element)),
  range: [names.length - 0.5, -0.5], zeroline: false,
});

// Round tick values within a range: 1, 2 and 5 of each decade, or finer steps within one.
function roundTicks(low, high, most) {
  for (const digits of [[1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8], [1, 2, 5], [1, 3], [1]]) {
    const ticks = [];
    for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
      ticks.push(...digits.map((digit) => digit * 10 ** power).filter((tick) => low <= tick && tick <= high));
    }
    if (ticks.length <= most || digits.length === 1) return ticks.filter((_, i) => i % Math.ceil(ticks.length / most) === 0);
  }
}

function timeAxis(low, high, element) {
  const ticks = roundTicks(low, high, Math.max(Math.floor(element.clientWidth / 110), 3));
  return { type: "log", range: [low, high].map(Math.log10), tickvals: ticks, ticktext: ticks.map(duration) };
}

async function loadPlotly() {
  plotlySource ??= await unpack("plotly");
}

// `figure` returns the traces and the layout. Labels and ticks depend on the width, so it is called again when that changes.
function draw(element, figure) {
  if (!window.Plotly) document.head.append(make("script", { textContent: plotlySource }));
  let width;
  const redraw = () => {
    if (!element.clientWidth || width === element.clientWidth) return;
    const [traces, layout] = figure(), axis = { automargin: true, fixedrange: true };
    width = element.clientWidth;
    Plotly.newPlot(element, traces.filter((trace) => trace.x.length).map((trace) => ({ hoverinfo: trace.hovertext ? "text" : "skip", ...trace })), {
      width, paper_bgcolor: "transparent", plot_bgcolor: "transparent", margin: { t: 8, r: 24, b: 30, l: 8 },
      font: { size: innerWidth < 600 ? 10 : 12 }, showlegend: true, hovermode: "closest", hoverlabel: { align: "left" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, ...layout,
      xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
    }, { displayModeBar: false });
  };
  redraw();
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(element);
}

const percent = (ratio) => `${ratio > 1 ? "+" : ""}${Number((100 * (ratio - 1)).toFixed(1)).toLocaleString("en")}%`;
const numbersOf = (result) => [result.id, ...Object.entries(result.timing.numbers).map((pair) => pair.join(": "))].map(label).join("<br>");
// The position of a ratio. It is nearly linear within 10%, and compresses larger changes ever more.
const placeOf = (ratio) => 0.1 * Math.asinh(Math.log(ratio) / 0.1);

// Ticks are taken in this order, unless they would be too close to one that was taken before.
function ratioTicks(low, high, room) {
  const taken = [];
  for (const ratio of [1, 2, 0.5, 1.1, 0.9, 11, 0.1, 101, 0.01, 1.05, 0.95, 1.2, 0.8, 1.5, 4, 0.25, 1001, 1.02, 0.98, 1.01, 0.99, 1.005, 0.995]) {
    const place = placeOf(ratio);
    if (low <= place && place <= high && taken.every((other) => Math.abs(placeOf(other) - place) >= room)) taken.push(ratio);
  }
  return { tickvals: taken.map(placeOf), ticktext: taken.map(percent), tickangle: 0 };
}

function drawAgainstBaseline(element, timed) {
  const kindOf = ({ timing }) => (timing.has_only_grown ? "regressed in size or kernels" : timing.verdict);
  const kinds = {
    regressed: ["bad", "x"], "regressed in size or kernels": ["bad", "square"], inconclusive: ["known", "diamond"],
    improved: ["ok", "triangle-left"], unchanged: ["skip", "circle"], recorded: ["link", "star"],
  };
  const isBad = (result) => tones[result.standing] === "bad", distance = (r) => Math.abs(Math.log(r.timing.ratio.value));
  const rank = (result) => (result.timing.verdict === "regressed" ? 2 : isBad(result) ? 1 : 0);
  const compared = timed.filter((r) => r.timing.ratio).sort((a, b) => rank(b) - rank(a) || distance(b) - distance(a));
  const shown = compared.slice(0, MOST_ROWS);
  if (!shown.length) return element.append(quiet("No case was compared with a baseline."));
  const cut = shown.length < compared.length ? ` ${shown.length} of ${compared.length} cases are shown: those that fail the gate, then those that changed most.` : "";
  element.after(quiet(`Each row's band is its threshold. The axis compresses large changes.${cut}`));
  const traces = Object.entries(kinds).map(([kind, [tone, symbol]]) => {
    const own = shown.filter((result) => kindOf(result) === kind), ratios = own.map((r) => r.timing.ratio);
    return {
      name: kind, mode: "markers", marker: { color: INKS[tone], symbol, size: 9 }, hovertext: own.map(numbersOf),
      y: own.map((result) => shown.indexOf(result)), x: ratios.map((ratio) => placeOf(ratio.value)),
      error_x: {
        array: ratios.map((ratio) => placeOf(ratio.high) - placeOf(ratio.value)),
        arrayminus: ratios.map((ratio) => placeOf(ratio.value) - placeOf(ratio.low)),
      },
    };
  });
  const shapes = shown.map(({ timing: { threshold } }, row) => ({
    type: "rect", x0: -placeOf(1 + threshold), x1: placeOf(1 + threshold), y0: row - 0.5, y1: row + 0.5, layer: "below", line: { width: 0 }, fillcolor: "#848d9733",
  }));
  const places = [...shapes.flatMap(({ x0, x1 }) => [x0, x1]), ...shown.flatMap(({ timing: { ratio } }) => [ratio.low, ratio.high].map(placeOf))];
  const margin = (Math.max(...places) - Math.min(...places)) / 20, range = [Math.min(...places) - margin, Math.max(...places) + margin];
  draw(element, () => [traces, {
    height: 100 + 28 * shown.length, yaxis: rowAxis(shown.map((r) => r.id), element), shapes,
    xaxis: { range, ...ratioTicks(...range, ((range[1] - range[0]) * 85) / element.clientWidth) },
  }]);
}

function drawByLevel(element, timings) {
  const rowOf = (timing) => `${timing.model}, ${timing.place}${timing.emulated ? " (emulated)" : ""}`;
  const all = [...new Set(timings.toSorted((a, b) => b.seconds - a.seconds).map(rowOf))], rows = all.slice(0, MOST_ROWS);
  const shown = timings.filter((timing) => rows.includes(rowOf(timing)));
  if (rows.length < all.length) element.after(quiet(`The slowest ${rows.length} of ${all.length} models are shown.`));
  const trace = (name, own, secondsOf, marker) => ({
    name, mode: "markers", marker, y: own.map((timing) => rows.indexOf(rowOf(timing))), x: own.map(secondsOf),
    hovertext: own.map((timing) => `${label(rowOf(timing))}<br>${name}: ${duration(secondsOf(timing))}`),
  });
  const traces = [...new Set(shown.map((timing) => timing.level))].map((level, i) =>
    trace(label(level), shown.filter((t) => t.level === level), (t) => t.seconds, { size: 9, opacity: 0.8, symbol: SHAPES[i % SHAPES.length] }));
  [...new Set(shown.flatMap((timing) => Object.keys(timing.peers)))].forEach((peer, i) =>
    traces.push(trace(label(peer), shown.filter((t) => t.peers[peer]), (t) => t.peers[peer], { symbol: ["x", "cross", "star"][i % 3], size: 8, color: INKS.skip })));
  const times = traces.flatMap((each) => each.x), low = Math.min(...times) / 1.35, high = Math.max(...times) * 1.35;
  draw(element, () => [traces, { height: 110 + 28 * rows.length, yaxis: rowAxis(rows, element), xaxis: timeAxis(low, high, element) }]);
}

// Loading Plotly is slow, so it is deferred until a chart is almost in view, or is to be printed.
function watchLatency() {
  let isDrawn = false, wait;
  const drawBoth = () => {
    if (isDrawn || !plotlySource) return;
    isDrawn = true;
    const timed = cases.filter((result) => result.timing);
    drawAgainstBaseline(byId("against-baseline"), timed);
    drawByLevel(byId("by-level"), timed.map((result) => result.timing));
  };
  // A filter can bring the charts into view, and they must not delay the next keystroke.
  const drawInAPause = () => {
    clearTimeout(wait);
    wait = setTimeout(() => loadPlotly().then(drawBoth), document.activeElement === byId("search") ? TYPING_MS : 0);
  };
  new IntersectionObserver((entries) => entries.some((e) => e.isIntersecting) && drawInAPause(), { rootMargin: "400px" }).observe(byId("latency"));
  byId("search").addEventListener("input", () => wait && drawInAPause());
  // Printing cannot wait for the source to be unpacked.
  setTimeout(() => loadPlotly().then(() => (byId("latency").dataset.ready = "")), SETTLED_MS);
  addEventListener("beforeprint", drawBoth);
}

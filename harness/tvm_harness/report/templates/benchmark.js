// The charts of `bench`: the distribution of each build's runs, and its layers beside onnxruntime's.
const BUILD_INKS = [INKS.link, INKS.ok, INKS.known, INKS.bad, "#a06cd5", "#12a5a5"];
// One interrupted run would stretch the axis.
const LAST_PERCENTILE = 98;

function drawDistribution(element, builds) {
  const curve = (name, quantiles, line) => ({
    name: label(name), mode: "lines", line, x: quantiles, y: quantiles.map((_, rank) => rank / 100),
    hovertext: quantiles.map((seconds, rank) => `${label(name)}<br>${rank}% within ${duration(seconds)}`),
  });
  const traces = builds.map((build, i) => curve(build.id, build.quantiles, { color: BUILD_INKS[i % BUILD_INKS.length] }));
  const references = new Map(builds.filter((build) => build.onnxruntime.length).map((build) => [build.peer_processors, build.onnxruntime]));
  [...references].forEach(([processors, quantiles], i) =>
    traces.push(curve(`onnxruntime on ${processors}`, quantiles, { color: INKS.skip, dash: ["dot", "dash", "dashdot"][i % 3] })));
  const times = traces.flatMap((each) => each.x.slice(0, LAST_PERCENTILE + 1)), low = Math.min(...times) / 1.15, high = Math.max(...times) * 1.15;
  draw(element, () => [traces, { height: 260 + 12 * traces.length, yaxis: { tickformat: ".0%", range: [-0.02, 1.02] }, xaxis: timeAxis(low, high, element) }]);
}

function drawLayers(element, layers) {
  const bars = (name, column, color) => ({
    name, type: "bar", orientation: "h", marker: { color }, y: layers.map((_, row) => row), x: layers.map((layer) => layer[column]),
    hovertext: layers.map((layer) => `${label(layer[0])}<br>${name}: ${duration(layer[column])}`),
  });
  const traces = [bars("TVM", 1, INKS.link), ...(layers[0][2] === null ? [] : [bars("onnxruntime", 2, INKS.skip)])];
  const longest = Math.max(...traces.flatMap((each) => each.x));
  const step = roundTicks(longest / 40, longest / 2, 6).at(-1);
  const ticks = Array.from({ length: Math.floor(longest / step) }, (_, i) => (i + 1) * step);
  draw(element, () => [traces, {
    height: 90 + 32 * layers.length, yaxis: rowAxis(layers.map(([name]) => name), element),
    xaxis: { tickvals: ticks, ticktext: ticks.map(duration) },
  }]);
}

async function drawBenchmark() {
  const [builds] = await Promise.all([unpack("builds"), loadPlotly()]);
  const groupOf = (build) => JSON.stringify(build.group);
  for (const group of new Set(builds.map(groupOf))) {
    const element = byId("distributions").appendChild(make("div", { className: "chart" }));
    drawDistribution(element, builds.filter((build) => groupOf(build) === group));
  }
  builds.forEach((build, i) => build.layers.length && drawLayers(byId(`layers-${i}`), build.layers));
  byId("bench").dataset.ready = "";
}

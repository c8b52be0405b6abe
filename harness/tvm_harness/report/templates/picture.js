// Shows where an output is wrong. Each digit is the error over the allowance, in half decades.
const BEYOND = 15;
// With two digits, a bound such as 316 is rounded up, and so is never below the error.
function worstWords(digit, { largest, is_finite }) {
  if (is_finite === false) return `The worst error is not finite.${largest ? ` The largest finite one is ${largest}.` : ""}`;
  const bound = Number((10 ** ((digit - WITHIN) / 2)).toPrecision(2));
  const times = digit === BEYOND ? "far beyond its allowance" : `up to ${bound.toLocaleString("en")} times its allowance`;
  return `The worst error is ${largest ? `${largest}, which is ` : ""}${times}.`;
}
const digitsOf = (text) => [...text].map((digit) => parseInt(digit, 16));

// Such as "0 to 3, 7", for the ranges that have a wrong element.
function wrongPositions({ step, worst }, size) {
  const spans = [];
  digitsOf(worst).forEach((digit, i) => {
    if (digit <= WITHIN) return;
    if (spans.at(-1)?.[1] !== i * step - 1) spans.push([i * step]);
    spans.at(-1)[1] = Math.min((i + 1) * step, size) - 1;
  });
  const words = spans.map(([first, last]) => (first === last ? `${first}` : `${first} to ${last}`));
  return words.slice(0, 8).join(", ") + (words.length > 8 ? ", …" : "");
}

function axisBars(errors, axis, size) {
  const tenths = digitsOf(errors.wrong), worst = digitsOf(errors.worst);
  const bars = worst.map((digit, i) => {
    const bar = make("span", { className: digit > WITHIN ? "over" : "" });
    bar.style.height = `${((digit + 1) / 16) * 100}%`;
    bar.style.setProperty("--share", `${10 * tenths[i]}%`);
    return bar;
  });
  const plot = make("div", { className: "bars" }, ...bars);
  plot.style.setProperty("--allowance", `${((WITHIN + 1) / 16) * 100}%`);
  return make("div", { className: "axis" }, make("p", {}, `Axis ${axis}: wrong ${errors.step > 1 ? "within" : "at"} ${wrongPositions(errors, size)}, of ${size}`), plot);
}

function patchMap({ shape, plane, rows }) {
  const patches = rows.flatMap(digitsOf).map((digit) => {
    const patch = make("span", digit > WITHIN ? { className: "over" } : {});
    patch.style.setProperty("--size", `${45 + (55 * (digit - WITHIN - 1)) / (14 - WITHIN)}%`);
    return patch;
  });
  const map = make("div", { className: "map" }, ...patches);
  map.style.setProperty("--columns", rows[0].length);
  map.style.setProperty("--rows", rows.length);
  const axes = `Axes ${plane[0]} (down, ${shape[plane[0]]}) and ${plane[1]} (across, ${shape[plane[1]]})`;
  return make("div", {}, make("p", {}, `${axes}: each mark is a wrong region, and a larger mark is a larger error`), map);
}

function showPicture(picture) {
  const long = picture.axes.map((errors, axis) => [errors, axis, picture.shape[axis]]).filter(([, , size]) => size > 1);
  if (!long.length) return "";
  const worst = Math.max(...digitsOf(picture.axes[0].worst));
  return make("div", { className: "picture" },
    make("h3", {}, `Where output ${picture.output} [${picture.shape}] is wrong`),
    quiet(`${worstWords(worst, picture)} A bar is the worst error at its position, on a log scale, and is solid for the share of elements that are wrong. The line is the allowance.`),
    make("div", { className: "views" }, make("div", {}, ...long.map((each) => axisBars(...each))), picture.rows.length ? patchMap(picture) : ""),
  );
}

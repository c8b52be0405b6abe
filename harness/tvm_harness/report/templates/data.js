// Shared helpers. Text from the run is always inserted as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const unpacked = new Map();

function unpack(name) {
  if (!unpacked.has(name)) {
    const text = atob(byId(`packed-${name}`).textContent);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(name, new Response(stream)[name === "plotly" ? "text" : "json"]());
  }
  return unpacked.get(name);
}

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const { cases, tables, tones, signs, constants: { WITHIN, UNTIED, PART } } = await unpack("data");
const addressOf = (result) => `${result.suite}/${result.id}`;
const quiet = (text) => make("p", { className: "quiet" }, text);
const tagOf = (standing) => make("span", { className: `tag ${tones[standing]}` }, `${signs[tones[standing]]} ${standing}`);

// A browser would break a line after the hyphens of an option, so each option is kept whole.
const withWholeOptions = (text) => text.split(/((?<!\S)'?--\w\S*)/).map((part, i) => (i % 2 ? make("span", { className: "word" }, part) : part));

function duration(seconds) {
  const [size, unit] = seconds >= 0.9995 ? [1, "s"] : seconds >= 0.9995e-3 ? [1e-3, "ms"] : [1e-6, "µs"];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

// The dialog with the details of one case.
function commandRow(name, command) {
  const text = make("code", {}, command), button = make("button", { className: "plain", ariaLabel: `Copy: ${name}` }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(text);
    // A page that is served without TLS has no clipboard.
    const isCopied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
  };
  return make("div", { className: "command" }, make("span", { className: "quiet" }, name), text, button);
}

async function showCase(number) {
  const result = cases[number], dialog = byId("detail"), log = make("div"), past = make("div");
  const details = (await unpack(`part-${Math.floor(number / PART)}`))[number % PART];
  if (shown.case !== addressOf(result)) return;
  const facts = Object.entries(details.facts).flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]);
  dialog.replaceChildren(
    make("button", { className: "plain close", onclick: () => dialog.close() }, "Close"),
    make("h2", { id: "detail-title" }, result.id, make("span", { className: "quiet" }, ` in the ${result.suite} suite`)),
    make("p", {}, tagOf(result.standing), ["pass", result.standing].includes(result.headline) ? "" : ` ${result.headline}`),
    result.text ? make("pre", {}, result.text) : "",
    details.advice ? make("p", {}, make("b", {}, "Try: "), details.advice) : "",
    ...Object.entries(details.commands).map((pair) => commandRow(...pair)),
    ...details.pictures.map(showPicture),
    make("dl", {}, ...facts), past, log,
  );
  if (!dialog.open) dialog.showModal();
  await showHistory(details, past);
  const text = (await unpack("logs"))[number];
  if (text) log.append(make("h3", {}, "Log"), make("pre", { className: "log" }, text));
}

byId("detail").onclick = ({ target, clientX, clientY }) => {
  const box = byId("detail").getBoundingClientRect();
  const isInside = box.left <= clientX && clientX <= box.right && box.top <= clientY && clientY <= box.bottom;
  if (target === byId("detail") && !isInside) byId("detail").close();
};

// The dialog with the details of one case.
function copyButton(text, properties, value, shownAs) {
  const button = make("button", { className: "plain", ...properties }, text);
  button.dataset.text = text;
  button.onclick = async () => {
    // A page that is served without TLS has no clipboard.
    const isCopied = await navigator.clipboard?.writeText(value()).then(() => true, () => false);
    for (const each of byId("detail").querySelectorAll("[data-text]")) each.textContent = each.dataset.text;
    if (shownAs) getSelection().selectAllChildren(shownAs);
    button.textContent = isCopied ? "Copied" : shownAs ? "Selected" : "Use the address bar";
  };
  return button;
}

function commandRow(name, command) {
  const text = make("code", {}, ...withWholeOptions(command));
  const button = copyButton("Copy", { ariaLabel: `Copy: ${name}` }, () => command, text);
  return make("div", { className: "command" }, make("span", { className: "quiet" }, name), text, button);
}

async function showCase(number) {
  const result = cases[number], dialog = byId("detail"), log = make("div"), past = make("div");
  const details = (await unpack(`part-${Math.floor(number / PART)}`))[number % PART];
  if (shown.case !== addressOf(result)) return;
  const facts = Object.entries(details.facts).flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]);
  dialog.replaceChildren(
    make("div", { className: "actions" },
      copyButton("Copy link", {}, () => location.href),
      make("button", { className: "plain close", autofocus: true, onclick: () => dialog.close() }, "Close")),
    make("h2", { id: "detail-title" }, result.id, make("span", { className: "quiet" }, ` in the ${result.suite} suite`)),
    make("p", {}, tagOf(result.standing), ` ${result.headline ?? ""}`),
    result.text ? make("pre", {}, ...withWholeOptions(result.text)) : "",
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

function isOnBackdrop({ target, clientX, clientY }) {
  const box = byId("detail").getBoundingClientRect();
  const isInside = box.left <= clientX && clientX <= box.right && box.top <= clientY && clientY <= box.bottom;
  return target === byId("detail") && !isInside;
}

// A selection that starts in the dialog and ends outside it is also a click.
let wasPressedOutside = false;
byId("detail").onpointerdown = (event) => void (wasPressedOutside = isOnBackdrop(event));
byId("detail").onclick = (event) => void (wasPressedOutside && isOnBackdrop(event) && byId("detail").close());

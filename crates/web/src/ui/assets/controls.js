// What the viewer does: confirming, filtering, pointing at charts, and keys.

import { refresh } from "./live.js";
import { download, followLog } from "./log.js";
import { send, signOut } from "./session.js";
import { moment } from "./times.js";

const TYPING_PAUSE = 120;
const TOAST_TIME = 5000;

const byId = (id) => document.getElementById(id);
const main = byId("main");

if (byId("log")) followLog(byId("log"));
if (byId("onward")) location.replace(byId("onward").href);
byId("sign-out").onclick = signOut;
byId("show-keys").onclick = () => byId("keys").showModal();

main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  const failure = await download(link);
  if (failure) toast(`Download: ${failure}`);
});

// Confirming

const dialog = byId("confirm");
let toastTimer;

main.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-url]");
  if (button) ask(button);
});
byId("cancel").onclick = () => dialog.close();

/** It copies all that it needs, since a refresh may change the button or take it away. */
function ask(button) {
  const { url, consequence, fields, body: preset } = button.dataset;
  const [what, body] = [button.getAttribute("aria-label"), preset && JSON.parse(preset)];
  byId("question").textContent = `${what}?`;
  byId("consequence").textContent = consequence;
  byId("refusal").textContent = "";
  byId("fields").replaceChildren(...(fields ? [byId(fields).content.cloneNode(true)] : []));
  Object.assign(byId("go"), { textContent: button.textContent, className: `primary ${button.className}`, disabled: false });
  const inputs = [...dialog.querySelectorAll("input")];
  for (const input of inputs) input.value = body[input.name] ?? input.value;

  const submit = async (event) => {
    event.preventDefault();
    for (const { name, type, checked, valueAsNumber, value } of inputs) {
      body[name] = { checkbox: checked, number: valueAsNumber }[type] ?? value.trim();
    }
    byId("go").disabled = true;
    const refusal = await post(url, body);
    // A call can take long, and its dialog may have been closed meanwhile.
    if (dialog.open && dialog.onsubmit === submit) {
      byId("go").disabled = false;
      if (refusal) return void (byId("refusal").textContent = refusal);
      dialog.close();
    }
    toast(`${what}: ${refusal ?? "accepted"}`);
    refresh();
  };
  dialog.onsubmit = submit;
  dialog.showModal();
  inputs[0]?.select();
}

/** Gives the reason if the call failed. */
async function post(url, body) {
  try {
    const headers = body ? { "content-type": "application/json" } : {};
    const response = await send(url, { method: "POST", headers, body: JSON.stringify(body) });
    if (response.ok) return null;
    const { error, hint } = await response.json();
    return hint ? `${error}\nHint: ${hint}` : error;
  } catch {
    return "the cluster did not answer, so this may or may not have been done";
  }
}

function toast(words) {
  byId("toast").textContent = words;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_TIME);
}

// Filtering

let typingTimer;

function filter(event) {
  const form = event.target.closest("form[data-filter]");
  if (!form) return;
  event.preventDefault();
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
    history.replaceState(null, "", location.pathname + (query && `?${query}`));
    refresh();
  }, TYPING_PAUSE);
}

main.addEventListener("input", filter);
main.addEventListener("submit", filter);

// Charts

document.addEventListener("pointermove", ({ target, clientX }) => {
  const [chart, reading] = [target.closest?.("svg[data-readings]"), byId("reading")];
  if (!chart) return reading.replaceChildren();
  const box = chart.getBoundingClientRect();
  const samples = chart.dataset.readings.split(" ").map((sample) => sample.split(","));
  const pointed = ((clientX - box.left) / box.width) * samples.at(-1)[0];
  const [seconds, ...values] = samples.find(([seconds]) => seconds >= pointed) ?? samples.at(-1);
  const lines = chart.dataset.names.split(",").map((name, place) => `${values[place]} ${name}`);
  reading.textContent = [moment(new Date((+chart.dataset.from + +seconds) * 1000)), ...lines].join("\n");
  Object.assign(reading.style, { left: `${clientX}px`, top: `${box.top}px` });
});

// Keys

let lastKey;

function stepThroughRows(step) {
  const rows = [...main.querySelectorAll("tbody tr")].filter((row) => row.querySelector("a, button"));
  const present = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, present + step)]?.querySelector("a, button").focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (target.matches("input")) {
    if (key !== "Escape") return;
    main.focus();
  } else if (lastKey === "g") {
    [...document.querySelectorAll("a[data-key]")].find((link) => link.dataset.key === key)?.click();
  } else if (key === "/") {
    const search = main.querySelector("input[type=search]") ?? byId("find");
    search.focus();
    search.select();
  } else if (key === "?") {
    byId("keys").showModal();
  } else if (key === "j" || key === "k") {
    stepThroughRows(key === "j" ? 1 : -1);
  } else {
    lastKey = key;
    return;
  }
  lastKey = null;
  event.preventDefault();
});

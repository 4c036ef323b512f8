// Keeps the page current, and says when it is not.

import { patch } from "./patch.js";
import { send } from "./session.js";
import { moment, writeTimes } from "./times.js";

/** The server sends something at least every ten seconds. */
const LONGEST_SILENCE = 25_000;
const FIRST_RETRY = 250;
const LONGEST_RETRY = 3000;

const main = document.querySelector("main");
const banner = document.getElementById("cut-off");

/**
 * A stream of events whose data is JSON. It is opened again if it breaks, and is closed while the tab is hidden,
 * since a browser allows only six connections to a host.
 */
export class Stream {
  #url;
  #handlers;
  #reading;
  #timer;
  #retry = FIRST_RETRY;
  #isOver = false;

  /** `url` gives the address each time. `handlers` are by event, and `broken` gets the HTTP status, if any, when it breaks. */
  constructor(url, handlers) {
    this.#url = url;
    this.#handlers = handlers;
    document.addEventListener("visibilitychange", () => this.open());
    this.open();
  }

  async open() {
    this.#close();
    if (document.hidden || this.#isOver) return;
    const { signal } = (this.#reading = new AbortController());
    this.#awaitEvent();
    // Not an EventSource, which cannot send the session's proof.
    const response = await send(this.#url(), { headers: { accept: "text/event-stream" }, signal }).catch(() => null);
    for await (const [name, data] of response?.ok ? eventsIn(response) : []) {
      if (signal.aborted) return;
      this.#retry = FIRST_RETRY;
      this.#awaitEvent();
      this.#handlers[name]?.(JSON.parse(data));
    }
    if (!signal.aborted) this.#recover(response?.status);
  }

  end() {
    this.#isOver = true;
    this.#close();
  }

  #close() {
    this.#reading?.abort();
    clearTimeout(this.#timer);
  }

  #awaitEvent() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#recover(), LONGEST_SILENCE);
  }

  #recover(status) {
    this.#close();
    this.#timer = setTimeout(() => this.open(), this.#retry);
    this.#retry = Math.min(2 * this.#retry, LONGEST_RETRY);
    this.#handlers.broken?.(status);
  }
}

/** Each event's name and data, until the response ends or breaks. The server writes one line of each. */
async function* eventsIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; (piece = await reader.read().catch(() => null))?.done === false; ) {
    const events = (rest + piece.value).split("\n\n");
    rest = events.pop();
    yield* events.map((event) => event.match(/^event: ?([^\n]*)\ndata: ?(.*)$/s).slice(1));
  }
}

function cutOff() {
  banner.textContent ||= `Cut off from the cluster since ${moment(new Date())}. What is shown may be out of date. Trying again…`;
}

/** Shows the error that the page now is. */
function reloadIfRefused(status) {
  if ([403, 404].includes(status)) location.reload();
}

function follow() {
  if (main.dataset.status >= 500) return new Stream(() => location.href, { page: () => location.reload(), broken: reloadIfRefused });
  if (main.dataset.status >= 400) return null;
  return new Stream(() => location.href, {
    page(html) {
      banner.textContent = "";
      patch(main, html);
    },
    away: cutOff,
    broken(status) {
      cutOff();
      reloadIfRefused(status);
    },
  });
}

const stream = follow();

/** Shows the page at once as it now is, at whatever its address now is. */
export function refresh() {
  stream?.open();
}

writeTimes(main);
setInterval(() => document.hidden || writeTimes(main), 1000);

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
  #source;
  #timer;
  #retry = FIRST_RETRY;
  #isOver = false;

  /** `url` gives the address each time. `handlers` are by event, and `broken` is called when it breaks. */
  constructor(url, handlers) {
    this.#url = url;
    this.#handlers = { beat() {}, ...handlers };
    document.addEventListener("visibilitychange", () => this.open());
    this.open();
  }

  open() {
    this.#close();
    if (document.hidden || this.#isOver) return;
    this.#source = new EventSource(this.#url());
    this.#source.onerror = () => this.#recover();
    this.#awaitEvent();
    for (const [name, handle] of Object.entries(this.#handlers)) {
      this.#source.addEventListener(name, ({ data }) => {
        this.#retry = FIRST_RETRY;
        this.#awaitEvent();
        handle(JSON.parse(data));
      });
    }
  }

  end() {
    this.#isOver = true;
    this.#close();
  }

  #close() {
    this.#source?.close();
    clearTimeout(this.#timer);
  }

  #awaitEvent() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#recover(), LONGEST_SILENCE);
  }

  #recover() {
    this.#close();
    this.#timer = setTimeout(() => this.open(), this.#retry);
    this.#retry = Math.min(2 * this.#retry, LONGEST_RETRY);
    this.#handlers.broken?.();
  }
}

function cutOff() {
  banner.textContent ||= `Cut off from the cluster since ${moment(new Date())}. What is shown may be out of date. Trying again…`;
}

/** A stream does not say why it failed. This leaves for the sign-in page, or for the error that the page now is. */
async function findOutWhy() {
  const response = await send(location.href, { method: "HEAD" }).catch(() => null);
  if ([403, 404].includes(response?.status)) location.reload();
}

function follow() {
  if (main.dataset.status >= 500) return new Stream(() => location.href, { page: () => location.reload(), broken: findOutWhy });
  if (main.dataset.status >= 400) return null;
  return new Stream(() => location.href, {
    page(html) {
      banner.textContent = "";
      patch(main, html);
    },
    away: cutOff,
    broken() {
      cutOff();
      findOutWhy();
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

// Fills the page's log, and keeps only so much of it.

import { Stream } from "./live.js";
import { send } from "./session.js";

const MOST_CHARACTERS = 1_000_000;
/** Text is kept in blocks of whole lines, so that adding to it lays out only the last. */
const BLOCK = 16_000;

export function followLog(log) {
  const state = document.getElementById("log-state");
  let after = "";
  let characters = 0;

  function add(text, className = "") {
    const last = log.lastElementChild;
    if (className || !last || last.className || last.textContent.length > BLOCK) {
      // The end of a line that was begun stays with its start.
      const rest = className || last?.className !== "" || last.textContent.endsWith("\n") ? 0 : text.indexOf("\n") + 1;
      last?.append(text.slice(0, rest));
      log.append(Object.assign(document.createElement("span"), { className, textContent: text.slice(rest) }));
    } else {
      last.append(text);
    }
    characters += text.length;
  }

  /** It stays at the end, unless the reader has scrolled away from there. */
  function show(items) {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    for (const { text, note } of items) add(text ?? note, text ? "" : "note");
    while (characters > MOST_CHARACTERS && log.children.length > 1) {
      characters -= log.firstChild.textContent.length;
      log.firstChild.remove();
      log.dataset.trimmed = "Earlier lines have been let go. Download the log to read them.";
    }
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  function say(words, tone) {
    Object.assign(state, { textContent: words, className: `state ${tone}` });
  }

  const stream = new Stream(() => `${log.dataset.stream}&after=${after}`, {
    beat: () => say("following", "good"),
    broken: () => say("reconnecting", "wait"),
    log(batch) {
      after = batch.after;
      show(batch.items);
    },
    end(note) {
      stream.end();
      say("ended", "off");
      show([{ note }]);
    },
  });
}

/** Does what following the link would, which cannot send the session's proof. Gives the reason if that failed. */
export async function download(link) {
  try {
    const response = await send(link.href);
    if (!response.ok) return (await response.json()).error;
    const [, name] = response.headers.get("content-disposition").match(/filename="(.*)"/);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch {
    return "the cluster did not answer";
  }
}

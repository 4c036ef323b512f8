// Fetches the page that was asked for, with both halves of the session, and becomes it.

import { send } from "./session.js";

const response = await send(location.href);
const text = await response.text();

if (response.headers.get("content-type")?.startsWith("text/html")) {
  const page = new DOMParser().parseFromString(text, "text/html");
  document.title = page.title;
  // Until its buttons and keys work.
  page.body.hidden = true;
  document.body.replaceWith(page.body);
  await import("./controls.js");
  document.body.hidden = false;
} else if (response.status !== 401) {
  document.body.textContent = text;
}

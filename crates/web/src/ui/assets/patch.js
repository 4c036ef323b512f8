// Makes what is shown match new HTML by the fewest changes, so that focus, selection, scrolling and typing survive.

import { writeTimes } from "./times.js";

export function patch(shown, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  writeTimes(template.content);
  const focused = document.activeElement;
  patchChildren(shown, template.content);
  // An element loses the focus when it is moved.
  if (focused !== document.activeElement) (focused.isConnected ? focused : shown).focus({ preventScroll: true });
}

/** Children are paired by id where they have one, and else in order. */
function patchChildren(shown, wanted) {
  const wantedIds = new Set(Array.from(wanted.children, (child) => child.id));
  const byId = new Map();
  for (const child of [...shown.children].filter((child) => child.id)) {
    if (wantedIds.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = shown.firstChild;
  for (const child of [...wanted.childNodes]) {
    const candidate = child.id ? byId.get(child.id) : next?.id ? null : next;
    const partner = candidate?.nodeName === child.nodeName ? candidate : null;
    if (partner && partner === next) next = next.nextSibling;
    else shown.insertBefore(partner ?? child, next);
    if (partner) patchNode(partner, child);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function patchNode(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.data = wanted.data;
  } else if (!shown.hasAttribute("data-keep")) {
    for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    for (const { name, value } of wanted.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    patchChildren(shown, wanted);
  }
}

// The browser's half of a session: it keeps the proof, and works the sign-in page.

const PROOF = "heddle-proof";

/** `fetch`, with the proof. It leaves for the sign-in page if the session is over. */
export async function send(url, init) {
  const response = await withProof(url, init);
  if (response.status === 401) {
    location.assign(`/sign-in?next=${encodeURIComponent(location.pathname + location.search)}`);
  }
  return response;
}

export async function signOut() {
  await withProof("/session", { method: "DELETE" });
  localStorage.removeItem(PROOF);
  location.assign("/sign-in");
}

function withProof(url, init = {}) {
  const headers = new Headers(init.headers);
  headers.set(PROOF, localStorage.getItem(PROOF) ?? "");
  return fetch(url, { ...init, headers, mode: "same-origin" });
}

/** A script moves on, and not a redirect, since a strict cookie stays behind while another site's link is followed. */
function goOn() {
  const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  location.replace(next.origin === location.origin && next.pathname !== "/sign-in" ? next : "/");
}

async function signIn(credential) {
  let problem;
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch("/session", { method: "POST", headers, body: JSON.stringify(credential) });
    const { proof, error, hint } = await response.json();
    if (response.ok) {
      localStorage.setItem(PROOF, proof);
      return goOn();
    }
    problem = hint ? `${error}: ${hint}` : error;
  } catch (error) {
    problem = `cannot sign in: ${error.message}`;
  }
  Object.assign(document.getElementById("sign-in-problem"), { textContent: problem, hidden: false });
}

async function arrive() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", location.pathname + location.search);
    await signIn({ ticket });
  } else if (localStorage.getItem(PROOF) && (await withProof("/session")).ok) {
    goOn();
  }
}

const form = document.getElementById("sign-in");
if (form) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    signIn({ token: form.elements.token.value });
  });
  addEventListener("hashchange", arrive);
  arrive();
}

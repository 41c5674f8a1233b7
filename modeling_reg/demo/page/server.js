// Questions to the routes of app.py, through Gradio's queue, and whether the server can be reached.
const WATCH_SECONDS = 3;
const LOST = "The connection to the server is lost.";
const FAILED = "That failed. Try again.";
const waiting = new Map();
let tickets = 0;
let isConnected = true;

// Gradio finds the names of a component's events by reading these calls.
const events = {
  scene: (data) => trigger("ask_scene", data),
  readout: (data) => trigger("ask_readout", data),
  download: (data) => trigger("ask_download", data),
  detect: (data) => trigger("ask_detect", data),
};

// Gives `{ value }` or `{ error }`.
function ask(name, request) {
  if (!isConnected) return Promise.resolve({ error: LOST });
  return new Promise((resolve) => {
    waiting.set(++tickets, { name, resolve });
    events[name]({ ticket: tickets, request });
  });
}

function settle(ticket, letter) {
  waiting.get(ticket)?.resolve(letter);
  waiting.delete(ticket);
}

window.addEventListener("answered", async ({ detail }) => {
  if (detail.ticket) return settle(detail.ticket, detail);
  if (detail.name === "upload") return receiveUpload({ error: detail.value ? null : FAILED, ...detail });
  await checkConnection();
  for (const [ticket, { name }] of waiting) if (name === detail.name) settle(ticket, { error: FAILED });
});

function setConnected(now) {
  if (now === isConnected) return;
  isConnected = now;
  for (const ticket of waiting.keys()) settle(ticket, { error: LOST });
  for (const end of uploadEnds.splice(0)) end();
  if (opening?.uploads) receiveScene({ error: `The upload did not arrive. ${LOST}` });
  if (now) resume();
  else showAge();
}

// A server that was started anew may have other models and data, so the page starts anew too.
async function checkConnection() {
  const { root: address, api_prefix, app_id } = window.gradio_config;
  const answer = await fetch(`${address}${api_prefix}/app_id`, { cache: "no-store" }).catch(() => null);
  const running = answer?.ok && (await answer.json().catch(() => null));
  if (running && running.app_id !== app_id) location.reload();
  else setConnected(Boolean(answer) && answer.status < 500);
}

window.addEventListener("offline", checkConnection);
window.addEventListener("online", checkConnection);
setInterval(() => document.hidden || checkConnection(), 1000 * WATCH_SECONDS);

// The review's requests. They go one at a time, so decisions arrive in the order in which they were made.
let queue = Promise.resolve();

async function send(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, body && post).catch(() => null);
  if (!response) throw new Error("Not saved: refexp review does not answer. Start it again, and go on here.");
  const answer = await response.json().catch(() => ({}));
  const fault = answer.error ?? "Not saved. Open the address that refexp review printed.";
  if (!response.ok) throw Object.assign(new Error(fault), { latest: answer.latest });
  dispatchEvent(new CustomEvent("status", { detail: answer.status }));
  return answer;
}

// `work` is given `send` once all earlier work is done.
export function inTurn(work) {
  const done = queue.then(() => work(send));
  queue = done.catch(() => {});
  return done;
}

export const ask = (route, body) => inTurn(() => send(route, body));

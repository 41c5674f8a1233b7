// Shows `Study.state`, and sends each answer. The page goes on only once the server has saved it.
const PAUSE = 400; // ms between pictures, so that a double click cannot answer the next one
const ID_PARAMETERS = ["participant", "PROLIFIC_PID", "workerId"];
const [welcome, field, view, expression, picture, progress, unsure, end, fault] =
  ["welcome", "participant", "trial", "expression", "picture", "progress", "unsure", "end", "fault"].map((id) => document.getElementById(id));
const link = new URLSearchParams(location.search);
let shown = null; // the trial that may be answered, and since when

const address = (route, more) => `${route}?${new URLSearchParams({ participant: field.value, ...more })}`;

async function ask(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(route), post).catch(() => null);
  const state = await response?.json().catch(() => null);
  if (!response?.ok || !state) throw new Error(state?.error ?? "Not saved: the server does not answer. Click again in a moment.");
  fault.textContent = "";
  return state;
}

async function show({ done, total, trial, expression: text, code }, pause) {
  [welcome.hidden, view.hidden, end.hidden] = [true, !trial, Boolean(trial)];
  if (!trial) return (end.textContent = `That was the last picture. Thank you!${code ? ` Your completion code is ${code}` : ""}`);
  picture.src = address("picture", { trial });
  try {
    await Promise.all([picture.decode(), pause]);
  } catch {
    return (fault.textContent = "The picture did not load. Your answers are saved: reload the page to go on.");
  }
  picture.style.setProperty("--aspect", picture.naturalWidth / picture.naturalHeight);
  expression.textContent = text;
  progress.textContent = `${done + 1} of ${total}`;
  view.classList.remove("waiting");
  shown = { trial, since: performance.now() };
}

async function answer(point) {
  if (!shown) return;
  const [answered, pause] = [shown, new Promise((resolve) => setTimeout(resolve, PAUSE))];
  shown = null;
  view.classList.add("waiting");
  try {
    await show(await ask("answer", { trial: answered.trial, point, seconds: (performance.now() - answered.since) / 1000 }), pause);
  } catch (error) {
    fault.textContent = error.message;
    view.classList.remove("waiting");
    shown = answered;
  }
}

picture.onclick = ({ clientX, clientY }) => {
  const { left, top, width, height } = picture.getBoundingClientRect();
  answer([(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(Math.max(share, 0), 1)));
};
unsure.onclick = () => answer(null);
welcome.onsubmit = async (event) => {
  event.preventDefault();
  view.classList.add("waiting");
  try {
    const state = await ask("start", {});
    history.replaceState(null, "", address(""));
    await show(state);
  } catch (error) {
    fault.textContent = error.message;
  }
};
field.value = ID_PARAMETERS.map((name) => link.get(name)).find(Boolean) ?? "";

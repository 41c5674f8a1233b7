// The sign that the server is at work: what for, since when, and the place in its queue.
const tasks = []; // each has its `text`, and when it began

// Gradio writes the place in the queue only into its own progress display, which page.css hides.
function queuePlace() {
  const [, place] = document.querySelector("#queue")?.textContent.match(/queue: (\d+)/) ?? [];
  return place ? `Waiting for the server: number ${place} in its queue.` : "";
}

// The seconds are no part of the text, which a screen reader would repeat each time.
function drawWork() {
  const [sign, [task]] = [find("#busy"), tasks];
  const text = task ? [...new Set(tasks.map(({ text }) => text)), queuePlace()].join(" ").trim() : "";
  const seconds = task ? Math.floor((Date.now() - task.since) / 1000) : 0;
  if (sign.textContent !== text) sign.textContent = text;
  sign.dataset.time = seconds > 1 ? `${seconds} s` : "";
}
setInterval(drawWork, 250);

// Gives what `work` gives. The `button` that asked for it spins, and cannot be pressed meanwhile.
async function during(text, work, button = null) {
  const task = { text, since: Date.now() };
  tasks.push(task);
  button?.setAttribute("aria-busy", true);
  drawWork();
  const letter = await work;
  tasks.splice(tasks.indexOf(task), 1);
  button?.removeAttribute("aria-busy");
  drawWork();
  return letter;
}

const unlessBusy = (action) => ({ currentTarget }) => currentTarget.ariaBusy || action(currentTarget);

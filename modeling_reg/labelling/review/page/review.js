// Shows `Review.page`, and sends each decision. What the page shows is what the server has saved.
const COLOURS = ["#ffd60a", "#4cc9f0", "#ff7eb6", "#80ed99", "#ffa552", "#c8b6ff", "#ffffff"];
const find = (selector) => document.querySelector(selector);
let shown = null;
let savedNotice = "";
let queue = Promise.resolve(); // so that decisions arrive in the order in which they were made

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

async function send(route, makeBody) {
  const body = makeBody?.();
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, body && post).catch(() => null);
  if (!response) throw new Error("Not saved: refexp review does not answer. Is it still running?");
  const answer = await response.json().catch(() => ({}));
  const fault = answer.error ?? "Not saved. Open the address that refexp review printed.";
  if (!response.ok) throw Object.assign(new Error(fault), { entry: answer.entry });
  showStatus(answer.status);
  return answer;
}

// The body is made, and the answer taken, in turn with those of the other requests.
function ask(route, makeBody, take = (answer) => answer) {
  const answer = queue.then(() => send(route, makeBody)).then(take);
  queue = answer.catch(() => {});
  return answer;
}

function notify(text, isError = false) {
  Object.assign(find("#notice"), { textContent: text, className: isError ? "error" : "quiet" });
}

function showStatus({ name, output, counts }) {
  find("#name").textContent = document.title = `Review of ${name}`;
  find("#counts").textContent = `${counts.kept} kept, ${counts.dropped} dropped, ${counts.open} not yet reviewed`;
  Object.assign(find("#export"), { hidden: !output, title: output ?? "" });
  savedNotice = `Saved. ${output ? "The export does not have this yet." : "refexp export applies it."}`;
  notify("");
}

function entryForm(route, entry, label) {
  const input = make("input", { placeholder: "Write one", ariaLabel: label, autocomplete: "off" });
  const keep = make("button", { type: "button", className: "keep" }, "Keep");
  const drop = make("button", { type: "button", className: "drop" }, "Drop");
  const [note, fault] = [make("p", { className: "quiet" }), make("p", { className: "error", role: "alert" })];
  const form = make("form", {}, input, keep, drop, note, fault);
  const isEdited = () => input.value !== entry.text;

  function draw() {
    const state = (form.dataset.state = isEdited() ? "unsaved" : entry.state);
    keep.ariaPressed = state === "kept";
    drop.ariaPressed = state === "dropped";
    drop.disabled = !input.value && state !== "dropped";
    note.textContent = [
      entry.sureness !== null && `Sureness ${entry.sureness.toFixed(2)}`,
      entry.written && entry.written !== input.value && `The model wrote “${entry.written}”`,
      isEdited() && "Not saved until you keep it",
    ].filter(Boolean).join(". ");
  }

  async function decide(state) {
    const text = input.value;
    try {
      await ask(route, () => ({ state, text, seen: entry }), (answer) => ({ entry } = answer));
      if (input.value === text) input.value = entry.text;
      fault.textContent = "";
      notify(savedNotice);
    } catch (error) {
      if (error.entry && !isEdited()) input.value = error.entry.text;
      entry = error.entry ?? entry; // another tab's decision, which this one has now seen
      fault.textContent = error.message;
    }
    draw();
    return !fault.textContent;
  }

  keep.onclick = () => decide(form.dataset.state === "kept" ? "open" : "kept");
  drop.onclick = () => decide(form.dataset.state === "dropped" ? "open" : "dropped");
  input.oninput = draw;
  input.onkeydown = async (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    const isSettled = (!input.value && !entry.text) || form.dataset.state === "dropped";
    if (!isSettled && !(await decide(event.shiftKey ? "dropped" : "kept"))) return;
    const inputs = [...document.querySelectorAll("input")];
    (inputs[inputs.indexOf(input) + 1] ?? find("#next")).focus();
  };
  input.value = entry.text;
  draw();
  return form;
}

function pictureSection({ index, name, size, fault, boxes }) {
  const title = make("h2", {}, name);
  if (fault) return make("section", {}, title, make("p", { className: "error" }, fault));
  const stage = make("div", { className: "stage" }, make("img", { src: `pictures/${index}`, alt: name }));
  stage.style.setProperty("--aspect", size[0] / size[1]);
  const areas = boxes.map(({ bbox }) => bbox[2] * bbox[3]);
  const items = boxes.map(({ bbox, category, detected, reason, entries }, box) => {
    const number = () => make("span", { className: "number" }, box + 1);
    const outline = make("div", { className: "box" }, number());
    ["left", "top", "width", "height"].forEach((side, n) => (outline.style[side] = `${(100 * bbox[n]) / size[n % 2]}%`));
    outline.style.zIndex = areas.filter((area) => area > areas[box]).length; // a click takes the smallest
    const about = [category, detected && `Detector's score ${detected.toFixed(2)}`, reason && `No expression: ${reason}`].filter(Boolean).join(". ");
    const forms = entries.map((entry, place) =>
      entryForm(`decisions/${index}/${box}/${place}`, entry, `Expression ${place + 1} for box ${box + 1}`));
    const item = make("li", {}, make("p", {}, number(), ` ${about}`), ...forms);
    for (const part of [outline, item]) part.style.setProperty("--colour", COLOURS[box % COLOURS.length]);
    const mark = () => stage.querySelectorAll(".box").forEach((one) => one.classList.toggle("current", one === outline));
    item.addEventListener("focusin", mark);
    item.onpointermove = mark;
    outline.onclick = () => item.querySelector("input").focus();
    stage.append(outline);
    return item;
  });
  return make("section", {}, title, stage, make("ol", {}, ...items));
}

const hasUnsaved = () => Boolean(find('[data-state="unsaved"]'));

async function show(number) {
  if (hasUnsaved() && !confirm("Some edits are not saved. Leave them?")) return;
  try {
    shown = await ask(number ? `page?number=${number}` : "page");
  } catch (error) {
    return notify(error.message, true);
  }
  find("main").replaceChildren(...shown.pictures.map(pictureSection));
  find("#place").textContent = `Page ${shown.page} of ${shown.pages}`;
  find("#previous").disabled = shown.page === 1;
  find("#next").disabled = shown.page === shown.pages;
  history.replaceState(null, "", `#${shown.page}`);
  find("input")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

find("#previous").onclick = () => show(shown.page - 1);
find("#next").onclick = () => show(shown.page + 1);
find("#export").onclick = () => {
  if (hasUnsaved()) return notify("Keep or drop your edits first.", true);
  notify("Exporting…");
  ask("export", () => ({})).then(({ said }) => notify(said), (error) => notify(error.message, true));
};
window.onbeforeunload = (event) => (hasUnsaved() ? event.preventDefault() : undefined);
show(Math.max(parseInt(location.hash.slice(1)) || 0, 0));

// Going through a review: the search, the place in it, undoing and exporting.
import { clearPicture, find, make, showPicture } from "./review-picture.js";
import { ask, inTurn } from "./review-server.js";

const form = find("#search");
const earlier = []; // how each box stood before a change, the latest last
let asked = {};
let matches = []; // each box that the search found, in order: { index, number, isOpen }
let at = { index: -1, number: -1 };
let views = [];
let status = null;
let failures = 0;
let isMoving = false;

const order = (a, b) => a.index - b.index || a.number - b.number;
const placeOf = (view) => ({ index: view.picture.index, number: view.number });
const hasUnsaved = () => Boolean(find('[data-state="unsaved"]'));
const pictureIndexes = () => [...new Set(matches.map(({ index }) => index))];

function notify(text, isError = false) {
  Object.assign(find("#notice"), { textContent: text, className: isError ? "error" : "quiet" });
}

addEventListener("status", ({ detail }) => {
  const { name, output, counts } = (status = detail);
  find("#name").textContent = document.title = `Review of ${name}`;
  const removed = counts.removed ? `; ${counts.removed} removed` : "";
  find("#counts").textContent = `${counts.kept} kept, ${counts.dropped} dropped, ${counts.open} not yet reviewed${removed}`;
  Object.assign(find("#export"), { hidden: !output, title: output ?? "" });
});

function remember(place) {
  at = place;
  const kept = String(new URLSearchParams({ ...asked, ...place }));
  history.replaceState(null, "", `#${kept}`);
  localStorage.setItem(location.pathname, kept);
  const indexes = pictureIndexes();
  const position = indexes.indexOf(at.index) + 1;
  find("#place").textContent = position ? `Picture ${position} of ${indexes.length}` : "Not in this search";
  find("#previous").disabled = !indexes.some((index) => index < at.index);
  find("#next").disabled = !indexes.some((index) => index > at.index);
}

const page = {
  entered: (view) => remember(placeOf(view)),
  changed(view, before) {
    if (before && JSON.stringify(before) !== JSON.stringify(view.judgement)) {
      earlier.push({ ...placeOf(view), before, after: view.judgement });
    }
    find("#undo").disabled = !earlier.length;
    const match = matches.find((other) => !order(other, placeOf(view)));
    if (match) match.isOpen = view.firstOpen >= 0;
    if (!find("li .error:not(:empty)")) notify(`Saved. ${status.output ? "The export does not have this yet." : "refexp export applies it."}`);
  },
  failed(view, message) {
    failures += 1;
    notify(`Box ${view.number + 1}: ${message}`, true);
  },
  goOn(view, place) {
    const goesByOpen = ["", "open", "flagged"].includes(asked.state);
    const later = view.fields.findIndex((_, other) => other > place && (!goesByOpen || view.isOpen(other)));
    if (later >= 0) return view.focus(later);
    const next = matches.find((match) => order(match, at) > 0 && (match.isOpen || !goesByOpen));
    if (next?.index === at.index) return views[next.number].focus();
    move(() => next ?? nextOpen());
  },
};

function nextOpen() {
  const open = matches.filter(({ isOpen }) => isOpen);
  if (!open.length) notify("Nothing in this search is left to review.");
  return open.find((match) => order(match, at) > 0) ?? open[0];
}

// Keys do nothing until the decisions so far are saved, and the box that `choose` gives can be seen.
async function move(choose) {
  if (isMoving) return false;
  const failuresBefore = failures;
  document.activeElement.blur();
  isMoving = find("main").inert = true;
  try {
    await inTurn(() => {});
    if (failures > failuresBefore) return false;
    const place = await choose();
    if (!place) return false;
    if (place.index !== at.index || !views.length) {
      if (hasUnsaved() && !confirm("Some edits are not saved. Leave them?")) return false;
      views = await showPicture(await ask(`pictures/${place.index}`), page);
    }
    find("main").inert = false;
    remember({ index: place.index, number: place.number });
    views[place.number]?.focus();
    return true;
  } catch (error) {
    return notify(error.message, true);
  } finally {
    isMoving = find("main").inert = false;
  }
}

async function search(wanted, place) {
  const { boxes, categories } = await ask("search", wanted);
  asked = wanted;
  matches = boxes.map(([index, number, isOpen]) => ({ index, number, isOpen }));
  const options = () => categories.map((value) => make("option", { value }, value));
  form.elements.category.replaceChildren(form.elements.category.firstChild, ...options());
  find("#classes").replaceChildren(...options());
  for (const [name, value] of Object.entries(asked)) form.elements[name].value = value;
  notify(`${matches.length} ${matches.length === 1 ? "box" : "boxes"} found.`);
  if (!matches.length && !hasUnsaved()) {
    clearPicture("No box matches this search.");
    views = [];
  }
  return place ?? matches.find(({ isOpen }) => isOpen) ?? matches[0];
}

function turn(step) {
  const index = (step > 0 ? pictureIndexes() : pictureIndexes().reverse()).find((other) => step * (other - at.index) > 0);
  if (index !== undefined) move(() => matches.find((match) => match.index === index));
}

async function undo() {
  if (!(await move(() => earlier.at(-1)))) return;
  const { number, before, after } = earlier.pop();
  views[number].judgement = after; // so that it is refused if another tab has changed the box since
  await views[number].change(() => before, true);
  find("#undo").disabled = !earlier.length;
  views[number].focus();
}

async function exportRows(reviewed_only) {
  notify("Exporting…");
  await ask("export", { reviewed_only }).then(({ message }) => notify(message), (error) => notify(error.message, true));
}

form.onsubmit = (event) => {
  event.preventDefault();
  move(() => search(Object.fromEntries(new FormData(form))));
};
for (const menu of form.querySelectorAll("select")) menu.onchange = () => form.requestSubmit();
find("#previous").onclick = () => turn(-1);
find("#next").onclick = () => turn(1);
find("#next-open").onclick = () => move(nextOpen);
find("#undo").onclick = undo;
find("#export").onclick = async () => {
  await inTurn(() => {});
  if (hasUnsaved()) return notify("Keep or drop your edits first.", true);
  const { open, kept } = status.counts;
  if (!open) return exportRows(false);
  find("#unreviewed").textContent = `${open} of the ${open + kept} expressions are not yet reviewed.`;
  find("dialog").returnValue = "";
  find("dialog").showModal();
};
find("dialog").onclose = ({ target: { returnValue } }) => returnValue && exportRows(returnValue === "reviewed");
onkeydown = (event) => {
  const key = (event.altKey ? "Alt+" : "") + event.code;
  const button = { PageUp: "#previous", PageDown: "#next", "Alt+KeyN": "#next-open", "Alt+KeyU": "#undo" }[key];
  if (!button) return;
  event.preventDefault();
  find(button).click();
};
onbeforeunload = (event) => (hasUnsaved() ? event.preventDefault() : undefined);

const kept = new URLSearchParams(location.hash.slice(1) || localStorage.getItem(location.pathname) || "");
const wanted = Object.fromEntries([...new FormData(form).keys()].map((name) => [name, kept.get(name) ?? ""]));
move(() => search(wanted, kept.has("index") ? { index: +kept.get("index"), number: +kept.get("number") } : null));

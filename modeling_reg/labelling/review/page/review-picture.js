// One picture with its boxes, and the fields in which each is judged. They show what the server has saved.
import { inTurn } from "./review-server.js";

const COLOURS = ["#ffd60a", "#4cc9f0", "#ff7eb6", "#80ed99", "#ffa552", "#c8b6ff", "#ffffff"];
const SMALL = 120; // pixels on the screen, under which a box is also shown enlarged
export const find = (selector) => document.querySelector(selector);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function outlineOf(bbox, size, colour) {
  const outline = make("div", { className: "box" });
  ["left", "top", "width", "height"].forEach((side, n) => (outline.style[side] = `${(100 * bbox[n]) / size[n % 2]}%`));
  outline.style.setProperty("--colour", colour);
  return outline;
}

// The words of the old class, where they stand whole, become those of the new.
function renamed(text, old, name) {
  const escaped = old.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  return text.replace(new RegExp(`(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`, "iu"), () => name);
}

// `page` is told of the focus (`entered`), of each saved change (`changed`) and of Enter (`goOn`).
class BoxView {
  constructor(picture, number, page) {
    const box = picture.boxes[number];
    Object.assign(this, { picture, number, page, box, colour: COLOURS[number % COLOURS.length] });
    const label = () => make("span", { className: "number" }, number + 1);
    this.outline = outlineOf(box.bbox, picture.size, this.colour);
    this.outline.append(label());
    this.outline.classList.toggle("high", box.bbox[1] < 0.05 * picture.size[1]);
    const area = ({ bbox }) => bbox[2] * bbox[3];
    this.outline.style.zIndex = picture.boxes.filter((other) => area(other) > area(box)).length; // a click takes the smallest
    this.outline.onclick = () => this.focus();

    this.category = make("input", { className: "category", ariaLabel: `Class of box ${number + 1}` });
    this.category.setAttribute("list", "classes");
    this.category.onchange = () => this.rename();
    this.remove = make("button", { className: "remove", title: "No export will have this box" }, "No such object");
    this.remove.onclick = () => this.change((was) => ({ ...was, removed: !was.removed }));
    const notes = [box.detected && `Detector's score ${box.detected.toFixed(2)}.`, box.reason && `No expression: ${box.reason}.`, ...box.flags];
    this.fault = make("p", { className: "error", role: "alert" });
    this.fields = box.written.map((_, place) => this.field(place));
    const about = make("div", { className: "about" }, label(), make("span", { className: "quiet" }, "Class"), this.category, this.remove);
    const remarks = make("p", { className: "quiet" }, notes.filter(Boolean).join(" "));
    this.item = make("li", {}, about, remarks, ...this.fields.map(({ form }) => form), this.fault);
    this.item.style.setProperty("--colour", this.colour);
    this.item.addEventListener("focusin", () => this.mark());
    this.take(box.judgement);
  }

  field(place) {
    const ariaLabel = `Expression ${place + 1} for box ${this.number + 1}`;
    const input = make("input", { className: "expression", placeholder: "Write one", ariaLabel, autocomplete: "off" });
    const keep = make("button", { type: "button", className: "keep" }, "Keep");
    const drop = make("button", { type: "button", className: "drop" }, "Drop");
    const note = make("p", { className: "quiet" });
    const form = make("form", {}, input, keep, drop, note);
    const decide = (state, text = input.value) =>
      this.change((was) => ({ ...was, decisions: was.decisions.with(place, { state, text }) }));
    keep.onclick = () => decide(form.dataset.state === "kept" ? "open" : "kept");
    drop.onclick = () => decide(form.dataset.state === "dropped" ? "open" : "dropped");
    input.oninput = () => this.draw();
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      if (event.repeat) return;
      const isSettled = (!input.value && !this.judgement.decisions[place].text) || form.dataset.state === "dropped";
      if (!isSettled) decide(event.shiftKey ? "dropped" : "kept");
      this.page.goOn(this, place); // at once, so that the next key is not this field's
    };
    return { form, input, keep, drop, note };
  }

  rename() {
    const category = this.category.value.trim() || null;
    const words = (name) => name?.replaceAll("_", " ");
    this.change((was) => {
      const [old, name] = [was.category, category].map((given) => words(given) ?? this.box.noun);
      const reword = ({ state, text }) => ({ state, text: old && name && state !== "dropped" ? renamed(text, old, name) : text });
      return { ...was, category, decisions: was.decisions.map(reword) };
    });
  }

  // `edit` makes the new judgement from the one that stands when its turn comes.
  change(edit, isUndo = false) {
    const typed = this.fields.map(({ input }) => input.value);
    return inTurn(async (send) => {
      const seen = this.judgement;
      try {
        const wanted = edit(seen);
        const { judgement } = await send(`decisions/${this.picture.index}/${this.number}`, { new: wanted, seen });
        const sent = wanted.decisions.map(({ text }, place) => (text === typed[place] ? text : null));
        this.fault.textContent = "";
        this.take(judgement, sent);
        this.page.changed(this, isUndo ? null : seen);
      } catch (error) {
        this.fault.textContent = error.message;
        this.take(error.latest ?? seen);
        this.page.failed(this, error.message);
      }
    });
  }

  // Words that are typed and not saved stay in their field.
  take(judgement, sent = []) {
    this.fields.forEach(({ input }, place) => {
      const isSaved = !this.judgement || [this.judgement.decisions[place].text, sent[place]].includes(input.value);
      if (isSaved) input.value = judgement.decisions[place].text;
    });
    this.judgement = judgement;
    this.category.value = judgement.category ?? this.box.category ?? "";
    this.draw();
  }

  draw() {
    const { removed, decisions } = this.judgement;
    for (const part of [this.item, this.outline]) part.classList.toggle("removed", removed);
    this.remove.ariaPressed = removed;
    this.fields.forEach(({ form, input, keep, drop, note }, place) => {
      const [written, sureness] = this.box.written[place];
      const isEdited = !removed && input.value !== decisions[place].text;
      const state = (form.dataset.state = isEdited ? "unsaved" : decisions[place].state);
      keep.ariaPressed = state === "kept";
      drop.ariaPressed = state === "dropped";
      drop.disabled = !input.value && state !== "dropped";
      note.textContent = [
        sureness !== null && `Sureness ${sureness.toFixed(2)}`,
        written && written !== input.value && `The model wrote “${written}”`,
        isEdited && "Not saved until you keep it",
      ].filter(Boolean).join(". ");
    });
  }

  isOpen(place) {
    const { state, text } = this.judgement.decisions[place];
    return !this.judgement.removed && state === "open" && Boolean(text);
  }

  get firstOpen() {
    return this.fields.findIndex((_, place) => this.isOpen(place));
  }

  focus(place = Math.max(this.firstOpen, 0)) {
    (this.judgement.removed ? this.remove : this.fields[place].input).focus();
    this.mark();
  }

  mark() {
    document.querySelectorAll(".current").forEach((part) => part.classList.remove("current"));
    for (const part of [this.item, this.outline]) part.classList.add("current");
    const [, , w, h] = this.box.bbox;
    const zoom = find("#zoom");
    zoom.hidden = Math.max(this.outline.offsetWidth, this.outline.offsetHeight) >= SMALL;
    if (!zoom.hidden) {
      const side = 2 * Math.max(w, h);
      const enlarged = make("img", { src: `images/${this.picture.index}/${this.number}`, alt: `Box ${this.number + 1}, enlarged` });
      zoom.replaceChildren(enlarged, outlineOf([(side - w) / 2, (side - h) / 2, w, h], [side, side], this.colour));
    }
    this.item.scrollIntoView({ block: "nearest" });
    this.page.entered(this);
  }
}

// Gives a view of each box, once the photograph can be seen.
export async function showPicture(picture, page) {
  const image = make("img", { src: `images/${picture.index}`, alt: picture.name });
  const fault = picture.fault ?? (await image.decode().catch(() => "The picture did not load. Is refexp review running?"));
  find("figcaption").textContent = picture.name;
  if (fault) {
    clearPicture(fault);
    return [];
  }
  const views = picture.boxes.map((_, number) => new BoxView(picture, number, page));
  const stage = make("div", { className: "stage" }, image, ...views.map(({ outline }) => outline));
  stage.style.setProperty("--aspect", picture.size[0] / picture.size[1]);
  find("#frame").replaceChildren(stage);
  find("ol").replaceChildren(...views.map(({ item }) => item));
  return views;
}

export function clearPicture(message) {
  find("#frame").replaceChildren(make("p", {}, message));
  find("ol").replaceChildren();
  find("#zoom").hidden = true;
}

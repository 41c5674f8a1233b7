// The boxes on the photograph: x, y, width and height in the original's pixels, each with a kind.
// A partition has a name too, and a detected object a label.
const SHORTEST_DRAG = 6; // screen pixels; anything less is a click
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ADDED = ["distractor", "region", "partition"];
const stage = find("#stage");
const numbers = [...root.querySelectorAll("#numbers input")];
let scene = null; // of `Photographs.scene`
let boxes = [];
let earlier = []; // for undoing
let selected = -1;
let adding = null; // the kind of the next box, unless it is a new target
let drag = null; // the event that began it, and the handle that it holds

const boxOf = (kind) => boxes.find((own) => own.kind === kind)?.box ?? null;
const boxesOf = (box, distractors) => [
  ...(box ? [{ kind: "target", box }] : []),
  ...distractors.map((box) => ({ kind: "distractor", box })),
];
const boxesOfKind = (kind) => boxes.filter((item) => item.kind === kind);
const isObject = ({ kind }) => kind === "target" || kind === "distractor";
const rounded = (value) => +value.toFixed(2);
const numberTexts = () =>
  numbers.map((_, i) => (boxes[selected] && !adding ? `${rounded(boxes[selected].box[i])}` : ""));
const isEditingBox = () =>
  Boolean(drag?.hasMoved) ||
  find("#name").value !== (boxes[selected]?.name ?? "") ||
  !isSame(
    numbers.map(({ value }) => value),
    numberTexts(),
  );
const refuse = (text) => void (find("#refusal").textContent = text);

// What the picture, the list and the listener call a box.
function titleOf({ kind, name, label }, index, all) {
  if (kind === "target") return label ? `target: ${label}` : kind;
  if (kind !== "distractor") return name ?? kind;
  return label ?? `${kind} ${all.slice(0, index + 1).filter((item) => item.kind === kind && !item.label).length}`;
}

function outline(item, index, all) {
  const { kind, box, label } = item;
  const [x, y, w, h] = box.map((value, i) => (100 * value) / (i % 2 ? scene.height : scene.width));
  const handles = index === selected ? ["nw", "ne", "sw", "se", "move"] : [];
  const style = `left:${x}%;top:${y}%;width:${w}%;height:${h}%`;
  return make(
    "div",
    { class: `box ${kind}`, style },
    kind === "target" && !label ? null : make("span", {}, label ?? titleOf(item, index, all)),
    ...handles.map((name) => make("i", { "data-handle": name })),
  );
}

// Each model's first sentence. It runs towards the side of the picture that has more room.
function showSaid(sentences) {
  const box = askedBox();
  find("#said")?.remove();
  if (!sentences.length || !box) return;
  const [left, right] = [box[0], scene.width - box[0] - box[2]].map((gap) => (100 * gap) / scene.width);
  const side = left <= right ? `left:${left}%` : `right:${right}%`;
  const lines = sentences.map(({ title, expression }) => (sentences[1] ? `${title}: ${expression}` : expression));
  const [top, bottom] = [box[1], box[1] + box[3]].map((y) => (100 * y) / scene.height);
  const isBelow = top < 8 && bottom < 80; // where above it would cover the object
  const style = `${side};${isBelow ? `top:calc(${bottom}% + 6px)` : `--top:${top}%;--lines:${lines.length}`}`;
  stage.append(make("div", { id: "said", style }, ...lines.map((line) => make("div", {}, line))));
}

function drawBoxes() {
  const chips = boxes.map(({ kind }, index) => {
    const attributes = {
      name: `box-${index}`,
      class: `plain ${kind}`,
      "aria-pressed": index === selected && !adding,
    };
    return make(
      "button",
      { ...attributes, onclick: () => select(index) },
      titleOf(boxes[index], index, boxes),
    );
  });
  // Leaving a number field redraws this list in the middle of a click, which a new button would miss.
  const drawn = [...find("#chips").children];
  if (isSame(...[drawn, chips].map((own) => own.map((chip) => chip.textContent))))
    drawn.forEach((chip, i) => (chip.ariaPressed = chips[i].ariaPressed));
  else keepingFocus(find("#chips"), () => find("#chips").replaceChildren(...chips));
  find("#boxes").replaceChildren(...boxes.map(outline));
  find("#undo").disabled = !earlier.length;
  drawCaption();
}

function drawPicker() {
  drawBoxes();
  numberTexts().forEach((text, i) => Object.assign(numbers[i], { value: text, ariaInvalid: false }));
  for (const kind of ADDED) find(`#add-${kind}`).ariaPressed = adding === kind;
  find("#naming").hidden = adding || boxes[selected]?.kind !== "partition";
  find("#name").value = boxes[selected]?.name ?? "";
  find("#take").hidden = boxes[selected]?.kind !== "distractor";
  find("#remove").disabled = !boxes[selected];
  find("#keys").textContent = adding
    ? `Now drag the ${adding}'s box, or type its numbers.`
    : "Click a box to describe it. Arrow keys move the selected one, and with Shift resize it.";
}

function select(index, kind = null) {
  [selected, adding] = [index, kind];
  refuse("");
  drawPicker();
  showAge();
}

function setBoxes(next, index) {
  if (!isSame(next, boxes)) earlier.push(boxes);
  boxes = next;
  select(index);
  refresh();
}

// `next` begins with the boxes that there are. A box that is being drawn or typed is not disturbed.
function addBoxes(next) {
  if (!adding && !drag && !isEditingBox()) {
    const first = next.findIndex(({ kind }, index) => index >= boxes.length && kind !== "distractor");
    return setBoxes(next, first < 0 ? selected : first);
  }
  earlier.push(boxes);
  boxes = next;
  drawBoxes();
  refresh();
}

function freeName(number = 1) {
  return boxes.some(({ name }) => name === `part ${number}`) ? freeName(number + 1) : `part ${number}`;
}

// In place of the box at `index`. Without one, it is added or replaces the one box of its kind.
function withBox(box, index) {
  const kind = boxes[index]?.kind ?? adding ?? "target";
  const isSingle = kind === "target" || kind === "region";
  const place = index ?? (isSingle ? boxes.findIndex((item) => item.kind === kind) : -1);
  const item = { ...boxes[index], kind, box, ...(kind === "partition" && { name: boxes[index]?.name ?? freeName() }) };
  return place < 0 ? [[...boxes, item], boxes.length] : [boxes.with(place, item), place];
}

function putBox(box, index) {
  const [next, place] = withBox(box, index);
  const { kind } = next[place];
  const isPeer = isObject({ kind }) ? isObject : (item) => item.kind === kind;
  const peers = next.filter(isPeer);
  const [limit, counted] = kind === "partition" ? [setup.limits.partitions, "partitions"] : [setup.limits.boxes, "boxes"];
  if (Math.min(box[2], box[3]) < 1)
    return refuse("That box is flat. Give it a width and a height of a pixel or more.");
  if (peers.length > Math.max(limit, boxes.filter(isPeer).length))
    return refuse(`The demo takes up to ${limit} ${counted}. Remove one.`);
  if (peers.filter((item) => isSame(item.box, box)).length > 1) return refuse("That box is there already.");
  if (kind === "target") askAboutBox();
  setBoxes(next, place);
}

function rename() {
  const name = find("#name").value.normalize().trim();
  if (!name || /[=,]/.test(name)) return refuse("Give the partition a name, without a comma or an equals sign.");
  if (boxes.some((item, index) => item.name === name && index !== selected))
    return refuse(`There is a partition “${name}” already. Choose another name.`);
  setBoxes(boxes.with(selected, { ...boxes[selected], name }), selected);
}

// The target and that distractor change places.
function take(index) {
  if (boxes[index].kind !== "distractor") return select(index);
  askAboutBox();
  const kindOf = ({ kind }, place) => (place === index ? "target" : kind === "target" ? "distractor" : kind);
  setBoxes(
    boxes.map((own, place) => ({ ...own, kind: kindOf(own, place) })),
    index,
  );
}

function remove() {
  if (!boxes[selected]) return;
  setBoxes(boxes.toSpliced(selected, 1), Math.min(selected, boxes.length - 2));
  (find("#chips [aria-pressed=true]") ?? find("#undo")).focus({ preventScroll: true });
}

function undo() {
  if (!earlier.length) return;
  boxes = earlier.pop();
  select(boxes[selected] ? selected : boxes.length - 1);
  refresh();
}

const within = (value, high) => Math.min(Math.max(value, 0), high);
const moved = ([x, y, w, h], dx, dy) => [
  within(x + dx, scene.width - w),
  within(y + dy, scene.height - h),
  w,
  h,
];

function pixel(event) {
  const frame = stage.getBoundingClientRect();
  return [
    Math.round(within((event.clientX - frame.left) / frame.width, 1) * scene.width),
    Math.round(within((event.clientY - frame.top) / frame.height, 1) * scene.height),
  ];
}

// The box that a drag has come to, and the place of the one that it changes.
function dragged(event) {
  const [from, [x2, y2]] = [pixel(drag.start), pixel(event)];
  const [x, y, w, h] = boxes[selected]?.box ?? [];
  if (drag.handle === "move") return [moved([x, y, w, h], x2 - from[0], y2 - from[1]), selected];
  const [x1, y1] = drag.handle
    ? [drag.handle[1] === "w" ? x + w : x, drag.handle[0] === "n" ? y + h : y]
    : from;
  return [
    [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)],
    drag.handle ? selected : undefined,
  ];
}

function clicked(event) {
  const [px, py] = pixel(event);
  const under = boxes.filter(({ box: [x, y, w, h] }) => x <= px && px <= x + w && y <= py && py <= y + h);
  const isFaint = (item) => isObject(item) && !askedBox();
  const [hit] = under.sort((a, b) => a.box[2] * a.box[3] - b.box[2] * b.box[3] || isFaint(a) - isFaint(b));
  if (hit) take(boxes.indexOf(hit));
}

function endDrag() {
  drag = null;
  drawPicker();
  showAge();
}

stage.onpointerdown = (event) => {
  if (!scene || opening || !event.isPrimary || event.button !== 0) return;
  drag = { start: event, handle: adding ? undefined : event.target.dataset.handle, hasMoved: false };
  stage.setPointerCapture(event.pointerId);
};
stage.onpointermove = (event) => {
  if (drag?.start.pointerId !== event.pointerId) return;
  drag.hasMoved ||=
    Math.hypot(event.clientX - drag.start.clientX, event.clientY - drag.start.clientY) >= SHORTEST_DRAG;
  if (!drag.hasMoved) return;
  find("#boxes").replaceChildren(...withBox(...dragged(event))[0].map(outline));
  showAge();
};
stage.onpointerup = (event) => {
  if (drag?.start.pointerId !== event.pointerId) return;
  const outcome = drag.hasMoved && dragged(event);
  endDrag();
  if (outcome) putBox(...outcome);
  else clicked(event);
};
stage.onpointercancel = endDrag;
// Despite `touch-action`, Chromium takes a quick drag for a fling and spends the next tap on stopping it.
stage.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });

find("#picker").onkeydown = (event) => {
  if (event.target.matches("input")) return;
  const box = event.target.closest("#stage, #chips") && boxes[selected]?.box;
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
  else if (event.key === "Escape") select(selected);
  else if (box && ["Delete", "Backspace"].includes(event.key)) remove();
  else if (box && ARROWS[event.key]) {
    const [dx, dy] = ARROWS[event.key].map(
      (sign) => sign * Math.ceil(Math.max(scene.width, scene.height) / 200),
    );
    const [x, y, w, h] = box;
    putBox(
      event.shiftKey
        ? [x, y, within(w + dx, scene.width - x), within(h + dy, scene.height - y)]
        : moved(box, dx, dy),
      selected,
    );
  } else return;
  event.preventDefault();
};

// A field that was left alone keeps all its digits.
find("#numbers").oninput = () => showAge();
find("#numbers").onchange = () => {
  const isNew = adding || !boxes[selected];
  if (!scene || (isNew && numbers.some(({ value }) => value === ""))) return;
  const texts = numberTexts();
  const box = numbers.map((input, i) =>
    input.value === texts[i] ? boxes[selected].box[i] : input.valueAsNumber,
  );
  const sides = [scene.width, scene.height];
  const fault = numbers.reduce((found, input, i) => {
    if (found || i < 2) return found || numberFault(input, input.name, 0, sides[i] - 1);
    const room = Math.ceil(100 * rounded(sides[i - 2] - box[i - 2])) / 100;
    return numberFault(
      input,
      `${input.name}, with ${numbers[i - 2].name} at ${numbers[i - 2].value}`,
      1,
      room,
    );
  }, "");
  if (fault) refuse(`${fault} The photograph is ${sides.join(" × ")} pixels.`);
  else putBox(box, isNew ? undefined : selected);
};

Object.assign(find("#name"), { maxLength: setup.limits.name, oninput: () => showAge(), onchange: rename });
for (const kind of ADDED) {
  find(`#add-${kind}`).onclick = (event) => {
    if (!scene) return;
    select(selected, adding === kind ? null : kind);
    if (adding && !event.detail) numbers[0].focus(); // it was pressed by a key
  };
}
find("#take").onclick = () => take(selected);
find("#remove").onclick = remove;
find("#undo").onclick = undo;

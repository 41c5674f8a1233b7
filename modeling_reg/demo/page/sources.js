// The ways to get a photograph and its boxes: examples, uploads, a dataset, and the detector.
let opening = null; // what was last asked for, until it has come
let orphans = null; // the picture and boxes of the last upload, should it be sent again
let detected = "";
const uploadEnds = []; // each ends the sign of work for one upload

// The dataset's referent whose box the target is, if there is one.
const currentReferent = () => scene.known.find(({ bbox }) => isSame(bbox, boxOf("target")));

function drawCaption() {
  const own = currentReferent();
  const place =
    own &&
    `ref_id ${own.ref_id} in ${own.split} (${own.number} of ${setup.count})${own.category ? `, ${own.category}` : ""}`;
  const said = own?.sentences?.map((text) => `“${text}”`).join(", ");
  const about = scene.known.length
    ? own
      ? [place, said].filter(Boolean).join(": ")
      : "This box is not one of the dataset's objects."
    : "";
  find("#caption").textContent = [scene.caption, about, detected].filter(Boolean).join(" · ");
  if (!opening) find("#ref-id").value = own?.ref_id ?? "";
  const address = new URL(location);
  for (const name of ["ref_id", "split"]) {
    if (own) address.searchParams.set(name, own[name]);
    else address.searchParams.delete(name);
  }
  if (scene.key !== `examples:${address.searchParams.get("example")}`) address.searchParams.delete("example");
  if (address.href !== location.href) history.replaceState(history.state, "", address);
}

// `kept` are boxes from before the page was loaded again, with the picture that they lay on.
function receiveScene({ value, error }, kept = null) {
  const isNamed = Boolean(opening?.ref_id); // then the box is the data's, which may have changed
  opening = null;
  if (error) {
    refuse(error);
    return showAge();
  }
  const keptTarget = kept?.boxes.find(({ kind }) => kind === "target")?.box;
  const isKept = kept?.picture === value.picture && (!isNamed || isSame(keptTarget, value.box));
  [scene, earlier, detected] = [value, [], ""];
  boxes = isKept ? kept.boxes : boxesOf(value.box, value.distractors);
  if (!isKept) clearTexts();
  find("#use-objects").hidden = !scene.objects.length && !setup.detects;
  stage.style.setProperty("--aspect", scene.width / scene.height);
  find("#photograph").src = scene.picture;
  for (const button of find("#examples").children) button.ariaPressed = button.value === scene.key;
  select(boxes.findIndex(({ kind }) => kind === "target"));
  refresh();
}

// By `key`, by `number` in the data, or by `ref_id` and perhaps `split`.
async function openScene(where, kept = null) {
  opening = where;
  refuse("");
  showAge();
  const letter = await during("Opening the photograph…", ask("scene", where));
  if (opening !== where) return;
  if (letter.error && !scene && isConnected && where.key !== setup.first_key)
    await openScene({ key: setup.first_key });
  receiveScene(letter, kept);
}

function step(by) {
  const from = opening?.number ?? (scene && (currentReferent() ?? scene.known[0]))?.number ?? Number(by < 0);
  const number = ((from - 1 + by + setup.count) % setup.count) + 1;
  openScene({ number });
}

find("#dataset").hidden = !setup.count;
find("#previous").onclick = () => step(-1);
find("#next").onclick = () => step(1);
find("#ref-id").onchange = ({ target }) => target.value.trim() && openScene({ ref_id: target.value.trim() });

for (const [key, src] of Object.entries(setup.examples)) {
  const picture = make("img", { src, alt: `Example: ${key.split(":")[1]}` });
  find("#examples").append(make("button", { value: key, onclick: () => openScene({ key }) }, picture));
}

find("#find").hidden = !setup.detects;
// Null if there is nothing to show.
async function detections(button) {
  const asked = scene;
  const { value, error } = await during("Finding objects…", ask("detect", { key: scene.key }), button);
  if (scene === asked && error) refuse(error);
  return scene === asked ? (value ?? null) : null;
}

// Intersection over union.
function overlap([x1, y1, w1, h1], [x2, y2, w2, h2]) {
  const side = (a, m, b, n) => Math.max(Math.min(a + m, b + n) - Math.max(a, b), 0);
  const shared = side(x1, w1, x2, w2) * side(y1, h1, y2, h2);
  return shared / (w1 * h1 + w2 * h2 - shared);
}

// No box is replaced: one that is around a detected object only gets its label.
find("#find").onclick = unlessBusy(async (button) => {
  const value = scene && (await detections(button));
  if (!value) return;
  const next = boxes.map(({ label, ...item }) => item);
  for (const { box, label } of value.boxes) {
    const fits = next.map((item) => (isObject(item) && !item.label ? overlap(item.box, box) : 0));
    const [best, kind] = [Math.max(...fits), next.some((item) => item.kind === "target") ? "distractor" : "target"];
    if (best >= setup.limits.overlap) next[fits.indexOf(best)].label = label;
    else if (next.filter(isObject).length < setup.limits.boxes) next.push({ kind, box, label });
  }
  const shown = next.filter(({ label }) => label).length;
  detected = `${value.note}${shown < value.count ? ` ${shown} of them are shown.` : ""} Click a box to describe it.`;
  addBoxes(next);
});

find("#use-objects").onclick = unlessBusy(async (button) => {
  const objects = scene.objects.length ? scene.objects : (await detections(button))?.objects;
  if (!objects) return;
  const drawn = boxesOfKind("partition");
  const added = objects
    .filter(({ name, box }) => !drawn.some((item) => item.name === name || isSame(item.box, box)))
    .slice(0, setup.limits.partitions - drawn.length);
  if (drawn.length + added.length === setup.limits.partitions)
    detected = `The demo takes up to ${setup.limits.partitions} partitions, so some objects may be left out.`;
  addBoxes([...boxes, ...added.map(({ name, box }) => ({ kind: "partition", box, name }))]);
});

const fileInput = () => document.querySelector("#upload").parentElement.querySelector("input[type=file]");
find("#limits").textContent = setup.limits.uploads;
find("#choose-file").onclick = () => fileInput().click();
// This listens before Gradio does, which then sends the file.
document.addEventListener(
  "change",
  (event) => {
    const [file] = event.target === fileInput() ? event.target.files : [];
    if (!file) return;
    const isLarge = file.size > setup.limits.megabytes * 2 ** 20;
    refuse(
      isLarge
        ? `${file.name} has over ${setup.limits.megabytes} MB. Scale it down.`
        : isConnected
          ? ""
          : `${file.name} was not sent. ${LOST}`,
    );
    if (isLarge || !isConnected) {
      event.stopPropagation();
      event.target.value = "";
    } else {
      opening = { uploads: (opening?.uploads ?? 0) + 1 };
      during("Uploading the photograph…", new Promise((resolve) => uploadEnds.push(resolve)));
    }
    showAge();
  },
  { capture: true },
);

// Only if no other photograph was asked for since.
function receiveUpload(letter) {
  uploadEnds.shift()?.();
  if (opening?.uploads && !--opening.uploads) receiveScene(letter, orphans);
}

element.ondragover = (event) => event.preventDefault();
element.ondrop = (event) => {
  event.preventDefault();
  if (!event.dataTransfer.files.length) return;
  fileInput().files = event.dataTransfer.files;
  fileInput().dispatchEvent(new Event("change", { bubbles: true }));
};

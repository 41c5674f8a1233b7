// The settings, drawn from controls.py. A field's name is its key in `chosen`, which outlasts it.
const controls = find("#controls");
const chosen = { speaker: "0", beside: "", style: setup.style, people: true };
const GRIDS = ["2x2", "3x3", "4x4", "5x5"];
const NOISE_FIELDS = 3; // of more regions, a menu chooses the one that gets noise
let drawnNames = null;
const field = (name) => controls.querySelector(`[name="${CSS.escape(name)}"]`);
const speakerNumbers = () =>
  [...new Set([chosen.speaker, chosen.beside])].filter((own) => setup.speakers[own]).map(Number);

// What all the chosen speakers can follow.
const common = ([first = [], ...rest]) => first.filter((name) => rest.every((names) => names.includes(name)));
const offered = (what) => common(speakerNumbers().map((number) => setup.speakers[number][what]));
const plain = (names) => names.map((name) => [name, name]);

// A question is about the whole picture, until the visitor turns it to the box.
const question = () => (offered("texts").includes("question") && chosen.question?.trim()) || "";
const askedBox = () => (question() && !chosen.boxed ? null : boxOf("target"));

function askAboutBox() {
  if (question()) field("boxed").checked = chosen.boxed = true;
}

// The words alone would leave the picture, or the box, no name of its own.
function partitions() {
  const regions = boxesOfKind("partition").map(({ name, box }) => ({ [name]: box }));
  if (chosen.grid) regions.push(`grid:${chosen.grid}`);
  if (!question() || !chosen.words) return regions;
  return [...(regions.length ? regions : [askedBox() ? { target: askedBox() } : "pictures"]), "words"];
}

const isDivided = () => partitions().length > 0 || Boolean(question() && !askedBox());

// Of the partitions to "hide", or to cover with "noise". An item's own names come with its result,
// and hold while only its boxes move.
function namesFor(what) {
  if (!isDivided()) return offered(what);
  return common(isSame(lastNames?.item, namingOf(currentItem())) ? lastNames.panels.map((panel) => panel[what]) : []);
}

function noisyNames() {
  const names = namesFor("noise");
  return names.length > NOISE_FIELDS ? [names.includes(chosen.noisy) ? chosen.noisy : names[0]] : names;
}

function menu(name, label, choices) {
  if (!choices.some(([value]) => value === chosen[name])) chosen[name] = choices[0]?.[0];
  const select = make(
    "select",
    { name, "aria-label": label },
    ...choices.map(([value, text]) => make("option", { value }, text)),
  );
  select.value = chosen[name];
  return choices.length > 1 ? make("label", {}, label, select) : null;
}

function numberField(name, label, { value, min, max, step, whole }) {
  const input = make("input", {
    name,
    type: "number",
    min,
    max,
    step,
    value: chosen[name] ?? value,
    "data-label": label,
  });
  input.toggleAttribute("data-whole", whole);
  return make("label", {}, label, input);
}

function textField(name, label, placeholder) {
  const input = make("input", {
    name,
    placeholder,
    value: chosen[name] ?? "",
    maxlength: setup.limits.characters,
    autocomplete: "off",
  });
  return make("label", { class: "wide" }, label, input);
}

function tickBox(name, label) {
  const input = Object.assign(make("input", { name, type: "checkbox" }), { checked: Boolean(chosen[name]) });
  return make("label", { class: "tick-box" }, input, label);
}

// Apart from the other controls, so that a result's arrival disturbs nobody's typing.
function drawNamedControls() {
  const [hide, noise, noisy] = [namesFor("hide"), namesFor("noise"), noisyNames()];
  for (const name of ["boxed", "words"]) {
    if (field(name)) field(name).parentElement.hidden = !question() || (name === "boxed" && !boxOf("target"));
  }
  if (field("absence")) field("absence").parentElement.hidden = !isDivided();
  if (isSame(drawnNames, [hide, noise, noisy])) return;
  drawnNames = [hide, noise, noisy];
  const [levels, ticks] = controls.querySelectorAll(".named");
  keepingFocus(controls, () => {
    levels.replaceChildren(
      ...(noise.length > NOISE_FIELDS ? [menu("noisy", "Region for noise", plain(noise))] : []),
      ...noisy.map((name) => numberField(`noise ${name}`, `${setup.labels.noise} ${name}`, setup.noise)),
    );
    ticks.replaceChildren(
      ...(hide.length ? [make("span", {}, `${setup.labels.hide}:`)] : []),
      ...hide.map((name) => tickBox(`hide ${name}`, name)),
    );
  });
}

function drawControls() {
  const speakers = setup.speakers.map(({ name }, number) => [`${number}`, name]);
  const models = [
    menu("speaker", "Model", speakers),
    menu("beside", "Beside it", [["", "none"], ...speakers.filter(([own]) => own !== chosen.speaker)]),
  ];
  const asking = offered("texts").map(() => [
    textField("question", "Question", "Ask about the photograph, and press Enter"),
    tickBox("boxed", "about the box"),
    tickBox("words", "its words as partitions"),
  ]);
  const rows = [
    ...asking,
    [
      ...models,
      menu("method", "Method", plain(offered("method"))),
      menu("style", setup.labels.style, plain(setup.speakers[chosen.speaker].style)),
      menu(
        "decoding",
        "Decoding",
        offered("decoding").map((name) => [name, setup.decodings[name]]),
      ),
      ...Object.entries(setup.tuning[chosen.decoding]).map(([key, own]) =>
        numberField(`${chosen.decoding} ${key}`, setup.labels[key], own),
      ),
      menu("grid", "Grid", [["", "none"], ...GRIDS.map((size) => [size, size.replace("x", " × ")])]),
      menu("absence", "Absence", [["", "default"], ...plain(offered("absence"))]),
    ],
    [
      textField("expression", "Score your own expression", "Type one and press Enter"),
      offered("method").some((name) => setup.signed.includes(name))
        ? textField("foil", "Why not another word? (a foil)", "Type it and press Enter")
        : null,
      make("div", { class: "named" }),
    ],
    [
      make("div", { class: "named" }),
      ...offered("switches").map((name) => tickBox(name, setup.labels[name])),
      setup.count ? tickBox("people", "Score people's sentences") : null,
    ],
  ];
  keepingFocus(controls, () => {
    controls.replaceChildren(...rows.map((row) => make("div", { class: "line" }, ...row)));
    drawnNames = null;
    drawNamedControls();
  });
}

function clearTexts() {
  for (const name of ["expression", "foil"]) {
    chosen[name] = "";
    if (field(name)) field(name).value = "";
  }
}

function setText(name, text) {
  field(name).value = chosen[name] = text;
  refresh();
}

function controlFault() {
  const inputs = [...controls.querySelectorAll("[type=number]")];
  return inputs
    .map((own) => numberFault(own, own.dataset.label, +own.min, +own.max, "whole" in own.dataset))
    .find(Boolean);
}

// Their part of a request, as the fields stand, whether or not Enter was pressed.
function readControls() {
  const tuning = Object.keys(setup.tuning[chosen.decoding]).map((key) => [
    key,
    field(`${chosen.decoding} ${key}`).valueAsNumber,
  ]);
  const noise = noisyNames().map((name) => [name, field(`noise ${name}`).valueAsNumber]);
  const options = {
    method: chosen.method,
    style: chosen.style,
    decoding: chosen.decoding,
    hide: namesFor("hide").filter((name) => chosen[`hide ${name}`]),
    absence: (isDivided() && chosen.absence) || null,
    noise: Object.fromEntries(noise.filter(([, level]) => level !== 0)),
    ...Object.fromEntries([...tuning, ...offered("switches").map((name) => [name, Boolean(chosen[name])])]),
  };
  const [expression, foil] = ["expression", "foil"].map((name) => field(name)?.value.trim() ?? "");
  return { expression, foil, people: chosen.people, options };
}

controls.oninput = ({ target }) => {
  if (!target.matches("select, [type=checkbox]")) showAge();
};
controls.onchange = ({ target }) => {
  chosen[target.name] = target.type === "checkbox" ? target.checked : target.value;
  if (target.name === "foil" && target.value.trim() && !setup.signed.includes(chosen.method)) {
    field("method").value = chosen.method = offered("method").find((name) => setup.signed.includes(name)); // no other can tell
  }
  if (["speaker", "beside", "decoding"].includes(target.name)) drawControls();
  refresh();
};

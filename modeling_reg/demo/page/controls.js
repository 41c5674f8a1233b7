// The settings, drawn from controls.py. A field's name is its key in `chosen`, which outlasts it.
const controls = find("#controls");
const chosen = { speaker: "0", beside: "", style: setup.style, people: true };
const field = (name) => controls.querySelector(`[name="${name}"]`);
const speakerNumbers = () =>
  [...new Set([chosen.speaker, chosen.beside])].filter((own) => setup.speakers[own]).map(Number);

// What all the chosen speakers can follow.
function offered(what) {
  const [first, ...rest] = speakerNumbers().map((number) => setup.speakers[number][what]);
  return first.filter((name) => rest.every((own) => own.includes(name)));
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

function drawControls() {
  const plain = (names) => names.map((name) => [name, name]);
  const speakers = setup.speakers.map(({ name }, number) => [`${number}`, name]);
  const models = [
    menu("speaker", "Model", speakers),
    menu("beside", "Beside it", [["", "none"], ...speakers.filter(([own]) => own !== chosen.speaker)]),
  ];
  const rows = [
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
    ],
    [
      textField("expression", "Score your own expression", "Type one and press Enter"),
      offered("method").some((name) => setup.signed.includes(name))
        ? textField("foil", "Foil: why not this instead?", "Words to set against it")
        : null,
      ...offered("noise").map((view) =>
        numberField(`noise ${view}`, `${setup.labels.noise} ${view}`, setup.noise),
      ),
    ],
    [
      offered("hide").length ? make("span", {}, `${setup.labels.hide}:`) : null,
      ...offered("hide").map((name) => tickBox(`hide ${name}`, name)),
      ...offered("switches").map((name) => tickBox(name, setup.labels[name])),
      setup.count ? tickBox("people", "Score people's sentences") : null,
    ],
  ];
  keepingFocus(controls, () =>
    controls.replaceChildren(...rows.map((row) => make("div", { class: "line" }, ...row))),
  );
}

function clearTexts() {
  for (const name of ["expression", "foil"]) {
    chosen[name] = "";
    if (field(name)) field(name).value = "";
  }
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
  const noise = offered("noise").map((view) => [view, field(`noise ${view}`).valueAsNumber]);
  const options = {
    method: chosen.method,
    style: chosen.style,
    decoding: chosen.decoding,
    hide: offered("hide").filter((name) => chosen[`hide ${name}`]),
    noise: Object.fromEntries(noise.filter(([, level]) => level !== 0)),
    ...Object.fromEntries([...tuning, ...offered("switches").map((name) => [name, Boolean(chosen[name])])]),
  };
  const [expression, foil] = ["expression", "foil"].map((name) => field(name)?.value.trim() ?? "");
  return { speakers: speakerNumbers(), expression, foil, people: chosen.people, options };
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

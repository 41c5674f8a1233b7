// The value is `readout_data`, or a lone `hint` or `error`.
const NOWHERE = { layer: null, head: null };
const choice = { sentence: 0, word: 0, encoder: false, ...NOWHERE };
let data = null;

const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
const dot = ({ colour }) => make("span", { class: "dot", style: `--colour:${colour}` });
const sharesOf = (cell) => (find("#norm").checked ? cell.shares_norm : cell.shares);
const pick = (sample, { layer, head }) =>
  layer === null ? sample.all : head === null ? sample.layers[layer].all : sample.layers[layer].heads[head];

// Redrawing replaces the button that was pressed, so the keyboard's focus is handed on.
function choose(part) {
  const focused = root.activeElement?.id;
  Object.assign(choice, part);
  draw();
  if (focused) root.getElementById(focused)?.focus({ preventScroll: true });
}

// A negative Shapley value has a share too, which must not look like support for the word.
const isAgainst = (value) => value <= -0.005;
const fillOf = (share, colour, value) => ({
  class: isAgainst(value) ? "fill against" : "fill",
  style: `width:${100 * share}%;--colour:${colour}`,
});

function bar(share, { colour }, chance = null, value = 0) {
  const fill = make("div", fillOf(share, colour, value));
  const tick = chance === null ? null : make("div", { class: "tick", style: `left:${100 * chance}%` });
  return make("div", { class: "track" }, fill, tick);
}

function sentenceRow({ words, log_prob }, sentence) {
  const buttons = words.map((item, word) => {
    const parts = data.partitions.map(({ colour }, index) =>
      make("span", fillOf(sharesOf(item.all)[index], colour, item.signed?.[index])),
    );
    const attributes = {
      id: `word-${sentence}-${word}`,
      class: item.is_end ? "word end" : "word",
      "aria-pressed": !choice.encoder && choice.sentence === sentence && choice.word === word,
      onclick: () => choose({ sentence, word, encoder: false }),
    };
    return make("button", attributes, item.label, make("span", { class: "stack" }, ...parts));
  });
  const title = make("span", {}, sentence ? "Your expression" : "The model says (click a word)");
  return make(
    "div",
    { class: "sentence" },
    make("div", { class: "line spread quiet" }, title, `log-probability ${signed(log_prob)}`),
    make("div", { class: "line words" }, ...buttons),
  );
}

// A picture under its heat map, or a list of tokens with the share of each.
function partitionMap(part, map) {
  let body;
  if (part.view) {
    const heat = map && make("img", { class: "heat", src: map, alt: `Heat map of the ${part.name}` });
    body = make("div", { class: "square" }, make("img", { src: part.view, alt: part.name }), heat);
  } else {
    const peak = Math.max(...(map ?? []), 0.1); // next to nothing must not fill a bar
    const rows = part.tokens.flatMap((label, index) => [
      make("span", {}, label),
      map ? bar(map[index] / peak, part) : make("span"),
      make("span", { class: "quiet" }, map ? `${(100 * map[index]).toFixed(1)}%` : ""),
    ]);
    body = make("div", { class: "tokens" }, ...rows);
  }
  const caption = make("figcaption", {}, dot(part), part.name, part.hidden ? " (hidden)" : null);
  const kinds = `${part.view ? "picture" : "list"} ${part.hidden ? "absent" : ""}`;
  return make("figure", { class: kinds }, caption, body);
}

function shareRow(part, share, chance, value) {
  const label = make("span", {}, dot(part), part.name);
  if (value !== undefined) label.append(make("span", { class: "quiet" }, ` ${signed(value)}`));
  const beside = make("span", { class: "quiet" }, isAgainst(value) ? "against the word" : `chance ${percent(chance)}`);
  return [label, bar(share, part, chance, value), make("b", {}, percent(share)), beside];
}

function gridCell(sample, place, columns = 1) {
  const cell = pick(sample, place);
  const measure = find("#measure").value;
  const isDelta = measure === "Δ";
  const name = !isDelta ? measure : cell.delta < 0 ? "context" : "target";
  const index = data.partitions.findIndex((part) => part.name === name);
  const value = isDelta ? cell.delta : sharesOf(cell)[index];
  const attributes = {
    id: `cell-${place.layer ?? "all"}-${place.head ?? "all"}`,
    style: `background:color-mix(in srgb, ${data.partitions[index].colour} ${8 + 72 * Math.abs(value)}%, transparent)`,
    "aria-pressed": choice.layer === place.layer && choice.head === place.head,
    onclick: () => choose(place),
  };
  const text = value === null ? "–" : isDelta ? signed(value) : percent(value);
  return make("td", { colspan: columns }, make("button", attributes, text));
}

function grid(sample) {
  const heads = sample.layers[0].heads.map((_, head) => head);
  const title = (text, scope) => make("th", { class: "quiet", scope }, text);
  const titles = ["", "all heads", ...heads.map((head) => `head ${head}`)];
  const rows = sample.layers.map((_, layer) => {
    const cells = [null, ...heads].map((head) => gridCell(sample, { layer, head }));
    return make("tr", {}, title(`layer ${layer}`, "row"), ...cells);
  });
  return make(
    "table",
    {},
    heads.length ? make("tr", {}, ...titles.map((text) => title(text, "col"))) : null,
    ...rows,
    make("tr", {}, title("all layers", "row"), gridCell(sample, NOWHERE, heads.length + 1)),
  );
}

function facts(sample, cell) {
  const found = [];
  if (cell.delta !== null && data.chance.delta !== null) {
    found.push(`Δ (target against context) ${signed(cell.delta)}, chance ${signed(data.chance.delta)}`);
  }
  if (typeof cell.outside === "number") found.push(`${percent(cell.outside)} of the weight is outside all partitions`);
  if (!choice.encoder) found.push(`probability ${percent(Math.exp(sample.log_prob))}`);
  if (typeof sample.prefix === "number") found.push(`from earlier words ${percent(sample.prefix)}`);
  return found.join(" · ");
}

function draw() {
  const sample = choice.encoder ? data.encoder : data.sentences[choice.sentence].words[choice.word];
  const layer = sample.layers[choice.layer];
  if (!layer || (choice.head !== null && !layer.heads[choice.head])) Object.assign(choice, NOWHERE);
  const cell = pick(sample, choice);
  const within = ["layer", "head"].filter((key) => choice[key] !== null).map((key) => `, ${key} ${choice[key]}`);
  const subject = choice.encoder ? "What the encoder draws on" : `Where “${sample.label}” came from`;
  const chance = sharesOf(data.chance);

  find("#sentences").replaceChildren(...data.sentences.map(sentenceRow));
  find("#heading").textContent = subject + within.join("");
  find("#decoder").setAttribute("aria-pressed", !choice.encoder);
  find("#encoder").setAttribute("aria-pressed", choice.encoder);
  find("#maps").replaceChildren(...data.partitions.map((part, i) => partitionMap(part, cell.maps?.[i] ?? null)));
  find("#shares").replaceChildren(
    ...data.partitions.flatMap((part, i) => shareRow(part, sharesOf(cell)[i], chance[i], sample.signed?.[i])),
  );
  find("#facts").textContent = facts(sample, cell);
  find("#note").textContent = `${data.note} ${cell.maps ? `${sample.signed ? "Stronger" : "Brighter"} cells weigh more.` : sample.all.maps ? "Single heads have no heat maps." : "This method has no heat maps."}`;
  find("#depth").hidden = !sample.layers.length;
  if (sample.layers.length) find("#grid").replaceChildren(grid(sample));
}

function receive() {
  const { error, hint } = props.value;
  find("#message").textContent = error ?? hint ?? "";
  find("#message").className = error ? "error" : "";
  find("#message").hidden = !(error ?? hint);
  find("#result").hidden = Boolean(error ?? hint);
  window.dispatchEvent(new CustomEvent("described", { detail: props.value }));
  if (error ?? hint) return;

  const before = data?.json.map((item) => item.expression).join("\n");
  data = props.value;
  const after = data.json.map((item) => item.expression).join("\n");
  if (before !== after) Object.assign(choice, { sentence: data.sentences.length - 1, word: 0 });
  if (!data.sentences[choice.sentence].words[choice.word]) choice.word = 0;
  choice.encoder &&= Boolean(data.encoder);

  const measures = data.partitions.map(({ name }) => name).concat(data.chance.delta === null ? [] : ["Δ"]);
  const measure = find("#measure").value;
  find("#measure").replaceChildren(...measures.map((name) => make("option", {}, name)));
  if (measures.includes(measure)) find("#measure").value = measure;
  find("#sides").hidden = !data.encoder;
  find("#warnings").replaceChildren(...data.warnings.map((text) => make("p", {}, text)));
  draw();
}

find("#decoder").onclick = () => choose({ encoder: false });
find("#encoder").onclick = () => choose({ encoder: true });
find("#norm").onchange = find("#measure").onchange = draw;
find("#figure").onclick = () => trigger("figure", { request: data.request });
find("#json").onclick = () => {
  const href = `data:application/json,${encodeURIComponent(JSON.stringify(data.json, null, 2))}`;
  make("a", { href, download: "description.json" }).click();
};
watch("value", receive);
receive();

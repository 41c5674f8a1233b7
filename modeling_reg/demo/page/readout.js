// One speaker's panel, drawn from `readout_data`.
const NOWHERE = { layer: null, head: null };
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (value) => `${value <= -0.005 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
const dot = ({ colour }) => make("span", { class: "dot", style: `--colour:${colour}` });
const pick = (sample, { layer, head }) =>
  layer === null ? sample.all : head === null ? sample.layers[layer].all : sample.layers[layer].heads[head];

// A negative value has a bar too, which must not look like support for the word.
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
  const caption = make("figcaption", {}, part.colour && dot(part), part.name, part.hidden ? " (hidden)" : null);
  const kinds = `${part.view ? "picture" : "list"} ${part.hidden ? "absent" : ""}`;
  return make("figure", { class: kinds }, caption, body);
}

function shareRow(part, share, chance) {
  const beside = make("span", { class: "quiet" }, `chance ${percent(chance)}`);
  return [make("span", {}, dot(part), part.name), bar(share, part, chance), make("b", {}, percent(share)), beside];
}

// At least one nat fills a bar, so that noise near zero stays small.
function valueRows(partitions, { signed: values, errors, baseline, hardly_affected }) {
  const full = Math.max(1, ...values.map(Math.abs));
  const isClear = (i) => !hardly_affected && Math.abs(values[i]) > 2 * (errors?.[i] ?? 0);
  const rows = partitions.flatMap((part, i) => [
    make("span", {}, dot(part), part.name),
    bar(Math.abs(values[i]) / full, part, null, values[i]),
    make("b", {}, signed(values[i])),
    make(
      "span",
      { class: "quiet" },
      errors && make("span", { class: "standard-error", title: "Standard error" }, `±${errors[i].toFixed(2)} `),
      isAgainst(values[i]) && isClear(i) ? "against" : "",
    ),
  ]);
  const hasRest = partitions.some(({ name }) => name === "rest");
  const rest = make("span", { class: "quiet" }, hasRest ? "in nats" : "the rest, in nats");
  return [...rows, make("span", {}, "baseline"), rest, make("b", {}, signed(baseline)), make("span")];
}

// An item's own partitions: where they lie, and one word's values over the regions and the question.
function divisionFigures({ outlines, ground, question, inks, notes }, { label, dependence }) {
  const figure = (caption, ...body) => make("figure", {}, make("figcaption", {}, caption), ...body);
  const key = figure("The partitions", make("img", { src: outlines, alt: "The regions, outlined and named" }));
  if (!dependence) return [key];
  const layer = make("img", { class: "value-map", src: dependence.map, alt: `The regions' values for ${label}` });
  const pieces = question.map(([text, place]) => {
    if (place === null) return text;
    const value = dependence.signed[place];
    const ink = `${value > 0 ? inks.support : inks.against} ${(70 * Math.abs(value)) / dependence.peak}%`;
    return make("mark", { title: signed(value), style: `background:color-mix(in srgb, ${ink}, transparent)` }, text);
  });
  const legend = `Red speaks for the word and blue against it, most strongly at ${dependence.peak.toFixed(2)} nats.`;
  return [
    key,
    figure(`Their values for “${label}”`, make("div", { class: "layered" }, make("img", { src: ground, alt: "" }), layer)),
    ...(pieces.length ? [make("p", { class: "question" }, ...pieces)] : []),
    make("p", { class: "quiet" }, [legend, ...notes].join(" ")),
  ];
}

// Under a word: what speaks for it, or else where the model looked.
function stackOf({ dependence }, shares) {
  if (!dependence) return shares;
  const support = dependence.signed.map((value) => (dependence.hardly_affected ? 0 : Math.max(value, 0)));
  const full = Math.max(1, support.reduce((sum, value) => sum + value));
  return support.map((value) => value / full);
}

const answerRow = ({ heading, text }) => [make("h3", {}, heading), make("p", {}, text)];

// A button for each word that the foil might replace, which writes the whole foil into its field.
function foilChoices({ words }) {
  const foil = chosen.foil.trim();
  const choices = words.filter(({ is_end }) => !is_end).map(({ word, before, after }) => {
    const onclick = () => setText("foil", before + foil + after);
    return make("button", { class: "plain", onclick }, word);
  });
  return [make("h3", {}, `Which word should “${foil}” replace?`), make("div", { class: "line" }, ...choices)];
}

function buildPanel(download) {
  const panel = find("#panel").content.firstElementChild.cloneNode(true);
  const own = (name) => panel.querySelector(`.${name}`);
  const choice = { sentence: 0, word: 0, encoder: false, ...NOWHERE };
  const sharesOf = (cell) => (own("norm").checked ? cell.shares_norm : cell.shares);
  let data = null;

  function choose(part) {
    Object.assign(choice, part);
    keepingFocus(panel, draw);
  }

  function sentenceRow({ title, words, log_prob, verdict }, sentence) {
    const buttons = words.map((item, word) => {
      const stack = stackOf(item, sharesOf(pick(item, choice.encoder ? NOWHERE : choice)));
      const parts = data.partitions.map(({ colour }, index) => make("span", fillOf(stack[index], colour)));
      const attributes = {
        name: `word-${sentence}-${word}`,
        class: item.is_end ? "word end" : "word",
        "aria-pressed": !choice.encoder && choice.sentence === sentence && choice.word === word,
        onclick: () => choose({ sentence, word, encoder: false }),
      };
      const foil = item.label === item.word ? null : make("small", {}, item.label.slice(item.word.length));
      return make("button", attributes, make("span", {}, item.word, foil), make("span", { class: "stack" }, ...parts));
    });
    const lines = [title, `log-probability ${signed(log_prob)}`];
    const about = make("div", { class: "about quiet" }, ...lines.map((text) => make("span", {}, text)));
    const heard = verdict ? make("p", { class: "verdict" }, verdict) : null;
    return make("div", { class: "sentence" }, about, make("div", { class: "line words" }, ...buttons), heard);
  }

  function gridCell(sample, place, columns = 1) {
    const cell = pick(sample, place);
    const measure = own("measure").value;
    const isDelta = measure === "";
    const name = !isDelta ? measure : cell.delta < 0 ? "context" : "target";
    const index = data.partitions.findIndex((part) => part.name === name);
    const value = isDelta ? cell.delta : sharesOf(cell)[index];
    const attributes = {
      name: `cell-${place.layer ?? "all"}-${place.head ?? "all"}`,
      style: `background:color-mix(in srgb, ${data.partitions[index].colour} ${8 + 72 * Math.abs(value)}%, transparent)`,
      "aria-pressed": choice.layer === place.layer && choice.head === place.head,
      onclick: () => choose(place),
    };
    const text = value === null ? "–" : isDelta ? signed(value) : percent(value);
    return make("td", { colspan: columns }, make("button", attributes, text));
  }

  function grid(sample) {
    const heads = sample.layers.find(Boolean).heads.map((_, head) => head);
    const title = (text, scope) => make("th", { class: "quiet", scope }, text);
    const titles = ["", "all heads", ...heads.map((head) => `head ${head}`)];
    const rows = sample.layers.flatMap((shown, layer) => {
      if (!shown) return []; // it has no attention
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
    if (data.has_shares && cell.delta !== null && data.chance.delta !== null) {
      found.push(`Δ (target against context) ${signed(cell.delta)}, chance ${signed(data.chance.delta)}`);
    }
    if (typeof cell.outside === "number")
      found.push(`${percent(cell.outside)} of the weight is outside all partitions`);
    return [...found, ...(sample.facts ?? [])].join(" · ");
  }

  function draw() {
    const sentence = data.sentences[choice.sentence];
    const sample = choice.encoder ? data.encoder : sentence.words[choice.word];
    const layer = sample.layers[choice.layer];
    if (!layer || (choice.head !== null && !layer.heads[choice.head])) Object.assign(choice, NOWHERE);
    const cell = pick(sample, choice);
    const within = ["layer", "head"]
      .filter((key) => choice[key] !== null)
      .map((key) => `, ${key} ${choice[key]}`);
    const forWord = sample.dependence && sample.label === sample.word ? "" : ` for “${sample.word}”`; // or it stands beside
    const subject = choice.encoder ? "Where the encoder looked" : `Where the model looked${forWord}`;
    const chance = sharesOf(data.chance);

    own("sentences").replaceChildren(...data.sentences.map(sentenceRow));
    own("summary").textContent = sentence.summary;
    own("foil").replaceChildren(
      ...(sentence.foil ? answerRow(sentence.foil) : sentence.has_unclear_foil ? foilChoices(sentence) : []),
    );
    own("of-region").replaceChildren(...(sample.region ? answerRow(sample.region) : []));
    own("heading").textContent = data.has_shares ? subject + within.join("") : "";
    own("decoder").setAttribute("aria-pressed", !choice.encoder);
    own("encoder").setAttribute("aria-pressed", choice.encoder);
    own("maps").replaceChildren(
      ...data.views.map((part, i) => partitionMap(part, cell.maps?.[i] ?? null)),
    );
    own("division").replaceChildren(...(data.division ? divisionFigures(data.division, sample) : []));
    own("looked").hidden = !data.has_shares;
    own("shares").replaceChildren(
      ...data.partitions.flatMap((part, i) => (data.has_shares ? shareRow(part, sharesOf(cell)[i], chance[i]) : [])),
    );
    own("depended").hidden = !sample.dependence;
    own("cause").textContent = sample.dependence ? `What “${sample.label}” depended on` : "";
    own("values").replaceChildren(...(sample.dependence ? valueRows(data.partitions, sample.dependence) : []));
    own("remark").textContent = sample.dependence?.remark ?? "";
    own("facts").textContent = facts(sample, cell);
    own("note").textContent =
      `${data.note} ${cell.maps ? (data.has_shares ? "In the maps, the model looked more at brighter cells." : "Stronger cells weigh more.") : sample.all.maps ? "Single heads have no heat maps." : "This method has no heat maps."}`;
    own("depth").hidden = !sample.layers.length;
    if (sample.layers.length) own("grid").replaceChildren(grid(sample));
  }

  function show(next) {
    const texts = (shown) => shown?.sentences.map(({ expression }) => expression);
    if (!isSame(texts(data), texts(next))) {
      const typed = next.sentences.findIndex(({ is_typed }) => is_typed);
      Object.assign(choice, { sentence: Math.max(typed, 0), word: 0 });
    }
    data = next;
    const { words, foil } = data.sentences[choice.sentence];
    choice.word = foil?.position ?? (words[choice.word] ? choice.word : 0);
    choice.encoder &&= Boolean(data.encoder);

    const measures = data.partitions.map(({ name }) => name).concat(data.chance.delta === null ? [] : [""]); // Δ
    const measure = own("measure").selectedOptions[0]?.value;
    own("measure").replaceChildren(...measures.map((value) => make("option", { value }, value || "Δ")));
    if (measures.includes(measure)) own("measure").value = measure;
    own("sides").hidden = !data.encoder;
    own("per-token").hidden = !data.has_shares;
    own("norm").checked &&= data.has_shares;
    own("used").replaceChildren(
      ...data.used.map(({ text, alters }) => make(alters ? "mark" : "span", {}, text)),
    );
    own("warnings").replaceChildren(...data.warnings.map((text) => make("p", {}, text)));
    own("download-error").textContent = "";
    choose({});
  }

  // As `Focus.parse` reads it.
  function view() {
    const places = ["layer", "head"]
      .filter((key) => choice[key] !== null)
      .map((key) => `${key}=${choice[key]}`);
    return [choice.encoder && "encoder", ...places, own("norm").checked && "per-token"]
      .filter(Boolean)
      .join(",");
  }

  own("decoder").onclick = () => choose({ encoder: false });
  own("encoder").onclick = () => choose({ encoder: true });
  own("norm").onchange = own("measure").onchange = draw;
  for (const button of panel.querySelectorAll(".download")) {
    button.onclick = unlessBusy(async () => {
      const error = await download({ kind: button.value, view: view(), sentence: choice.sentence }, button);
      own("download-error").textContent = error ?? "";
    });
  }
  return { panel, show };
}

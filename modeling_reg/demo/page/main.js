// A result is current only while it answers the very request that the page would send now.
const STORE = `refexp ${location.pathname}`;
const UNAPPLIED = "Press Enter to apply your change.";
let answered = null; // the last request that came back, with its `value` or `error`
let isAsking = false;
let lastNames = null; // of the partitions of the last item that had a result, for each panel
const panels = [];

const hasItem = () => Boolean(scene && (askedBox() || question()));
const currentItem = () => ({ speakers: speakerNumbers(), box: askedBox(), question: question(), partitions: partitions() });
// All that decides the names of an item's partitions.
const namingOf = (item) => [
  item.speakers,
  Boolean(item.box),
  item.question,
  item.partitions.map((part) => (typeof part === "string" ? part : Object.keys(part))),
];

function currentRequest() {
  drawNamedControls();
  if (!hasItem() || controlFault()) return null;
  const others = askedBox() ? boxesOfKind("distractor") : [];
  const [distractors, titles] = [others.map(({ box }) => box), others.map(titleOf)];
  return { key: scene.key, ...currentItem(), distractors, titles, region: boxOf("region"), ...readControls() };
}

// Why what is on show is old; empty if it is not.
function age() {
  const request = currentRequest();
  if (!isConnected) return `${LOST} Your photograph and boxes are kept.`;
  if (opening) return "Opening the photograph…";
  if (controlFault()) return controlFault();
  if (isEditingBox()) return "The box is being changed.";
  if (field("question") && field("question").value.trim() !== question()) return UNAPPLIED;
  if (!request || isSame(answered?.request, request)) return "";
  if (!isAsking) return UNAPPLIED;
  const isSlow = speakerNumbers().some((number) => setup.speakers[number].slow.includes(chosen.method));
  if (isSlow) return `Working… ${chosen.method} can take minutes on this model.`;
  return request.partitions.length ? "Working… Many partitions can take minutes." : "Working…";
}

function showAge() {
  const reason = age();
  const value = hasItem() ? answered?.value : null;
  const error = hasItem() && !reason ? answered?.error : null;
  const hint = `Drag a box around an object in your photograph${field("question") ? ", or ask a question" : ""}.`;
  find("#status").textContent = reason ? `${value ? "Old result. " : ""}${reason}` : "";
  find("#message").textContent = error ?? (scene && !hasItem() ? hint : "");
  stage.classList.toggle("unboxed", Boolean(question()) && !askedBox());
  stage.ariaBusy = Boolean(opening);
  find("#message").className = error ? "error" : "";
  find("#result").hidden = !value;
  find("#result").classList.toggle("old", Boolean(reason));
  for (const button of root.querySelectorAll(".download")) button.disabled = Boolean(reason);
  showSaid(value && !reason ? value.panels.map(({ sentences }) => sentences[0]) : []);
}

// One request is under way at a time, and the next is whatever the page then holds.
async function refresh() {
  remember();
  const request = currentRequest();
  if (isAsking || !isConnected || !request || (answered?.value && isSame(answered.request, request)))
    return showAge();
  isAsking = true;
  showAge();
  const letter = await during("The model is working…", ask("readout", request));
  isAsking = false;
  if (letter.error !== LOST) answered = { request, ...letter };
  letter.value?.panels.forEach((data, place) =>
    (panels[place] ??= buildPanel((asked, button) => download(place, asked, button))).show(data),
  );
  if (letter.value) {
    lastNames = { item: namingOf(request), panels: letter.value.panels.map(({ names }) => names) };
    const shown = panels.slice(0, letter.value.panels.length).map(({ panel }) => panel);
    if (shown.length !== find("#result").children.length) find("#result").replaceChildren(...shown);
  }
  if (letter.error === LOST || !isSame(request, currentRequest())) refresh();
  else showAge();
}

// Gives the error, if there is one.
async function download(place, asked, button) {
  const { request } = answered;
  const { value, error } = await during(
    "Preparing the download…",
    ask("download", { ...request, ...asked, speaker: request.speakers[place] }),
    button,
  );
  if (error) return error;
  const href = value.url ?? `data:application/json,${encodeURIComponent(value.text)}`;
  make("a", { href, download: value.name }).click();
}

// Gradio loads the page again after some lost connections. Storage may be full or forbidden.
function remember() {
  if (!scene) return;
  const kept = { address: location.search, key: scene.key, picture: scene.picture, boxes, chosen };
  if (scene.key.startsWith("upload:") && boxes.length) orphans = kept;
  try {
    sessionStorage.setItem(STORE, JSON.stringify(kept));
  } catch {}
}

function recalled() {
  try {
    const kept = JSON.parse(sessionStorage.getItem(STORE));
    return kept?.address === location.search ? kept : null;
  } catch {
    return null;
  }
}

function resume() {
  if (scene) {
    if (find("#refusal").textContent === LOST) refuse("");
    return refresh();
  }
  const [kept, query] = [recalled(), new URLSearchParams(location.search)];
  const named = query.has("ref_id") && { ref_id: query.get("ref_id"), split: query.get("split") };
  const example = query.has("example") && `examples:${query.get("example")}`;
  Object.assign(chosen, kept?.chosen);
  orphans = kept;
  drawControls();
  openScene(named || { key: kept?.key ?? (example || setup.first_key) }, kept);
}

resume();

// A result is current only while it answers the very request that the page would send now.
const STORE = `refexp ${location.pathname}`;
let answered = null; // the last request that came back, with its `value` or `error`
let isAsking = false;
const panels = [];

function currentRequest() {
  if (!boxOf("target") || controlFault()) return null;
  const distractors = boxes.filter(({ kind }) => kind === "distractor").map(({ box }) => box);
  return { key: scene.key, box: boxOf("target"), distractors, region: boxOf("region"), ...readControls() };
}

// Why what is on show is old; empty if it is not.
function age() {
  if (!isConnected) return `${LOST} Your photograph and boxes are kept.`;
  if (opening) return "Opening the photograph…";
  if (controlFault()) return controlFault();
  if (isEditingBox()) return "The box is being changed.";
  if (!boxOf("target") || isSame(answered?.request, currentRequest())) return "";
  if (!isAsking) return "Press Enter to apply your change.";
  const isSlow = speakerNumbers().some((number) => setup.speakers[number].slow.includes(chosen.method));
  return isSlow ? `Working… ${chosen.method} can take minutes on this model.` : "Working…";
}

function showAge() {
  const [reason, hasTarget] = [age(), Boolean(boxOf("target"))];
  const value = hasTarget ? answered?.value : null;
  const error = hasTarget && !reason ? answered?.error : null;
  find("#status").textContent = reason && `${value ? "Old result. " : ""}${reason}`;
  find("#message").textContent =
    error ?? (scene && !hasTarget ? "Drag a box around an object in your photograph." : "");
  find("#message").className = error ? "error" : "";
  find("#result").hidden = !value;
  find("#result").classList.toggle("old", Boolean(reason));
  for (const button of root.querySelectorAll(".download")) button.disabled = Boolean(reason);
  showSaid(value && !reason ? value.panels[0].sentences[0].expression : null);
}

// One request is under way at a time, and the next is whatever the page then holds.
async function refresh() {
  remember();
  const request = currentRequest();
  if (isAsking || !isConnected || !request || (answered?.value && isSame(answered.request, request)))
    return showAge();
  isAsking = true;
  showAge();
  const letter = await ask("readout", request);
  isAsking = false;
  if (letter.error !== LOST) answered = { request, ...letter };
  letter.value?.panels.forEach((data, place) =>
    (panels[place] ??= buildPanel((asked) => download(place, asked))).show(data),
  );
  if (letter.value) {
    const shown = panels.slice(0, letter.value.panels.length).map(({ panel }) => panel);
    if (shown.length !== find("#result").children.length) find("#result").replaceChildren(...shown);
  }
  if (letter.error === LOST || !isSame(request, currentRequest())) refresh();
  else showAge();
}

async function download(place, asked) {
  const { request } = answered;
  const { value, error } = await ask("download", { ...request, ...asked, speaker: request.speakers[place] });
  if (error) return void (find("#status").textContent = error);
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
  Object.assign(chosen, kept?.chosen);
  orphans = kept;
  drawControls();
  openScene(kept ? { key: kept.key } : named || { key: setup.first_key }, kept);
}

resume();

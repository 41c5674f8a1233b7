// Searching, sorting, enlarging and the choice of a method. Every number arrives as text, from indexes.py.
const PAGE_ROWS = 15;
const main = document.querySelector("main");

function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function buildIndex(element) {
  const data = JSON.parse(document.getElementById(`${element.dataset.index}-data`).textContent);
  const [search, sorter, status, more] = ["input", "select", "[role=status]", "button"].map((selector) =>
    element.querySelector(selector),
  );
  const all = data.facts[0].places.map((_, row) => row);
  const refIds = data.facts.find(({ key }) => key === "ref_id");
  const refId = (row) => refIds?.texts[refIds.places[row]]?.toLowerCase();
  let limit = PAGE_ROWS;

  // Where each word's rows start among `word_shares`.
  const occurrences = new Map();
  let start = 0;
  for (const [word, rows] of data.words ?? []) {
    occurrences.set(word, { rows, start });
    start += rows.length;
  }

  // The mean shares of each row's words, or those of one word alone.
  function shareColumns(word) {
    if (!occurrences.has(word)) return data.shares[main.dataset.shown];
    const { rows, start } = occurrences.get(word);
    return data.word_shares[main.dataset.shown].map((column) => ({
      ...column,
      places: Object.fromEntries(rows.map((row, number) => [row, column.places[start + number]])),
    }));
  }

  // object:3, ref_id:25 and word:left are exact, and word:"teddy bear" has a space. Any other term may stand anywhere in a text.
  function terms() {
    const matches = search.value.toLowerCase().matchAll(/(?:(object|ref_id|word):\s*)?(?:"([^"]+)"|(\S+))/g);
    return [...matches].map(([, kind, quoted, bare]) => ({ kind, exact: quoted ?? bare }));
  }

  function matcher({ kind, exact }) {
    if (kind === "ref_id") return (row) => refId(row) === exact;
    if (kind === "object") return (row) => String(data.objects?.[row]) === exact;
    if (kind === "word" && data.words) {
      const rows = new Set(occurrences.get(exact)?.rows);
      return (row) => rows.has(row);
    }
    const searched = data.facts.filter(({ is_number, key }) => !is_number && key !== "object");
    const hits = searched.map(({ texts }) => texts.map((text) => text.toLowerCase().includes(exact)));
    return (row) => searched.some(({ places }, column) => hits[column][places[row]]);
  }

  function content({ key, texts, places }, row) {
    const text = texts[places[row]] ?? "";
    const object = data.objects?.[row];
    if (key === "ref_id" && document.getElementById(`object-${object}`))
      return make("a", { href: `#object-${object}` }, text);
    if (key !== "object" && key !== "word") return text;
    const link = make("a", { href: "#referents" }, text);
    link.dataset[key] = text;
    return link;
  }

  function cell(column, row) {
    const node = make(
      "td",
      { className: column.is_number ? "" : `text ${column.key}` },
      content(column, row),
    );
    node.dataset.label = column.heading;
    return node;
  }

  function heading({ key, heading, is_number }) {
    const [chosen, direction] = sorter.value.split(":");
    const next = chosen === key ? direction === "ascending" : is_number;
    const sort = () => {
      sorter.value = `${key}:${next ? "descending" : "ascending"}`;
      draw();
      element.querySelector("[aria-sort] a").focus({ preventScroll: true });
      return false;
    };
    const properties = { className: is_number ? "" : "text", ariaSort: chosen === key ? direction : null };
    return make("th", properties, make("a", { href: "#", onclick: sort }, heading));
  }

  function draw() {
    const asked = terms();
    const word = asked.find(({ kind }) => kind === "word")?.exact;
    const shown = [...data.facts, ...shareColumns(word)];
    const tests = asked.map(matcher);
    const rows = all.filter((row) => tests.every((test) => test(row)));
    const isAskedFor = (row) => asked.some(({ exact }) => exact === refId(row));
    if (asked.length) rows.sort((a, b) => isAskedFor(b) - isAskedFor(a));
    const textContent = `The shares are those of the word “${word}” alone.`;
    Object.assign(element.querySelector(".of-word"), { textContent, hidden: !occurrences.has(word) });
    const [key, direction] = sorter.value.split(":");
    const { places } = shown.find((column) => column.key === key) ?? {};
    const sign = direction === "descending" ? -1 : 1;
    if (places) rows.sort((a, b) => (places[a] < 0) - (places[b] < 0) || sign * (places[a] - places[b]));
    element.querySelector("thead").replaceChildren(make("tr", {}, ...shown.map(heading)));
    const lines = rows
      .slice(0, limit)
      .map((row) => make("tr", {}, ...shown.map((column) => cell(column, row))));
    element.querySelector("tbody").replaceChildren(...lines);
    const [drawn, matching, total] = [lines, rows, all].map(({ length }) => length.toLocaleString("en"));
    status.textContent = `${tests.length ? `${matching} of ${total} match` : `${total} in all`}${lines.length < rows.length ? `, ${drawn} shown` : ""}`;
    more.hidden = lines.length === rows.length;
  }

  function find(query) {
    [search.value, limit] = [query, PAGE_ROWS];
    draw();
  }

  const sortable = new Map(
    [data.facts, ...Object.values(data.shares)].flat().map(({ key, heading }) => [key, heading]),
  );
  sorter.append(new Option("Sort by…", ""));
  for (const [key, name] of sortable) {
    sorter.append(new Option(`${name} ↑`, `${key}:ascending`), new Option(`${name} ↓`, `${key}:descending`));
  }
  sorter.onchange = draw;
  search.oninput = () => find(search.value);
  more.onclick = () => {
    limit += 100;
    draw();
  };
  draw();
  return { draw, find };
}

const indexes = Object.fromEntries(
  [...document.querySelectorAll(".index")].map((index) => [index.dataset.index, buildIndex(index)]),
);

addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  for (const kind of ["object", "word"]) {
    const text = link?.dataset[kind];
    if (text) indexes.referents.find(`${kind}:${/\s/.test(text) ? `"${text}"` : text}`);
  }
  const fold = link && document.getElementById(link.hash.slice(1))?.closest("details");
  if (fold) fold.open = true;
});

const enlarged = document.getElementById("enlarged");
main.addEventListener("click", (event) => {
  const figure = event.target.closest(".enlarge")?.firstElementChild;
  const original = figure ?? event.target.closest(".maps")?.closest(".word");
  if (!original) return;
  event.preventDefault();
  const copy = original.cloneNode(true);
  if (figure && figure.width >= figure.getAttribute("width")) copy.width = figure.naturalWidth;
  enlarged.lastElementChild.replaceChildren(copy);
  enlarged.showModal();
});
enlarged.addEventListener("click", ({ target }) => target === enlarged && enlarged.close());
enlarged.addEventListener("close", () => enlarged.lastElementChild.replaceChildren());

// What stands above the reader may change its height with the method, so the first landmark in view is held in place.
document.querySelector("#method select")?.addEventListener("change", ({ target }) => {
  const edge = document.getElementById("method").getBoundingClientRect().bottom;
  const marks = [...main.querySelectorAll("h2, h3, summary, .account, .search")].filter((node) =>
    node.checkVisibility(),
  );
  const top = (node) => node.getBoundingClientRect().top;
  const mark =
    marks.find((node) => top(node) >= edge && top(node) < innerHeight) ??
    marks.findLast((node) => top(node) < edge) ??
    main;
  const before = top(mark);
  main.dataset.shown = target.value;
  for (const index of Object.values(indexes)) index.draw();
  scrollBy(0, top(mark) - before);
});

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const fold of folded) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of folded) fold.open = false;
});

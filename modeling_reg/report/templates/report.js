// Searching, sorting and the choice of a method. Every number arrives as text, from indexes.py.
const PAGE_ROWS = 15;
const main = document.querySelector("main");

function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function buildIndex(element) {
  const data = JSON.parse(document.getElementById(`${element.dataset.index}-data`).textContent);
  const [search, sorter, status, more] = ["input", "select", "[role=status]", "button"].map((own) =>
    element.querySelector(own),
  );
  const all = data.facts[0].places.map((_, row) => row);
  const columns = () => [...data.facts, ...data.shares[main.dataset.shown]];
  let limit = PAGE_ROWS;

  // "object:3" and "word:left" are exact. Any other term may stand anywhere in a text.
  function matcher(term) {
    const [, kind, exact] = term.match(/^(object|word):(.+)$/) ?? [];
    if (kind === "object") return (row) => String(data.objects?.[row]) === exact;
    if (kind === "word" && data.words) {
      const rows = new Set(data.words.find(([word]) => word === exact)?.[1]);
      return (row) => rows.has(row);
    }
    const searched = data.facts.filter(({ is_number, key }) => !is_number && key !== "object");
    const hits = searched.map(({ texts }) => texts.map((text) => text.toLowerCase().includes(exact ?? term)));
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
    const shown = columns();
    const tests = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(matcher);
    const rows = all.filter((row) => tests.every((test) => test(row)));
    const [key, direction] = sorter.value.split(":");
    const { places } = shown.find((column) => column.key === key) ?? {};
    const sign = direction === "descending" ? -1 : 1;
    if (places) rows.sort((a, b) => (places[a] < 0) - (places[b] < 0) || sign * (places[a] - places[b]));
    element.querySelector("thead").replaceChildren(make("tr", {}, ...shown.map(heading)));
    const lines = rows
      .slice(0, limit)
      .map((row) => make("tr", {}, ...shown.map((column) => cell(column, row))));
    element.querySelector("tbody").replaceChildren(...lines);
    const [drawn, found, total] = [lines, rows, all].map(({ length }) => length.toLocaleString("en"));
    status.textContent = `${tests.length ? `${found} of ${total} match` : `${total} in all`}${lines.length < rows.length ? `, ${drawn} shown` : ""}`;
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
  [...document.querySelectorAll(".index")].map((own) => [own.dataset.index, buildIndex(own)]),
);

addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  for (const kind of ["object", "word"])
    if (link?.dataset[kind]) indexes.referents.find(`${kind}:${link.dataset[kind]}`);
  const fold = link && document.getElementById(link.hash.slice(1))?.closest("details");
  if (fold) fold.open = true;
});

// What stands above the reader may change its height with the method, so the first landmark in view is held in place.
document.querySelector("#method select")?.addEventListener("change", ({ target }) => {
  const edge = document.getElementById("method").getBoundingClientRect().bottom;
  const marks = [...main.querySelectorAll("h2, h3, summary, .account, .search")].filter((own) =>
    own.checkVisibility(),
  );
  const top = (own) => own.getBoundingClientRect().top;
  const mark =
    marks.find((own) => top(own) >= edge && top(own) < innerHeight) ??
    marks.findLast((own) => top(own) < edge) ??
    main;
  const before = top(mark);
  main.dataset.shown = target.value;
  for (const index of Object.values(indexes)) index.draw();
  scrollBy(0, top(mark) - before);
});

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const own of folded) own.open = true;
});
addEventListener("afterprint", () => {
  for (const own of folded) own.open = false;
});

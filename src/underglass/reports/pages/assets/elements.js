// The pieces that all views are made of. Strings only ever become text nodes, never markup.

const data = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_ONCE = 100;

/** element("td.number", {title: "…"}, child, …). Children may be nested in arrays, or be false. */
function element(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  if (contents[0]?.constructor === Object) Object.assign(made, contents.shift());
  return fill(made, contents);
}

function fill(parent, ...contents) {
  parent.replaceChildren(...contents.flat(Infinity).filter((it) => it || it === 0));
  return parent;
}

const count = d3.format(",");
const percent = (part, whole) => d3.format(".1%")(whole ? part / whole : 0);
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
const placeName = (file, line) => (line ? `${baseName(data.files[file].path)}:${line}` : "");
const nameOf = ({ name, short }) => element("span.name", { title: name }, short || name);

function card(title, controls, ...contents) {
  return element("section.card", element("div.heading", element("h2", title), controls), contents);
}

/** The large numbers at the top of a view, from pairs of label and value. */
function figures(pairs) {
  const figure = ([label, value]) => element("div", element("dt", label), element("dd", value));
  return element("dl.figures", pairs.map(figure));
}

function spreadFigures(what, ranks, [least, mean, most, rank], format = count) {
  if (ranks === 1) return [];
  return [
    ["ranks", count(ranks)],
    [`least ${what}`, format(least)],
    [`mean ${what}`, format(mean)],
    [`most ${what}, in rank ${rank}`, format(most)],
  ];
}

/** Text over a bar that is `share` of the width. */
function meter(text, share) {
  const made = element("span.meter", text);
  made.style.setProperty("--share", `${100 * Math.min(Math.abs(share) || 0, 1)}%`);
  return made;
}

function searchBox(placeholder, onSearch) {
  const oninput = (event) => onSearch(event.target.value.toLowerCase());
  return element("input", { type: "search", placeholder, ariaLabel: placeholder, oninput });
}

/** Appends what `draw` makes of the first items to `list`. Gives a button that appends more. */
function fewAtATime(list, items, draw) {
  const button = element("button.more", { onclick: extend });
  let shown = 0;
  function extend() {
    list.append(...items.slice(shown, (shown += ROWS_AT_ONCE)).map(draw));
    button.textContent = `Show more of the other ${count(items.length - shown)}`;
    button.hidden = shown >= items.length;
  }
  extend();
  return button;
}

/** A column has a `title` and a `cell`. One with a `value` holds numbers, and a click sorts by it. */
function table(columns, rows, { sortBy = columns[0], onChoose } = {}) {
  const holder = element("div.table");
  const classOf = (column) => (column.value ? ".number" : ".text");

  function heading(column) {
    const sort = () => draw(column);
    const title = column.value ? element("button", { onclick: sort }, column.title) : column.title;
    return element(`th${classOf(column)}`, { ariaSort: column === sortBy ? "descending" : null }, title);
  }

  function line(row) {
    const onclick = () => onChoose(row);
    const choosing = { tabIndex: 0, onclick, onkeydown: (event) => event.key === "Enter" && onclick() };
    const cell = (column) => element(`td${classOf(column)}`, column.cell?.(row) ?? count(column.value(row)));
    return element("tr", onChoose ? choosing : {}, columns.map(cell));
  }

  function draw(column) {
    sortBy = column;
    const body = element("tbody");
    const sorted = d3.sort(rows, (row) => -column.value(row));
    const head = element("thead", element("tr", columns.map(heading)));
    return fill(holder, element("table", head, body), fewAtATime(body, sorted, line));
  }

  return draw(sortBy);
}

/** Calls `draw` with the width of `holder`, at first and whenever it changes. */
function onWidth(holder, draw) {
  let drawn = 0;
  const check = () => holder.clientWidth && holder.clientWidth !== drawn && draw((drawn = holder.clientWidth));
  new ResizeObserver(() => requestAnimationFrame(check)).observe(holder);
}

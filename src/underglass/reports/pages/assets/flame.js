// A flame graph, with its root at the top. A click zooms.

const BOX_HEIGHT = 20;

/** Warm, and the same for one name in every graph. */
function boxColour(name) {
  const hash = [...name.slice(0, 40)].reduce((sum, it) => (sum * 31 + it.codePointAt(0)) % 9973, 7);
  return `oklch(var(--box-lightness) var(--box-chroma) ${30 + (hash % 55)})`;
}

/**
 * A tree is [key, value, children], and `subjectOf` turns a key into an object with a `name`.
 * Those that are `plain` stand for no one function. Gives the card, and `show(tree, unit)`.
 */
function flameCard(title, subjectOf, onChoose) {
  const holder = element("div");
  const status = element("p.status");
  const hint = "Click a box to zoom, and one above it to go back.";
  let [chart, shown, term, resting] = [null, null, "", hint];

  function box([key, value, children]) {
    const subject = subjectOf(key);
    return { name: subject.short || subject.name, value, subject, children: children.map(box) };
  }

  function colour({ highlight, data: { subject } }) {
    if (highlight) return "var(--box-found)";
    return subject.plain ? "var(--box-plain)" : boxColour(subject.name);
  }

  const amount = (value) => `${count(value)} ${shown.unit} (${percent(value, shown.tree[1])})`;

  function draw() {
    if (!holder.clientWidth || !shown) return;
    chart = null;
    if (!shown.tree[1]) return fill(holder, element("p.hint", `There are no ${shown.unit} to show.`));
    chart = flamegraph
      .default()
      .width(holder.clientWidth)
      .cellHeight(BOX_HEIGHT)
      .inverted(true)
      .minFrameSize(2)
      .transitionDuration(0)
      .resetHeightOnZoom(true)
      .setColorMapper(colour)
      .setLabelHandler(({ data }) => `${amount(data.value)}  ${data.subject.name}`)
      .setDetailsHandler((text) => (status.textContent = text ?? resting))
      .setSearchMatch(({ data }, text) => text && data.subject.name.toLowerCase().includes(text))
      .setSearchHandler((_, sum) => (status.textContent = resting = term ? `${amount(sum)} match` : hint))
      .onClick(({ data }) => data.subject.plain || onChoose(data.subject));
    d3.select(fill(holder)).datum(box(shown.tree)).call(chart);
    chart.search(term);
  }

  onWidth(holder, draw);
  const controls = [
    searchBox("Highlight", (text) => chart?.search((term = text))),
    element("button", { onclick: () => chart?.resetZoom() }, "Zoom out"),
  ];
  return {
    card: card(title, controls, element("div.flame", holder), status),
    show(tree, unit) {
      shown = { tree, unit };
      draw();
    },
  };
}

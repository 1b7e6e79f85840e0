// The heap over time, and who held it at a chosen snapshot.

const LAYERS = { heap: "useful bytes", extra: "overhead", stacks: "stacks" };
const TIME_UNITS = { i: "instructions", ms: "milliseconds", B: "bytes allocated and freed" };
const CHART = { height: 230, top: 12, right: 16, bottom: 26, left: 62 };

const sizeOf = (snapshot) => snapshot.heap + snapshot.extra + snapshot.stacks;
const bytes = (size) => d3.format(".3~s")(size).replace(/(?=[a-zA-Z]?$)/, " ") + "B";

/** Stacked areas, with a dot for each snapshot that has a tree. A click chooses the nearest dot. */
function drawTimeline(holder, width, snapshots, layers, chosen, onChoose) {
  const { height, top, right, bottom, left } = CHART;
  const x = d3.scaleLinear([0, d3.max(snapshots, (it) => it.time) || 1], [left, width - right]);
  const y = d3.scaleLinear([0, d3.max(snapshots, sizeOf) || 1], [height - bottom, top]).nice(4);
  const svg = d3.select(fill(holder)).append("svg").attr("width", width).attr("height", height);
  const axis = (shift) => svg.append("g").attr("class", "axis").attr("transform", `translate(${shift})`);
  axis([0, height - bottom]).call(d3.axisBottom(x).ticks(width / 120).tickFormat(d3.format("~s")));
  axis([left, 0]).call(d3.axisLeft(y).ticks(4).tickFormat(bytes).tickSize(left + right - width));

  const area = d3.area((it) => x(it.data.time), (it) => y(it[0]), (it) => y(it[1])).curve(d3.curveStepAfter);
  const stacked = d3.stack().keys(layers)(snapshots);
  svg.append("g").selectAll("path").data(stacked).join("path").attr("class", (it) => it.key).attr("d", area);

  const detailed = snapshots.filter((it) => it.tree);
  const dots = svg.selectAll("circle").data(detailed).join("circle");
  dots.attr("cx", (it) => x(it.time)).attr("cy", (it) => y(sizeOf(it)));
  dots.attr("r", (it) => (it === chosen ? 6 : 4)).classed("chosen", (it) => it === chosen);
  dots.append("title").text((it) => `${count(sizeOf(it))} bytes at ${count(it.time)}`);
  svg.on("click", (event) => {
    const [atX, atY] = d3.pointer(event);
    const nearest = d3.least(detailed, (it) => Math.hypot(x(it.time) - atX, (y(sizeOf(it)) - atY) / 4));
    if (nearest) onChoose(nearest);
  });
}

function heapView(view) {
  const { snapshots } = view;
  const sites = view.sites.map(([name, short, file, line]) => {
    return { name, short, file, line, plain: name === "all" || name === "(smaller ones)" };
  });
  const peak = snapshots[view.peak];
  const layers = Object.keys(LAYERS).filter((key) => snapshots.some((it) => it[key]));
  const label = (it) => `${it === peak ? "peak, " : ""}${bytes(sizeOf(it))} at ${count(it.time)} ${view.unit}`;
  const choices = [
    ...(view.ranks > 1 ? [{ tree: view.peaks, text: "the sum of all ranks' peaks" }] : []),
    ...snapshots.filter((it) => it.tree).map((it) => Object.assign(it, { text: label(it) })),
  ];
  const [timeline, list, details] = [element("div.timeline"), element("div"), element("div.details")];
  const flame = flameCard("Allocation sites, with their callers below", (key) => sites[key], showSite);
  const onchange = () => choose(choices[menu.selectedIndex]);
  const menu = element("select", { ariaLabel: "Snapshot", onchange }, choices.map((it) => element("option", it.text)));
  let [chosen, held] = [null, new Map()];

  /** The bytes under each site. Where a site recurs on a path, only its first counts. */
  function tally([key, size, children], above) {
    const site = sites[key];
    if (!site.plain && !above.includes(site)) held.set(site, (held.get(site) ?? 0) + size);
    for (const child of children) tally(child, [...above, site]);
  }

  function showSite(site) {
    const inFile = [...held].filter(([it]) => it.file === site.file);
    const byLine = d3.rollup(inFile, (all) => d3.max(all, ([, size]) => size), ([it]) => it.line);
    const columns = [{ title: "bytes", value: (line) => byLine.get(line) ?? 0 }];
    fill(details, card(nameOf(site), null, sourceListing(site.file, site.line, { columns })));
  }

  function choose(choice) {
    [chosen, held] = [choice, new Map()];
    menu.selectedIndex = choices.indexOf(choice);
    tally(choice.tree, []);
    const share = (site) => element("small", percent(held.get(site), choice.tree[1]));
    const cell = (site) => meter([count(held.get(site)), share(site)], held.get(site) / choice.tree[1]);
    const columns = [{ title: "bytes", value: (site) => held.get(site), cell }, { title: "site", cell: nameOf }];
    const largest = d3.sort(held.keys(), (site) => -held.get(site));
    fill(list, table(columns, largest, { onChoose: showSite }));
    const first = largest.find((site) => site.line in data.files[site.file].lines) ?? largest[0];
    first ? showSite(first) : fill(details);
    flame.show(choice.tree, "bytes");
    draw(timeline.clientWidth);
  }

  const draw = (width) => width && drawTimeline(timeline, width, snapshots, layers, chosen, choose);
  onWidth(timeline, draw);
  if (choices.length) choose(view.ranks === 1 && peak.tree ? peak : choices[0]);

  const legend = layers.map((key) => element(`span.legend.${key}`, LAYERS[key]));
  const whose = view.ranks > 1 ? ` of rank ${view.spread[3]}` : "";
  const atPeak = layers.map((key) => [`${LAYERS[key]} at the peak${whose}`, count(peak[key])]);
  return [
    figures([...atPeak, ...spreadFigures("peak", view.ranks, view.spread)]),
    card(`The heap${whose}, over ${TIME_UNITS[view.unit] ?? view.unit}`, [legend, choices.length > 0 && menu], timeline),
    choices.length > 0 && [flame.card, element("div.beside", card("Held through each site", null, list), details)],
  ];
}

// A profile: its flame graph, its functions, and the source, callers and callees of one of them.

function costsView(view) {
  const functions = view.functions.map(([name, short, places, object, calls, own, inclusive, spread]) => {
    return { name, short, places, object, calls, own, inclusive, spread };
  });
  const calls = view.calls.map(([caller, callee, times, costs]) => {
    return { caller: functions[caller], callee: functions[callee], times, costs };
  });
  let [event, chosen, term] = [view.chosen, functions[0], ""];

  const subjectOf = (key) => (typeof key === "number" ? functions[key] : { name: key, plain: true });
  const flame = flameCard("Flame graph", subjectOf, choose);
  const [list, details] = [element("div"), element("div.details")];

  function costColumn(title, costsOf) {
    const value = (row) => costsOf(row)[event];
    const share = (row) => element("small", percent(value(row), view.totals[event]));
    return { title, value, cell: (row) => meter([count(value(row)), share(row)], value(row) / view.totals[event]) };
  }

  function listFunctions() {
    const origin = (it) => (it.places.length ? placeName(...it.places[0]) : it.object.replace("???", ""));
    const hasSpread = view.ranks > 1 && event === view.chosen;
    const imbalance = (it) => (it.spread[2] * view.ranks) / it.own[event] || 1;
    const columns = [
      costColumn("own", (it) => it.own),
      calls.length && costColumn("inclusive", (it) => it.inclusive),
      calls.length && { title: "calls", value: (it) => it.calls },
      hasSpread && { title: "most/mean", value: imbalance, cell: (it) => imbalance(it).toFixed(2) },
      { title: "function", cell: (it) => [nameOf(it), element("small", origin(it))] },
    ];
    const rows = functions.filter((it) => it.name.toLowerCase().includes(term));
    fill(list, table(columns.filter(Boolean), rows, { onChoose: choose }));
  }

  function neighbours(title, near, far) {
    const rows = calls.filter((call) => call[near] === chosen);
    const columns = [
      costColumn(view.events[event], (call) => call.costs),
      { title: "calls", value: (call) => call.times },
      { title, cell: (call) => nameOf(call[far]) },
    ];
    return rows.length > 0 && table(columns, rows, { onChoose: (call) => choose(call[far]) });
  }

  function annotated([file, line] = []) {
    const lineColumn = (title, at) => ({ title, value: (number) => view.lines[file]?.[number]?.[at][event] ?? 0 });
    const columns = [lineColumn("own", 0), calls.length && lineColumn("in calls", 1)].filter(Boolean);
    return sourceListing(file, line, { columns });
  }

  function choose(it) {
    if (!(chosen = it)) return;
    const source = element("div", annotated(it.places[0]));
    const onchange = () => fill(source, annotated(it.places[menu.selectedIndex]));
    const options = it.places.map((place) => element("option", placeName(...place)));
    const menu = element("select", { ariaLabel: "The files of inlined code", onchange }, options);
    const [least, mean, most, rank] = it.spread ?? [];
    const spread = `in a rank: least ${count(least)}, mean ${count(mean)}, most ${count(most)} in rank ${rank}`;
    const contents = [
      it.spread && element("p.hint", `${view.events[view.chosen]} ${spread}`),
      source,
      neighbours("called by", "callee", "caller"),
      neighbours("calls to", "caller", "callee"),
    ];
    fill(details, card(nameOf(it), options.length > 1 && menu, contents));
  }

  function show() {
    flame.show(view.flames[event], view.events[event]);
    listFunctions();
    choose(chosen);
  }

  function eventButton(name, index) {
    const onchange = () => ((event = index), show());
    const input = element("input", { type: "radio", name: `event ${data.views.indexOf(view)}`, onchange });
    input.checked = index === event;
    return [name, element("label.event", input, count(view.totals[index]))];
  }

  show();
  const filter = searchBox("Filter", (text) => ((term = text), listFunctions()));
  return [
    figures([...view.events.map(eventButton), ...spreadFigures(view.events[event], view.ranks, view.spread)]),
    flame.card,
    element("div.beside", card(`${count(functions.length)} functions`, filter, list), details),
  ];
}

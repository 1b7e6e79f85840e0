// What grew and what shrank between two runs.

function changesView(view) {
  const signed = d3.format("+,");
  const relative = (old, now) => (old ? d3.format("+.2%")((now - old) / old) : now ? "new" : "");
  const trend = (old, now, ...contents) => element(`span.${now > old ? "grew" : "shrank"}`, contents);

  function comparison({ total: [title, old, now], subject, rows: changes }) {
    const rows = changes.map(([name, short, old, now]) => ({ name, short, old, now, growth: now - old }));
    const largest = d3.max(rows, (it) => Math.abs(it.growth));
    const cell = ({ old, now, growth }) =>
      trend(old, now, meter([signed(growth), element("small", relative(old, now))], growth / largest));
    const columns = [
      { title: "change", value: (it) => Math.abs(it.growth), cell },
      { title: "old", value: (it) => it.old },
      { title: "new", value: (it) => it.now },
      { title: subject, cell: nameOf },
    ];
    const change = trend(old, now, `${signed(now - old)} ${relative(old, now)}`);
    const totals = figures([["old", count(old)], ["new", count(now)], ["change", change]]);
    return card(title, null, totals, rows.length ? table(columns, rows) : element("p.hint", "Nothing changed."));
  }

  return view.comparisons.map(comparison);
}

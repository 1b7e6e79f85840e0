// What programs did with files, peers and requests: a table for each, whose last column names the row.

function activityView(view) {
  function section([title, headings, rows]) {
    const last = headings.length - 1;
    function column(title, at) {
      if (at === last) return { title, cell: (row) => nameOf({ name: row[at] }) };
      const largest = d3.max(rows, (row) => row[at]);
      return { title, value: (row) => row[at], cell: (row) => meter(count(row[at]), row[at] / largest) };
    }
    const columns = headings.map(column);
    const matching = (text) => table(columns, rows.filter((row) => row[last].toLowerCase().includes(text)));
    const holder = element("div", matching(""));
    return card(title, searchBox(`Find a ${headings[last]}`, (text) => fill(holder, matching(text))), holder);
  }

  return view.tables.length ? view.tables.map(section) : element("p.hint", "No files, sockets or requests were seen.");
}

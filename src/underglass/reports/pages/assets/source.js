// Lines of source, with figures beside them.

const MOST_LINES = 2000;

/**
 * The lines of `file` that the page has, as far as `around` from `line`, which is marked.
 * Each of `columns` has a `title`, and gives the `value` of a line.
 */
function sourceListing(file, line, { columns = [], around = MOST_LINES / 2 } = {}) {
  if (!line) return element("p.hint", "No source line is known for this.");
  const { path, lines, isLeftOut } = data.files[file];
  if (!(line in lines)) {
    const reason = isLeftOut ? "is not in this page" : "was not found, or has changed: name its directory with -I";
    return element("p.hint", element("code", `${path}:${line}`), ` ${reason}.`);
  }
  const numbers = Object.keys(lines).map(Number).filter((it) => Math.abs(it - line) <= around);
  const highest = columns.map((column) => d3.max(numbers, column.value));

  function row(number, index) {
    const figure = ({ value }, at) => value(number) > 0 && meter(count(value(number)), value(number) / highest[at]);
    const follows = !index || numbers[index - 1] === number - 1;
    return element(
      `tr${number === line ? ".marked" : ""}${follows ? "" : ".after-gap"}`,
      columns.map((column, at) => element("td.number", figure(column, at))),
      element("td.number.line", number),
      element("td.code", lines[number]),
    );
  }

  const titles = [columns.map(({ title }) => element("th.number", title)), element("th"), element("th.text", path)];
  const head = columns.length > 0 && element("thead", element("tr", titles));
  const listing = element("div.table.source", element("table", head, element("tbody", numbers.map(row))));
  requestAnimationFrame(() => {
    listing.scrollTop = listing.querySelector(".marked").offsetTop - listing.clientHeight / 2;
  });
  return listing;
}

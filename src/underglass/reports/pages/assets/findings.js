// Findings, grouped by kind. Each opens to its stacks, and each frame to its source.

const OPEN_AT_FIRST = 3;

/** A <details> whose body is made when it is first opened. */
function disclosure(selector, summary, body, open) {
  const made = element(`details${selector}`, { open }, element("summary", summary));
  const complete = () => made.children.length > 1 || made.append(element("div.body", body()));
  made.addEventListener("toggle", complete);
  if (open) complete();
  return made;
}

function frameText({ names: [name, short], file, line, object }) {
  return [nameOf({ name, short }), element("small", placeName(file, line) || object)];
}

function stackListing([text, frames]) {
  const hasSource = (frame) => frame.line in data.files[frame.file].lines;
  const first = frames.find((frame) => frame.isUsers && hasSource(frame));

  function row(frame) {
    const selector = `.frame${frame.isUsers ? "" : ".foreign"}`;
    if (!hasSource(frame)) return element(`div${selector}`, frameText(frame));
    const source = () => sourceListing(frame.file, frame.line, { around: 3 });
    return disclosure(selector, frameText(frame), source, frame === first);
  }

  return [text && element("p.note", text), frames.map(row)];
}

function findingsView(view) {
  const list = element("div");
  const words = (group) => [group.kind, group.headline, ...group.stacks.flatMap(([, frames]) => frames.map(frameWords))];
  const frameWords = (frame) => `${frame.names[0]} ${data.files[frame.file].path}`;

  function finding(group) {
    const { headline, culprit, occurrence, stacks, isError } = group;
    const summary = [element("strong", headline), frameText(culprit), element("small.occurrence", occurrence)];
    const isOpen = view.groups.indexOf(group) < OPEN_AT_FIRST;
    return disclosure(`.finding${isError ? ".error" : ""}`, summary, () => stacks.map(stackListing), isOpen);
  }

  function kind([name, groups]) {
    const holder = element("div");
    return card(name, element("small", count(groups.length)), holder, fewAtATime(holder, groups, finding));
  }

  function show(term) {
    const groups = view.groups.filter((group) => words(group).join("\n").toLowerCase().includes(term));
    fill(list, groups.length ? d3.groups(groups, (it) => it.kind).map(kind) : element("p.hint", "No findings."));
  }

  show("");
  const totals = [["distinct findings", count(view.groups.length)], view.ranks > 1 && ["ranks", count(view.ranks)]];
  return [element("div.heading", figures(totals.filter(Boolean)), searchBox("Filter", show)), list];
}

// A tab for each view. A view is made when it is first shown.

const VIEWS = { changes: changesView, findings: findingsView, heap: heapView, costs: costsView, activity: activityView };

const panels = data.views.map(() => element("div", { role: "tabpanel" }));
const tabs = data.views.map((view, at) => element("button", { role: "tab", onclick: () => showView(at) }, view.title));

function showView(index) {
  const view = data.views[index];
  tabs.forEach((tab, at) => (tab.ariaSelected = at === index));
  panels.forEach((panel, at) => (panel.hidden = at !== index));
  if (!panels[index].firstChild) fill(panels[index], VIEWS[view.kind](view));
  document.getElementById("command").textContent = view.command ?? "";
  document.title = [view.title, view.command].filter(Boolean).join(": ");
}

const omissions = () => data.leftOut.map((text) => element("p", text));
const leftOut = disclosure(".left-out", `Files left out: ${count(data.leftOut.length)}`, omissions, false);
fill(document.querySelector("nav"), tabs);
fill(document.querySelector("main"), data.leftOut.length > 0 && leftOut, panels);
showView(0);

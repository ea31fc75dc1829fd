// Loads what the selection needs, shows it, and does so again on every choice and every few seconds.
//
// A "view" is everything that one screen is drawn from: the status document, the chosen monitor,
// window, segment and metric, and the documents of that series and of the monitor's segments.

const REFRESH = 3000; // milliseconds
const STALE_REPORT = 30; // seconds for which the daemon may answer with the same report

let view = null; // what is on the screen
let loadCount = 0; // numbers the loads, so that one which a later one overtook can be dropped
let timer = null;
let newestReport = { time: null, seenAt: 0 }; // by this browser's clock, which may differ from the daemon's

async function load(knownStatus) {
  const thisLoad = ++loadCount;
  clearTimeout(timer);
  try {
    const status = knownStatus ?? (await source.status());
    if (thisLoad !== loadCount) return;
    if (!status.monitors.length) return showVerdict("wait", "This process has no monitors to show");
    const next = resolve(status);
    // A default is kept once it is made, so that a new alert does not move the page.
    if (!EMBEDDED) selection.monitor ??= next.monitor.name;
    selection.metric = next.metric;
    if (!view) showOverview(next);
    const where = { monitor: next.monitor.name, window: next.window };
    [next.series, next.segments] = await Promise.all([
      source.series({ ...where, segment: next.segment, metric: next.metric }),
      next.monitor.segments ? source.segments({ ...where, metric: next.ranking }) : null,
    ]);
    if (thisLoad !== loadCount) return;
    view = next;
  } catch (error) {
    if (thisLoad !== loadCount) return;
    showOutage(error);
    timer = setTimeout(refresh, REFRESH);
    return;
  }
  if (!EMBEDDED) timer = setTimeout(refresh, REFRESH);
  show();
  if (!EMBEDDED) showFreshness(view.status);
}

function refresh() {
  if (!document.hidden) load();
}

function show() {
  showOverview(view);
  showSubject(view);
  byId("monitor").hidden = false;
  byId("series").hidden = !view.series || view.monitor.state === "no_events";
  if (!byId("series").hidden) {
    for (const part of [showTiles, showHistory, showCurves, showScores, showThreshold]) part(view);
  }
  showSegments(view);
  showDetails(view);
}

function showSubject({ status, monitor, segment, series, window }) {
  const isSegment = segment.length > 0;
  fill(
    "subject",
    isSegment
      ? link("a", { segment: [] }, { title: "Back to all events" }, monitor.name)
      : monitor.name,
    isSegment && ` › ${segmentName(monitor.segment_by, segment)}`,
    series &&
      el("small", plural(series.events, monitor.labels ? "matured event" : "labelled event")),
  );
  const windows = monitor.windows.map((w) => [w.window, windowName(w.window)]);
  fill("windows", status.kind !== "evaluation" && choices("window", windows, window));
  byId("absent").hidden = Boolean(series);
  fill(
    "absent",
    EMBEDDED
      ? "This file has charts only for the worst segments that were in view at its end."
      : "This segment is not in view: it has had no events lately, or never had any.",
  );
}

function showFreshness(status) {
  if (status.time !== newestReport.time) newestReport = { time: status.time, seenAt: Date.now() };
  const isStale = Date.now() - newestReport.seenAt > 1000 * STALE_REPORT;
  const why = `The daemon answers, but its newest report is from ${dateTime(status.time)}.`;
  fill("connection", isStale && notice("bad", "The figures have stopped changing", why));
  fill("freshness", `Updated ${dateTime(status.time).slice(11)}`);
  document.body.classList.toggle("stale", isStale);
  if (isStale) showVerdict("bad", "The daemon is stuck");
}

function showOutage(error) {
  const cause = error.message.startsWith("HTTP") ? `The answer was ${error.message}. ` : "";
  const shown = view
    ? `What you see is from ${dateTime(view.status.time)}. `
    : "It may still be starting. ";
  fill(
    "connection",
    notice("bad", "The daemon is not answering", `${cause}${shown}This page keeps trying.`),
  );
  showVerdict("bad", "No answer from the daemon");
  document.body.classList.add("stale");
}

// Browsers limit how often the address may change, and a drag would pass that limit.
function tryThreshold(value, isFinal) {
  selection.threshold = value;
  if (isFinal) history.replaceState(null, "", addressOf({}));
  show();
}

document.addEventListener("click", async (event) => {
  const target = event.target.closest("a[data-key]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const address = target.getAttribute("href");
  const reveal = "reveal" in target.dataset;
  history.pushState(null, "", address);
  selection = readSelection(address);
  await load(view?.status);
  if (reveal) byId("subject").focus({ preventScroll: true });
  if (reveal) byId("monitor").scrollIntoView();
});

addEventListener("popstate", () => {
  selection = readSelection(EMBEDDED ? location.hash : location.search);
  load(view?.status);
});

function onInput(id, type, handle) {
  byId(id).addEventListener(type, ({ target }) => handle(target));
}

onInput("slider", "pointerdown", () => (heldSweep = view.series.sweep));
onInput("slider", "input", (slider) =>
  tryThreshold(thresholdAt(heldSweep ?? view.series.sweep, slider.valueAsNumber)),
);
onInput("slider", "change", () => tryThreshold(selection.threshold, true));
onInput("threshold", "input", (box) => tryThreshold(box.value || null, true));
onInput("reset", "click", () => tryThreshold(null, true));
onInput("search", "input", () => showSegments(view));
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (heldSweep = null));

function redraw() {
  if (!view?.series) return;
  showHistory(view);
  showCurves(view);
  showScores(view);
}

new ResizeObserver(redraw).observe(byId("scores"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
if (!EMBEDDED) document.addEventListener("visibilitychange", refresh);
load();

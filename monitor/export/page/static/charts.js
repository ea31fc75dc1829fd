// What each chart shows.

const RANGES = { "15m": 900, "1h": 3600, "6h": 21600, "24h": 86400, "7d": 604800, all: Infinity };
const SOLID = { line_width: 2, line_join: "round" };
const DASHED = { line_width: 1.5, line_dash: "5 4" };
const shaded = (alpha) => ({ fill_alpha: alpha, line_alpha: 0 });

const layer = (name, glyph, colour, data, style) => ({ name, glyph, colour, data, style });
const shortScore = (score) => Number(score.toPrecision(4));

// Left to itself, the chart shows as much time before a firing alert as after it.
function rangeOf(view, now) {
  if (Object.hasOwn(RANGES, selection.range)) return selection.range;
  if (EMBEDDED) return "all";
  const alert = firingAlert(view, view.metric);
  return alert
    ? Object.keys(RANGES).find((name) => RANGES[name] >= 2 * (now - alert.since))
    : "24h";
}

const milliseconds = (seconds) => 1000 * seconds;

function showHistory(view) {
  const { status, monitor, series, metric } = view;
  const history = Object.values(series.history ?? {}).find((group) => metric in group.metrics);
  byId("history-card").hidden = !history;
  if (!history) return;
  const { title } = status.definitions[metric];
  const now = history.time.at(-1);
  const range = rangeOf(view, now);
  const ranges = Object.keys(RANGES).map((name) => [name, name === "all" ? "All" : name]);
  fill("history-title", `${title} over time `, el("small", "event time, UTC"));
  fill("ranges", choices("range", ranges, range));

  const first = history.time.findIndex((time) => time >= now - RANGES[range]);
  const inRange = (column) => (column ?? []).slice(first);
  const times = inRange(history.time);
  const values = inRange(history.metrics[metric].value);
  const lows = inRange(history.metrics[metric].lower);
  const highs = inRange(history.metrics[metric].upper);
  const expected = inRange(history.metrics[metric].expected);
  const start = Math.min(times[0], now - 10);
  const changes = history.threshold_changes.filter((change) => change.time >= start);
  fill("history-note", changes.map(thresholdChangeNote));
  if (!values.some((value) => value != null)) {
    return plot("history", [], { empty: `${title} has no value in this time range yet.` });
  }

  const x = times.map(milliseconds);
  const y = values.map((value) => value ?? NaN);
  const tip = times.map((time, i) => `${fixed(values[i])} at ${dateTime(time)}`);
  const baseline = present([series.baseline[metric]]);
  const floor = present([monitor.floors[metric]]);
  const changeTimes = changes.map((change) => milliseconds(change.time));
  const alerts = series.alerts.filter((alert) => alert.metric === metric);
  const pages = alerts.filter((alert) => alert.pages);
  const warnings = alerts.filter((alert) => !alert.pages);
  const strips = (some) =>
    timeStrips(
      some.map((alert) => ({ start: alert.fired_at, end: alert.resolved_at ?? now })),
      start,
    );
  const doubts = (history === series.history.labelled && monitor.labels?.doubts) || [];
  const layers = [
    layer("Alert firing", "vstrip", "bad", strips(pages), shaded(0.12)),
    layer(
      warnings[0]?.drift ? "Drift warning" : "Warning",
      "vstrip",
      "warn",
      strips(warnings),
      shaded(0.14),
    ),
    layer("Labels in doubt", "vstrip", "muted", timeStrips(doubts, start), shaded(0.18)),
    layer("95% interval", "patches", "accent", band(x, lows, highs), shaded(0.18)),
    layer("Baseline", "hspan", "muted", { y: baseline }, DASHED),
    layer("Expected", "line", "positive", { x: x.slice(0, expected.length), y: expected }, DASHED),
    layer("Floor", "hspan", "bad", { y: floor }, DASHED),
    layer("Threshold changed", "vspan", "text", { x: changeTimes }, DASHED),
    layer(title, "line", "accent", { x, y, tip }, SOLID),
    layer(null, "scatter", "accent", lonePoints(x, values), { size: 6 }),
  ];
  plot("history", layers, {
    x: { format: "time", range: [start, now + (now - start) / 200].map(milliseconds) },
    y: { range: paddedRange(present([values, lows, highs, expected, baseline, floor])) },
  });
}

function thresholdChangeNote({ from, to, time }) {
  return note(`The threshold went from ${from} to ${to} at ${dateTime(time)}.`);
}

// The parts of these periods that lie after `from`.
function timeStrips(periods, from) {
  const shown = periods.filter(({ end }) => end >= from);
  return {
    x0: shown.map(({ start }) => milliseconds(Math.max(start, from))),
    x1: shown.map(({ end }) => milliseconds(end)),
  };
}

// The values that have no neighbour, which a line cannot show.
function lonePoints(x, values) {
  const isLone = (i) => values[i] != null && values[i - 1] == null && values[i + 1] == null;
  const lone = [...values.keys()].filter(isLone);
  return { x: lone.map((i) => x[i]), y: lone.map((i) => values[i]) };
}

function paddedRange(values) {
  const low = Math.min(...values);
  const high = Math.max(...values);
  const margin = Math.max(0.08 * (high - low), 0.01 * Math.abs(high)) || 0.01;
  return [low - margin, high + margin];
}

// A closed outline for each stretch in which the interval is defined.
function band(x, lower, upper) {
  const xs = [];
  const ys = [];
  let from = 0;
  for (let i = 0; i <= x.length; i++) {
    if (lower[i] != null) continue;
    if (i > from) {
      xs.push([...x.slice(from, i), ...x.slice(from, i).reverse()]);
      ys.push([...lower.slice(from, i), ...upper.slice(from, i).reverse()]);
    }
    from = i + 1;
  }
  return { xs, ys };
}

function rocPoints({ thresholds, tp, fp }) {
  if (!tp.at(-1) || !fp.at(-1)) return null;
  const shares = (counts) => [0, ...counts.map((n) => n / counts.at(-1))];
  return { x: shares(fp), y: shares(tp), thresholds: [thresholds[0], ...thresholds] };
}

// In steps, as average precision counts it: a straight line between points would flatter.
function prPoints({ thresholds, tp, fp }) {
  if (!tp.at(-1)) return null;
  return {
    x: tp.flatMap((n, i) => [(tp[i - 1] ?? 0) / tp.at(-1), n / tp.at(-1)]),
    y: tp.flatMap((n, i) => Array(2).fill(n / (n + fp[i]))),
    thresholds: thresholds.flatMap((threshold) => [threshold, threshold]),
  };
}

function showCurves(view) {
  showCurve(view, "roc", rocPoints, ["False positive rate", "Recall"], (r) => [r.fpr, r.recall]);
  showCurve(view, "pr", prPoints, ["Recall", "Precision"], (r) => [r.recall, r.precision]);
}

function showCurve(view, id, pointsOf, [across, up], place) {
  const { series } = view;
  const own = pointsOf(series.sweep);
  const usual = pointsOf(series.baseline_sweep);
  if (!own) return plot(id, [], { empty: "This curve needs labelled events of both classes." });
  const { x, y } = own;
  const tip = own.thresholds.map(
    (t, i) => `At ${shortScore(t)}: ${across} ${fixed(x[i])}, ${up} ${fixed(y[i])}`,
  );
  const dot = (name, cells, colour) => {
    const [x, y] = cells ? place(rates(cells)) : [];
    const data = x == null || y == null ? { x: [], y: [] } : { x: [x], y: [y] };
    return layer(name, "scatter", colour, data, { size: 9 });
  };
  const trial = trialThreshold(view);
  const layers = [
    layer("Baseline", "line", "muted", { x: usual?.x ?? [], y: usual?.y ?? [] }, DASHED),
    layer(
      view.status.kind === "evaluation" ? "Model" : "Window",
      "line",
      "accent",
      { x, y, tip },
      SOLID,
    ),
    dot("Threshold", series.confusion, "text"),
    dot("Trial", trial != null && confusionAt(view, trial), "trial"),
  ];
  const range = [-0.02, 1.03];
  plot(id, layers, { x: { title: across, range }, y: { title: up, range } });
}

const TO_AXIS = { linear: (s) => s, log: Math.log, "log-odds": (p) => Math.log(p / (1 - p)) };

function showScores(view) {
  const { monitor, series } = view;
  const isAll = Boolean(series.prediction_scores) && (selection.scores === "all" || !series.scores);
  const options = [
    ["class", "By class"],
    ["all", "All"],
  ];
  fill(
    "populations",
    series.prediction_scores &&
      series.scores &&
      choices("scores", options, isAll ? "all" : "class"),
  );
  const scores = isAll ? series.prediction_scores : series.scores;
  if (!scores) return plot("scores", [], { empty: "This window has no scores yet." });
  const { edges, edge_scores: bounds, scale } = scores;
  const classes = isAll
    ? [["negative", "Predictions", "accent"]]
    : [
        ["negative", "Negative", "accent"],
        ["positive", "Positive", "positive"],
      ];
  const bars = classes.map(([key, name, colour]) => {
    const top = scores.window[key] ?? [];
    const left = edges.slice(0, top.length);
    const right = edges.slice(1, top.length + 1);
    const tip = top.map(
      (share, i) =>
        `${name}: ${percent(share)} from ${shortScore(bounds[i])} to ${shortScore(bounds[i + 1])}`,
    );
    return layer(name, "quad", colour, { top, left, right, tip }, { ...shaded(0.45), bottom: 0 });
  });
  const baselines = classes.map(([key, , colour], place) => {
    const y = scores.baseline[key] ?? [];
    const x = y.map((_, i) => (edges[i] + edges[i + 1]) / 2);
    return layer(place ? null : "Baseline", "line", colour, { x, y }, DASHED);
  });
  const mark = (threshold, colour) => {
    const x = threshold == null ? [] : [TO_AXIS[scale](threshold)].filter(Number.isFinite);
    return layer(null, "vspan", colour, { x }, { line_width: 1.5 });
  };
  const label = (score) =>
    score < 1e-3 || score > 1e5 ? score.toExponential(0) : `${Number(score.toPrecision(12))}`;
  const tallest = Math.max(
    ...present([Object.values(scores.window), Object.values(scores.baseline)]),
  );
  plot(
    "scores",
    [...bars, ...baselines, mark(monitor.threshold, "text"), mark(trialThreshold(view), "trial")],
    {
      x: {
        title: scale === "linear" ? "Score" : `Score (${scale} scale)`,
        range: [edges[0], edges.at(-1)],
        ticks: scores.ticks.map(([place, score]) => [place, label(score)]),
      },
      y: {
        title: isAll ? "Share of predictions" : "Share of class",
        format: "share",
        range: [0, 1.05 * tallest],
      },
    },
  );
}

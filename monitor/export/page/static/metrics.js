// The chosen series' metrics: a tile for the main ones, and a table of all.

const TILES = 5;

function firingAlert({ series }, name) {
  const firing = series.alerts?.filter((alert) => alert.metric === name && !alert.resolved_at);
  return firing?.find((alert) => alert.pages) ?? firing?.[0];
}

// A level, and a word for it.
function alertKind(alert) {
  if (alert.pages) return ["bad", "Firing"];
  return ["warn", alert.drift ? "Drift" : "Warning"];
}

// Figures that stand in while labels are awaited. They exist only for the whole monitor.
function standIns({ series }) {
  return [
    ["Provisional", series.provisional],
    ["Estimated", series.estimated],
  ].filter(([, f]) => f);
}

function showTiles(view) {
  const { status, monitor, series, metric } = view;
  const ordered = [...new Set([...monitor.alert_metrics, ...Object.keys(series.metrics)])];
  const names = ordered.slice(0, Math.max(TILES, monitor.alert_metrics.length));
  if (!names.includes(metric)) names.push(metric);
  fill(
    "tiles",
    names.map((name) => {
      const { title, help } = status.definitions[name];
      const value = series.metrics[name];
      const baseline = series.baseline?.[name];
      const expected = series.expected?.[name];
      const usual = expected ?? baseline;
      const alert = firingAlert(view, name);
      return link(
        `a.card.tile.${alert ? alertKind(alert)[0] : ""}`,
        { metric: name },
        { current: name === metric, title: help },
        el("span.toolbar", title, alert && badge(...alertKind(alert))),
        el(
          "span",
          el("b", fixed(value)),
          value != null && usual != null && el("span.change", signed(value - usual)),
        ),
        expected != null && el("small", `Expected now ${fixed(expected)}`),
        baseline != null && el("small", `Baseline ${fixed(baseline)}`),
        series.intervals[name] && el("small", `95%: ${between(series.intervals[name])}`),
        standIns(view).map(
          ([kind, f]) =>
            f.metrics[name] != null && el("small", el("i", `${kind} ${fixed(f.metrics[name])}`)),
        ),
      );
    }),
  );
}

function metricsCard(view) {
  const { status, series } = view;
  const others = [
    ...(series.baseline ? [["Baseline", { metrics: series.baseline }]] : []),
    ...standIns(view),
  ];
  const rows = Object.entries(series.metrics).map(([name, value]) => [
    link(
      "a",
      { metric: name },
      { reveal: true, title: status.definitions[name].help },
      status.definitions[name].title,
    ),
    fixed(value),
    series.intervals[name] ? between(series.intervals[name]) : "",
    ...others.map(([, figures]) => fixed(figures.metrics[name])),
  ]);
  return card(
    "All metrics",
    table(["Metric", "Value", "95% interval", ...others.map(([kind]) => kind)], rows),
    series.provisional &&
      note(
        "Provisional: from predictions that have a label but have not matured. Early labels may bias it.",
      ),
    series.estimated &&
      note(
        "Estimated: from scores alone, calibrated on the baseline. It cannot see a change in what a score means.",
      ),
  );
}

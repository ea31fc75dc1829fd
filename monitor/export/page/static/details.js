// The cards at the foot of the page: comparisons, labels, input and past alerts.

const ENDINGS = {
  recovered: "Recovered",
  retired: "Segment retired",
  reset: "Reset",
  escalated: "Became an alert",
  retracted: "Labels in doubt",
};
const COUNTERS = {
  events: "Accepted predictions",
  labelled: "Judged against a label",
  filtered: "Left out by `where`",
  late: "Older than every time window",
  backfilled: "Backfilled, and kept out of alerts",
  overflowed: "Counted in the segment __other__",
};

function showDetails(view) {
  const { monitor, series } = view;
  fill(
    "details",
    el("div.stack", series && metricsCard(view), monitor.labels && labelsCard(monitor.labels)),
    el(
      "div.stack",
      monitor.versions && versionsCard(view),
      comparisonsCard(view),
      inputCard(view),
      monitor.baseline && [baselineCard(view), pastCard(view)],
    ),
  );
}

function versionsCard({ status, monitor, window }) {
  const rows = monitor.versions.map(({ version, serving, windows }) => {
    const figures = windows.find((own) => own.window === window);
    const alerts = monitor.alerts.filter((alert) => alert.version === version);
    const worst = alerts.find((alert) => alert.pages) ?? alerts[0];
    return [
      [version || NONE, worst && [" ", badge(...alertKind(worst))]],
      serving ? "Yes" : "No",
      ...monitor.alert_metrics.map((name) => fixed(figures?.metrics[name])),
      count(figures?.events ?? 0),
    ];
  });
  const titles = monitor.alert_metrics.map((name) => status.definitions[name].title);
  return card(
    "Model versions",
    table(["Version", "Serving", ...titles, "Labelled"], rows),
    note(`Of all segments · ${windowName(window)}`),
  );
}

function comparisonsCard({ status, monitor, window }) {
  const all = monitor.comparisons ?? [];
  // Challengers are compared over count windows only, so another window may have to stand in.
  const isShown = (c) => {
    const own = all.filter(
      (other) => other.challenger === c.challenger && other.control === c.control,
    );
    return c === (own.find((other) => other.window === window) ?? own[0]);
  };
  const tables = all.filter(isShown).map((c) => {
    const rows = Object.entries(c.metrics).map(([name, d]) => {
      const ends = d.interval ? d.interval.map(signed).join(" to ") : NONE;
      const { title } = status.definitions[name];
      return [title, fixed(d.main), fixed(d.challenger), ends, finding(d)];
    });
    return [
      note(
        el("strong", c.challenger),
        ` against ${c.control ?? "the main model"} · ${windowName(c.window)}`,
      ),
      table(
        ["Metric", c.control == null ? "Main" : "Control", "Challenger", "Difference (95%)", ""],
        rows,
      ),
      Object.values(c.metrics).some((d) => d.too_few) &&
        note("The counts are each side's events that the metric rests on, such as its positives."),
    ];
  });
  return tables.length > 0 && card("Challengers", tables);
}

function finding({ interval, too_few, evidence }) {
  if (too_few) return badge("", `Too few: ${evidence.map(count).join(" and ")}`);
  const [low, high] = interval ?? [0, 0];
  if (low > 0) return badge("good", "Better");
  return high < 0 ? badge("bad", "Worse") : badge("", "Unclear");
}

const largestFirst = (counts) =>
  Object.entries(counts)
    .filter(([, n]) => n)
    .sort((a, b) => b[1] - a[1]);

function labelsCard(labels) {
  const suggested = labels.suggested_mature_after;
  const isJudging = labels.matured_until && !labels.judging_starts;
  const rows = [
    ["Coverage of matured predictions", percent(labels.coverage)],
    ["Predictions waiting to mature", count(labels.pending)],
    ["Labels waiting for a prediction", count(labels.waiting_labels)],
    ["Predictions mature after", duration(labels.mature_after)],
    ["The delays seen suggest", suggested == null ? NONE : duration(suggested)],
    ["Judged up to", isJudging ? dateTime(labels.matured_until) : NONE],
    ...largestFirst(labels.counters).map(([name, n]) => [
      sentence(spaced(name)).slice(0, -1),
      count(n),
    ]),
    ...largestFirst(labels.rejected).map(([reason, n]) => [
      ["Labels rejected as ", el("code", reason)],
      count(n),
    ]),
  ];
  const doubts = labels.doubts.map(({ explanation }) => note(explanation)).reverse();
  return card(
    "Delayed labels",
    table(null, rows),
    doubts.length > 0 && el("div.long", note(el("strong", "Periods in doubt")), doubts),
  );
}

function inputCard({ status, monitor }) {
  const rejected = largestFirst(monitor.rejected);
  const total = rejected.reduce(
    (sum, [, n]) => sum + n,
    monitor.counters.events ?? monitor.counters.labelled,
  );
  const topic = status.topics?.[monitor.topic];
  const rows = largestFirst(monitor.counters).map(([name, n]) => [COUNTERS[name], count(n)]);
  if (topic) {
    rows.push([`Not yet read from ${monitor.topic}`, count(topic.lag)]);
    for (const [reason, gaps] of largestFirst(topic.gaps)) {
      rows.push([
        [`Skipped in ${plural(gaps, "gap")}: `, el("code", reason)],
        count(topic.skipped[reason] ?? 0),
      ]);
    }
  }
  const reasons = rejected.map(([reason, n]) => [el("code", reason), count(n), percent(n / total)]);
  return card(
    "Events",
    table(null, rows),
    reasons.length
      ? table(["Rejected as", "Events", "Share"], reasons)
      : note("No event was rejected."),
  );
}

function baselineCard({ status, monitor: { baseline } }) {
  if (baseline.progress < 1) return null;
  const drops = Object.entries(baseline.detectable_drop).map(([name, drop]) => [
    `Smallest drop in ${status.definitions[name].title} that it can show`,
    fixed(drop),
  ]);
  const size = [
    `Labelled events${baseline.final ? "" : ", still growing"}`,
    count(baseline.events),
  ];
  const { raised } = baseline;
  const raises = raised ? [[`Raised at ${dateTime(raised.time)}`, raiseText(status, raised)]] : [];
  return card("Baseline", table(null, [size, ...raises, ...drops]));
}

function pastCard({ status, monitor }) {
  const rows = monitor.past_alerts.map((alert) => {
    const segment = segmentOf(monitor, alert);
    const name = [
      alertTitle(status, alert),
      segment.length > 0 && ` for ${segmentName(monitor.segment_by, segment)}`,
      inVersion(alert),
    ];
    const options = { reveal: true, title: alert.explanation };
    return [
      [
        link("a", { metric: chartedMetric(alert), segment, range: "all" }, options, name),
        !alert.pages && [" ", badge(...alertKind(alert))],
      ],
      dateTime(alert.fired_at).slice(0, 16),
      fixed(alert.worst_value),
      `${ENDINGS[alert.ending]} after ${duration(alert.resolved_at - alert.fired_at)}`,
    ];
  });
  const list = el("div.long", table(["Alert", "Fired (UTC)", "Worst", "End"], rows));
  const isCut = monitor.past_alert_count > rows.length;
  return card(
    "Past alerts",
    rows.length ? list : note("None so far."),
    isCut && note(`${rows.length} of ${count(monitor.past_alert_count)} are listed.`),
  );
}

// What is wrong with the chosen monitor, since when and why.

const EXPLAINED_ALERTS = 3; // of segments; the monitor's own are all explained
const SHOWN_SEGMENTS = 5;

const SILENCES = {
  no_data: ["No labelled events are arriving", "Decay cannot be seen until they return."],
  labels_stalled: ["Labels have stalled", "Predictions wait to be judged until they return."],
};

// Why a drop is only a warning.
const CAUSES = {
  prevalence: "which the share of positives explains",
  mix: "which the mix of segments explains",
  retired_version: "but that version no longer serves",
};

// Problems that are events in the data, and no mistake in the setup.
const DATA_PROBLEMS = { labels_in_doubt: "Labels in doubt", backfill: "Backfill" };
const problemTitle = (cause) => DATA_PROBLEMS[cause] ?? "Check the setup";

const RAISE_SHOWN = 7 * 86400; // seconds for which a raised baseline has a notice

const STATES = {
  no_events: ["No events", (monitor) => `Nothing has been read from topic ${monitor.topic} yet.`],
  all_filtered: ["All filtered", () => "Events arrive, but the monitor's `where` matches none."],
  no_labels: [
    "No labels",
    () => "Predictions arrive, but none has a label yet, so only drift is watched.",
  ],
  one_class: [
    "One class",
    () => "Every label so far is the same, and most metrics need both classes.",
  ],
  learning: ["Learning", learningText],
};

function learningText({ baseline }) {
  return [
    `Alerts start once the baseline is ready. It has ${plural(baseline.events, "labelled event")}: `,
    `${count(baseline.positives)} positive and ${count(baseline.negatives)} negative. `,
    el("progress", { value: baseline.progress, "aria-label": "Baseline" }),
    ` ${Math.floor(100 * baseline.progress)}%`,
  ];
}

function replaySummary(monitor) {
  const ended = monitor.past_alert_count; // warnings included
  const alerts = monitor.alert_count + ended - monitor.past_warning_count;
  const warnings = monitor.warning_count + monitor.past_warning_count;
  const raised = `${plural(alerts, "alert")} and ${plural(warnings, "warning")}`;
  return notice(
    "",
    `${raised} in ${plural(monitor.counters.events, "event")}`,
    ended > 0 && `${count(ended)} ended before the file did: see "Past alerts" below.`,
  );
}

function silenceNotices(monitor) {
  const newest =
    monitor.last_event && ` The newest prediction is from ${dateTime(monitor.last_event)}.`;
  return monitor.silences.map((name) => {
    const [title, why] = SILENCES[name] ?? [spaced(name), ""];
    return notice("bad", title, el("span", why, newest));
  });
}

// One box for what pages, and one for warnings.
function alertNotices(view) {
  const { alerts, alert_count, warning_count } = view.monitor;
  const pages = alerts.filter((alert) => alert.pages);
  const warnings = alerts.filter((alert) => !alert.pages);
  return [
    alertBox(view, "bad", "alert", pages, alert_count),
    alertBox(view, "warn", "warning", warnings, warning_count),
  ];
}

// `alerts` has the monitor's own first, and may be fewer than `total`.
function alertBox(view, level, noun, alerts, total) {
  if (!alerts.length) return null;
  const own = alerts.filter((alert) => !segmentOf(view.monitor, alert).length);
  const explained = own.length ? own : alerts.slice(0, EXPLAINED_ALERTS);
  const others = total - explained.length;
  return el(
    `div.notice.${level}`,
    explained.map((alert) => alertLine(view, alert)),
    others > 0 && segmentAlerts(view, alerts.slice(explained.length), others, noun),
  );
}

function headline(status, alert) {
  const title = alertTitle(status, alert);
  if (alert.incumbent != null) return `${title} is unlike the incumbent's`;
  if (alert.metric === "score_drift") return "Scores have drifted";
  const verbs = { higher: "fell", lower: "rose", steady: "moved" };
  return `${title} ${verbs[status.definitions[alert.metric].better]} to ${fixed(alert.value)}`;
}

function alertLine({ status, monitor }, alert) {
  const segment = segmentOf(monitor, alert);
  const what = headline(status, alert);
  const where = segment.length ? ` for ${segmentName(monitor.segment_by, segment)}` : "";
  const why = !alert.pages && !alert.drift && `, ${CAUSES[alert.cause]}`;
  const changes = {
    metric: chartedMetric(alert),
    segment,
    scores: alert.drift ? "all" : null,
    range: null,
  };
  const ago = EMBEDDED ? "" : `, ${duration(monitor.clock - alert.fired_at)} ago`;
  return el(
    "div.alert",
    el(
      "div.toolbar",
      el("strong", link("a", changes, { reveal: true }, what, where, inVersion(alert), why)),
      el(
        "span.muted",
        `${alert.pages ? "Fired" : "Warning since"} ${dateTime(alert.fired_at)}${ago}`,
      ),
    ),
    el("p", alert.explanation),
  );
}

// One link for each segment, however many of its metrics fire.
function segmentAlerts({ status, monitor }, alerts, total, noun) {
  const groups = new Map();
  for (const alert of alerts) {
    const key = JSON.stringify(segmentOf(monitor, alert));
    groups.set(key, [...(groups.get(key) ?? []), alert]);
  }
  const links = [...groups.values()].slice(0, SHOWN_SEGMENTS).map((own) => {
    const segment = segmentOf(monitor, own[0]);
    const metrics = own.map((alert) => status.definitions[alert.metric].title).join(", ");
    const options = { reveal: true, title: own[0].explanation };
    const name = segmentName(monitor.segment_by, segment);
    return el(
      "span",
      link("a", { metric: own[0].metric, segment }, options, name),
      ` (${metrics})`,
    );
  });
  const isCut = groups.size > SHOWN_SEGMENTS || total > alerts.length;
  return el(
    "div.alert.inline",
    el("strong", `${plural(total, `more ${noun}`)} in segments`),
    links,
    isCut && el("span.muted", "The table of segments has the rest."),
  );
}

function warnings({ status, monitor }) {
  const line = (s) => {
    const segment = segmentOf(monitor, s);
    const where =
      segment.length > 0 &&
      link("a", { segment }, { reveal: true }, segmentName(monitor.segment_by, segment));
    const { title } = status.definitions[s.metric];
    return [where && [where, ": "], `${title} is ${fixed(s.value)} against ${fixed(s.reference)}.`];
  };
  const list = (title, found) =>
    found.length > 0 &&
    notice("warn", title, ...found.slice(0, SHOWN_SEGMENTS).map((s) => el("span", line(s))));
  return [
    Object.entries(monitor.problems)
      .filter(([cause]) => cause !== "baseline_refused") // that one has a notice of its own
      .map(([cause, text]) => notice("warn", problemTitle(cause), sentence(text))),
    list("Estimated from scores alone, the model looks worse", monitor.estimate_warnings),
    list("The new baseline is worse than the one it replaced", monitor.worse_than_previous),
    list("New segments are worse than the overall baseline", monitor.worse_than_overall),
  ];
}

function raiseText(status, { metric, before, after }) {
  return `${status.definitions[metric].title} from ${fixed(before)} to ${fixed(after)}`;
}

function raiseNotice({ status, monitor }) {
  const { raised } = monitor.baseline;
  if (!raised || (!EMBEDDED && monitor.clock - raised.time > RAISE_SHOWN)) return null;
  return notice(
    "good",
    "The baseline was raised",
    `The model was far better for a whole week. At ${dateTime(raised.time)} that week became ` +
      `the baseline, which took ${raiseText(status, raised)}.`,
  );
}

function stateNotice(monitor) {
  const { refused } = monitor.baseline;
  if (refused) {
    return notice(
      "warn",
      "The baseline is not armed, so decay cannot page",
      sentence(refused.explanation),
      "Check the model, `fields.score`, `positive_label` and `threshold`. " +
        "A learned baseline arms by itself once healthy events arrive.",
    );
  }
  const starts = monitor.labels?.judging_starts;
  if (starts) {
    const wait =
      starts > monitor.clock
        ? `, in ${duration(starts - monitor.clock)}`
        : ", once the labels reach that time";
    const text = `Nothing can page before the first predictions mature at ${dateTime(starts)}${wait}.`;
    return notice(
      "wait",
      "Waiting for labels",
      `${text} Until then, figures are provisional or estimated.`,
    );
  }
  if (monitor.state === "armed" || monitor.state in monitor.problems) return null;
  const [title, explain] = STATES[monitor.state];
  return notice("wait", title, el("span", explain(monitor)));
}

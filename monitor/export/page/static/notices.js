// What is wrong with the chosen monitor, since when and why.

const EXPLAINED_ALERTS = 3; // of segments; the monitor's own are all explained
const SHOWN_SEGMENTS = 5;

const SILENCES = {
  no_data: ["No labelled events are arriving", "Decay cannot be seen until they return."],
  labels_stalled: ["Labels have stalled", "Predictions wait to be judged until they return."],
};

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
  const title = `${plural(monitor.alert_count + monitor.past_alert_count, "alert")} in ${plural(monitor.counters.events, "event")}`;
  const ended = `${count(monitor.past_alert_count)} ended before the file did: see "Past alerts" below.`;
  return notice("", title, monitor.past_alert_count > 0 && ended);
}

function silenceNotices(monitor) {
  const newest =
    monitor.last_event && ` The newest prediction is from ${dateTime(monitor.last_event)}.`;
  return monitor.silences.map((name) => {
    const [title, why] = SILENCES[name] ?? [spaced(name), ""];
    return notice("bad", title, el("span", why, newest));
  });
}

function alertNotices(view) {
  const { monitor } = view;
  const line = (alert) => alertLine(view, alert);
  const drifts = monitor.alerts.filter((alert) => alert.drift);
  const pages = monitor.alerts.filter((alert) => !alert.drift); // the monitor's own come first
  const own = pages.filter((alert) => !segmentOf(monitor, alert).length);
  const explained = own.length ? own : pages.slice(0, EXPLAINED_ALERTS);
  const others = monitor.alert_count - explained.length;
  return [
    pages.length > 0 &&
      el(
        "div.notice.bad",
        explained.map(line),
        others > 0 && segmentAlerts(view, pages.slice(explained.length), others),
      ),
    drifts.length > 0 && el("div.notice.warn", drifts.map(line)),
  ];
}

function alertLine({ status, monitor }, alert) {
  const segment = segmentOf(monitor, alert);
  const { title, better } = status.definitions[alert.metric];
  const verb = alert.drift || better === "steady" ? "moved" : better === "higher" ? "fell" : "rose";
  const what =
    alert.metric === "score_drift"
      ? "Scores have drifted"
      : `${title} ${verb} to ${fixed(alert.value)}`;
  const where = segment.length ? ` for ${segmentName(monitor.segment_by, segment)}` : "";
  const changes = {
    metric: alert.metric,
    segment,
    scores: alert.drift ? "all" : null,
    range: null,
  };
  const ago = EMBEDDED ? "" : `, ${duration(monitor.clock - alert.fired_at)} ago`;
  return el(
    "div.alert",
    el(
      "div.toolbar",
      el("strong", link("a", changes, { reveal: true }, what, where)),
      el(
        "span.muted",
        `${alert.drift ? "Warning since" : "Fired"} ${dateTime(alert.fired_at)}${ago}`,
      ),
    ),
    el("p", alert.explanation),
  );
}

// One link for each segment, however many of its metrics fire.
function segmentAlerts({ status, monitor }, alerts, total) {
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
    el("strong", `${plural(total, "more alert")} in segments`),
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
    Object.values(monitor.problems).map((text) =>
      notice("warn", "Check the setup", sentence(text)),
    ),
    list("Estimated from scores alone, the model looks worse", monitor.estimate_warnings),
    list("The new baseline is worse than the one it replaced", monitor.worse_than_previous),
    list("New segments are worse than the overall baseline", monitor.worse_than_overall),
  ];
}

function stateNotice(monitor) {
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

// The top of the page: which models are unwell, and whether the daemon itself is.

const LEVELS = ["bad", "warn", "wait", "good"];

// A level, and a word or two for it.
function health(monitor) {
  if (monitor.alert_count) return ["bad", plural(monitor.alert_count, "alert")];
  if (monitor.silences.length) return ["bad", sentence(spaced(monitor.silences[0])).slice(0, -1)];
  if (monitor.baseline.refused) return ["warn", "Not armed"];
  const [problem] = Object.keys(monitor.problems);
  if (problem) return ["warn", DATA_PROBLEMS[problem] ?? "Check setup"];
  const causes = monitor.alerts.map((alert) => alert.cause);
  if (causes.includes("prevalence") || causes.includes("mix")) return ["warn", "Traffic changed"];
  if (causes.includes("scores")) return ["warn", "Drift"];
  const doubts = [
    monitor.worse_than_previous,
    monitor.worse_than_overall,
    monitor.estimate_warnings,
  ];
  if (causes.length || doubts.flat().length) return ["warn", "Warning"];
  return monitor.state === "armed" ? ["good", "Healthy"] : ["wait", STATES[monitor.state][0]];
}

function byUrgency(status) {
  const rank = (monitor) => LEVELS.indexOf(health(monitor)[0]);
  return [...status.monitors].sort((a, b) => rank(a) - rank(b));
}

function verdict(status) {
  if (status.kind)
    return ["", `${status.kind === "replay" ? "Replay" : "Evaluation"} of ${status.title}`];
  const [level] = health(byUrgency(status)[0]);
  const some = status.monitors.filter((monitor) => health(monitor)[0] === level);
  const who =
    some.length === 1 ? some[0].name : `${some.length} of ${status.monitors.length} models`;
  const is = some.length === 1 ? "is" : "are";
  if (level === "bad") return [level, `${who} ${is} unwell`];
  if (isKafkaDown(status)) return ["bad", "Kafka cannot be read"];
  if (level === "warn") return [level, `${who} ${some.length === 1 ? "needs" : "need"} a look`];
  if (daemonTrouble(status).length) return ["warn", "The daemon needs a look"];
  if (!status.ready) return ["wait", "Reading the backlog"];
  if (level === "wait") return [level, `${who} ${is} not judged yet`];
  return [level, some.length === 1 ? `${who} is healthy` : `All ${some.length} models are healthy`];
}

// Just after a start it is not up yet, and nothing is wrong.
const isKafkaDown = ({ kafka, ready }) => !kafka.up && Boolean(ready || kafka.problem);

function daemonTrouble(status) {
  const { kafka, checkpoint, topics, reload_ok } = status;
  const why = kafka.problem && sentence(kafka.problem);
  const saved = checkpoint.time && `State was last saved at ${dateTime(checkpoint.time)}.`;
  return present([
    isKafkaDown(status)
      ? notice("bad", "Kafka cannot be read", why)
      : why && notice("warn", "Trouble with Kafka", why),
    Object.entries(topics).map(([name, topic]) => [
      topic.missing && notice("bad", `Topic ${name} does not exist, or may not be read`),
      topic.stalled &&
        notice("bad", `Topic ${name} cannot be decoded for now`, sentence(topic.stalled)),
    ]),
    checkpoint.problem &&
      notice("warn", "State cannot be saved", sentence(checkpoint.problem), saved),
    !reload_ok &&
      notice("warn", "The last reload was refused", "The old config is in use. The log says why."),
  ]);
}

function showOverview(view) {
  const { status, monitor } = view;
  const [level, words] = verdict(status);
  showVerdict(level, words);
  if (!status.kind) {
    const lag = Object.values(status.topics).reduce((sum, topic) => sum + topic.lag, 0);
    const backlog = `${plural(lag, "event")} to go. New alerts are held back until then.`;
    const isReading = !status.ready && status.kafka.up;
    fill(
      "daemon",
      daemonTrouble(status),
      isReading && notice("wait", "Reading the backlog", backlog),
    );
  }
  const isUnknown = !EMBEDDED && selection.monitor !== monitor.name;
  fill(
    "monitors",
    status.monitors.length > 1 && byUrgency(status).map((monitor) => monitorLink(view, monitor)),
  );
  fill(
    "notices",
    isUnknown &&
      notice("warn", `There is no monitor named ${selection.monitor}`, `This is ${monitor.name}.`),
    status.kind === "replay" && replaySummary(monitor),
    monitor.state && [
      silenceNotices(monitor),
      alertNotices(view),
      warnings(view),
      stateNotice(monitor),
      raiseNotice(view),
    ],
  );
}

function showVerdict(level, words) {
  byId("verdict").className = level;
  fill("verdict", words);
  document.title = `${words} · scorewatch`;
}

function monitorLink({ status, monitor: chosen }, monitor) {
  const [level, words] = health(monitor);
  const name = monitor.alerts.map(chartedMetric)[0] ?? monitor.alert_metrics[0] ?? "roc_auc";
  const since = monitor.alerts.length
    ? `, fired ${duration(monitor.clock - monitor.alerts[0].fired_at)} ago`
    : "";
  return link(
    "a.card",
    { monitor: monitor.name },
    { current: monitor === chosen },
    el("span.toolbar", el("strong", monitor.name), badge(level, words)),
    el(
      "span.muted",
      `${status.definitions[name].title} ${fixed(monitor.windows[0].metrics[name])}${since}`,
    ),
  );
}

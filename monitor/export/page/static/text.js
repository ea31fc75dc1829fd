// Numbers, times and names as words. Times are UTC, as in the daemon's log.

const NONE = "–";

const fixed = (value) => (value == null ? NONE : value.toFixed(3));
const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(3);
const between = (ends) => (ends ? `${fixed(ends[0])} to ${fixed(ends[1])}` : NONE);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
const spaced = (name) => name.replaceAll("_", " ");

function percent(share) {
  if (!Number.isFinite(share)) return NONE;
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

// A count may be a sum of weights, and so not whole.
function count(value) {
  return value > 0 && value < 100 && !Number.isInteger(value)
    ? value.toPrecision(3)
    : Math.round(value).toLocaleString("en-US");
}

const dateTime = (seconds) =>
  `${new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function duration(seconds) {
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.round(seconds))} s`;
}

function windowName(name) {
  const events = Number(name.replaceAll("_", ""));
  return `Last ${events ? count(events) : name}`;
}

const segmentName = (fields, values) => fields.map((f, i) => `${f} = ${values[i]}`).join(", ");

// The values of an alert's segment, in the order of the monitor's fields.
function segmentOf(monitor, alert) {
  return Object.keys(alert.segment).length ? monitor.segment_by.map((f) => alert.segment[f]) : [];
}

const inVersion = ({ version }) => version != null && ` in version ${version}`;

// A canary warning compares two versions, by a signal that is named after a metric.
const CANARY_TITLES = { canary_flag_rate: "Flag rate", canary_roc_auc: "Estimated ROC AUC" };
const alertTitle = (status, { metric }) =>
  CANARY_TITLES[metric] ?? status.definitions[metric].title;
const chartedMetric = ({ metric }) => metric.replace("canary_", "");

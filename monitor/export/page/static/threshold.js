// The threshold slider and the confusion matrix. The slider steps through the sweep's scores
// rather than along a line, so it is as fine among scores near 0 as among 300 to 850.

let heldSweep = null; // while the slider is dragged, its steps must not change under it

function trialThreshold({ monitor }) {
  const value = Number.parseFloat(selection.threshold);
  return Number.isFinite(value) && value !== monitor.threshold ? value : null;
}

// How many of the sweep's points a threshold flags.
const flaggedPoints = (sweep, threshold) => sweep.thresholds.filter((t) => t >= threshold).length;

function confusionAt({ series: { sweep } }, threshold) {
  const last = flaggedPoints(sweep, threshold) - 1;
  const tp = sweep.tp[last] ?? 0;
  const fp = sweep.fp[last] ?? 0;
  return { tp, fp, fn: sweep.tp.at(-1) - tp, tn: sweep.fp.at(-1) - fp };
}

function rates({ tp, fp, fn, tn }) {
  const share = (part, rest) => (part + rest ? part / (part + rest) : null);
  return {
    precision: share(tp, fp),
    recall: share(tp, fn),
    fpr: share(fp, tn),
    flagged: share(tp + fp, fn + tn),
  };
}

// A short number that flags the same points as the sweep's score at this place of the slider.
function thresholdAt({ thresholds }, place) {
  const row = thresholds.length - 1 - place;
  const score = thresholds[row];
  const below = thresholds[row + 1] ?? -Infinity;
  for (let digits = 4; digits < 16; digits++) {
    const unit = 10 ** (Math.floor(Math.log10(Math.abs(score))) - digits + 1);
    const rounded = Number(score.toPrecision(digits));
    const short = rounded > score ? Number((rounded - unit).toPrecision(digits)) : rounded;
    if (short > below && short <= score) return short;
  }
  return score;
}

function showThreshold(view) {
  const { monitor, series } = view;
  const points = series.sweep.thresholds.length;
  byId("decisions").hidden = !points;
  if (!points) return;
  const trial = trialThreshold(view);
  const threshold = trial ?? monitor.threshold;
  const cells = trial == null ? series.confusion : confusionAt(view, trial);
  const now = rates(series.confusion);
  const atTrial = rates(cells);

  const slider = byId("slider");
  if (!heldSweep) {
    slider.max = points - 1;
    slider.value = points - flaggedPoints(series.sweep, threshold);
  }
  slider.setAttribute(
    "aria-valuetext",
    `${threshold}: precision ${fixed(atTrial.precision)}, recall ${fixed(atTrial.recall)}`,
  );
  if (document.activeElement !== byId("threshold")) byId("threshold").value = threshold;
  byId("reset").disabled = trial == null;
  fill("reset", `Reset to ${monitor.threshold}`);

  const row = (name, r) => [
    name,
    fixed(r.precision),
    fixed(r.recall),
    fixed(r.fpr),
    percent(r.flagged),
  ];
  const rows = [row(`Now, at ${monitor.threshold}`, now)];
  if (trial != null) rows.push(row(el("span.trial", `At ${trial}`), atTrial));
  fill(
    "trial",
    el("div.scroll", table(["", "Precision", "Recall", "False positive rate", "Flagged"], rows)),
    note("A trial is approximate, and changes no setting."),
  );
  showConfusion(
    cells,
    trial == null ? `at ${threshold}` : el("span.trial", `at the trial threshold ${trial}`),
  );
}

function showConfusion({ tp, fp, fn, tn }, at) {
  const cell = (kind, name, n, other) =>
    el(`div.cell.${kind}`, el("b", count(n)), el("small", `${name} · ${percent(n / (n + other))}`));
  const matrix = table(
    ["", "Flagged", "Not flagged"],
    [
      ["Positive", cell("good", "True positives", tp, fn), cell("bad", "False negatives", fn, tp)],
      ["Negative", cell("bad", "False positives", fp, tn), cell("good", "True negatives", tn, fp)],
    ],
  );
  fill("confusion", el("h3", "Confusion matrix ", at), matrix);
}

// The table of segments: those that fire first, then those most surely worse than usual.

const SEGMENT_ROWS = 15;

function showSegments(view) {
  const { status, monitor, segments: found, ranking } = view;
  byId("segments-card").hidden = !found?.segments.length;
  if (!found?.segments.length) return;
  const { title } = status.definitions[ranking];
  const { value, lower, upper, baseline, shortfall, too_few, overall } = found.metrics[ranking];
  const names = found.segments.map((values) => segmentName(monitor.segment_by, values));
  const words = byId("search").value.toLowerCase().split(/\s+/);
  // A shortfall lies between -2 and 2, so alerts come first, then warnings, and no verdict last.
  const urgency = (i) =>
    (found.firing?.[i] ? 20 : found.warning?.[i] ? 10 : 0) + (shortfall[i] ?? -5);
  const matches = [...names.keys()]
    .filter((i) => words.every((word) => names[i].toLowerCase().includes(word)))
    .sort((a, b) => urgency(b) - urgency(a));

  const mark = (i) => {
    if (found.firing?.[i]) return badge("bad", "Firing");
    if (found.warning?.[i]) return badge("warn", "Warning");
    return too_few[i] && badge("", "Too few");
  };
  const row = (i) => {
    const segment = found.segments[i];
    const reference = baseline[i] ?? overall;
    const change = value[i] == null || reference == null ? NONE : signed(value[i] - reference);
    const options = { current: isSame(segment, view.segment), reveal: true };
    return [
      [link("a", { segment }, options, names[i]), " ", mark(i)],
      fixed(value[i]),
      lower?.[i] == null ? NONE : between([lower[i], upper[i]]),
      [fixed(reference), baseline[i] == null && monitor.baseline && el("small", " overall")],
      el(shortfall[i] > 0 ? "strong" : "span", change),
      count(found.events[i]),
    ];
  };
  const headings = [
    "Segment",
    title,
    "95% interval",
    monitor.baseline ? "Baseline" : "Overall",
    "Difference",
    "Events",
  ];
  const shown = matches.slice(0, SEGMENT_ROWS);
  fill("segments-title", `Worst segments by ${title}`);
  fill(
    "segments",
    shown.length ? table(headings, shown.map(row)) : note("No segment matches."),
    matches.length > shown.length &&
      note(`The worst ${shown.length} of ${count(matches.length)}. Search to find another.`),
  );
}

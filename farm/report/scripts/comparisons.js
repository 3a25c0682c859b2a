// Draws the charts that set one time against another: a baseline's, or another backend's.

const toneOf = (verdict) =>
  themed({ regressed: "bad", broken: "bad", missing: "bad", incomparable: "bad", improved: "good", fixed: "good", undecided: "warn" }[verdict] ?? "muted");

/** Returns a logarithmic axis around 1, so that half and double are equally far. */
function ratioAxis(title, ratios, label) {
  const [low, high] = [Math.min(smallest(ratios), 0.93) / 1.04, Math.max(largest(ratios), 1.07) * 1.04];
  const spans = [[1.5, [1.05, 1.1, 1.15, 1.2, 1.3]], [3, [1.1, 1.25, 1.5, 2, 2.5]], [30, [1.5, 2, 3, 5, 10, 20]], [Infinity, [3, 10, 100, 1e3, 1e4]]];
  const [, above] = spans.find(([span]) => high / low < span);
  const tickvals = [1, ...above, ...above.map((ratio) => (ratio < 1.4 ? 2 - ratio : 1 / ratio))];
  const margin = (high / low) ** 0.04;
  return { title: { text: title }, type: "log", tickvals, ticktext: tickvals.map(label), range: [low / margin, high * margin].map(Math.log10) };
}

const changeTick = (ratio) => (ratio === 1 ? "0" : ratio > 10 ? `${ratio}×` : change(ratio).replace(".0%", "%"));

const band = (from, to) => ({ type: "rect", layer: "below", xref: "paper", x0: 0, x1: 1, y0: from, y1: to, fillcolor: themed("inset"), line: { width: 0 } });

const MOST_INTERVALS = 150;
const FURTHEST_INTERVAL = 3;

CHARTS.changes = () => {
  const { points, min_effect: effect } = report.changes;
  const describe = (result) =>
    hoverText(
      result,
      variantName(result),
      `${duration(columns.base_us[result])} to ${duration(columns.median_us[result])}, ${change(columns.ratio[result])}`,
      columns.low[result] != null && `95% interval: ${interval(columns.low[result], columns.high[result])}`,
    );
  const byMachine = "same, but for the machine";
  const isOutside = (result) => Math.abs(Math.log(columns.ratio[result])) > Math.log1p(effect);
  const groupOf = (result) => (columns.verdict[result] === "same" && isOutside(result) ? byMachine : columns.verdict[result]);
  const withBars = new Set(points.filter((result) => columns.verdict[result] !== "same" && columns.low[result] != null).slice(0, MOST_INTERVALS));
  // One very wide interval would flatten the chart, so its bar stops early and ends in an arrow.
  const ratios = points.map((result) => columns.ratio[result]);
  const [bottom, top] = [Math.min(smallest(ratios), 1) / FURTHEST_INTERVAL, Math.max(largest(ratios), 1) * FURTHEST_INTERVAL];
  const endOf = (end, result) => (withBars.has(result) ? Math.min(Math.max(columns[end][result], bottom), top) : columns.ratio[result]);
  const traces = ["same", byMachine, "undecided", "fixed", "improved", "regressed"].map((verdict) => {
    const own = points.filter((result) => groupOf(result) === verdict);
    const isPlain = verdict === "same" || verdict === byMachine;
    const reach = (end) => own.map((result) => Math.abs(endOf(end, result) - columns.ratio[result]));
    const symbol = { [byMachine]: "circle-open", undecided: "diamond" }[verdict] ?? "circle";
    return {
      mode: "markers",
      name: verdict,
      x: own.map((result) => columns.total_us[result]),
      y: own.map((result) => columns.ratio[result]),
      error_y: { visible: !isPlain, array: reach("high"), arrayminus: reach("low"), color: toneOf(verdict), thickness: 1, width: 0 },
      customdata: own,
      hovertext: own.map(describe),
      hoverinfo: "text",
      marker: marker(toneOf(verdict), { symbol, ...(isPlain ? { size: 6, opacity: 0.55 } : { size: 9, opacity: 1 }) }),
    };
  });
  const arrows = [["low", "triangle-down"], ["high", "triangle-up"]].map(([end, symbol]) => {
    const cut = [...withBars].filter((result) => endOf(end, result) !== columns[end][result]);
    return {
      mode: "markers",
      name: `the interval goes ${end}er`,
      x: cut.map((result) => columns.total_us[result]),
      y: cut.map((result) => endOf(end, result)),
      hoverinfo: "skip",
      marker: { symbol, size: 7, color: cut.map((result) => toneOf(columns.verdict[result])) },
    };
  });
  return {
    traces: [...traces, ...arrows].filter((trace) => trace.x.length),
    layout: {
      height: 340,
      showlegend: true,
      shapes: [band(1 / (1 + effect), 1 + effect)],
      xaxis: timeAxis("count × time", points.map((result) => columns.total_us[result])),
      yaxis: ratioAxis("change in time", points.flatMap((result) => [endOf("low", result), endOf("high", result)]), changeTick),
    },
  };
};

CHARTS.backends = (index) => {
  const { first: firstName, pairs: pairsByKernel } = report.backend_pairs[index];
  const pairs = pairsByKernel.flatMap(([, own]) => own);
  const ratio = ([, , speedUp]) => speedUp;
  const timeOf = (name, result) => `${name}: ${duration(columns.median_us[result])}`;
  const traces = pairsByKernel.map(([kernel, own], at) => ({
    mode: "markers",
    name: literal(kernel),
    x: own.map(([first]) => columns.median_us[first]),
    y: own.map(ratio),
    customdata: own.map(([, other]) => other),
    hovertext: own.map(([first, other]) => hoverText(other, timeOf(firstName, first), timeOf(kernel, other))),
    hoverinfo: "text",
    marker: marker(colourOf(at), { size: 7 }),
  }));
  return {
    traces,
    layout: {
      showlegend: true,
      shapes: [{ ...band(1, 1), type: "line", layer: "above", line: { color: themed("muted"), width: 1 } }],
      xaxis: timeAxis(literal(`median with ${firstName}`), pairs.map(([first]) => columns.median_us[first])),
      yaxis: ratioAxis(literal(`speed-up over ${firstName}`), pairs.map(ratio), (value) => `${Number(value.toPrecision(value < 1 ? 2 : 3))}×`),
    },
  };
};

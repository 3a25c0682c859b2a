// Draws a case's earlier nights, as farm/report/history.py packed them.

function nightsOf(result) {
  const { nights, verdicts, shortest_us: shortest, steps_per_doubling: steps } = report.history;
  const time = (code) => (code ? shortest * 2 ** (code / steps) : null);
  return nights.map((_, night) => {
    const at = 3 * (result * nights.length + night);
    return { us: time(packedHistory[at]), baseline: time(packedHistory[at + 1]), verdict: verdicts[packedHistory[at + 2] - 1] };
  });
}

const timesOf = (nights) => nights.map((night) => night.us).filter(Boolean);
const nightLabel = (night) => `${report.history.nights[night]}, ${report.history.created[night].slice(0, 10)}`;

/** Nights are evenly spaced, since a gate may run once a week or on every commit. */
function nightAxis() {
  const { created } = report.history;
  const oneDay = created[0].slice(0, 10) === created.at(-1).slice(0, 10);
  const tickvals = range(0, created.length).filter((night) => (created.length - 1 - night) % Math.ceil(created.length / (innerWidth > 600 ? 8 : 4)) === 0);
  const ticktext = tickvals.map((night) => literal(oneDay ? created[night].slice(11, 16) : created[night].slice(5, 10)));
  return { tickvals, ticktext, range: [-0.5, created.length - 0.5], showgrid: false, fixedrange: true };
}

CHARTS.history = () => {
  const { mean, movers, against } = report.history;
  const x = range(0, mean.length);
  const lines = movers.map((result, at) => {
    const nights = nightsOf(result);
    const [first] = timesOf(nights);
    return {
      mode: "lines",
      name: literal(fullName(result)),
      x,
      y: nights.map((night) => night.us && night.us / first),
      customdata: x.map(() => result),
      hovertext: nights.map((night, index) => hoverText(result, variantName(result), `${nightLabel(index)}: ${duration(night.us)}`)),
      hoverinfo: "text",
      line: { color: colourOf(at), width: 1.3 },
    };
  });
  const all = {
    mode: "lines+markers",
    name: "geometric mean of all cases",
    x,
    y: mean,
    hovertext: x.map((night) => literal(`${nightLabel(night)}: ${change(mean[night])}; ${against[night]} regressed or broken`)),
    hoverinfo: "text",
    line: { color: themed("text"), width: 2.5 },
    marker: { size: 7, color: against.map((count) => themed(count ? "bad" : "text")) },
  };
  const traces = [all, ...lines];
  // Plotly's own legend would take the plot's room, or cut the names.
  const key = (colour, name) => element("li", {}, element("i", { style: `background: ${colour}` }), name);
  const keys = movers.map((result, at) => key(colourOf(at), caseLink(result, fullName(result))));
  byId("history-legend").replaceChildren(key(themed("text"), all.name), ...keys);
  const ratios = traces.flatMap((trace) => trace.y).filter(Boolean);
  const margin = { t: 16, r: 20, b: 36, l: 76 };
  return { traces, layout: { height: 300, margin, showlegend: false, xaxis: nightAxis(), yaxis: ratioAxis("change in time", ratios, changeTick) } };
};

function caseHistory(result) {
  const nights = report.history ? nightsOf(result) : [];
  const timed = timesOf(nights);
  if (!timed.length) return null;
  const [scale, unit] = timeUnit(timed.at(-1));
  const x = range(0, nights.length);
  const baseline = {
    mode: "lines+markers",
    name: "baseline",
    marker: { symbol: "line-ew-open", size: 12 },
    x,
    y: nights.map((night) => night.baseline && night.baseline / scale),
    line: { color: themed("muted"), width: 1, dash: "dash", shape: "hvh" },
    hoverinfo: "skip",
  };
  const failing = (night) => !night.us && night.verdict;
  const judged = {
    mode: "lines+markers",
    name: "time",
    x,
    y: nights.map((night) => night.us && night.us / scale),
    hovertext: nights.map((night, at) => literal(`${nightLabel(at)}: ${duration(night.us)}, ${night.verdict}`)),
    hoverinfo: "text",
    line: { color: colourOf(0), width: 1.5 },
    marker: { size: 7, color: nights.map(({ verdict }) => (["same", "added"].includes(verdict) ? colourOf(0) : toneOf(verdict))) },
  };
  const annotations = x
    .filter((at) => failing(nights[at]))
    .map((at) => ({ x: at, y: 0, yref: "paper", text: "✕", hovertext: literal(`${nightLabel(at)}: no time`), font: { color: toneOf(nights[at].verdict) }, showarrow: false }));
  // The axis has room above and below, so that a steady case looks steady.
  const values = [...timed, ...nights.map((night) => night.baseline).filter(Boolean)];
  const span = [(0.9 * smallest(values)) / scale, (1.1 * largest(values)) / scale];
  const layout = { height: 230, margin: { t: 30, r: 20, b: 32, l: 72 }, annotations, xaxis: nightAxis(), yaxis: { ticksuffix: ` ${unit}`, range: span, fixedrange: true } };
  return [element("h3", {}, "History"), chartCard(() => ({ traces: [judged, baseline], layout }))];
}

function drift(result) {
  const timed = timesOf(nightsOf(result));
  return timed.length > 1 ? timed.at(-1) / timed[0] : null;
}

/** The axis spans at least 25% from bottom to top, so that a steady case looks steady. */
function historySpark(result) {
  const nights = nightsOf(result);
  const logs = timesOf(nights).map(Math.log);
  if (logs.length < 2) return NOTHING;
  const [width, middle, span] = [64, (smallest(logs) + largest(logs)) / 2, Math.max(largest(logs) - smallest(logs), 0.25)];
  const place = (night, at) => night.us && `${(width * at) / (nights.length - 1)},${9 - (16 * (Math.log(night.us) - middle)) / span}`;
  const line = shape("polyline", { points: nights.map(place).filter(Boolean).join(" "), fill: "none", stroke: "currentColor", "stroke-width": 1.3 });
  return shape("svg", { class: `spark ${columns.verdict[result]}`, width, height: 18, role: "img" }, shape("title", {}, `${change(drift(result))} over ${counted(logs.length, "night")}`), line);
}

// Draws each process's samples in a case's dialog, and says which processes its time comes from.

const MOST_PROCESSES = 24;

function distribution(result) {
  const withSamples = (own) => own.filter((row) => rows.kept[row] > 0);
  const sampled = withSamples(rowsOf(result));
  if (!sampled.length) return null;
  const timer = columns.status[result] === "ok" ? columns.timer[result] : rows.timer[sampled[0]];
  const [timed, base] = [sampled, withSamples(baseRowsOf(result))].map((own) => own.filter((row) => rows.timer[row] === timer));
  if (!timed.length) return null;
  const sides = base.length ? [["base", base, themed("muted")], ["new", timed, colourOf(0)]] : [["process", timed, colourOf(0)]];
  const most = MOST_PROCESSES / sides.length;
  const shown = sides.flatMap(([, own]) => own.slice(0, most));
  const total = (name) => shown.reduce((sum, row) => sum + rows[name][row], 0);
  const [scale, unit] = timeUnit(rows.median_us[timed[0]]);
  const everything = shown.flatMap(samplesOf).sort((a, b) => a - b);
  const lines = timeLines(result);
  const edge = 2 * largest(shown.map((row) => quantile(samplesOf(row), 0.75)));
  const inside = [...everything.filter((us) => us <= edge), ...lines.map(([us]) => us)];
  const beyond = everything.filter((us) => us > edge).length;
  const [low, high] = [smallest(inside), largest(inside)];
  const padding = 0.06 * (high - low) || 0.01 * high;
  const layout = {
    height: 90 + (shown.length > 4 ? 30 : 52) * shown.length,
    margin: { t: 28, r: 20, b: 30, l: 20 },
    showlegend: false,
    shapes: lines.map(([us, , color]) => ({ type: "line", yref: "paper", y0: 0, y1: 1, x0: us / scale, x1: us / scale, line: { color, width: 1, dash: "dash" } })),
    annotations: lines.map(([us, text, color], at) => ({ x: us / scale, y: 1, yref: "paper", yanchor: "bottom", yshift: 11 * at - 2, text, font: { color, size: 11 }, showarrow: false })),
    xaxis: { ticksuffix: ` ${unit}`, range: [(low - padding) / scale, (high + padding) / scale] },
    yaxis: { autorange: "reversed", showticklabels: shown.length > 1, fixedrange: true },
  };
  const facts = [
    timeDefinition(result, timed),
    ` The chart has ${counted(total("taken"), "sample")} by ${spaced(timer)}, with a ${columns.cache_state[result]} cache.`,
    total("kept") < total("taken") && ` ${total("kept")} are drawn, evenly spaced by rank.`,
    beyond > 0 && ` Off the scale: ${counted(beyond, "sample")}, up to ${duration(everything.at(-1))}.`,
    shown.length < timed.length + base.length && ` These are the first ${most} processes${base.length ? " of each side" : ""}.`,
    timed.length < sampled.length && ` Another timer measured ${sampled.length - timed.length} of ${sampled.length} processes, which are left out.`,
  ];
  const traces = sides.flatMap(([side, own, colour]) => own.slice(0, most).map((row, at) => processBox(row, `${side} ${at + 1}`, colour, scale)));
  return [element("h3", {}, "Samples"), element("p", { class: "muted", id: "samples-note" }, facts), chartCard(() => ({ traces, layout }))];
}

/** Returns [time, name, colour] for the two times that a verdict compares. */
function timeLines(result) {
  if (columns.ratio?.[result] == null) return [];
  return [[columns.base_us[result], "base", themed("muted")], [columns.median_us[result], "new", colourOf(0)]];
}

function processBox(row, name, colour, scale) {
  const leftOut = rows.left_out?.[row];
  const remark = leftOut ? `left out: ${leftOut}` : rows.stop_reason[row] === "disturbed" ? "disturbed" : "";
  return {
    type: "box",
    name: remark ? `${name} <br>${remark} ` : `${name} `,
    opacity: leftOut ? 0.35 : 1,
    x: samplesOf(row).map((us) => us / scale),
    boxpoints: "all",
    pointpos: 0,
    jitter: 0.7,
    hoveron: "points",
    hovertext: literal(`${rows.host[row]}: median ${duration(rows.median_us[row])}, stopped by ${spaced(rows.stop_reason[row])}`),
    hoverinfo: "x+text",
    marker: { color: colour, size: 4, opacity: 0.55 },
    line: { color: colour, width: 1.2 },
  };
}

function timeDefinition(result, timed) {
  const [time, count] = [columns.median_us[result], columns.counted?.[result]];
  if (time == null || timed.length < 2) return "";
  if (count == null) return columns.ratio?.[result] == null ? `${duration(time)} is the median of the ${timed.length} processes' medians.` : "";
  const which = count < timed.length ? `${count} of the ${timed.length}` : `all ${count}`;
  const pairs = report.changes.is_paired && columns.ratio[result] != null;
  return [
    `${duration(time)} is the geometric mean of the medians of ${which} ${columns.base_rows?.[result] ? "new " : ""}processes.`,
    count < timed.length ? " The others are marked as left out." : "",
    pairs ? " The change comes from the ratio within each pair, and the base's time follows from that change." : "",
  ].join("");
}

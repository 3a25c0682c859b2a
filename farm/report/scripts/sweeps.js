// Draws time and speed-up against a swept size, with a line for each kernel.

const MOST_SIZE_TICKS = 9;

/** Sizes that grow by factors get a logarithmic axis, and evenly spaced sizes a linear one. */
function sizeAxis({ axis, sizes }) {
  const steps = sizes.slice(1).map((size, at) => size - sizes[at]);
  const isLogarithmic = sizes[0] > 0 && sizes.at(-1) / sizes[0] >= 4 && steps.at(-1) > 1.9 * steps[0] && largest(steps) > 0.03 * sizes.at(-1);
  const place = isLogarithmic ? Math.log10 : Number;
  const [low, high] = [place(sizes[0]), place(sizes.at(-1))];
  const tickvals = [sizes[0]];
  for (const size of sizes) if (place(size) - place(tickvals.at(-1)) >= (high - low) / (MOST_SIZE_TICKS + 1)) tickvals.push(size);
  const margin = (high - low) * 0.04;
  return { title: { text: literal(axis) }, type: isLogarithmic ? "log" : "linear", tickvals, ticktext: tickvals.map(String), range: [low - margin, high + margin] };
}

/** A line has a gap where a size has no value. It also breaks where the timer changes, since that alone moves a time. */
function sweepLine(sweep, line, values) {
  const places = sweep.sizes.flatMap((_, at) => {
    const changesTimer = values[at] != null && values[at - 1] != null && line.timers[at] !== line.timers[at - 1];
    const standsApart = values[at] != null && values[at - 1] != null && [at - 1, at].some((one) => line.unranked.includes(one));
    return changesTimer || standsApart ? [null, at] : [at];
  });
  const along = (value) => places.map((at) => (at === null ? null : value(at)));
  const describe = (at) =>
    values[at] == null
      ? ""
      : hoverText(
          line.results[at],
          `${line.names?.[at] ?? line.kernel}: ${duration(line.times[at])} by ${spaced(line.timers[at])}`,
          ...(line !== sweep.lines[0] && line.speed_ups[at] ? [`${times(line.speed_ups[at])} as fast as ${sweep.lines[0].kernel}`] : []),
          ...(line.is_wrong ? ["It is wrong on another case."] : []),
        );
  const symbol = SYMBOLS[line.style % 4];
  return {
    mode: "lines+markers",
    name: literal(line.kernel),
    legendgroup: line.kernel,
    x: along((at) => sweep.sizes[at]),
    y: along((at) => values[at]),
    customdata: along((at) => line.results[at]),
    hovertext: along(describe),
    hoverinfo: "text",
    connectgaps: false,
    line: { color: colourOf(line.style), width: 2, dash: line.is_wrong ? "dot" : "solid" },
    marker: {
      color: colourOf(line.style),
      size: sweep.sizes.length > 30 ? 5 : 8,
      symbol: line.unranked.length ? along((at) => (line.unranked.includes(at) ? `${symbol}-open` : symbol)) : symbol,
    },
  };
}

/** A failure has no time, so it is marked in a lane of its kernel below the plot. */
function failureMarks(sweep, line, lane, isInLegend) {
  return {
    mode: "markers",
    name: literal(`${line.kernel} failed`),
    legendgroup: line.kernel,
    showlegend: isInLegend,
    yaxis: "y2",
    x: line.failed.map((at) => sweep.sizes[at]),
    y: line.failed.map(() => lane),
    customdata: line.failed.map((at) => line.results[at]),
    hovertext: line.failed.map((at) => hoverText(line.results[at], `${line.kernel}: ${spaced(columns.status[line.results[at]])}`)),
    hoverinfo: "text",
    marker: { color: colourOf(line.style), symbol: "x", size: 9 },
  };
}

function sweepFigure(sweep, column, yAxis) {
  const drawn = sweep.lines.filter((line) => line[column].some((value) => value != null));
  const failing = sweep.lines.filter((line) => line.failed.length);
  const share = 0.05 * failing.length;
  const lanes = failing.length && {
    domain: [0, share],
    range: [failing.length - 0.5, -0.5],
    tickvals: [(failing.length - 1) / 2],
    ticktext: ["failed"],
    ticklabelstandoff: 5,
    showgrid: false,
    zeroline: false,
    fixedrange: true,
  };
  return {
    traces: [
      ...drawn.map((line) => sweepLine(sweep, line, line[column])),
      ...failing.map((line, lane) => failureMarks(sweep, line, lane, !drawn.includes(line))),
    ],
    layout: {
      showlegend: true,
      height: 380,
      margin: { t: 16, r: 16, b: 50, l: 60 },
      xaxis: { ...sizeAxis(sweep), anchor: lanes ? "y2" : "y" },
      yaxis: { ...yAxis(drawn.flatMap((line) => line[column].filter((value) => value != null))), domain: [lanes ? share + 0.03 : 0, 1] },
      ...(lanes && { yaxis2: lanes, shapes: [{ ...band(0, share), yref: "paper" }] }),
    },
  };
}

CHARTS.sweepTime = (index) => sweepFigure(report.sweeps[index], "times", (values) => timeAxis("time", values));

CHARTS.sweepSpeedUp = (index) => {
  const sweep = report.sweeps[index];
  const title = literal(`speed-up over ${sweep.lines[0].kernel}`);
  return sweepFigure(sweep, "speed_ups", (ratios) => ratioAxis(title, ratios, (ratio) => `${Number(ratio.toPrecision(ratio < 1 ? 2 : 3))}×`));
};

// Draws the charts of the page itself. A template names one in `data-chart`, and its panel in `data-index`.

const marker = (colour, more) => ({ color: colour, opacity: 0.8, line: { color: themed("card"), width: 0.7 }, ...more });

function sized(results) {
  const most = largest(results.map((result) => columns.total_us[result]));
  const [least, extra] = results.length > 300 ? [4, 12] : [7, 20];
  return (result) => least + extra * Math.sqrt(columns.total_us[result] / most);
}

const CHARTS = {
  byOp(index) {
    const ops = report.by_op[index];
    const sum = (values) => values.reduce((a, b) => a + b, 0);
    const totals = ops.map(([, parts]) => sum(Object.values(parts)));
    const directions = distinct("direction").filter((direction) => ops.some(([, parts]) => direction in parts));
    const traces = directions.map((direction) => ({
      type: "bar",
      orientation: "h",
      name: literal(direction),
      x: ops.map(([, parts]) => (parts[direction] ?? 0) / sum(totals)),
      y: range(0, ops.length),
      hovertext: ops.map(([op, parts]) => literal(`${op} ${direction}: ${duration(parts[direction])}`)),
      hoverinfo: "text",
      marker: { color: colourOf(distinct("direction").indexOf(direction)) },
    }));
    const label = (total, y) => ({ x: total / sum(totals), y, text: duration(total), xanchor: "left", showarrow: false });
    return {
      traces,
      layout: {
        barmode: "stack",
        bargap: 0.35,
        showlegend: true,
        margin: { t: 40, r: 16, b: 30, l: 16 },
        annotations: totals.map(label),
        xaxis: { tickformat: ".0%", range: [0, (1.25 * largest(totals)) / sum(totals)], fixedrange: true },
        yaxis: {
          tickvals: range(0, ops.length),
          ticktext: ops.map(([op]) => `${literal(op)} `),
          range: [Math.max(ops.length, 4) - 0.5, -0.5],
          showgrid: false,
          fixedrange: true,
        },
      },
    };
  },

  gains(index) {
    const winners = report.winners[index];
    const [before, after] = [(result) => columns.total_us[result] * columns.gain[result], (result) => columns.total_us[result]];
    const [scale, unit] = timeUnit(largest(winners.map(before)));
    const bars = (name, time, colour) => ({
      type: "bar",
      orientation: "h",
      name,
      x: winners.map((result) => time(result) / scale),
      y: range(0, winners.length),
      customdata: winners,
      hovertext: winners.map((result) => hoverText(result, `${duration(before(result))} to ${duration(after(result))}`)),
      hoverinfo: "text",
      marker: { color: colour },
    });
    const label = (result, y) => ({ x: before(result) / scale, y, text: times(columns.gain[result]), xanchor: "left", showarrow: false });
    return {
      traces: [bars("tuned", after, colourOf(0)), bars("saved", (result) => before(result) - after(result), "#7fd0a8")],
      layout: {
        barmode: "stack",
        bargap: 0.35,
        height: 100 + (innerWidth > 900 ? 28 : 44) * winners.length,
        annotations: winners.map(label),
        xaxis: { title: { text: "count × median" }, ticksuffix: ` ${unit}`, fixedrange: true },
        yaxis: {
          tickvals: range(0, winners.length),
          ticktext: shortNames(winners),
          tickfont: { family: themed("mono") },
          autorange: "reversed",
          showgrid: false,
          fixedrange: true,
        },
      },
    };
  },

  roofline(index) {
    const { points, bytes_per_s: bandwidth, flops_per_s: peaks } = report.rooflines[index];
    const intensity = (result) => columns.flops[result] / columns.bytes[result];
    const ridges = Object.values(peaks).map((peak) => peak / bandwidth);
    const reach = [...points.map(intensity), ...ridges];
    const [left, right] = [smallest(reach) / 2, largest(reach) * 2];
    const [size, backends] = [sized(points), distinct("backend")];
    const describe = (result) =>
      hoverText(
        result,
        `${kernelName(result)}: ${duration(columns.median_us[result])}, ${giga(columns.flops_per_s[result])} GFLOP/s`,
        `${percent(columns.of_roof[result])} of its ${columns.bound[result]} ceiling`,
      );
    const traces = Object.entries(peaks).flatMap(([dtype, peak], at) => {
      const own = points.filter((result) => columns.dtype[result] === dtype);
      const symbol = own.map((result) => SYMBOLS[backends.indexOf(columns.backend[result]) % SYMBOLS.length]);
      const roof = {
        mode: "lines",
        name: literal(dtype),
        x: [peak / bandwidth, right],
        y: [peak / 1e9, peak / 1e9],
        line: { color: colourOf(at), width: 1.5 },
        hoverinfo: "skip",
      };
      const cases = {
        mode: "markers",
        showlegend: false,
        x: own.map(intensity),
        y: own.map((result) => columns.flops_per_s[result] / 1e9),
        customdata: own,
        hovertext: own.map(describe),
        hoverinfo: "text",
        marker: marker(colourOf(at), { size: own.map(size), symbol }),
      };
      return [roof, cases].map((trace) => ({ ...trace, legendgroup: dtype }));
    });
    const slope = [left, largest(ridges)];
    const memory = {
      mode: "lines",
      name: "memory",
      x: slope,
      y: slope.map((flopsPerByte) => (flopsPerByte * bandwidth) / 1e9),
      line: { color: themed("muted"), width: 1.5 },
      hoverinfo: "skip",
    };
    const key = (backend, at) => ({
      mode: "markers",
      name: literal(backend),
      x: [null],
      y: [null],
      marker: { color: themed("muted"), symbol: SYMBOLS[at % SYMBOLS.length] },
    });
    const decades = { type: "log", dtick: 1, exponentformat: "none" };
    return {
      traces: [memory, ...traces, ...(backends.length > 1 ? backends.map(key) : [])],
      layout: {
        showlegend: true,
        xaxis: { ...decades, title: { text: "FLOPs per byte" }, range: [left, right].map(Math.log10) },
        yaxis: { ...decades, title: { text: "GFLOP/s" } },
      },
    };
  },
};

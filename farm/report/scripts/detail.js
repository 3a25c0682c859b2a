// Shows everything about one result, in a dialog that the address #case-KEY opens.

const MOST_PROCESSES = 20;

function showAddressedCase() {
  const dialog = byId("detail");
  const result = location.hash.startsWith("#case-") ? columns.address.indexOf(location.hash.slice("#case-".length)) : -1;
  if (result < 0) return dialog.close();
  dialog.querySelectorAll("[data-drawn]").forEach((chart) => Plotly.purge(chart));
  const parts = [heading, figures, deviceKernels, caseHistory, distribution, numerics, otherKernels, trials].map((part) => part(result));
  dialog.replaceChildren(element("article", {}, parts));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function connectDetail() {
  const dialog = byId("detail");
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  dialog.addEventListener("close", () => {
    if (!dialog.open && location.hash.startsWith("#case-")) history.replaceState(null, "", "#");
  });
  addEventListener("hashchange", showAddressedCase);
  showAddressedCase();
}

function chartCard(figure) {
  const node = element("div", { class: "chart" });
  draw(node, figure);
  return element("div", { class: "card" }, node);
}

function heading(result) {
  const it = valuesOf(result);
  const close = element("button", { onclick: () => byId("detail").close() }, "Close");
  const flaky = it.failed_rows > 0 && it.failed_rows < it.rows;
  return [
    element("h2", {}, `${it.op} ${it.direction} ${it.dtype}`, badge(it.status), it.verdict ? badge(it.verdict) : null, close),
    note(`${kernelName(result)} on ${it.kind} · ${it.file}:${it.line} · key ${it.key}`),
    shell(reproducer(result)),
    it.guessed ? note(`Guessed: ${it.guessed}`) : null,
    flaky && note(`It failed in ${it.failed_rows} of ${it.rows} processes.`),
    it.note && !it.message ? note(it.note) : null,
    it.message ? element("pre", {}, it.message) : null,
  ];
}

function figures(result) {
  const it = valuesOf(result);
  const tiles = [
    [it.median_us, duration, "median"],
    [it.ratio, change, `from ${duration(it.base_us)}${it.low == null ? "" : ` (${change(it.low)} to ${change(it.high)})`}`],
    [it.speedup, times, `the reference's speed (${times(it.speedup_low)} to ${times(it.speedup_high)})`],
    [it.own_share, percent, "in its own kernels"],
    [it.count > 1 ? it.total_us : null, duration, `for ${counted(it.count, "call")}`],
    [it.flops_per_s || null, giga, "GFLOP/s"],
    [it.bytes_per_s, giga, "GB/s"],
    [it.of_roof, percent, `of its ${it.bound} ceiling`],
    [it.gain, times, "gain from tuning"],
    [it.build_s == null ? null : it.build_s * 1e6, duration, "to build"],
  ].filter(([value]) => value != null);
  return element("div", { class: "tiles" }, tiles.map(([value, format, label]) => tile(format(value), label)));
}

function deviceKernels(result) {
  if (!columns.kernels[result]) return null;
  const names = JSON.parse(columns.kernels[result]);
  const list = names.length ? element("pre", { id: "device-kernels" }, names.join("\n")) : note("The call launched no kernel.");
  return [element("h3", {}, "Device kernels, in launch order"), list];
}

function distribution(result) {
  const sampled = rowsOf(result).filter((row) => rows.kept[row] > 0);
  if (!sampled.length) return null;
  const timer = columns.status[result] === "ok" ? columns.timer[result] : rows.timer[sampled[0]];
  const timed = sampled.filter((row) => rows.timer[row] === timer);
  if (!timed.length) return null;
  const shown = timed.slice(0, MOST_PROCESSES);
  const total = (name) => shown.reduce((sum, row) => sum + rows[name][row], 0);
  const [scale, unit] = timeUnit(rows.median_us[shown[0]]);
  const isDisturbed = (row) => rows.stop_reason[row] === "disturbed";
  const everything = shown.flatMap(samplesOf).sort((a, b) => a - b);
  const edge = 2 * largest(shown.map((row) => quantile(samplesOf(row), 0.75)));
  const beyond = everything.filter((us) => us > edge).length;
  const lastInside = everything[everything.length - beyond - 1];
  const box = (row, at) => ({
    type: "box",
    name: `process ${at + 1}${isDisturbed(row) ? ", disturbed" : ""} `,
    opacity: isDisturbed(row) ? 0.45 : 1,
    x: samplesOf(row).map((us) => us / scale),
    boxpoints: "all",
    pointpos: 0,
    jitter: 0.7,
    hoveron: "points",
    hovertext: literal(`${rows.host[row]}: median ${duration(rows.median_us[row])}, stopped by ${spaced(rows.stop_reason[row])}`),
    hoverinfo: "x+text",
    marker: { color: colourOf(0), size: 4, opacity: 0.55 },
    line: { color: colourOf(0), width: 1.2 },
  });
  const layout = {
    height: 70 + (shown.length > 4 ? 30 : 52) * shown.length,
    margin: { t: 12, r: 20, b: 30, l: 20 },
    showlegend: false,
    xaxis: { ticksuffix: ` ${unit}`, ...(beyond && { range: [(0.97 * everything[0]) / scale, (1.03 * lastInside) / scale] }) },
    yaxis: { autorange: "reversed", showticklabels: shown.length > 1, fixedrange: true },
  };
  const facts = [
    `${counted(total("taken"), "sample")} by ${spaced(timer)}, with a ${columns.cache_state[result]} cache.`,
    total("kept") < total("taken") && ` ${total("kept")} are drawn, evenly spaced by rank.`,
    beyond > 0 && ` Off the scale: ${counted(beyond, "sample")}, up to ${duration(everything.at(-1))}.`,
    shown.length < timed.length && ` These are the first ${shown.length} of ${timed.length} processes.`,
    timed.length < sampled.length && ` Another timer measured ${sampled.length - timed.length} of ${sampled.length} processes, which are left out.`,
  ];
  return [element("h3", {}, "Samples"), chartCard(() => ({ traces: shown.map(box), layout })), note(facts)];
}

function numerics(result) {
  if (toleranceUsed(result) == null) return null;
  const line = ([name, label]) => {
    const [error, limit] = [columns[`${name}_error`][result], columns[`${name}_limit`][result]];
    const used = fractionOf(error, limit);
    const bar = used == null ? NOTHING : meter(used, used > 10 ? "over 10×" : percent(used));
    return [label, scientific(error), scientific(limit), element("span", { class: used > 1 ? "bad" : "good" }, bar)];
  };
  const headings = [["Against the reference"], ["Error", "number"], ["Limit", "number"], ["Of the limit"]];
  return [element("h3", {}, "Numerics"), smallTable(headings, [["rms", "Root mean square"], ["max", "Worst element"]].map(line))];
}

function otherKernels(result) {
  const same = range(0, report.results).filter((other) => columns.key[other] === columns.key[result]);
  if (same.length < 2) return null;
  const isRanked = (other) => columns.timer[other] === columns.timer[result];
  const slowest = largest(same.filter(isRanked).map((other) => columns.median_us[other]));
  const line = (other) => {
    const time = columns.median_us[other];
    const name = other === result ? element("b", { class: "case" }, kernelName(other)) : caseLink(other, kernelName(other));
    if (time == null) return [badge(columns.status[other]), columns.kind[other], name];
    const shown = isRanked(other) ? meter(time / slowest, duration(time)) : `${duration(time)} by ${spaced(columns.timer[other])}`;
    return [shown, columns.kind[other], name];
  };
  return [element("h3", {}, "This case with each kernel"), smallTable([["Median"], ["Device"], ["Kernel", "fill"]], same.map(line))];
}

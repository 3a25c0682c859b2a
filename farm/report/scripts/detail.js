// Shows everything about one result, in a dialog that the address #case-KEY-KERNEL opens.

function showAddressedCase() {
  const dialog = byId("detail");
  if (!location.hash.startsWith("#case-")) return dialog.close();
  const address = location.hash.slice("#case-".length);
  const [key] = address.split("-");
  const ofCase = range(0, report.results).filter((result) => columns.key[result] === key);
  const result = address === key && ofCase.length === 1 ? ofCase[0] : columns.address.indexOf(address);
  dialog.querySelectorAll("[data-drawn]").forEach((chart) => Plotly.purge(chart));
  const sections = [heading, figures, deviceKernels, caseHistory, distribution, numerics, otherKernels, trials];
  const parts = result < 0 ? unknownAddress(address, key, ofCase) : sections.map((section) => section(result));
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

const closeButton = () => element("button", { onclick: () => byId("detail").close() }, "Close");

/** A link from another run's page never opens a different kernel here without saying so. */
function unknownAddress(address, key, ofCase) {
  const title = (text) => element("h2", {}, element("span", {}, text), closeButton());
  if (!ofCase.length) {
    const missing = report.changes?.missing.find(([own]) => own === key);
    const reason = missing ? `It is missing: the base had it, as ${missing[1]}` : `No result has the key ${key}. The link may come from another run.`;
    return [title("This run does not have that case"), note(reason)];
  }
  const reason = address === key ? "This run has several results for the case." : "This run has the case, but not with the kernel and device that the link names.";
  return [title(columns.label[ofCase[0]]), note(`${reason} Choose one:`), kernelTable(ofCase, ofCase[0], false)];
}

function heading(result) {
  const it = valuesOf(result);
  const flaky = it.failed_rows > 0 && it.failed_rows < it.rows;
  const name = element("span", {}, it.label, " ", element("small", {}, `${kernelName(result)} on ${it.kind}`), " ", chipsOf(result));
  return [
    element("h2", {}, name, closeButton()),
    note(`${it.file}:${it.line} · key ${it.key}`),
    shell(reproducer(result)),
    it.guessed ? note(`Guessed: ${it.guessed}`) : null,
    flaky && note(`It failed in ${it.failed_rows} of ${it.rows} processes.`),
    it.note ? note(it.note) : null,
    it.message ? element("pre", {}, it.message) : null,
  ];
}

function figures(result) {
  const it = valuesOf(result);
  const tiles = [
    [it.median_us, duration, report.changes ? "time" : "median"],
    [it.ratio, change, `from ${duration(it.base_us)}${it.low == null ? "" : ` (${interval(it.low, it.high)})`}`],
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

function numerics(result) {
  if (toleranceUsed(result) == null) return null;
  const line = ([name, label]) => {
    const [error, limit] = [columns[`${name}_error`][result], columns[`${name}_limit`][result]];
    const used = fractionOf(error, limit);
    const bar = used == null ? NOTHING : meter(used, used > 10 ? "over 10×" : percent(used));
    return [label, scientific(error), scientific(limit), element("span", { class: used > 1 ? "bad" : "good" }, bar)];
  };
  const headings = [["Against the reference", "wrap"], ["Error", "number"], ["Limit", "number"], ["Of the limit"]];
  return [element("h3", {}, "Numerics"), smallTable(headings, [["rms", "Root mean square"], ["max", "Worst element"]].map(line))];
}

function otherKernels(result) {
  const same = range(0, report.results).filter((other) => columns.key[other] === columns.key[result]);
  return same.length < 2 ? null : [element("h3", {}, "This case with each kernel"), kernelTable(same, result, true)];
}

/** Only the times with the timer of `result` are ranked. If `isOpen`, it needs no link. */
function kernelTable(results, result, isOpen) {
  const isRanked = (other) => columns.timer[other] === columns.timer[result];
  const slowest = largest(results.filter(isRanked).map((other) => columns.median_us[other]));
  const line = (other) => {
    const [time, text] = [columns.median_us[other], `${kernelName(other)} on ${columns.kind[other]}`];
    const name = other === result && isOpen ? element("b", { class: "case" }, text) : caseLink(other, text);
    const shown = time == null ? NOTHING : isRanked(other) ? meter(time / slowest, duration(time)) : `${duration(time)} by ${spaced(columns.timer[other])}`;
    return [name, shown, chipsOf(other)];
  };
  return smallTable([["Kernel", "fill"], [report.changes ? "Time" : "Median"], [report.changes ? "Verdict" : "Status"]], results.map(line));
}

// Builds the table of every result. It filters and sorts numbers, and builds DOM for one page of them only.

const PAGE_LENGTH = 25;
const FILTERS = { status: "Any status", verdict: "Any verdict", op: "Any op", direction: "Any direction", dtype: "Any dtype", backend: "Any backend", kind: "Any device" };
const MEDIAN_HELP = "The median of the processes' medians";
const TIME_HELP = "The geometric mean of the medians of the processes that count. Open a case to see which do.";

/** Draws the samples of all processes around the median, on one scale for every row: half to double. */
function distributionSpark(result) {
  const median = columns.median_us[result];
  if (!median) return NOTHING;
  const samples = rowsOf(result).flatMap(samplesOf).sort((a, b) => a - b);
  if (!samples.length) return NOTHING;
  const [width, bins] = [75, 25];
  const heights = new Array(bins).fill(0);
  for (const us of samples) heights[Math.max(0, Math.min(bins - 1, Math.floor(((Math.log2(us / median) + 1) / 2) * bins)))]++;
  const bar = (count, at) => {
    const height = 16 * Math.sqrt(count / largest(heights));
    return count > 0 && shape("rect", { x: at * 3, y: 17 - height, width: 2.4, height, fill: "currentColor" });
  };
  const [low, first, third, high] = [0, 0.25, 0.75, 1].map((fraction) => duration(quantile(samples, fraction)));
  return shape(
    "svg",
    { class: "spark", width, height: 18, role: "img" },
    shape("title", {}, `From ${low} to ${high}; the middle half from ${first} to ${third}`),
    shape("rect", { y: 17, width, height: 1, fill: "var(--line)" }),
    heights.map(bar),
  );
}

function tableColumns() {
  const has = (name) => columns[name]?.some((value) => value != null);
  const text = (title, name) => ({ title, value: (result) => columns[name][result], cell: (result) => columns[name][result] });
  const number = (title, name, format, help) =>
    has(name) && { title, help, class: "number", value: (result) => columns[name][result], cell: (result) => format(columns[name][result]) };
  const name = (result) => [caseLink(result), element("small", { class: "narrow-only" }, variantName(result))];
  return [
    { title: report.changes ? "Verdict" : "Status", help: "Sorts the worst first", value: (result) => `${severityOf(result)} ${standingOf(result)}`, cell: chipsOf },
    { ...text("Case", "label"), class: "fill", cell: name },
    distinct("kind").length > 1 && { ...text("Device", "kind"), class: "kernel wide-only" },
    hasRivals && { title: "Kernel", class: "kernel wide-only", value: kernelName, cell: kernelName },
    columns.count.some((count) => count > 1) && number("Count", "count", whole),
    report.changes ? number("Time", "median_us", duration, TIME_HELP) : number("Median", "median_us", duration, MEDIAN_HELP),
    columns.count.some((count) => count > 1) && number("Total", "total_us", duration, "The count times one call's time"),
    has("ratio") && {
      ...number("Change", "ratio", change, "Against the baseline; coloured where the change is more than noise"),
      cell: (result) => element("span", { class: `toned ${columns.verdict[result]}`, title: columns.note[result] }, change(columns.ratio[result])),
    },
    has("low") && { ...number("95% interval", "high", null, "Sorts by the upper end"), cell: (result) => interval(columns.low[result], columns.high[result]) },
    report.history && { title: "History", help: "Sorts by the change over these nights", value: drift, cell: historySpark },
    number("Speed-up", "speedup", times, "Over the reference, timed in turns with it"),
    number("Own", "own_share", percent, "The share of the kernels' time that is not PyTorch's"),
    number("Gain", "gain", times, "The default's time over the winner's"),
    has("median_us") && { ...text("Samples", "spread"), help: "From half the median to double; sorts by spread", cell: distributionSpark },
    number("GFLOP/s", "flops_per_s", giga),
    number("GB/s", "bytes_per_s", giga),
    number("Roof", "of_roof", percent, "How much of its nearer ceiling the case reaches"),
    has("max_error") && {
      title: "Error",
      help: "The numerical error, as a share of what is allowed",
      class: "number",
      value: toleranceUsed,
      cell: (result) => (toleranceUsed(result) > 10 ? "over 10×" : percent(toleranceUsed(result))),
    },
  ].filter(Boolean);
}

class CaseTable {
  constructor() {
    this.columns = tableColumns();
    this.selects = new Map();
    this.order = range(0, report.results);
    const urgency = this.order.map((result) => (needsAttention(result) ? severityOf(result) : SEVERITY.length));
    this.order.sort((a, b) => urgency[a] - urgency[b] || columns.total_us[b] - columns.total_us[a]);
    const heading = (column) =>
      element("th", { class: column.class, title: column.help }, element("button", { onclick: () => this.sortBy(column) }, column.title));
    this.headings = this.columns.map(heading);
    byId("case-table").tHead.append(element("tr", {}, this.headings));
    for (const [name, label] of Object.entries(FILTERS)) this.addFilter(name, label);
    byId("search").addEventListener("input", () => this.filter());
    byId("previous-page").addEventListener("click", () => this.show(this.first - PAGE_LENGTH));
    byId("next-page").addEventListener("click", () => this.show(this.first + PAGE_LENGTH));
    this.filter();
  }

  addFilter(name, label) {
    const values = distinct(name).sort();
    if (values.length < 2) return;
    if (name === "status" && columns.failed.some(Boolean)) values.unshift("failed");
    const options = values.map((value) => element("option", { value }, name === "status" ? spaced(value) : value));
    const select = element("select", { name, "aria-label": label, onchange: () => this.filter() }, element("option", { value: "" }, label), options);
    this.selects.set(name, select);
    byId("search").parentElement.append(select);
  }

  /** `wanted` names a filter, or is "search". */
  showOnly(wanted, value) {
    byId("search").value = wanted === "search" ? value : "";
    for (const [name, select] of this.selects) select.value = name === wanted ? value : "";
    this.filter();
  }

  /** Results without a value go last either way. */
  sortBy(column) {
    const values = range(0, report.results).map((result) => column.value(result));
    const isText = typeof values[0] === "string";
    const heading = this.headings[this.columns.indexOf(column)];
    const ascending = heading.ariaSort ? heading.ariaSort === "descending" : isText;
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const compare = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => (a > b) - (a < b);
    const sign = ascending ? 1 : -1;
    this.order.sort((a, b) => (values[a] == null) - (values[b] == null) || sign * compare(values[a], values[b]));
    this.filter();
  }

  filter() {
    const tests = [...this.selects]
      .filter(([, select]) => select.value)
      .map(([name, { value }]) => (result) => (name === "status" && value === "failed" ? columns.failed[result] : columns[name][result] === value));
    const query = byId("search").value;
    const { matches, unmatched } = search(query, this.order.filter((result) => tests.every((test) => test(result))));
    const elsewhere = !matches.length || unmatched.length ? rowWithoutResult(query)?.closest("section") : null;
    const notice = [
      unmatched.length > 0 && `No case matches all of that. These come closest, but lack ${unmatched.join(", ")}. `,
      elsewhere && ["A line without a result matches. See ", element("a", { href: `#${elsewhere.id}` }, elsewhere.querySelector("h2").textContent), "."],
    ];
    byId("search-notice").replaceChildren(...notice.flat().filter(Boolean));
    this.matches = matches;
    this.show(0);
  }

  show(first) {
    this.first = first;
    const page = this.matches.slice(first, first + PAGE_LENGTH);
    const line = (result) =>
      element(
        "tr",
        { onclick: (event) => event.target.closest("a") || (location.hash = addressOf(result)) },
        this.columns.map((column) => element("td", { class: column.class }, column.cell(result))),
      );
    byId("case-table").tBodies[0].replaceChildren(...page.map(line));
    const span = `${whole(first + 1)} to ${whole(first + page.length)} of ${whole(this.matches.length)}`;
    byId("matches").textContent = page.length ? span : "No case matches.";
    byId("previous-page").disabled = first === 0;
    byId("next-page").disabled = first + PAGE_LENGTH >= this.matches.length;
  }
}

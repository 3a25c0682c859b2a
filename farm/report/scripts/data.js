// Unpacks what farm/report/payload.py wrote. A result is a number that indexes every column.

let report, columns, rows, packedSamples, packedHistory, firstRow, firstBaseRow, firstSample, hasRivals;

function unpacked(name) {
  const text = atob(byId(`packed-${name}`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

function decoded(encoded) {
  const plain = (column) =>
    column.codes?.map((code) => column.values[code]) ?? column.map((value) => (value === null ? null : Number(value)));
  return Object.fromEntries(Object.entries(encoded).map(([name, column]) => [name, plain(column)]));
}

function starts(lengths) {
  const found = new Uint32Array(lengths.length + 1);
  lengths.forEach((length, at) => (found[at + 1] = found[at] + length));
  return found;
}

async function loadData() {
  const arrays = ["samples", "history"].map((name) => unpacked(name).arrayBuffer());
  const [parsed, samples, nights] = await Promise.all([unpacked("data").json(), ...arrays]);
  [report, packedSamples, packedHistory] = [parsed, new Int16Array(samples), new Uint16Array(nights)];
  columns = decoded(report.columns);
  rows = decoded(report.rows);
  firstRow = starts(columns.rows);
  firstBaseRow = starts(columns.base_rows ?? []).map((start) => start + firstRow.at(-1));
  hasRivals = new Set(columns.key.map((key, result) => key + columns.kind[result])).size < report.results;
  firstSample = starts(rows.kept);
}

const range = (from, to) => Array.from({ length: to - from }, (_, at) => from + at);
const distinct = (name) => report.columns[name]?.values.filter(Boolean) ?? [];
const valuesOf = (result) => Object.fromEntries(Object.entries(columns).map(([name, column]) => [name, column[result]]));
const rowsOf = (result) => range(firstRow[result], firstRow[result + 1]);
const baseRowsOf = (result) => (columns.base_rows ? range(firstBaseRow[result], firstBaseRow[result + 1]) : []);
const addressOf = (result) => `#case-${columns.address[result]}`;
const caseLink = (result, label = columns.label[result]) =>
  element("a", { class: "case", href: addressOf(result), title: columns.command[result] }, label);

/** Returns the samples in microseconds, in rising order. */
function samplesOf(row) {
  const steps = packedSamples.subarray(firstSample[row], firstSample[row + 1]);
  return Array.from(steps, (step) => rows.median_us[row] * 2 ** (step / report.steps_per_doubling));
}

function kernelName(result) {
  const knobs = Object.entries(JSON.parse(columns.config[result] || "{}")).map(([knob, value]) => `${knob}=${value}`);
  return [[columns.backend[result], columns.implementation[result]].filter(Boolean).join("/"), ...knobs].join(" ");
}

/** Returns the kernel and the device, as far as they tell this result from others of its case. */
const variantName = (result) => [hasRivals && kernelName(result), distinct("kind").length > 1 && `on ${columns.kind[result]}`].filter(Boolean).join(" ");
const fullName = (result) => [columns.label[result], variantName(result)].filter(Boolean).join(" · ");

function reproducer(result) {
  // The echo of some shells would take a backslash for the start of an escape.
  const printer = columns.command[result].includes("\\") ? "printf '%s\\n'" : "echo";
  return `${printer} '${columns.command[result].replaceAll("'", `'"'"'`)}' | ${columns.run_with[result]}`;
}

/** Returns how much of its tolerance the result used. Above 1 is a mismatch. */
function toleranceUsed(result) {
  const used = ["rms", "max"].map((name) => fractionOf(columns[`${name}_error`][result], columns[`${name}_limit`][result]));
  return used.every((share) => share == null) ? null : largest(used);
}

const fractionOf = (error, limit) => (error == null || limit == null ? null : error === 0 ? 0 : error / limit);

// Says how each result stands. A verdict outranks a status, so that a regressed case is never shown as ok.

const SEVERITY = [
  ...["broken", "mismatch", "crash", "error", "timeout", "out_of_memory", "regressed", "missing", "incomparable"],
  ...["undecided", "improved", "fixed", "added", "unsupported", "same", "ok"],
];

/** Returns the words of a result's chips: its verdict, its status, or both if each says something of its own. */
function standingOf(result) {
  const [status, verdict] = [columns.status[result], columns.verdict?.[result]];
  if (!verdict) return [status];
  if (status === "ok") return [verdict];
  return verdict === "same" || verdict === "added" ? [status] : [verdict, status];
}

const severityOf = (result) => SEVERITY.indexOf(standingOf(result)[0]);
const needsAttention = (result) => severityOf(result) < SEVERITY.indexOf("undecided");

function chipsOf(result) {
  const tag = (text, title) => element("span", { class: "tag", title }, text);
  return element(
    "span",
    { class: "chips" },
    standingOf(result).map(badge),
    columns.is_excused?.[result] ? tag("known", "This failure is known or accepted, and does not fail the gate.") : null,
    columns.doubts[result].split(",").filter(Boolean).map((doubt) => tag(doubt)),
  );
}

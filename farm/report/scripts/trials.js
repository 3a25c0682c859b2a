// Shows a tuning's search of one case: how the best time fell with the trials, and what was tried.

const SLOWEST_DRAWN = 3;

function progressFigure(search) {
  // A few very slow trials would flatten the fall of the best time, so they are marked at the top edge.
  const edge = SLOWEST_DRAWN * search.progress[0][1];
  const timed = search.trials.filter((trial) => trial.time_us != null && trial.time_us <= edge);
  const beyond = search.trials.filter((trial) => trial.time_us > edge);
  const failed = search.trials.filter((trial) => trial.failed);
  const describe = (trial) => `${literal(trial.candidate).replace(/(.{40,}?) /g, "$1<br>")}<br><b>${literal(trial.time_us == null ? trial.status : duration(trial.time_us))}</b>`;
  const dots = (name, trials, y, marker, more) => ({ mode: "markers", name, x: trials.map((trial) => trial.number), y: trials.map(y), hovertext: trials.map(describe), hoverinfo: "text", marker, ...more });
  const level = (name, time, colour) => ({ mode: "lines", name, x: [0, search.last], y: [time, time], line: { color: colour, width: 1.5, dash: "dash" }, hoverinfo: "skip" });
  const traces = [
    dots("trial", timed.filter((trial) => trial.number > 0), (trial) => trial.time_us, { color: colourOf(0), size: 7, opacity: 0.6 }),
    { mode: "lines", name: "best so far", x: search.progress.map(([number]) => number), y: search.progress.map(([, time]) => time), line: { color: colourOf(0), width: 2.5, shape: "hv" }, hoverinfo: "skip" },
    search.default_us && level("default", search.default_us, themed("muted")),
    search.confirmed_us && level("best, measured again", search.confirmed_us, themed(search.verdict === "win" ? "good" : "warn")),
    beyond.length && dots("off the scale", beyond, () => 0.97, { color: colourOf(0), symbol: "triangle-up", size: 8, opacity: 0.6 }, { yaxis: "y2" }),
    failed.length && dots("failed", failed, () => 0.03, { color: themed("bad"), symbol: "x", size: 8 }, { yaxis: "y2" }),
  ];
  const reach = [...timed.map((trial) => trial.time_us), search.confirmed_us, beyond.length && edge].filter(Boolean);
  return {
    traces: traces.filter(Boolean),
    layout: {
      showlegend: true,
      height: innerWidth > 600 ? 320 : 420,
      margin: { t: 16, r: 16, b: 50, l: 60 },
      xaxis: { title: { text: "trial" }, range: [-0.03 * search.last, 1.03 * search.last], ...(search.last < 10 && { dtick: 1 }) },
      yaxis: timeAxis("time", reach),
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    },
  };
}

function searchParts(search) {
  const ranked = search.trials.toSorted((a, b) => (a.time_us ?? Infinity) - (b.time_us ?? Infinity) || a.number - b.number);
  const line = (trial) => [
    [trial.candidate, trial.role && [" ", element("span", { class: `badge ${trial.role === "winner" ? "win" : ""}` }, trial.role)], trial.remark && element("small", { class: "muted" }, trial.remark)].flat().filter(Boolean),
    trial.time_us == null ? badge(trial.status) : duration(trial.time_us),
    times(trial.time_us && search.default_us ? search.default_us / trial.time_us : null),
    trial.number ? whole(trial.number) : NOTHING,
  ];
  const table = smallTable([["Candidate", "candidate"], ["In the search", "number"], ["Speed-up", "number"], ["Trial", "number"]], ranked.map(line));
  table.classList.add("long", "trials");
  const shown = search.trials.filter((trial) => trial.number > 0).length;
  return [
    element("div", { class: "halves" }, search.progress.length ? chartCard(() => progressFigure(search)) : null, table),
    note(
      search.progress.length > 0 && "The best of many is partly luck, so a gain is judged by measuring again, and not by these times. ",
      shown < search.last && `These are ${whole(shown)} of ${whole(search.last)} trials: each that was the best so far, the fastest others, and some that have no time.`,
    ),
  ];
}

function trials(result) {
  const search = report.searches[columns.search?.[result]];
  return search?.last ? [element("h3", {}, `The search, of ${counted(search.last, "candidate")}`), ...searchParts(search)] : null;
}

/** Shows the search that a list names, below the list. */
function connectSearches(list) {
  const place = list.parentElement.nextElementSibling;
  const show = () => {
    place.querySelectorAll("[data-drawn]").forEach((chart) => Plotly.purge(chart));
    place.replaceChildren(...searchParts(report.searches[Number(list.value)]));
  };
  list.addEventListener("change", show);
  show();
}

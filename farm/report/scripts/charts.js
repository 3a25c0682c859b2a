// Holds what all charts share: loading Plotly, the theme, and keeping users' text out of Plotly's markup.

const PALETTE = ["#3b73e0", "#e8890c", "#1fa06a", "#a05ad6", "#d9477e", "#12a3b8", "#8c7a3c", "#7b8698"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "cross", "star"];

let plotly;
function loadPlotly() {
  plotly ??= unpacked("library")
    .text()
    .then((source) => document.head.append(element("script", {}, source)));
  return plotly;
}

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const colourOf = (at) => PALETTE[at % PALETTE.length];

/** Plotly reads tags and entities in every label. */
const literal = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Returns Plotly's texts for these results. A long one drops the words that all share and wraps, but is never cut. */
function shortNames(results, width = innerWidth > 900 ? 56 : 22) {
  const names = results.map((result) => columns.label[result].split(" "));
  const isShared = (word, at) => names.every((words) => words[at] === word);
  const isLong = names.some((words) => words.join(" ").length > width);
  return names.map((words) => {
    const own = isLong ? words.filter((word, at) => !isShared(word, at)) : words;
    return wrapped((own.length ? own : words).join(" "), width).map(literal).join("<br>");
  });
}

const wrapped = (text, width) => text.match(new RegExp(`.{1,${width}}(?=\\s|$)|.{1,${width}}`, "gs")).map((line) => line.trim());

function hoverText(result, ...lines) {
  const name = wrapped(columns.label[result], innerWidth > 900 ? 70 : 40).slice(0, 6);
  return [...name.map(literal), ...lines.filter(Boolean).map((line) => `<b>${literal(line)}</b>`)].join("<br>");
}

/** Returns a logarithmic axis of microseconds, labelled in whichever unit suits each tick. */
function timeAxis(title, values) {
  const [low, high] = [smallest(values), largest(values)];
  const steps = high / low > 300 ? [1] : high / low > 5 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const tickvals = range(-2, 10).flatMap((power) => steps.map((step) => step * 10 ** power));
  const ticktext = tickvals.map((us) => `${Number((us / timeUnit(us)[0]).toPrecision(3))} ${timeUnit(us)[1]}`);
  return { title: { text: title }, type: "log", tickvals, ticktext, range: [Math.log10(low / 1.4), Math.log10(high * 1.4)] };
}

/** Draws `figure()`, which gives traces and a layout. A point whose `customdata` is a result opens it. */
async function draw(node, figure) {
  await loadPlotly();
  const { traces, layout } = figure();
  const axis = { gridcolor: themed("line"), linecolor: themed("line"), zeroline: false, automargin: true, ticklabelstandoff: 5 };
  const styled = (own = {}) => ({ ...axis, ...own, title: { ...own.title, standoff: 10 } });
  if (layout.height) node.style.height = node.style.minHeight = `${layout.height}px`;
  await Plotly.newPlot(
    node,
    traces,
    {
      font: { family: themed("sans"), size: 12, color: themed("muted") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      margin: { t: 16, r: 20, b: 60, l: 76 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      hovermode: "closest",
      hoverlabel: { bgcolor: themed("card"), bordercolor: themed("line"), font: { color: themed("text") }, align: "left" },
      ...layout,
      xaxis: styled(layout.xaxis),
      yaxis: styled(layout.yaxis),
    },
    { responsive: true, displayModeBar: false },
  );
  node.on("plotly_click", ({ points: [point] }) => {
    if (Number.isInteger(point.customdata)) location.hash = addressOf(point.customdata);
  });
  node.dataset.drawn = "";
}

/** Drawing waits until a chart is nearly in view, which also gives one in a hidden tab its true size. */
function drawWhenSeen(node, figure) {
  const observer = new IntersectionObserver(
    (seen) => {
      if (!seen.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      draw(node, figure);
    },
    { rootMargin: "4000px" },
  );
  observer.observe(node);
}

// Builds the DOM. Strings only ever become text nodes, so commands and error text cannot become markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const spaced = (word) => word.replaceAll("_", " ");
const badge = (word) => element("span", { class: `badge ${word}` }, spaced(word));
const note = (...children) => element("p", { class: "muted" }, children);
const tile = (value, label) => element("div", { class: "tile" }, element("b", {}, value), element("span", {}, label));
/** Returns a command's parts. A browser would break a line between a flag's dashes, so each flag is kept whole. */
const commandParts = (line) => line.split(/((?<= )--?[A-Za-z][\w-]{0,24})/).map((part, at) => (at % 2 ? element("span", { class: "nowrap" }, part) : part));
const shell = (line) =>
  element("div", { class: "shell" }, element("code", {}, commandParts(line)), element("button", { class: "copy" }, "Copy"));

function meter(fraction, label) {
  const bar = element("i", { style: `width: ${100 * Math.min(fraction, 1)}%` });
  return element("span", { class: "meter" }, element("span", {}, bar), element("b", {}, label));
}

/** `columns` holds [heading, class] pairs. */
function smallTable(columns, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell, at) => element(tag, { class: columns[at][1] }, cell)));
  const head = element("thead", {}, line("th", columns.map(([heading]) => heading)));
  const body = element("tbody", {}, rows.map((cells) => line("td", cells)));
  return element("div", { class: "card scroll" }, element("table", {}, head, body));
}

async function copyBeside(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // a page served over plain HTTP has no clipboard
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function connectTabs(bar) {
  const buttons = [...bar.children];
  const panels = bar.parentElement.querySelectorAll(":scope > .panel");
  const choose = (chosen) =>
    buttons.forEach((button, at) => {
      button.setAttribute("aria-pressed", at === chosen);
      panels[at].hidden = at !== chosen;
    });
  buttons.forEach((button, at) => button.addEventListener("click", () => choose(at)));
  choose(0);
}

// Finds results by what the page shows, or by what the user typed: words, an input line, or a pasted reproducer.

const FEWEST_TERMS_FOR_CLOSEST = 4;
const SHORTEST_KEY_PREFIX = 6;
const SEARCHED = ["label", "command", "op", "direction", "dtype", "kind", "config", "kernels", "doubts"];
const PLAIN = { µ: "u", "−": "-", "×": "x" };
const FLAG = /^(--[A-Za-z_][\w-]*|-[^-\d.])(?:=(.*)|(-?\d.*))?$/;

const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const nameOfFlag = (spelling) => spelling.replace(/^--?/, "").replace(/(?<=.)-/g, "_");

/** Quotes, the space after a comma and the page's own symbols make no difference to a search. */
const simplified = (text) =>
  text.replace(/["']/g, "").replace(/,\s+/g, ",").replace(/\s{2,}|[^\S ]/g, " ").replace(/[µ−×]/g, (symbol) => PLAIN[symbol]).trim();

const searchTexts = [];

/** Returns a result's command, the command's name, and its messages as `prose`. */
function searchTextOf(result) {
  if (!searchTexts[result]) {
    const command = simplified(columns.command[result]);
    const name = command.split(" ", 2).findLast((word, at) => at === 0 || Object.hasOwn(report.flags, word));
    const prose = [columns.message[result], columns.note?.[result], columns.guessed[result]].join(" ").trim();
    searchTexts[result] = { command, name, prose: prose && simplified(prose).toLowerCase() };
  }
  return searchTexts[result];
}

/** Returns all that the page says of a result. A search by flags alone does not need it, and so stays quick. */
function fullTextOf(result) {
  const own = searchTextOf(result);
  if (!own.all) {
    const figures = [duration(columns.median_us[result]), change(columns.ratio?.[result])];
    const facts = [kernelName(result), `${columns.file[result]}:${columns.line[result]}`, columns.guessed[result] && "guessed"];
    own.all = simplified([...SEARCHED.map((name) => columns[name][result]), ...facts, ...figures, own.prose].join(" ")).toLowerCase();
  }
  return own.all;
}

/** A number matches only as a whole, so that `rows=1` does not find `rows=16`. And f16 is not a part of bf16. */
function wordPattern(word) {
  const lower = word.toLowerCase();
  const before = lower.includes("=") ? "(?<!\\w)" : /^\d/.test(lower) ? "(?<!\\d)" : /^(f|fp|float)16/.test(lower) ? "(?<!b)" : "";
  return new RegExp(before + escaped(lower) + (/\d$/.test(lower) ? "(?!\\.?\\d)" : ""));
}

/** Compares as the parser does, so that 1 is 1.0 and true. Braces sweep values, as in {1,16} and {64..512..64}. */
function isSameValue(typed, stored) {
  const swept = typed.match(/^\{(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?\}$/);
  if (swept) {
    const [from, to, step, value] = [swept[1], swept[2], swept[3] ?? 1, stored].map(Number);
    return (value - from) * (to - value) >= 0 && (value - from) % step === 0;
  }
  const braces = typed.match(/^(.*?)\{([^{}]*,[^{}]*)\}(.*)$/);
  if (braces) return braces[2].split(",").some((choice) => isSameValue(braces[1] + choice + braces[3], stored));
  const [a, b] = [typed, stored].map((value) => value.toLowerCase().replace(/^true$/, "1").replace(/^false$/, "0"));
  return a === b || (a !== "" && b !== "" && Number(a) === Number(b));
}

/** Returns a test of whether a command, as `searchTextOf` gives it, has this flag. `value` may be undefined. */
function flagTest(spelling, value) {
  const typed = nameOfFlag(spelling);
  const testFor = (name) => {
    const flag = Object.hasOwn(report.flags, name) && report.flags[name].find((flag) => flag.short === typed || flag.name === typed);
    // To MIOpenDriver, -F 0 means every direction.
    if (flag && value !== undefined && (flag.is_steering || (flag.name === "forw" && value === "0"))) return () => true;
    const names = (flag ? [flag.short, flag.name] : [typed]).filter(Boolean).map((name) => escaped(name).replace(/(?<=.)_/g, "[_-]"));
    const pattern = new RegExp(` --?(?:${names.join("|")})(?: (?!--?[A-Za-z_])(\\S+))?(?= |$)`);
    return (command) => {
      const found = command.match(pattern);
      if (value === undefined) return Boolean(found);
      const stored = found ? (found[1] ?? "1") : flag ? flag.default : null;
      return stored != null && isSameValue(value, stored);
    };
  };
  const tests = new Map();
  return ({ name, command }) => (tests.get(name) ?? tests.set(name, testFor(name)).get(name))(command);
}

function flagTerm(spelling, value) {
  const text = [spelling, value].join(" ").trim();
  const [hasFlag, inProse] = [flagTest(spelling, value), wordPattern(text)];
  // The word after a switch is a word of its own, as in `--backward softmax`.
  const [isSwitch, next] = [new RegExp(` ${escaped(spelling)}(?= -|$)`), value && wordTerm(value)];
  const test = (result) => {
    const own = searchTextOf(result);
    return hasFlag(own) || inProse.test(own.prose) || Boolean(next && isSwitch.test(own.command) && next.test(result));
  };
  return { text, test, isStated: flagTest(spelling) };
}

function wordTerm(word) {
  const [lower, pattern] = [word.toLowerCase(), wordPattern(word)];
  const term = (test) => ({ text: word, test });
  if (lower === "failed") return term((result) => columns.failed[result] || /\bfailed\b/.test(searchTextOf(result).prose));
  if (SEVERITY.includes(lower)) {
    const whole = new RegExp(`\\b${lower}\\b`);
    return term((result) => standingOf(result).includes(lower) || whole.test(searchTextOf(result).prose));
  }
  const [, name, value] = word.match(/^(\w+)=(.+)$/) ?? [];
  const hasFlag = name ? flagTest(name, value) : () => false;
  const isAddress = (result) => lower.length >= SHORTEST_KEY_PREFIX && columns.address[result].startsWith(lower);
  const inChips = (result) => standingOf(result).some((chip) => pattern.test(spaced(chip)));
  return term((result) => pattern.test(fullTextOf(result)) || hasFlag(searchTextOf(result)) || isAddress(result) || inChips(result));
}

/** Splits an input line, or any other words, into terms. A flag and its value are one term. */
function termsOf(line) {
  const words = line.split(" ").filter(Boolean);
  const terms = [];
  for (let at = 0; at < words.length; at++) {
    const word = words[at];
    const [isFlag, spelling, stated, joined] = word.match(FLAG) ?? [];
    if (isFlag) {
      const takesNext = (stated ?? joined) === undefined && at + 1 < words.length && !FLAG.test(words[at + 1]);
      terms.push(flagTerm(spelling, takesNext ? words[++at] : (stated ?? joined)));
    } else if (at === 0 && FLAG.test(words[1] ?? "") && (Object.hasOwn(report.flags, word) || word.includes("{"))) {
      // Before flags, `conv` is the name of a command, and so is not a part of `convfp16`.
      terms.push({ text: word, test: (result) => isSameValue(word, searchTextOf(result).name) });
    } else terms.push(wordTerm(word));
  }
  return terms;
}

/** Returns the terms for the kernel that a reproducer's `farm run` or `farm check` names. */
function kernelTerms(farmCommand) {
  if (!/^(run|check) /.test(farmCommand)) return [];
  const stated = (name) => [...farmCommand.matchAll(new RegExp(`--${name} ('[^']*'|\\S+)`, "g"))].map(([, value]) => simplified(value));
  const equals = (name, value) => ({ text: `--${name} ${value}`, test: (result) => simplified(columns[name][result]) === value });
  return [
    equals("backend", stated("backend")[0] ?? "eager"),
    ...["kind", "implementation"].flatMap((name) => stated(name).map((value) => equals(name, value))),
    ...stated("knob").map((knob) => ({ text: `--knob ${knob}`, test: (result) => ` ${simplified(kernelName(result))} `.toLowerCase().includes(` ${knob.toLowerCase()} `) })),
  ];
}

/** Returns the part of a query that names cases. A pasted line may have a count, a log's prefix, a path and a comment. */
function caseTextOf(query) {
  const bare = query.replace(/^.*#case-/, "").replace(/\s#\s.*/s, "");
  return simplified(bare)
    .replace(/^.*(?:MIOpenDriver|iree-boo-driver)(?:\.exe)? /, "")
    .replace(/^.*?(?=(?:rocblas|hipblaslt)-bench )/, "")
    .replace(/^\d+[ ,](?=[A-Za-z]\S* --?[A-Za-z])/, "");
}

/** A line that starts with a command's name and has all of its flags means that case, and not one with more flags. */
function statesEveryFlag(text, terms, own) {
  if (!text.startsWith(`${own.name} -`)) return false;
  return terms.filter((term) => term.isStated?.(own)).length >= own.command.split(" ").filter((word) => FLAG.test(word)).length;
}

/**
 * Returns the `matches` among the results. If there are none for a long query, they are the closest ones,
 * and `unmatched` lists the terms that those lack.
 */
function search(query, results) {
  const [, piped, farmCommand] = query.match(/^[\s$]*(?:echo|printf '%s\\n')\s+(.*)\|\s*farm\s+(.*)$/s) ?? [];
  const text = caseTextOf(piped ?? query);
  if (!text) return { matches: results, unmatched: [] };
  // A whole label or command names one case, although its words may occur in others.
  const isNamed = (result) => columns.label[result] === text || [text, `MIOpenDriver ${text}`].includes(searchTextOf(result).command);
  const namesOneCase = text.includes(" ") && range(0, report.results).some(isNamed);
  const terms = [...(namesOneCase ? [{ text, test: isNamed }] : termsOf(text)), ...kernelTerms(farmCommand ?? "")];
  const matches = results.filter((result) => terms.every((term) => term.test(result)));
  const exact = matches.filter((result) => statesEveryFlag(text, terms, searchTextOf(result)));
  if (matches.length || terms.length < FEWEST_TERMS_FOR_CLOSEST) return { matches: exact.length ? exact : matches, unmatched: [] };

  let [fewest, closest] = [Math.floor(terms.length / FEWEST_TERMS_FOR_CLOSEST), []];
  for (const result of results) {
    let misses = 0;
    if (terms.some((term) => !term.test(result) && ++misses > fewest)) continue;
    if (misses < fewest) [fewest, closest] = [misses, []];
    closest.push(result);
  }
  return { matches: closest, unmatched: terms.filter((term) => closest.some((result) => !term.test(result))).map((term) => term.text) };
}

/** Returns the first row of the page that matches but has no result, such as a missing case or a rejected line. */
function rowWithoutResult(query) {
  const patterns = caseTextOf(query).split(" ").filter(Boolean).map(wordPattern);
  const textOf = (row) => simplified(`${row.textContent} ${row.dataset.command ?? ""}`).toLowerCase();
  const rows = [...document.querySelectorAll("tr[data-command], #rejected + * tbody tr")];
  return patterns.length ? rows.find((row) => patterns.every((pattern) => pattern.test(textOf(row)))) : undefined;
}

// Formats numbers for people, as farm/core/formatting.py does.

const NOTHING = "–";
const FORMATS = [0, 1, 2].map(
  (places) => new Intl.NumberFormat("en-US", { minimumFractionDigits: places, maximumFractionDigits: places }),
);

const whole = (value) => FORMATS[0].format(value);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const orNothing = (format) => (value) => (value == null ? NOTHING : format(value));
const digits = orNothing((value) => FORMATS[Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 10 ? 1 : 2].format(value));
const giga = orNothing((rate) => digits(rate / 1e9));
const times = orNothing((ratio) => `${digits(ratio)}×`);
const percent = orNothing((fraction) => `${FORMATS[Math.abs(fraction) < 0.0995 ? 1 : 0].format(100 * fraction)}%`);
const change = orNothing((ratio) => `${ratio < 1 ? "−" : "+"}${percent(Math.abs(ratio - 1))}`);
const WIDE = 1000;
const interval = (low, high) => (low == null ? NOTHING : high >= WIDE ? "wide" : `${change(low)} to ${change(high)}`);
const scientific = orNothing((value) => (value === 0 ? "0" : value === Infinity ? "∞" : value.toExponential(1)));

const timeUnit = (us) => (us >= 1e6 ? [1e6, "s"] : us >= 1e3 ? [1e3, "ms"] : [1, "µs"]);
const duration = orNothing((us) => {
  const [scale, unit] = timeUnit(us);
  return `${digits(us / scale)} ${unit}`;
});

const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

function quantile(sorted, fraction) {
  const place = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(place)];
  return below + (sorted[Math.ceil(place)] - below) * (place % 1);
}

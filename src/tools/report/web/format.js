// Numbers, words and elements. Text from the file reaches the page only as text nodes.

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// Undoes pack() in packed_rows.c. It multiplies, since shifts stop at 32 bits.
function unpack(text) {
  const worth = new Uint8Array(128);
  [...DIGITS].forEach((digit, i) => { worth[digit.charCodeAt(0)] = i; });
  const values = new Float64Array(text.length);
  let count = 0, value = 0, sum = 0, scale = 1;
  for (let i = 0; i < text.length; i++) {
    const digit = worth[text.charCodeAt(i)];
    sum += (digit & 31) * scale;
    scale *= 32;
    if (digit < 32) {
      value += sum % 2 ? (1 - sum) / 2 : sum / 2;
      values[count++] = value;
      sum = 0;
      scale = 1;
    }
  }
  return values.slice(0, count);
}

function unpackAll(columns) {
  return Object.fromEntries(Object.entries(columns).map(([name, text]) => [name, unpack(text)]));
}

const highest = values => values.reduce((a, b) => Math.max(a, b), -1);
const count = number => Math.round(number).toLocaleString("en");
const counted = (number, one, many = one + "s") => `${count(number)} ${number === 1 ? one : many}`;

function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; size >= 1023.995; unit++) size /= 1024;
  return `${size.toFixed(unit ? 2 : 0)} ${units[unit]}`;
}

// `step` is the smallest difference that must show. Both are in microseconds.
function duration(time, step) {
  const decimals = unit => Math.min(6, Math.max(0, Math.ceil(-Math.log10(step / unit) - 1e-9)));
  if (time < 1e6 && step < 1e5) return `${(time / 1e3).toFixed(decimals(1e3))} ms`;
  if (time < 120e6 && step < 30e6) return `${(time / 1e6).toFixed(decimals(1e6))} s`;
  const seconds = (time % 60e6 / 1e6).toFixed(decimals(1e6));
  const minutes = String(Math.floor(time / 60e6) % 60).padStart(2, "0");
  return `${Math.floor(time / 3600e6)}:${minutes}:${seconds < 10 ? "0" : ""}${seconds}`;
}

function roughSpan(seconds) {
  const [unit, name] = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]]
    .find(([length]) => seconds >= 2 * length || length === 1);
  return counted(Math.round(seconds / unit), name);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(child => child || child === 0));
  return made;
}

const box = (className, ...children) => element("div", {className}, ...children);
const soft = (...children) => element("span", {className: "soft"}, ...children);
const section = (...children) => element("section", {}, ...children);
const heading = text => element("h2", {}, text);
const badge = text => element("span", {className: "badge"}, text);
const figure = (label, value) => box("", soft(label), element("b", {}, value));
const swatch = name => element("i", {className: "swatch", style: `background: var(--${name})`});
const key = (name, label) => element("span", {className: "key"}, swatch(name), label);
const colour = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function table(titles, rows) {
  const head = element("tr", {}, titles.map(title => element("th", {}, title)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, rows));
}

function row(properties, ...cells) {
  return element("tr", properties, cells.map(cell => element("td", {}, cell)));
}

// Buttons of which one is pressed: at first, the first. One alone is no choice, and is hidden.
function choices(labels, choose) {
  const buttons = labels.map((label, i) => element("button", {onclick() {
    press(i);
    choose(i);
  }}, label));
  const press = chosen => buttons.forEach((b, i) => b.setAttribute("aria-pressed", i === chosen));
  press(0);
  return labels.length > 1 && element("span", {className: "choices"}, buttons);
}

function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

// Clears the canvas, and gives a pen that draws in CSS pixels.
function penFor(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  return pen;
}

// How many of the rising values are at most `limit`.
function countUpTo(values, limit) {
  let low = 0, high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] <= limit) low = middle + 1; else high = middle;
  }
  return low;
}

// Everything with a draw(), for when the window or its colours change.
const drawings = [];

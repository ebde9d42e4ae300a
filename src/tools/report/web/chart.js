// Curves with zoom. Each column of pixels shows the range of its points, so no peak is lost.

// A horizontal axis, which several charts may share.
class Axis {
  constructor() {
    this.charts = [];
  }

  // `name` is the column to use, `label` words a value given a step, and `second` is the length
  // of one if the values are times.
  use(scale) {
    Object.assign(this, {second: 0}, scale, {last: Math.max(scale.last, scale.first + 1)});
    this.reset();
  }

  reset() {
    this.show(this.first, this.last);
  }

  show(from, to) {
    const span = Math.min(Math.max(to - from, 4), this.last - this.first);
    this.from = Math.min(Math.max(from, this.first), this.last - span);
    this.to = this.from + span;
    this.charts.forEach(chart => chart.draw());
  }

  zoom(factor, centre = (this.from + this.to) / 2) {
    this.show(centre - (centre - this.from) * factor, centre + (this.to - centre) * factor);
  }

  step(ticks) {
    const least = Math.max((this.to - this.from) / ticks, 1);
    if (this.second && least > 10 * this.second) {
      const seconds = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200]
        .find(each => each * this.second >= least);
      return this.second * (seconds || 86400 * roundStep(least / this.second / 86400));
    }
    return roundStep(least);
  }

  buttons() {
    const button = (label, title, onclick) => element("button", {title, onclick}, label);
    return element("span", {className: "choices"},
      button("+", "Zoom in", () => this.zoom(1 / 2)),
      button("\u2212", "Zoom out", () => this.zoom(2)),
      button("All", "Show all", () => this.reset()));
  }
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find(factor => factor * power >= least);
}

const ZOOM_HINT = "Drag to zoom, Shift-drag to pan, Ctrl-wheel to zoom, double-click for all.";
const MARGIN = {left: 66, right: 10, top: 20, bottom: 22};

class Chart {
  // `curves` are {name, label, colour}, naming columns in which a negative value is unknown.
  // The values are bytes unless there is a `unit`. No curve is drawn across more than `longestGap`.
  // A `ceiling` far above the curves is left out, unless `isToScale`. The scale reaches at least
  // `leastTop`. `pick` is told of a click, by the index of the last point before it.
  constructor(axis, columns, curves, options) {
    Object.assign(this, {axis, columns, curves, flags: [], longestGap: Infinity, leastTop: 1}, options);
    this.canvas = element("canvas", {role: "img", ariaLabel: curves.map(c => c.label).join(", ")});
    this.cursor = element("div", {className: "cursor", hidden: true});
    this.element = box("canvas chart", this.canvas, this.cursor);
    this.listen();
    axis.charts.push(this);
    drawings.push(this);
  }

  keys() {
    return this.curves.map(curve => key(curve.colour, curve.label)).reverse();
  }

  word(value) {
    return this.unit ? `${count(value)} ${this.unit}` : bytes(value);
  }

  pixelOf(x) {
    return MARGIN.left + (x - this.axis.from) / (this.axis.to - this.axis.from) * this.width;
  }

  valueAt(pixel) {
    return this.axis.from + (pixel - MARGIN.left) / this.width * (this.axis.to - this.axis.from);
  }

  // For each column of pixels: the lowest and highest value, or -1 where there is none.
  ranges(curve) {
    const xs = this.columns[this.axis.name], values = this.columns[curve.name];
    const lows = new Float64Array(this.width), highs = new Float64Array(this.width);
    let next = countUpTo(xs, this.axis.from - 1e-3);
    for (let column = 0; column < this.width; column++) {
      const start = this.valueAt(MARGIN.left + column), end = this.valueAt(MARGIN.left + column + 1);
      const isHeld = next > 0 && start - xs[next - 1] <= this.longestGap;
      let high = isHeld ? values[next - 1] : -1, low = high < 0 ? Infinity : high;
      for (; next < xs.length && xs[next] <= end + 1e-3; next++) {
        const value = values[next];
        if (value > high) high = value;
        if (value < low && value >= 0) low = value;
      }
      lows[column] = low;
      highs[column] = high;
    }
    return {lows, highs};
  }

  draw() {
    if (!this.canvas.isConnected) return;
    const pen = penFor(this.canvas, this.height);
    this.width = Math.max(this.canvas.clientWidth - MARGIN.left - MARGIN.right, 1);
    const ranges = this.curves.map(curve => this.ranges(curve));
    const peak = Math.max(...ranges.map(range => highest(range.highs)), this.leastTop, 1);
    const showsCeiling = this.ceiling > 0 && (this.isToScale || this.ceiling < 2 * peak);
    const top = 1.04 * Math.max(peak, showsCeiling ? this.ceiling : 0);
    const floor = this.height - MARGIN.bottom;
    const y = value => floor - value / top * (floor - MARGIN.top);
    this.drawGrid(pen, top, y);
    this.curves.forEach((curve, i) => this.drawCurve(pen, curve, ranges[i], y));
    if (showsCeiling) {
      const level = y(this.ceiling);
      this.dash(pen, "bad", MARGIN.left, level, MARGIN.left + this.width, level);
      pen.textAlign = "left";
      pen.fillText(`${this.ceilingLabel} ${bytes(this.ceiling)}`, MARGIN.left + 6, level + 14);
    }
    this.drawFlags(pen, floor);
  }

  drawGrid(pen, top, y) {
    const least = Math.max(top / (this.height / 42), 1);
    const step = this.unit ? roundStep(least) : 2 ** Math.ceil(Math.log2(least));
    pen.textAlign = "right";
    for (let value = 0; value <= top; value += step) {
      pen.fillStyle = colour("rule");
      pen.fillRect(MARGIN.left, Math.round(y(value)), this.width, 1);
      pen.fillStyle = colour("soft");
      pen.fillText(this.word(value).replace(/\.00 |(\.\d)0 /, "$1 "), MARGIN.left - 8, y(value) + 4);
    }
    const {axis} = this, stride = axis.step(this.width / 110);
    pen.textAlign = "center";
    for (let i = 0, x; i < 40 && (x = (Math.ceil(axis.from / stride) + i) * stride) <= axis.to; i++) {
      const label = axis.label(x, stride), half = pen.measureText(label).width / 2;
      pen.fillRect(Math.round(this.pixelOf(x)), y(0), 1, 4);
      if (this.pixelOf(x) + half < this.canvas.clientWidth) {
        pen.fillText(label, this.pixelOf(x), this.height - 4);
      }
    }
  }

  drawCurve(pen, curve, {lows, highs}, y) {
    const eachColumn = (style, alpha, paint) => {
      pen.fillStyle = colour(style);
      pen.globalAlpha = alpha;
      highs.forEach((high, i) => high >= 0 && paint(MARGIN.left + i, y(high), y(lows[i]), i));
    };
    const area = (x, high) => pen.fillRect(x, high, 1, y(0) - high);
    eachColumn("card", 0.75, area);
    eachColumn(curve.colour, 0.2, area);
    eachColumn(curve.colour, 0.45, (x, high, low) => pen.fillRect(x, high, 1, low - high));
    eachColumn(curve.colour, 1, (x, high, low, i) => {
      const before = highs[i - 1] >= 0 ? y(highs[i - 1]) : high;
      pen.fillRect(x, Math.min(high, before) - 0.75, 1, Math.abs(high - before) + 1.5);
    });
  }

  dash(pen, style, fromX, fromY, toX, toY) {
    pen.strokeStyle = pen.fillStyle = colour(style);
    pen.setLineDash([4, 3]);
    pen.beginPath();
    pen.moveTo(fromX, fromY);
    pen.lineTo(toX, toY);
    pen.stroke();
  }

  // Failures claim room for their labels first. Flags too dense to tell apart are not drawn.
  drawFlags(pen, floor) {
    const {axis} = this, labels = [], taken = new Set();
    const shown = this.flags.filter(flag => flag[axis.name] >= axis.from && flag[axis.name] <= axis.to);
    pen.textAlign = "left";
    for (const flag of shown.sort((a, b) => b.is_failure - a.is_failure)) {
      const x = Math.round(this.pixelOf(flag[axis.name])) + 0.5;
      if (taken.has(x >> 3)) continue;
      taken.add(x >> 3);
      this.dash(pen, flag.is_failure ? "bad" : "soft", x, MARGIN.top - 4, x, floor);
      const text = flag.text.length > 28 ? `${flag.text.slice(0, 27)}\u2026` : flag.text;
      const width = pen.measureText(text).width;
      const left = Math.min(x - 2, MARGIN.left + this.width - width);
      if (labels.every(([from, to]) => left > to + 8 || left + width < from - 8)) {
        labels.push([left, left + width]);
        pen.fillText(text, left, MARGIN.top - 8);
      }
    }
  }

  describe(pixel) {
    const {axis} = this, xs = this.columns[axis.name], x = this.valueAt(pixel);
    const index = countUpTo(xs, x) - 1;
    if (index < 0 || x - xs[index] > this.longestGap) return "";
    const values = this.curves.map(({name, label}) => {
      const value = this.columns[name][index];
      return `${label}: ${value < 0 ? "unknown" : this.word(value)}`;
    });
    const near = this.flags.filter(flag => Math.abs(this.pixelOf(flag[axis.name]) - pixel) < 5);
    return [axis.label(x, Math.max((axis.to - axis.from) / this.width, 1)), ...values,
            ...near.slice(0, 4).map(flag => flag.text)].join("\n");
  }

  listen() {
    const {canvas, cursor, axis} = this;
    const pixelOf = event => Math.min(Math.max(event.offsetX, MARGIN.left), MARGIN.left + this.width);
    let start = null;
    canvas.onpointerdown = event => {
      start = pixelOf(event);
      if (event.isTrusted) canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
      const pixel = pixelOf(event);
      if (start !== null && event.shiftKey) {
        const shift = this.valueAt(start) - this.valueAt(pixel);
        axis.show(axis.from + shift, axis.to + shift);
        start = pixel;
      }
      cursor.hidden = false;
      cursor.style.left = `${Math.min(pixel, start ?? pixel)}px`;
      cursor.style.width = `${Math.abs(pixel - (start ?? pixel))}px`;
      showTip(event, this.describe(pixel));
    };
    canvas.onpointerup = event => {
      const ends = [start ?? pixelOf(event), pixelOf(event)].sort((a, b) => a - b);
      if (ends[1] - ends[0] > 4) {
        axis.show(this.valueAt(ends[0]), this.valueAt(ends[1]));
      } else if (!event.shiftKey) {
        this.pick?.(Math.max(countUpTo(this.columns[axis.name], this.valueAt(ends[0])) - 1, 0));
      }
      canvas.onpointerleave(event);
    };
    canvas.onpointerleave = event => {
      start = null;
      cursor.hidden = true;
      showTip(event, "");
    };
    canvas.ondblclick = () => axis.reset();
    canvas.addEventListener("wheel", event => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      axis.zoom(event.deltaY < 0 ? 0.8 : 1.25, this.valueAt(pixelOf(event)));
    }, {passive: false});
  }
}

// The segments at one moment, to one scale, running on from line to line like words.

const LINE = {height: 17, pitch: 20, gap: 3};

class SegmentMap {
  constructor() {
    this.canvas = element("canvas", {role: "img", ariaLabel: "Segments, blocks and holes"});
    this.element = box("canvas map", this.canvas);
    this.lines = 10;
    this.lit = null; // a holder whose blocks stand out
    this.canvas.onpointermove = event => showTip(event, this.describe(event));
    this.canvas.onpointerleave = event => showTip(event, "");
    drawings.push(this);
  }

  // `holders` has one for each block.
  show(moment, holders) {
    const {segments} = moment;
    let first = 0;
    this.blocks = moment.blocks;
    this.holders = holders;
    this.reserved = moment.reserved;
    this.segments = Array.from(segments.size, (size, i) =>
      ({size, stream: segments.stream[i], first, end: first += segments.blocks[i]}));
    this.segments.sort((a, b) => a.stream - b.stream || b.size - a.size);
    this.draw();
  }

  // Positions run along one long line, which is cut into lengths of the canvas's width.
  paint(pen, from, to) {
    for (let line = Math.floor(from / this.width); line * this.width < to; line++) {
      const start = Math.max(from - line * this.width, 0);
      const end = Math.min(to - line * this.width, this.width);
      pen.fillRect(start, line * LINE.pitch, end - start, LINE.height);
    }
  }

  draw() {
    if (!this.canvas.isConnected) return;
    this.width = Math.max(this.canvas.clientWidth, 1);
    const length = this.lines * this.width - 1;
    const gap = Math.min(LINE.gap, length / 3 / this.segments.length);
    this.scale = (length - gap * this.segments.length) / this.reserved;
    let position = 0;
    this.starts = this.segments.map(({size}) => {
      const start = position;
      position += size * this.scale + gap;
      return start;
    });
    const pen = penFor(this.canvas, this.segments.length ? this.lines * LINE.pitch : 0);
    const {offset, size} = this.blocks, styles = {hole: colour("hole"), card: colour("card")};
    this.segments.forEach((segment, i) => {
      const start = this.starts[i];
      pen.globalAlpha = 1;
      pen.fillStyle = styles.hole;
      this.paint(pen, start, start + segment.size * this.scale);
      for (let block = segment.first; block < segment.end;) {
        // Neighbours too thin to tell apart are painted as one.
        const holder = this.holders[block], from = offset[block];
        let to = from + size[block++];
        while (block < segment.end && offset[block] === to && this.holders[block] === holder &&
               size[block] * this.scale < 4) {
          to += size[block++];
        }
        pen.fillStyle = styles[holder.colour] ??= colour(holder.colour);
        pen.globalAlpha = this.lit && this.lit !== holder ? 0.2 : 1;
        const width = (to - from) * this.scale, left = start + from * this.scale;
        this.paint(pen, left, left + (width > 4 ? width - 0.6 : width));
      }
    });
  }

  describe(event) {
    const position = Math.floor(event.offsetY / LINE.pitch) * this.width + event.offsetX;
    const index = countUpTo(this.starts, position) - 1, segment = this.segments[index];
    const at = (position - this.starts[index]) / this.scale;
    if (!segment || at > segment.size) return "";
    const {offset, size, requested} = this.blocks;
    const next = segment.first + countUpTo(offset.subarray(segment.first, segment.end), at);
    const end = next > segment.first ? offset[next - 1] + size[next - 1] : 0;
    const what = at < end
      ? `${bytes(requested[next - 1])}: ${this.holders[next - 1].label}`
      : `A hole of ${bytes((next < segment.end ? offset[next] : segment.size) - end)}`;
    const stream = segment.stream ? `stream ${segment.stream}` : "the default stream";
    return `${what}\nin a segment of ${bytes(segment.size)} on ${stream}`;
  }
}

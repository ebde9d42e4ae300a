// Lays out the segments and blocks at any event, as layout.c does for the moments that it knows.

const BLOCK_UNIT = 512;

// Fixed segments come and go whole. Pages are counted by their edges, and make runs.
function segmentsAfter(changes, event) {
  const fixed = new Map(), edges = new Map();
  const cross = (address, change, stream) => {
    const edge = edges.get(address) ?? {change: 0, stream};
    edges.set(address, {change: edge.change + change, stream: change > 0 ? stream : edge.stream});
  };
  for (let i = 0; i < changes.event.length && changes.event[i] <= event; i++) {
    const address = changes.address[i], size = changes.size[i], stream = changes.stream[i];
    if (changes.is_pages[i]) {
      cross(address, Math.sign(size), stream);
      cross(address + Math.abs(size), -Math.sign(size), stream);
    } else if (size > 0) {
      fixed.set(address, {address, size, stream});
    } else {
      fixed.delete(address);
    }
  }
  const segments = [...fixed.values()];
  let cover = 0, run = null;
  for (const [address, {change, stream}] of [...edges].sort((a, b) => a[0] - b[0])) {
    if (cover <= 0) run = {address, stream};
    cover += change;
    if (cover <= 0 && address > run.address) segments.push({...run, size: address - run.address});
  }
  return segments.sort((a, b) => a.address - b.address);
}

// The steps that allocated what is live, in address order.
function liveAfter(steps, event) {
  const bySlot = [];
  for (let i = 0; i < event; i++) bySlot[steps.slot[i]] = i;
  return bySlot.filter(i => steps.size[i] > 0).sort((a, b) => steps.address[a] - steps.address[b]);
}

function momentAt(steps, changes, event) {
  const segments = segmentsAfter(changes, event), live = liveAfter(steps, event);
  const blocks = {offset: [], size: [], requested: [], origin: []};
  const moment = {title: "Where you clicked", event, reserved: 0, allocated: 0, largest_hole: 0};
  const counts = [];
  let next = 0;
  for (const {address, size} of segments) {
    const first = blocks.size.length;
    let freeFrom = 0;
    for (; next < live.length && steps.address[live[next]] < address + size; next++) {
      const offset = steps.address[live[next]] - address, requested = steps.size[live[next]];
      if (offset < freeFrom || offset + requested > size) continue;
      const limit = Math.min((steps.address[live[next + 1]] ?? Infinity) - address, size);
      const rounded = Math.min(Math.ceil(requested / BLOCK_UNIT) * BLOCK_UNIT,
                               Math.max(limit - offset, requested));
      blocks.offset.push(offset);
      blocks.size.push(rounded);
      blocks.requested.push(requested);
      blocks.origin.push(steps.origin[live[next]]);
      moment.largest_hole = Math.max(moment.largest_hole, offset - freeFrom);
      moment.allocated += requested;
      freeFrom = offset + rounded;
    }
    counts.push(blocks.size.length - first);
    moment.largest_hole = Math.max(moment.largest_hole, size - freeFrom);
    moment.reserved += size;
  }
  return {...moment, blocks: {...blocks, offset: Float64Array.from(blocks.offset)},
          segments: {size: segments.map(each => each.size),
                     stream: segments.map(each => each.stream), blocks: counts}};
}

// The page for a recording.

const COLOURED_HOLDERS = 7, LISTED_HOLDERS = 15;

function pasteLine(line) {
  const code = element("code", {}, line);
  return box("paste bar", code, element("button", {onclick() {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(line);
  }}, "Copy"));
}

function recordingVerdict(data) {
  const {tuning} = data, [first] = data.moments;
  const advice = tuning ? [element("p", {}, "By simulation: ", element("b", {}, tuning.verdict)),
                           tuning.line && pasteLine(tuning.line)] : [];
  const isChecked = data.check && data.check.match !== "unchecked" && (tuning || data.replayed);
  if (isChecked) advice.unshift(element("p", {className: "soft"}, data.check.text));
  return verdict(data, advice, [
    figure("Peak allocated", bytes(data.peak_allocated)),
    figure("Peak reserved", bytes(data.peak_reserved)),
    data.room > 0 && figure("Room on the device", bytes(data.room)),
    first.request > 0 && figure("Failed request", bytes(first.request)),
    first.request > 0 && figure("Largest hole", bytes(first.largest_hole)),
    figure("Events", count(data.events))]);
}

function curvesSection(data, showEvent, leastTop = 1) {
  const columns = unpackAll(data.curves), axis = new Axis();
  const scales = [
    {title: "Time", name: "time", label: duration, second: 1e6},
    {title: "Events", name: "event", label: count},
  ].map(scale => ({...scale, first: columns[scale.name][0], last: columns[scale.name].at(-1)}))
    .filter(scale => scale.name === "event" || scale.last > 0);
  const curves = [{name: "reserved", label: "Reserved", colour: "reserved"},
                  {name: "allocated", label: "Allocated", colour: "allocated"}];
  axis.use(scales[0]);
  const pick = showEvent && (index => {
    const event = columns.event[index];
    chart.flags = [...data.flags, {event, time: columns.time[index], text: "map", is_failure: false}];
    chart.draw();
    showEvent(event);
  });
  const chart = new Chart(axis, columns, curves, {
    height: 250, flags: data.flags, ceiling: data.room, ceilingLabel: "room", leastTop, pick});
  return section(
    box("bar", heading(scales.length > 1 ? "Memory over time" : "Memory, event by event"),
        chart.keys(), choices(scales.map(scale => scale.title), i => axis.use(scales[i])),
        axis.buttons()),
    chart.element,
    soft(showEvent && "Click for the map of that moment. ", ZOOM_HINT,
         data.thinned && " Points are thinned, with highs and lows kept.",
         data.flags_left_out > 0 && ` ${counted(data.flags_left_out, "later marker")} left out.`));
}

function frameText({name, file, line}) {
  const place = file.split("/").slice(-2).join("/") + (line ? `:${line}` : "");
  const shortName = name.length > 90 ? `${name.slice(0, 89)}\u2026` : name;
  return place && place !== "??" ? `${shortName}  ${place}`.trim() : shortName;
}

// The ways to group blocks that the recording has data for.
function groupings(origins) {
  const all = Object.values(origins);
  return [
    all.some(origin => origin.tag) && {title: "Tag", label: origin => origin?.tag || "no tag"},
    all.some(origin => origin.frames.length) && {
      title: "Call site",
      label: origin => origin?.frames.length ? frameText(origin.frames[0]) : "no call stack"},
    {title: "Size", bySize: true, label: (origin, size) => `blocks of ${bytes(size)}`},
  ].filter(Boolean);
}

function groupBlocks({requested, origin}, origins, grouping) {
  const byLabel = new Map(), byCause = new Map();
  const ofBlock = Array.from(requested, (size, i) => {
    const cause = grouping.bySize ? size : origin[i];
    if (!byCause.has(cause)) {
      const label = grouping.label(origins[origin[i]], size);
      if (!byLabel.has(label)) byLabel.set(label, {label, bytes: 0, blocks: 0, largest: 0});
      byCause.set(cause, byLabel.get(label));
    }
    const holder = byCause.get(cause);
    holder.bytes += size;
    holder.blocks++;
    if (size > holder.largest) Object.assign(holder, {largest: size, origin: origins[origin[i]]});
    return holder;
  });
  const ranked = [...byLabel.values()].sort((a, b) => b.bytes - a.bytes);
  ranked.forEach((holder, i) => { holder.colour = i < COLOURED_HOLDERS ? `holder${i}` : "others"; });
  return {ofBlock, ranked};
}

function holderRow(holder, total, map) {
  const light = lit => () => Object.assign(map, {lit}).draw();
  const name = [swatch(holder.colour), element("code", {}, holder.label)];
  const stack = holder.origin?.frames.map(frameText).join("\n");
  const percent = 100 * holder.bytes / total;
  const share = element("span", {className: "share"},
    element("i", {style: `width: ${percent}%; background: var(--${holder.colour})`}));
  return row({onpointerenter: light(holder), onpointerleave: light(null)},
    stack ? element("details", {title: "The stack of its largest block"},
                    element("summary", {}, name), box("soft code", stack)) : name,
    count(holder.blocks), bytes(holder.bytes), share, `${percent.toFixed(1)}%`);
}

function holdersTable(ranked, total, title, map) {
  const rest = ranked.slice(LISTED_HOLDERS);
  const sum = field => rest.reduce((all, holder) => all + holder[field], 0);
  const others = {label: `${count(rest.length)} more`, colour: "others",
                  bytes: sum("bytes"), blocks: sum("blocks")};
  const rows = ranked.slice(0, LISTED_HOLDERS).concat(rest.length ? [others] : []);
  return table([title, "Blocks", "Held", "", "Share"], rows.map(each => holderRow(each, total, map)));
}

function momentSections(data) {
  const map = new SegmentMap(), summary = soft(), when = soft(), list = box("");
  const ways = groupings(data.origins);
  const moments = data.moments.map(moment =>
    ({...moment, segments: unpackAll(moment.segments), blocks: unpackAll(moment.blocks)}));
  let moment = moments[0], grouping = ways[0];
  const update = () => {
    const {ofBlock, ranked} = groupBlocks(moment.blocks, data.origins, grouping);
    const idle = moment.reserved - moment.allocated;
    summary.textContent = `Event ${count(moment.event)}: ${bytes(moment.reserved)} in ` +
      `${counted(moment.segments.size.length, "segment")}, of which ${bytes(idle)} is unused. ` +
      `The largest hole is ${bytes(moment.largest_hole)}.`;
    when.textContent = moment.title;
    list.replaceChildren(ranked.length ? holdersTable(ranked, moment.allocated, grouping.title, map)
                                       : element("p", {}, "Nothing is allocated."));
    map.lit = null;
    map.show(moment, ofBlock);
  };
  update();
  const scales = [1, 4, 16];
  const buttons = choices(moments.map(each => each.title), i => { moment = moments[i]; update(); });
  let history = null;
  const showEvent = data.steps && (event => {
    history ??= [data.steps, data.segment_changes].map(unpackAll);
    moment = momentAt(...history, event);
    for (const button of buttons.children) button.setAttribute("aria-pressed", false);
    update();
  });
  const sections = [
    section(
      box("bar", heading("Segments and holes"), key("holder0", "Live, by holder"), key("hole", "Hole"),
          buttons,
          choices(scales.map(scale => `${scale}\u00d7`),
                  i => Object.assign(map, {lines: 10 * scales[i]}).draw())),
      map.element, summary),
    section(
      box("bar", heading("Biggest holders"), when,
          choices(ways.map(way => way.title), i => { grouping = ways[i]; update(); })),
      list)];
  return {sections, showEvent};
}

function poolsSection({pools, pool_count, moments}) {
  const rows = pools.map(each => row({},
    [element("code", {}, each.name || `pool ${each.pool}`), each.state && soft(` ${each.state}`)],
    bytes(each.allocated), bytes(each.peak_allocated), bytes(each.graph_held),
    each.limit < 0 ? "none" : bytes(each.limit)));
  return section(
    box("bar", heading("Pools"), soft(moments[0].request > 0 ? "At the failure" : "At the end",
        pool_count > pools.length && `; the largest ${pools.length} of ${count(pool_count)}`)),
    table(["Pool", "Allocated", "Peak allocated", "Held\u00a0by\u00a0graphs", "Limit"], rows));
}

function tuningSection({tuning}) {
  const hasDevice = tuning.capacity_bytes !== null;
  const rows = tuning.ranking.map(each => row({},
    [element("code", {}, each.conf || "the defaults"), each.estimate && soft(" estimate"),
     each.as_recorded && soft(" as recorded")],
    hasDevice && (!each.fits ? "no" : !each.fits_twice ? "once" : each.marginal ? "barely" : "yes"),
    each.min_capacity_bytes ? bytes(each.min_capacity_bytes) : "none", bytes(each.peak_reserved_bytes),
    count(each.driver_allocs + each.driver_frees), `${count(each.modelled_driver_ms)} ms`,
    count(each.host_waits)));
  return section(
    box("bar", heading(`The best of ${tuning.candidates_tried} settings`),
        soft(`for ${tuning.for === "pytorch" ? "PyTorch" : "vramkeep"}, on a simulated device`)),
    table(["Settings", hasDevice && "Fits", "Smallest device", "Peak reserved", "Driver calls",
           "Modelled cost", "Host waits"], rows));
}

function sourceBadge(data) {
  return data.replayed ? badge("segments from a simulated replay")
                       : data.simulated && badge("simulated device");
}

function recordingPage(data) {
  const {sections, showEvent} = momentSections(data);
  return [
    header(data, soft(`${data.writer}, device ${data.device}`), sourceBadge(data)),
    recordingVerdict(data), curvesSection(data, showEvent), ...sections,
    data.pools.length > 0 && poolsSection(data), data.tuning && tuningSection(data),
    footer(data, "Allocated counts the bytes that the program asked for. " +
                 `Settings: ${data.settings || "the defaults"}.`)];
}

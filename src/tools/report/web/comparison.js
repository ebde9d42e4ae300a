// The page for two recordings, and what changed from the first to the second.

const LISTED_CHANGES = 20;

function change(before, after, word) {
  return after === before ? "the same"
                          : `${after > before ? "+" : "\u2212"}${word(Math.abs(after - before))}`;
}

const peakOfRun = run => run.moments.find(moment => moment.title === "At the peak");
const comparedRow = (label, [before, after], word) =>
  row({}, label, word(before), word(after), change(before, after, word));

function comparisonVerdict(data, runs) {
  const [before, after] = runs, growth = after.peak_reserved - before.peak_reserved;
  const [tone, headline] =
    after.failures && before.failures ? ["bad", "Both runs ran out of memory"] :
    after.failures ? ["bad", "Only the second run ran out of memory"] :
    before.failures ? ["good", "The second run no longer runs out of memory"] :
    growth > 0 ? ["fair", `The second run reserves ${bytes(growth)} more`] :
    growth < 0 ? ["good", `The second run reserves ${bytes(-growth)} less`] :
    ["good", "Both runs reserve the same"];
  const settings = runs.map(run => run.settings || "the defaults");
  const story = settings[0] === settings[1] ? `Both ran with ${settings[0]}.`
    : `The first ran with ${settings[0]}, and the second with ${settings[1]}.`;
  const rows = [
    ["Peak allocated", run => run.peak_allocated, bytes],
    ["Peak reserved", run => run.peak_reserved, bytes],
    ["Unused at the peak of allocated", run => peakOfRun(run).reserved - peakOfRun(run).allocated, bytes],
    ["Allocated at the end", run => run.moments.at(-1).allocated, bytes],
    ["Flushes to make room", run => run.flushes, count],
    ["Failed requests", run => run.failures, count],
    ["Events", run => run.events, count],
  ].map(([label, figureOf, word]) => comparedRow(label, runs.map(figureOf), word));
  return verdict({warnings: data.warnings, tone, headline, story},
                 [table(["", "First", "Second", "Change"], rows)], []);
}

// Holders go by their labels, so only the ways that both runs have can be compared.
function changesSection(runs) {
  const [first, second] = runs.map(run => groupings(run.origins));
  const ways = first.filter(way => second.some(other => other.title === way.title));
  const blocks = runs.map(run => unpackAll(peakOfRun(run).blocks)), list = box("");
  const show = way => {
    const held = new Map();
    runs.forEach((run, i) => groupBlocks(blocks[i], run.origins, way).ranked.forEach(holder => {
      if (!held.has(holder.label)) held.set(holder.label, [0, 0]);
      held.get(holder.label)[i] = holder.bytes;
    }));
    const size = ([, [before, after]]) => Math.abs(after - before);
    const rows = [...held].filter(size).sort((a, b) => size(b) - size(a)).slice(0, LISTED_CHANGES)
      .map(([label, both]) => comparedRow(element("code", {}, label), both, bytes));
    list.replaceChildren(rows.length ? table([way.title, "First", "Second", "Change"], rows)
                                     : element("p", {}, "Each holds the same in both runs."));
  };
  show(ways[0]);
  return section(box("bar", heading("Holders that changed most"), soft("at each run's peak"),
                     choices(ways.map(way => way.title), i => show(ways[i]))), list);
}

function comparisonPage(data) {
  const runs = [data, data.second], top = Math.max(...runs.map(run => run.peak_reserved));
  const columns = runs.map((run, i) => {
    const {sections, showEvent} = momentSections(run);
    return box("", section(box("bar", heading(`${i ? "Second" : "First"}: ${run.file}`), sourceBadge(run)),
                           element("p", {}, `${run.headline}.`)),
               curvesSection(run, showEvent, top), sections);
  });
  return [header(data, soft("against"), element("code", {}, data.second.file)),
          comparisonVerdict(data, runs), changesSection(runs), box("pair", columns),
          footer(data, "Allocated counts the bytes that the program asked for.")];
}

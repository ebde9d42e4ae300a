// The page for a log of vramkeep top.

const MEMORY_CURVES = [
  {name: "used_bytes", label: "Used (driver)", colour: "used"},
  {name: "reserved_bytes", label: "Reserved", colour: "reserved"},
  {name: "allocated_bytes", label: "Allocated", colour: "allocated"}];
const SENSOR_CURVES = [
  {name: "utilization_percent", label: "Utilisation", colour: "holder1", unit: "%"},
  {name: "temperature_c", label: "Temperature", colour: "holder3", unit: "\u00b0C"},
  {name: "power_watts", label: "Power", colour: "holder2", unit: "W"}];

function clockTime(milliseconds, step) {
  const text = new Date(milliseconds).toISOString().replace("T", " ");
  return step >= 3600e3 ? text.slice(5, 16) : text.slice(11, step >= 1000 ? 19 : 23);
}

// A pause several times the usual is a gap in the log. Thinning makes pauses uneven.
function longestGapIn(times, isThinned) {
  const pauses = times.slice(1).map((time, i) => time - times[i]).sort();
  return pauses.length ? 3 * pauses[Math.floor((pauses.length - 1) * (isThinned ? 0.99 : 0.5))] : 1000;
}

function subjectTitle({is_process, pid, device, simulated}) {
  const gpu = `GPU ${device || "?"}${/^true$/i.test(simulated) ? " (simulated)" : ""}`;
  return is_process ? `Process ${pid} on ${gpu}` : gpu;
}

function subjectSection(subject, axis, isThinned) {
  const {columns} = subject, isKnown = curve => highest(columns[curve.name]) >= 0;
  const flags = [];
  for (let i = 1; i < columns.ooms.length && flags.length < 1000; i++) {
    if (columns.ooms[i - 1] >= 0 && columns.ooms[i] > columns.ooms[i - 1]) {
      flags.push({time: columns.time[i], is_failure: true, text: "out of memory"});
    }
  }
  const longestGap = longestGapIn(columns.time, isThinned);
  const memory = new Chart(axis, columns, MEMORY_CURVES.filter(isKnown), {
    height: subject.is_process ? 150 : 200, flags, longestGap,
    ceiling: highest(columns.total_bytes), ceilingLabel: "total", isToScale: true});
  const sensors = (subject.is_process ? [] : SENSOR_CURVES.filter(isKnown)).map(curve => {
    const chart = new Chart(axis, columns, [curve], {height: 110, unit: curve.unit, longestGap});
    return box("", chart.keys(), chart.element);
  });
  const about = subject.is_process ? [subject.user, subject.command] : [subject.name, subject.uuid];
  return section(
    box("bar", heading(subjectTitle(subject)),
        subject.marks && badge(`last seen: ${subject.marks}`), memory.keys(), axis.buttons()),
    box("soft code", about.filter(Boolean).join("  ")), memory.element, box("trio", sensors));
}

function logVerdict(data, subjects, first, last) {
  const processes = subjects.filter(subject => subject.is_process);
  const peakOf = ({columns}) => Math.max(...MEMORY_CURVES.map(({name}) => highest(columns[name])), 0);
  const fullness = gpu => peakOf(gpu) / highest(gpu.columns.total_bytes);
  const gpus = subjects.filter(subject => !subject.is_process);
  const [fullest] = gpus.filter(gpu => highest(gpu.columns.total_bytes) > 0)
    .sort((a, b) => fullness(b) - fullness(a));
  const failed = processes.find(process => highest(process.columns.ooms) > 0);
  const growing = processes.find(process => /\bgrowing\b/.test(process.marks));
  const [tone, headline] =
    failed ? ["bad", `${subjectTitle(failed)} ran out of memory`] :
    fullest && fullness(fullest) > 0.95 ? ["fair", `${subjectTitle(fullest)} was nearly full`] :
    growing ? ["fair", `${subjectTitle(growing)} keeps growing`] :
    ["good", "The log shows no shortage of memory"];
  const date = time => new Date(time).toISOString().slice(0, 19).replace("T", " ");
  const story = `It runs from ${date(first)} to ${date(last)} UTC.` +
    (processes.length ? ` ${subjectTitle(processes[0])} held the most, ${bytes(peakOf(processes[0]))}.` : "");
  return verdict({...data, tone, headline, story}, [], [
    figure("GPUs", count(gpus.length)),
    figure("Processes shown", count(new Set(processes.map(process => process.pid)).size)),
    fullest && figure(`Peak on ${subjectTitle(fullest)}`,
                      `${bytes(peakOf(fullest))} (${count(100 * fullness(fullest))}%)`)]);
}

function logPage(data) {
  const subjects = data.subjects.map(subject => ({...subject, columns: unpackAll(subject.curves)}));
  const first = Math.min(...subjects.map(({columns}) => columns.time[0]));
  const last = Math.max(...subjects.map(({columns}) => columns.time.at(-1)));
  const axis = new Axis();
  axis.use({name: "time", label: clockTime, second: 1000, first, last});
  return [
    header(data, soft("a log of vramkeep top")), logVerdict(data, subjects, first, last),
    ...subjects.map(subject => subjectSection(subject, axis, data.thinned)),
    footer(data, `Times are UTC. ${ZOOM_HINT}` +
                 (data.thinned ? " Points are thinned, with highs and lows kept." : "") +
                 (data.left_out ? ` The ${count(data.left_out)} smallest are left out.` : ""))];
}

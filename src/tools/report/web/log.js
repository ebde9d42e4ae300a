// The page for a log of vramkeep top or nvidia-smi.

const MEMORY_CURVES = [
  {name: "used_bytes", label: "Used (driver)", colour: "used"},
  {name: "reserved_bytes", label: "Reserved", colour: "reserved"},
  {name: "peak_between", label: "New peak between samples", colour: "holder3"},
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

// The log has the peak so far, so a peak that rose was reached since the sample before.
function peaksBetween({peak_allocated_bytes: peaks, allocated_bytes: allocated}) {
  return peaks.map((peak, i) =>
    peak >= 0 && peaks[i + 1] > Math.max(peak, allocated[i + 1]) ? peaks[i + 1] : -1);
}

// What can still be had before its GPU is full, by the last samples. It is NaN if unknown.
function roomLeftFor(subject, subjects) {
  const last = ({columns}, name) => columns[name].findLast(value => value >= 0) ?? NaN;
  const gpu = subjects.find(each => !each.is_process && each.uuid === subject.uuid &&
                                    each.device === subject.device);
  const cached = last(subject, "reserved_bytes") - last(subject, "allocated_bytes") || 0;
  return gpu ? Math.max(last(gpu, "total_bytes") - last(gpu, "used_bytes"), 0) + cached : NaN;
}

function climbStory(subject, subjects, lacksTimes) {
  const rate = subject.climb_rate, left = roomLeftFor(subject, subjects) / rate;
  const pace = lacksTimes ? `${bytes(rate)} a sample` : `${bytes(rate * 3600e3)} an hour`;
  const until = lacksTimes ? counted(Math.round(left), "sample") : roughSpan(left / 1000);
  return ` ${subjectTitle(subject)} grows by ${pace}.` +
    (left >= 0 ? ` At that rate the GPU is full about ${until} after the log ends.` : "");
}

function subjectTitle({is_process, pid, device, simulated}) {
  const gpu = `${`GPU ${device}`.trim()}${/^true$/i.test(simulated) ? " (simulated)" : ""}`;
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
  const memoryCurves = MEMORY_CURVES.filter(isKnown);
  const memory = memoryCurves.length > 0 && new Chart(axis, columns, memoryCurves, {
    height: subject.is_process ? 150 : 200, flags, longestGap,
    ceiling: highest(columns.total_bytes), ceilingLabel: "total", isToScale: true});
  const sensors = (subject.is_process ? [] : SENSOR_CURVES.filter(isKnown)).map(curve => {
    const chart = new Chart(axis, columns, [curve], {height: 110, unit: curve.unit, longestGap});
    return box("", chart.keys(), chart.element);
  });
  const about = subject.is_process ? [subject.user, subject.command] : [subject.name, subject.uuid];
  return section(
    box("bar", heading(subjectTitle(subject)),
        subject.marks && badge(`last seen: ${subject.marks}`), memory && memory.keys(),
        axis.buttons()),
    box("soft code", about.filter(Boolean).join("  ")), memory && memory.element, box("trio", sensors));
}

const zoneOf = data => data.from_smi ? "local time" : "UTC";

function logVerdict(data, subjects, first, last) {
  const processes = subjects.filter(subject => subject.is_process);
  const peakOf = ({columns}) => Math.max(...MEMORY_CURVES.map(({name}) => highest(columns[name])), 0);
  const fullness = gpu => peakOf(gpu) / highest(gpu.columns.total_bytes);
  const gpus = subjects.filter(subject => !subject.is_process);
  const [fullest] = gpus.filter(gpu => highest(gpu.columns.total_bytes) > 0)
    .sort((a, b) => fullness(b) - fullness(a));
  const failed = processes.find(process => highest(process.columns.ooms) > 0);
  const climbing = [...processes, ...gpus].find(subject => subject.climb_rate > 0);
  const growing = climbing || processes.find(process => /\bgrowing\b/.test(process.marks));
  const knowsRoom = fullest || processes.some(process => highest(process.columns.ooms) >= 0);
  const [tone, headline] =
    failed ? ["bad", `${subjectTitle(failed)} ran out of memory`] :
    fullest && fullness(fullest) > 0.95 ? ["fair", `${subjectTitle(fullest)} was nearly full`] :
    growing ? ["fair", `${subjectTitle(growing)} keeps growing`] :
    knowsRoom ? ["good", "The log shows no shortage of memory"] :
    ["fair", "The log does not say how much memory the GPU has"];
  const date = time => new Date(time).toISOString().slice(data.lacks_dates ? 11 : 0, 19).replace("T", " ");
  const story = (data.lacks_times ? `It has ${counted(last + 1, "sample")}, with no times.`
                                  : `It runs from ${date(first)} to ${date(last)} ${zoneOf(data)}.`) +
    (processes.length ? ` ${subjectTitle(processes[0])} held the most, ${bytes(peakOf(processes[0]))}.` : "") +
    (climbing ? climbStory(climbing, subjects, data.lacks_times) : "");
  return verdict({...data, tone, headline, story}, [], [
    figure("GPUs", count(gpus.length)),
    figure("Processes shown", count(new Set(processes.map(process => process.pid)).size)),
    fullest && figure(`Peak on ${subjectTitle(fullest)}`,
                      `${bytes(peakOf(fullest))} (${count(100 * fullness(fullest))}%)`)]);
}

function logPage(data) {
  const subjects = data.subjects.map(subject => ({...subject, columns: unpackAll(subject.curves)}));
  subjects.forEach(({columns}) => { columns.peak_between = peaksBetween(columns); });
  const first = Math.min(...subjects.map(({columns}) => columns.time[0]));
  const last = Math.max(...subjects.map(({columns}) => columns.time.at(-1)));
  const axis = new Axis();
  axis.use({name: "time", first, last,
            ...data.lacks_times ? {label: count} : {label: clockTime, second: 1000}});
  return [
    header(data, soft(`a log of ${data.from_smi ? "nvidia-smi" : "vramkeep top"}`)),
    logVerdict(data, subjects, first, last),
    ...subjects.map(subject => subjectSection(subject, axis, data.thinned)),
    footer(data, (data.lacks_times ? "The axis counts samples. " : `Times are in ${zoneOf(data)}. `) + ZOOM_HINT +
                 (data.thinned ? " Points are thinned, with highs and lows kept." : "") +
                 (data.left_out ? ` The ${count(data.left_out)} smallest are left out.` : ""))];
}

// The model is the command's own layout of the peak and the end. Then it clicks on the curves.
{
  const data = JSON.parse(document.getElementById("data").textContent);
  const [steps, changes] = [data.steps, data.segment_changes].map(unpackAll);
  const spelled = ({segments, blocks, reserved, allocated, largest_hole}) => JSON.stringify(
    [reserved, allocated, largest_hole, ...Object.values(segments), ...Object.values(blocks)]
      .map(each => each.length === undefined ? each : [...each]));
  const agreeing = data.moments.slice(-2).filter(moment =>
    spelled({...moment, segments: unpackAll(moment.segments), blocks: unpackAll(moment.blocks)}) ===
    spelled(momentAt(steps, changes, moment.event)));
  const [map, chart] = [SegmentMap, Chart].map(kind => drawings.find(each => each instanceof kind));
  const {left, top} = chart.canvas.getBoundingClientRect();
  for (const type of ["pointerdown", "pointerup"]) {
    chart.canvas.dispatchEvent(new PointerEvent(type, {clientX: left + chart.pixelOf(100.5), clientY: top + 50}));
  }
  document.title = JSON.stringify({agreeing: agreeing.length, summary: map.element.nextSibling.textContent});
}

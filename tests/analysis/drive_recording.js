// Uses the page of a recording as a person would, and leaves what it saw in the title.
{
  const [map, chart] = [SegmentMap, Chart].map(kind => drawings.find(each => each instanceof kind));
  const point = (canvas, type, x, y) => {
    const {left, top} = canvas.getBoundingClientRect();
    canvas.dispatchEvent(new PointerEvent(type, {clientX: left + x, clientY: top + y}));
    return document.getElementById("tip").textContent;
  };
  const press = label => [...document.querySelectorAll("button")].find(b => b.textContent === label).click();
  const pixels = new Uint32Array(
    map.canvas.getContext("2d").getImageData(0, 0, map.canvas.width, map.canvas.height).data.buffer);
  const painted = pixels.filter(pixel => pixel >>> 24 === 255), hole = painted.at(-1);
  const seen = {
    headline: document.querySelector("h1").textContent,
    tag_is_shown: document.querySelector("table").textContent.includes("<\/script><img src=x>"),
    curve_tip: point(chart.canvas, "pointermove", chart.pixelOf(2e6), 50),
    map_tip: point(map.canvas, "pointermove", 100, 190),
    hole_percent: Math.round(100 * painted.filter(pixel => pixel === hole).length / painted.length),
  };
  const before = chart.canvas.toDataURL(), ends = [0.5e6, 1.5e6].map(time => chart.pixelOf(time));
  point(chart.canvas, "pointerdown", ends[0], 50);
  point(chart.canvas, "pointerup", ends[1], 50);
  seen.zoomed_us = Math.round(chart.axis.to - chart.axis.from);
  seen.zoom_redraws = chart.canvas.toDataURL() !== before;
  press("All");
  seen.reset_us = chart.axis.to - chart.axis.from;
  press("Call site");
  seen.injected = document.querySelectorAll("img, table b").length;
  press("At the peak");
  seen.peak_summary = map.element.nextSibling.textContent;
  document.title = JSON.stringify(seen);
}

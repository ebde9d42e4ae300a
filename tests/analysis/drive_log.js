// Looks at the page of a monitor's log, and leaves what it saw in the title.
document.title = JSON.stringify({
  titles: [...document.querySelectorAll("h2")].map(title => title.textContent).join(),
  blank_charts: drawings.filter(chart => highest(chart.ranges(chart.curves[0]).highs) < 0).length,
  story: document.querySelector(".verdict p").textContent,
  highest_drawn: Math.max(...drawings.flatMap(chart => chart.curves.map(curve => highest(chart.ranges(curve).highs)))),
  tip: drawings.find(chart => chart.height === 150).describe(600),
});

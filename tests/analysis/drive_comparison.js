// Looks at the page of two recordings, and leaves what it saw in the title.
document.title = JSON.stringify({
  headline: document.querySelector("h1").textContent,
  first_change: [...document.querySelectorAll("table")[1].rows[1].cells].map(cell => cell.textContent).join("|"),
  maps: drawings.filter(each => each instanceof SegmentMap && each.segments.length > 0).length,
});

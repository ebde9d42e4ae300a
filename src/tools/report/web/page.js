// What all kinds of page share, and the start.

function header(data, ...more) {
  return element("header", {}, element("b", {}, "vramkeep"), element("code", {}, data.file), more);
}

function verdict({tone, headline, story, warnings}, advice, figures) {
  const cautions = warnings.map(warning => element("li", {}, `${warning}.`));
  return element("section", {className: `verdict ${tone}`},
    element("h1", {}, headline), element("p", {}, story), advice,
    cautions.length > 0 && element("ul", {className: "soft"}, cautions),
    figures.length > 0 && box("figures", figures));
}

function footer(data, text) {
  return element("footer", {}, `${text} Drawn by vramkeep ${data.version}.`);
}

function start() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const drawAll = () => drawings.forEach(drawing => drawing.draw());
  const pageOf = data.second ? comparisonPage : data.kind === "log" ? logPage : recordingPage;
  document.title = `${data.file}: vramkeep report`;
  document.getElementById("page")
    .replaceChildren(...pageOf(data).filter(Boolean));
  drawAll();
  addEventListener("resize", drawAll);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
}

start();

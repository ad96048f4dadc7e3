// Draws each figure of the page from the JSON beside it; see charts.py.
// These colours read on the light and on the dark page. The style sheet colours text and grids.
const PALETTE = ["#2f7fd1", "#d9722b", "#1f9e78", "#a666c9", "#c9506e", "#a08c1a", "#2aa1b8", "#8a7565"];
const GREY = "#7d8590";
const SHAPES = [["circle", "●"], ["square", "■"], ["triangle-up", "▲"], ["triangle-down", "▼"], ["star", "★"]];

const colour = (place) => (place === null ? GREY : PALETTE[place % PALETTE.length]);
const shape = (series) => (series.published ? ["diamond-open", "◇"] : SHAPES[series.shape % SHAPES.length]);
const middle = (value) => value?.mean ?? value;
const isBars = (chart) => chart.x.scale === "category";
// Plotly reads tags and entities in every label.
const asText = (text) => String(text).replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
const wrapped = (text, most) => (text.match(new RegExp(`\\S.{0,${most}}(?=\\s|$)|\\S{1,${most}}`, "g")) ?? []).map(asText).join("<br>");

function whiskers(values, color) {
  // Plotly would draw a null as an interval of no width.
  const reach = (end) => values.map((value) => Math.abs((value[end] ?? NaN) - value.mean));
  return { array: reach("high"), arrayminus: reach("low"), symmetric: false, color, thickness: 1.2, width: 3 };
}

function trace(chart, series, rows) {
  const color = colour(series.colour);
  const [xs, ys] = ["x", "y"].map((axis) => series.marks.map((mark) => mark[axis]));
  const hovertext = rows.map(([name, x, y], n) =>
    [name, `${chart.x.title}: ${x}`, `${chart.y.title}: ${y}`, series.marks[n].note].filter(Boolean).map((line) => wrapped(line, 40)).join("<br>"));
  const shared = { hovertext, hoverinfo: "text" };
  if (isBars(chart)) {
    const pattern = series.published ? { shape: "/", fgcolor: color, bgcolor: "rgba(0,0,0,0)" } : {};
    const marker = { color, pattern, line: { color, width: 1 } };
    return { ...shared, type: "bar", orientation: "h", x: ys.map(middle), y: xs.map((name) => wrapped(name, 20)), marker };
  }
  const symbol = series.marks.map((mark) => shape(series)[0] + (mark.hollow && !series.published ? "-open" : ""));
  return {
    ...shared,
    x: xs.map(middle),
    y: ys.map(middle),
    error_x: whiskers(xs, color),
    error_y: whiskers(ys, color),
    mode: series.published ? "markers+text" : "lines+markers",
    text: series.marks.map((mark) => asText(`  ${mark.note} published`)),
    textposition: "middle right",
    cliponaxis: false,
    line: { color, width: 1.5 },
    marker: { color, symbol, size: series.published ? 14 : 8, line: { color, width: 1.5 } },
  };
}

function axis(spec, values = []) {
  const levels = [...new Set(values)].sort((a, b) => a - b);
  const apart = (kept, level) => (level < kept.at(-1) * (levels.at(-1) / levels[0]) ** 0.08 ? kept : [...kept, level]);
  const counted = spec.scale === "log" && levels.length > 0 && levels.every(Number.isInteger);
  return {
    title: { text: asText(spec.title), standoff: 8 },
    type: spec.scale,
    rangemode: "tozero",
    // An interval from few repeats can reach below zero, where no speed lies.
    ...(spec.scale === "linear" && levels[0] >= 0 ? { autorangeoptions: { clipmin: 0 } } : {}),
    automargin: true,
    fixedrange: true,
    zeroline: false,
    showline: true,
    ...(spec.scale === "date" ? {} : { tickformat: ",~r" }),
    ...(counted ? { tickvals: levels.reduce(apart, []) } : { nticks: 7 }),
  };
}

function rule({ name, axis: along, at, colour: place }, _, all) {
  const across = along === "x" ? "y" : "x";
  // Curves rise to the right, but for a frontier, which is the chart with upright rules.
  const upright = all.some((one) => one.axis === "x");
  const end = upright ? { textposition: "end", xanchor: "right" } : { textposition: "start", xanchor: "left" };
  const text = asText(name) + "\u00a0".repeat(along === "x" ? 10 : 0);
  return {
    type: "line",
    [`${along}0`]: at, [`${along}1`]: at,
    [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1,
    line: { color: colour(place), width: 1.5, dash: "dot" },
    label: { text, font: { size: 10 }, padding: 2, yanchor: "bottom", ...end },
  };
}

// Plotly's own legend does not wrap, so a phone would cut the names.
function legend(chart) {
  const list = Object.assign(document.createElement("ul"), { className: "legend" });
  for (const series of chart.series) {
    const key = document.createElement("span");
    key.textContent = isBars(chart) ? (series.published ? "▨" : "■") : shape(series)[1];
    key.style.color = colour(series.colour);
    list.appendChild(document.createElement("li")).append(key, series.name);
  }
  return list;
}

async function draw(figure) {
  const { chart, rows } = JSON.parse(figure.querySelector("script").textContent);
  const xs = chart.series.flatMap((series) => series.marks.map((mark) => middle(mark.x)));
  const [width, height] = [Math.max(320, figure.clientWidth), isBars(chart) ? 70 + 40 * new Set(xs).size : 340];
  const categories = { type: "category", autorange: "reversed", automargin: true, fixedrange: true, ticklabelstandoff: 6 };
  const plot = Object.assign(document.createElement("div"), { className: "plot", role: "img", ariaLabel: `${chart.y.title} by ${chart.x.title}` });
  figure.querySelector("details").before(plot, legend(chart));
  await Plotly.newPlot(plot, chart.series.map((series) => trace(chart, series, rows.splice(0, series.marks.length))), {
    width, height,
    xaxis: isBars(chart) ? axis(chart.y) : axis(chart.x, xs),
    yaxis: isBars(chart) ? categories : axis(chart.y, chart.series.flatMap((series) => series.marks.map((mark) => middle(mark.y)))),
    shapes: chart.rules.map(rule),
    barmode: "stack",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { align: "left" },
    margin: { t: 14, r: 14, b: 44, l: 54 },
    font: { family: getComputedStyle(figure).fontFamily, size: 12 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
  }, { displayModeBar: false });
  // Printing changes the width and runs no script, so the picture must be able to scale.
  const scalable = () => plot.querySelectorAll(".main-svg").forEach((svg) => svg.setAttribute("viewBox", `0 0 ${plot.layout.width} ${height}`));
  scalable();
  addEventListener("resize", () => Plotly.relayout(plot, { width: Math.max(320, figure.clientWidth) }).then(scalable));
  figure.querySelector("details").open = false;
}

async function drawAll() {
  const packed = document.getElementById("plotly");
  if (packed) {
    const bytes = Uint8Array.from(atob(packed.textContent), (c) => c.charCodeAt(0));
    const source = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
    // The page's policy runs it only if it has the hash that the policy names.
    document.head.append(Object.assign(document.createElement("script"), { textContent: source }));
    for (const figure of document.querySelectorAll("figure")) await draw(figure);
  }
  document.body.dataset.drawn = "";
}

drawAll();

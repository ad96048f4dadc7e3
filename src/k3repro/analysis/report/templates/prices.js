// Prices the rankings anew as the reader types. It must agree with analysis/cost/pricing.py.
const priceFields = [...document.querySelectorAll(".prices input")];

function written(value) {
  const digits = value ? Math.min(6, Math.max(1, 2 - Math.floor(Math.log10(Math.abs(value))))) : 0;
  return value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function withBounds([value, low, high, bound], change) {
  if (value === null) return "-";
  const show = (number) => (number === null ? "any" : written(change(number)));
  if (bound === "unknown") return `? ${show(value)}`;
  if (bound === "lower") return `≥ ${show(value)}` + (low === null ? "" : ` (${show(low)} or more)`);
  if (bound === "upper") return `≤ ${show(value)}` + (high === null ? "" : ` (${show(high)} or less)`);
  return low === null ? show(value) : `${show(value)} (${show(low)} to ${show(high)})`;
}

function reprice(ranking) {
  const rows = ranking.map((cost) => {
    const field = priceFields.find((one) => one.dataset.accelerator === cost.accelerator);
    const price = field.value === field.defaultValue ? cost.price : field.valueAsNumber;
    // Every figure is proportional, or inversely so, to the hourly price with its engineering.
    const rise = (price + cost.engineering) / (cost.price + cost.engineering);
    return { ...cost, price, rise, value: cost.perPrice[0] / rise };
  });
  const rival = rows.find((row) => row.breakEven[0] === null);
  rows.sort((a, b) => b.value - a.value);
  for (const { element, ...row } of rows) {
    const cell = (name) => element.querySelector(`[data-column*="${name}"]`);
    cell("/GPU-h").textContent = written(row.price);
    cell("per M tokens").textContent = withBounds(row.perMillion, (n) => n * row.rise);
    cell("break-even")?.replaceChildren(withBounds(row.breakEven, (n) => (n + row.engineering) * rival.rise - row.engineering));
    const bar = Object.assign(document.createElement("div"), { className: "bar" });
    bar.appendChild(document.createElement("div")).style.width = `${(100 * row.value) / rows[0].value}%`;
    cell("tok/s per").replaceChildren(withBounds(row.perPrice, (n) => n / row.rise), bar);
    element.parentElement.append(element);
  }
}

const rankings = [...document.querySelectorAll(".ranking")].map((ranking) => {
  const elements = ranking.querySelectorAll("tbody tr");
  return JSON.parse(ranking.querySelector("script").textContent).map((cost, n) => ({ ...cost, element: elements[n] }));
});

function repriceAll() {
  if (!priceFields.every((field) => field.validity.valid)) return;
  rankings.forEach(reprice);
  document.querySelector(".repriced").hidden = priceFields.every((field) => field.value === field.defaultValue);
}

if (priceFields.length) {
  document.querySelector(".prices").hidden = false;
  document.querySelector(".prices").addEventListener("input", repriceAll);
  repriceAll();
}

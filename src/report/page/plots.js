// Chart.js plots. Colours are read from the style sheet, so plots are rendered again when the theme changes.

const plots = new Set();
const getColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Renders the attached plots that have no chart yet, or all attached plots if `redrawAll` is true.
function renderPlots(redrawAll) {
  Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: getColour("faint") });
  Chart.defaults.borderColor = getColour("grid");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Object.assign(Chart.defaults.plugins.legend, { align: "start", onClick: () => {} });
  Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxWidth: 8, boxHeight: 8, padding: 14 });
  for (const plot of plots) {
    const isAttached = plot.canvas.isConnected;
    if (redrawAll || !isAttached) plot.chart = plot.chart?.destroy();
    if (isAttached) plot.chart ??= new Chart(plot.canvas, plot.createConfig());
    else plots.delete(plot);
  }
}

function createPlot(description, height, createConfig) {
  const canvas = createHtml("canvas", { role: "img", "aria-label": description });
  const plot = { canvas, createConfig, container: createHtml("div.plot", { style: `height: ${height}px` }, canvas) };
  plots.add(plot);
  return plot;
}

const isPlottable = (value) => value > 0 && Number.isFinite(value);

// Returns a logarithmic axis of whole decades that covers `values`, limited to the top `maxDecadeCount` decades.
function createLogAxis(values, formatLabel, maxDecadeCount) {
  const exponents = values.filter(isPlottable).map(Math.log10);
  const maxExponent = Math.floor(exponents.reduce((a, b) => Math.max(a, b), exponents[0] ?? 0) + 0.15) + 1;
  const minExponent = Math.max(
    Math.floor(exponents.reduce((a, b) => Math.min(a, b), maxExponent - 2)),
    maxExponent - maxDecadeCount,
  );
  const step = Math.ceil((maxExponent - minExponent) / 10);
  const ticks = [];
  for (let exponent = Math.ceil(minExponent / step) * step; exponent <= maxExponent; exponent += step)
    ticks.push({ value: Number(`1e${exponent}`) });
  return {
    type: "logarithmic",
    min: Number(`1e${minExponent}`),
    max: Number(`1e${maxExponent}`),
    afterBuildTicks: (axis) => (axis.ticks = ticks.map((tick) => ({ ...tick }))),
    ticks: { callback: (value) => formatLabel(value), autoSkip: false },
  };
}

// Adds a tick for non-finite values to `axis`, and returns its coordinate.
function addInfinityTick(axis) {
  const { afterBuildTicks, ticks } = axis;
  const infinityValue = axis.max * 10;
  axis.max = infinityValue * 2;
  axis.afterBuildTicks = (scale) => afterBuildTicks(scale).push({ value: infinityValue });
  axis.ticks = { ...ticks, callback: (value) => (value === infinityValue ? "not finite" : ticks.callback(value)) };
  return infinityValue;
}

function createDataset(label, data, colourName, radius, options = {}) {
  return {
    label,
    data,
    pointRadius: radius,
    backgroundColor: getColour(colourName),
    borderColor: getColour(colourName),
    borderWidth: 0,
    ...options,
  };
}

// Draws `text` right-aligned at `x`.
function drawLabel(chart, text, x, y, colourName) {
  Object.assign(chart.ctx, {
    fillStyle: getColour(colourName),
    textAlign: "right",
    font: `600 12px ${Chart.defaults.font.family}`,
  });
  Object.assign(chart.ctx, { strokeStyle: getColour("card"), lineWidth: 3, lineJoin: "round" });
  chart.ctx.strokeText(text, x, y);
  chart.ctx.fillText(text, x, y);
}

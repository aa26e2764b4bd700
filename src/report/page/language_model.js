// Plots of a language model's error by token position and by layer.

// Renders a line plot on a logarithmic axis. Each element of `series` is [label, points, colour, point radius].
function renderIndexedErrorPlot(description, xTitle, series) {
  const values = series.flatMap(([, points]) => points.map((point) => point.y));
  if (!values.some(isPlottable)) return null;
  const axis = createLogAxis(values, formatPercent, 12);
  const clampPoints = (points) => points.map(({ x, y }) => ({ x, y: Math.max(axis.min, Math.min(y, axis.max)) }));
  const createSeries = ([label, points, colour, radius]) =>
    createDataset(label, clampPoints(points), colour, radius, { showLine: colour !== "red", borderWidth: 1.4 });
  const plot = createPlot(description, 220, () => ({
    type: "scatter",
    data: { datasets: series.filter(([, points]) => points.length > 0).map(createSeries) },
    options: {
      scales: { x: { ticks: { precision: 0 }, title: { display: true, text: xTitle } }, y: axis },
      plugins: { tooltip: { callbacks: { label: ({ raw }) => `${xTitle} ${raw.x}: ${formatPercent(raw.y)}` } } },
    },
  }));
  return createHtml("div", createHtml("h4", description), plot.container);
}

function renderPositionPlot(report) {
  const points = report.logits.outputs
    .flatMap((index) => report.outputs[index].positions)
    .map((position, x) => ({ ...position, x, y: parseNumber(position.centred_error) }));
  const changedPoints = points.filter((point) => point.expected_token !== point.actual_token);
  return renderIndexedErrorPlot("Error of the logits by position", "position", [
    ["top token changed", changedPoints, "red", 4],
    ["error", points, "blue", points.length < 100 ? 2 : 0],
  ]);
}

function renderLayerPlot(profile) {
  const getLayerMaxima = (key) => {
    const maxima = new Map();
    for (const point of profile) {
      if (point.layer != null && point[key] != null)
        maxima.set(point.layer, Math.max(maxima.get(point.layer) ?? 0, parseNumber(point[key])));
    }
    return [...maxima].map(([x, y]) => ({ x, y })).sort((a, b) => a.x - b.x);
  };
  return renderIndexedErrorPlot("Maximum error by layer", "layer", [
    ["total error", getLayerMaxima("error"), "blue", 2],
    ["caused by one node", getLayerMaxima("caused"), "orange", 2],
    ["rounding error", getLayerMaxima("floor"), "floor", 0],
  ]);
}

function renderLanguageModelPlots(report) {
  const charts = report.logits ? [renderPositionPlot(report), renderLayerPlot(report.profile)] : [];
  return charts.some(Boolean) && createHtml("div.card.columns", charts);
}

// Plots of error and value range for each tensor, in execution order.

// Renders a plot with one tensor per x value. The pointer and the arrow keys move a cursor.
// `describePoint(index)` returns the description of the tensor at the cursor.
function renderTensorPlot(description, pointCount, startIndex, describePoint, createConfig) {
  let cursorIndex = startIndex;
  let visibleCount = pointCount;
  let firstIndex = 0;
  const cursor = createHtml("div.cursor");
  const readout = createHtml("p.readout.grows", { "aria-live": "polite" });
  const plot = createPlot(description, 300, () => {
    const { datasets, y, drawOverlay } = createConfig();
    const x = { type: "linear", min: firstIndex - 0.5, max: firstIndex + visibleCount - 0.5, grid: { display: false } };
    x.ticks = { precision: 0, includeBounds: false };
    x.title = { display: true, text: "tensors, in execution order" };
    const legend = { labels: { filter: (item) => datasets[item.datasetIndex].data.length > 0 && item.text } };
    return {
      type: "scatter",
      data: { datasets },
      options: { parsing: false, events: [], scales: { x, y }, plugins: { legend, tooltip: { enabled: false } } },
      plugins: [{ id: "marks", afterDatasetsDraw: (chart) => (drawOverlay(chart), positionCursor(chart)) }],
    };
  });

  function positionCursor({ scales, chartArea }) {
    const bounds = { left: scales.x.getPixelForValue(cursorIndex), top: chartArea.top, height: chartArea.height };
    for (const [property, pixels] of Object.entries(bounds)) cursor.style[property] = `${pixels}px`;
  }

  function moveCursor(targetIndex, zoomFactor = 1) {
    const previousRange = [firstIndex, visibleCount].join();
    cursorIndex = Math.max(0, Math.min(pointCount - 1, targetIndex));
    visibleCount = Math.max(Math.min(16, pointCount), Math.min(pointCount, Math.round(visibleCount / zoomFactor)));
    if (zoomFactor !== 1 || cursorIndex < firstIndex || cursorIndex >= firstIndex + visibleCount)
      firstIndex = Math.max(0, Math.min(pointCount - visibleCount, cursorIndex - (visibleCount >> 1)));
    if (previousRange !== [firstIndex, visibleCount].join()) {
      Object.assign(plot.chart.options.scales.x, { min: firstIndex - 0.5, max: firstIndex + visibleCount - 0.5 });
      plot.chart.update();
    }
    if (plot.chart) positionCursor(plot.chart);
    readout.replaceChildren(createHtml("span", describePoint(cursorIndex)));
  }

  function onkeydown(event) {
    const pageSize = Math.ceil(visibleCount / 10);
    const stepByKey = {
      ArrowLeft: -1,
      ArrowRight: 1,
      PageUp: -pageSize,
      PageDown: pageSize,
      Home: -pointCount,
      End: pointCount,
    };
    const zoomByKey = { "+": 3, "=": 3, "-": 1 / 3 };
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in stepByKey || event.key in zoomByKey)) return;
    event.preventDefault();
    moveCursor(cursorIndex + (stepByKey[event.key] ?? 0), zoomByKey[event.key]);
  }

  function onpointermove(event) {
    const targetIndex = Math.round(plot.chart.scales.x.getValueForPixel(event.offsetX));
    moveCursor(Math.max(firstIndex, Math.min(firstIndex + visibleCount - 1, targetIndex)));
  }

  const onclick = (event) => moveCursor(cursorIndex, event.shiftKey ? 1 / 3 : 3);
  const label = `${description}. The arrow keys move, and plus and minus zoom.`;
  populateElement(
    plot.container,
    { tabindex: 0, role: "application", "aria-label": label, onkeydown, onpointermove, onclick },
    [cursor],
  );
  moveCursor(startIndex);
  const renderZoomButton = (title, zoomFactor) =>
    createHtml("button", { onclick: () => moveCursor(cursorIndex, zoomFactor) }, title);
  return [
    plot.container,
    createHtml(
      "div.bar",
      readout,
      pointCount > 16 && [renderZoomButton("Zoom in", 3), renderZoomButton("Zoom out", 1 / 3)],
    ),
  ];
}

const getPointRadius = (pointCount) => (pointCount > 1500 ? 1.2 : pointCount > 300 ? 1.8 : 2.6);
const renderNodeLabel = (point) => [
  createHtml("b", point.op_type),
  " ",
  createHtml("code", point.node),
  ` \u2003${point.dtype} ${formatShape(point.shape)}\u2003 `,
];

// `findingNumbers` has, for each point, the number of the finding that contains its node, or 0.
function renderErrorPlot(points, findingNumbers) {
  const getValues = (key) => points.map((point) => parseNumber(point[key]));
  const [errors, localErrors, roundingErrors] = ["error", "caused", "floor"].map(getValues);
  if (![...errors, ...localErrors].some((value) => value > 0)) return null;
  // Omit negligible local errors, such as float32 rounding in an int8 model.
  const minLocalError = errors.filter(isPlottable).reduce((a, b) => Math.min(a, b), 1) / 30;
  const isSignificant = (x) => localErrors[x] > minLocalError;
  const axis = createLogAxis(
    [...errors, ...localErrors.filter((value) => value > minLocalError), ...roundingErrors],
    formatPercent,
    12,
  );
  const maxValue = [...errors, ...localErrors].includes(Infinity) ? addInfinityTick(axis) : axis.max;
  const toPoints = (values, predicate = () => true) =>
    values.flatMap(
      (value, x) => (value > 0 && predicate(x) ? [{ x, y: Math.max(axis.min, Math.min(value, maxValue)) }] : []),
    );
  const findingPoints = toPoints(
    localErrors.map((value, x) => value || errors[x]),
    (x) => findingNumbers[x] > 0,
  );
  // Label each finding at its first location, on the node with the maximum local error.
  const labelPoints = new Map();
  for (const sample of findingPoints) {
    const labelPoint = labelPoints.get(findingNumbers[sample.x]);
    if (!labelPoint || (sample.y > 10 * labelPoint.y && sample.x - labelPoint.x < 10))
      labelPoints.set(findingNumbers[sample.x], sample);
  }
  const describePoint = (cursorIndex) => {
    const keys = ["error", "inherited", "caused", "floor"].filter((key) => points[cursorIndex][key] != null);
    return [
      renderNodeLabel(points[cursorIndex]),
      keys.map((key) => `${key} ${formatPercent(points[cursorIndex][key])}`).join(", "),
    ];
  };
  const startIndex = labelPoints.get(1)?.x ?? points.length - 1;
  const lineStyle = { showLine: true, borderWidth: 1.6, borderJoinStyle: "round" };
  return renderTensorPlot(
    "The error of each tensor, against the expected rounding error",
    points.length,
    startIndex,
    describePoint,
    () => ({
      y: axis,
      datasets: [
        createDataset("blamed", findingPoints, "red", findingPoints.length > 60 ? 3 : 5),
        createDataset(
          "total error, including inherited",
          toPoints(errors),
          "blue",
          points.length < 30 ? 2 : 0,
          lineStyle,
        ),
        createDataset(
          "caused by the node",
          toPoints(localErrors, isSignificant),
          "orange",
          getPointRadius(points.length),
        ),
        createDataset("rounding error", toPoints(roundingErrors), "floor", 0, {
          ...lineStyle,
          borderWidth: 1,
          fill: "start",
          backgroundColor: `${getColour("floor")}44`,
        }),
      ],
      drawOverlay(chart) {
        for (const [index, sample] of labelPoints) {
          const [x, y] = [chart.scales.x.getPixelForValue(sample.x), chart.scales.y.getPixelForValue(sample.y)];
          if (x > chart.chartArea.left && x < chart.chartArea.right) drawLabel(chart, index, x - 8, y + 4, "red");
        }
      },
    }),
  );
}

// `formats` maps each floating-point dtype to its `largest` and `smallest_normal` values.
function renderRangePlot(points, headroom, formats) {
  const outputPoints = points
    .map(({ largest, dtype }, x) => ({ x, y: largest, dtype }))
    .filter((sample) => isPlottable(sample.y));
  if (outputPoints.length === 0) return null;
  const indexByNode = new Map(points.map((point, x) => [point.node, x]));
  const intermediatePoints = headroom
    .filter((entry) => entry.inner && indexByNode.has(entry.node) && isPlottable(entry.largest))
    .map((entry) => ({
      x: indexByNode.get(entry.node),
      y: entry.largest,
      dtype: entry.dtype,
      intermediateName: entry.inner,
    }));
  const allPoints = [...outputPoints, ...intermediatePoints];
  const getHeadroom = (sample) => (formats[sample.dtype]?.largest ?? Infinity) / sample.y;

  // The limits of wide dtypes are outside the axis range, so show the float16 limits if no narrow dtype is used.
  const dtypes = [...new Set(outputPoints.map((sample) => sample.dtype))];
  const narrowDtypes = dtypes.filter((dtype) => formats[dtype]?.largest < 1e30);
  const [overflowText, underflowText] = narrowDtypes.length > 0
    ? ["overflows", "loses"]
    : ["would overflow", "would lose"];
  const limits = (narrowDtypes.length > 0 ? narrowDtypes : ["float16"]).flatMap((dtype) => [
    { y: formats[dtype].largest, text: `${dtype} ${overflowText} above`, labelOffset: 14 },
    { y: formats[dtype].smallest_normal, text: `${dtype} ${underflowText} digits below`, labelOffset: -8 },
  ]);
  // Clamp the axis, so that a mask value such as -1e38 does not compress the other points.
  const axisValues = [...allPoints.map((sample) => Math.min(sample.y, 1e12)), ...limits.flatMap(({ y }) => [y, 2 * y])];
  const axis = createLogAxis(axisValues, formatNumber, 22);

  function formatRange(sample) {
    const prefix = sample.intermediateName ? `the ${sample.intermediateName} inside reach` : "reaches";
    const rangeText = `${prefix} ${formatNumber(sample.y)}`;
    if (getHeadroom(sample) < 1) return `${rangeText}, above the limit`;
    return getHeadroom(sample) < 1e6
      ? `${rangeText}, ${formatNumber(getHeadroom(sample), 2)}\u00d7 below the limit`
      : rangeText;
  }
  function describePoint(cursorIndex) {
    const cursorPoints = allPoints.filter((sample) => sample.x === cursorIndex);
    return [
      renderNodeLabel(points[cursorIndex]),
      cursorPoints.map(formatRange).join("; ") || "no floating-point rounding",
    ];
  }
  function createConfig() {
    const toPoints = (values) => values.map(({ x, y }) => ({ x, y: Math.max(axis.min, Math.min(y, axis.max)) }));
    const toInRangePoints = (values) => toPoints(values.filter((sample) => getHeadroom(sample) >= 1));
    const radius = getPointRadius(points.length);
    const getDtypePoints = (dtype) => toInRangePoints(outputPoints.filter((sample) => sample.dtype === dtype));
    const dashedStyle = { showLine: true, borderWidth: 1, borderDash: [5, 4] };
    const createLimitLine = (y) => [-1, points.length].map((x) => ({ x, y }));
    const datasets = [
      createDataset("above the dtype limit", toPoints(allPoints.filter((sample) => getHeadroom(sample) < 1)), "red", 4),
      ...dtypes.map(
        (dtype, index) => createDataset(dtype, getDtypePoints(dtype), ["blue", "green", "faint"][index % 3], radius),
      ),
      createDataset(
        "inside a norm or an attention",
        toInRangePoints(intermediatePoints),
        "orange",
        radius + 1.5,
        { pointStyle: "triangle" },
      ),
      ...limits.map((limit) => createDataset("", createLimitLine(limit.y), "faint", 0, dashedStyle)),
    ];
    return { y: axis, datasets, drawOverlay };
  }
  function drawOverlay(chart) {
    for (const { y, text, labelOffset } of limits) {
      const pixelY = chart.scales.y.getPixelForValue(y) + labelOffset;
      drawLabel(chart, `${text} ${formatNumber(y)}`, chart.chartArea.right - 4, pixelY, "faint");
    }
  }
  const startIndex = allPoints.reduce((a, b) => (getHeadroom(b) < getHeadroom(a) ? b : a)).x;
  return renderTensorPlot(
    "Each tensor's range, against its format's limits",
    points.length,
    startIndex,
    describePoint,
    createConfig,
  );
}

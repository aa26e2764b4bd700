// Histograms and heatmaps of the error within one tensor.

function renderHistogram(title, { counts, edges, beyond: overflowCount }) {
  const labels = [
    ...edges.slice(1).map((edge) => `<${edge < 0.01 || edge > 10 ? edge.toExponential().replace("+", "") : edge}`),
    "more",
  ];
  // Empty bins have no bar, so that a bin with a single element is distinguishable.
  const data = [...counts, overflowCount].map((count) => count || null);
  const createConfig = () => ({
    type: "bar",
    data: {
      labels,
      datasets: [
        {
          data,
          backgroundColor: labels.map((_, bin) => getColour(bin < counts.length ? "blue" : "red")),
          minBarLength: 2,
          borderRadius: 2,
        },
      ],
    },
    options: {
      plugins: { legend: { display: false } },
      scales: {
        x: {
          grid: { display: false },
          ticks: { autoSkip: false, font: { size: 10 } },
          afterFit: (axis) => (axis.height += 6), // Chart.js underestimates the height of rotated labels
        },
        y: { ticks: { maxTicksLimit: 5, precision: 0 } },
      },
    },
  });
  const binDescriptions = labels.map((binLabel, bin) => `${binLabel}, ${counts[bin] ?? overflowCount}`);
  const description = `${title}: ${binDescriptions.join("; ")}`;
  return createHtml("div", createHtml("h4", title), createPlot(description, 190, createConfig).container);
}

// Renders one pixel per character of `rows`. The level sets the opacity, so the colours work in both themes.
function renderHeatmap(rows, height) {
  const canvas = createHtml(
    "canvas",
    { width: rows[0].length, height: rows.length, style: height && `height: ${height}px` },
  );
  const image = new ImageData(canvas.width, canvas.height);
  [...rows.join("").slice(0, canvas.width * canvas.height)].forEach((level, pixel) =>
    image.data.set(level === "!" ? [150, 70, 255, 255] : [235, 75, 35, (255 * level) / 9], 4 * pixel),
  );
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function renderErrorMap(title, map) {
  const axes = map.shape.flatMap((size, axis) => (size > 1 ? [{ axis, size }] : []));
  const renderAxisLabel = ({ axis, size }) => createHtml("span", `axis ${axis} (${formatInteger(size)})`);
  const hasNonFinite = map.axes[0].includes("!");
  const children = [];
  if (map.rows.length > 0) {
    const axisLabels = createHtml(
      "div.ends",
      createHtml("span", 0),
      renderAxisLabel(axes.at(-1)),
      createHtml("span", formatInteger(axes.at(-1).size - 1)),
    );
    const height = Math.max(48, Math.min(200, (220 * map.rows.length) / Math.min(map.rows[0].length, 32)));
    children.push(renderAxisLabel(axes.at(-2)), renderHeatmap(map.rows, height), createHtml("span"), axisLabels);
  }
  const remainingAxes = map.rows.length > 0 ? axes.slice(0, -2) : axes;
  children.push(remainingAxes.map((axis, index) => [renderAxisLabel(axis), renderHeatmap([map.axes[index]])]));
  const scaleText = parseNumber(map.largest) > 0 && `Full red is an absolute error of ${formatNumber(map.largest)}.`;
  const mapElement = createHtml("div.map", { role: "img", "aria-label": title }, children);
  return createHtml(
    "div",
    createHtml("h4", title),
    mapElement,
    createHtml("p.faint", `${formatShape(map.shape)}. `, scaleText, hasNonFinite && " Violet is NaN or infinity."),
  );
}

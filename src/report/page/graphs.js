// Renders the subgraphs around a finding as a side-by-side diff. Nodes with matching outputs share a row.

const LAYOUT = { width: 290, height: 49, rowPitch: 63, gutter: 34, columnGap: 44, top: 24 };

// Returns the maximum-weight sequence of [reference index, candidate index] pairs that preserves both node orders.
function alignNodes(reference, candidate) {
  const alignments = [];
  candidate.forEach((node, candidateIndex) => {
    const referenceIndex = reference.findIndex((other) => other.name === node.partner);
    if (referenceIndex < 0) return;
    const bestPrefix = alignments
      .filter((alignment) => alignment.pairs.at(-1)[0] < referenceIndex)
      .reduce(selectMaxWeight, { weight: 0, pairs: [] });
    alignments.push(
      {
        weight: bestPrefix.weight + (node.differs ? 10 : 1),
        pairs: [...bestPrefix.pairs, [referenceIndex, candidateIndex]],
      },
    );
  });
  return alignments.reduce(selectMaxWeight, { weight: 0, pairs: [] }).pairs;
}

const selectMaxWeight = (a, b) => (b.weight > a.weight ? b : a);

// Returns the row of each node on each side, the markers for rows with a matched pair, and the row count.
function computeLayout(reference, candidate) {
  const rows = [[], []];
  const markers = [];
  let nextRow = 0;
  for (const pair of [...alignNodes(reference, candidate), [reference.length, candidate.length]]) {
    const unmatchedCounts = pair.map((index, side) => index - rows[side].length);
    const row = nextRow + Math.max(...unmatchedCounts);
    const isPair = pair[1] < candidate.length;
    unmatchedCounts.forEach((unmatchedCount, side) => {
      for (let step = 0; step < unmatchedCount; ++step)
        rows[side].push((isPair ? row - unmatchedCount : nextRow) + step);
      if (isPair) rows[side].push(row);
    });
    if (isPair) markers.push({ row, differs: candidate[pair[1]].differs });
    nextRow = isPair ? row + 1 : row;
  }
  return { rows, markers, rowCount: nextRow };
}

const getRowTop = (row) => LAYOUT.top + row * LAYOUT.rowPitch;
const truncateStart = (text, maxLength) => (text.length > maxLength ? `\u2026${text.slice(1 - maxLength)}` : text);
const truncateEnd = (text, maxLength) => (text.length > maxLength
  ? `${text.slice(0, Math.max(maxLength - 1, 0))}\u2026`
  : text);

// The end of a long first detail, such as a weight's path, is its distinctive part.
const formatNodeDetails = ([first = "", ...others], maxLength) =>
  truncateEnd([truncateStart(first, maxLength), ...others].join("  "), maxLength);

// `direction` is -1 to route edges between non-adjacent nodes on the left of the column, and 1 for the right.
function renderGraphColumn(title, nodes, rows, left, direction) {
  const centreX = left + LAYOUT.width / 2;
  const sideX = centreX + (direction * LAYOUT.width) / 2;
  const renderEdge = (fromIndex, toIndex) => {
    const [start, end] = [getRowTop(rows[fromIndex]), getRowTop(rows[toIndex])];
    const controlX = sideX + direction * Math.min(LAYOUT.gutter + 6, 14 + 6 * (toIndex - fromIndex));
    const [path, arrowhead] =
      toIndex === fromIndex + 1
        ? [`M${centreX} ${start + LAYOUT.height}V${end}`, `M${centreX} ${end}l-3.5 -6h7z`]
        : [
            `M${sideX} ${start + 24}C${controlX} ${start + 24} ${controlX} ${end + 12} ${sideX} ${end + 12}`,
            `M${sideX} ${end + 12}l${6 * direction} -5v7z`,
          ];
    return [createSvg("path", { class: "edge", d: path }), createSvg("path", { class: "tip", d: arrowhead })];
  };
  const renderNode = (node, index) => {
    const [x, y] = [left + 10, getRowTop(rows[index])];
    const producerIndices = node.inputs
      .map((name) => nodes.findIndex((other) => other.name === name))
      .filter((fromIndex) => fromIndex >= 0 && fromIndex !== index);
    return [
      producerIndices.map((fromIndex) => renderEdge(fromIndex, index)),
      createSvg(
        "g",
        { class: node.blamed && "blamed" },
        createSvg(
          "title",
          {},
          [`${node.op_type} ${node.name}`, ...node.details, `reads ${node.inputs.join(", ")}`].join("\n"),
        ),
        createSvg("rect", { x: left, y, width: LAYOUT.width, height: LAYOUT.height, rx: 6 }),
        createSvg("text", { x, y: y + 15, "font-weight": 600 }, truncateEnd(node.op_type, 34)),
        createSvg("text", { x, y: y + 29, class: "small" }, truncateStart(node.name, 41)),
        createSvg("text", { x, y: y + 42, class: "small" }, formatNodeDetails(node.details, 41)),
      ),
    ];
  };
  return [createSvg("text", { x: left, y: 13, class: "title" }, title), nodes.map(renderNode)];
}

function renderNeighbourhood({ neighbourhood, summary }, candidateTitle) {
  // A node box displays a limited number of attributes and constants, so those that occur in `summary` come first.
  const summaryWords = new Set(summary.split(/[\s",;]+/));
  const isInSummary = (detail) => summaryWords.has(detail.split(/[= ]/)[0]);
  const addDetails = (node) => ({
    ...node,
    details: [...[...node.attributes].sort(), ...(node.constants ?? [])].sort((a, b) => isInSummary(b) - isInSummary(a)),
  });
  const [reference, candidate] = [neighbourhood.reference.map(addDetails), neighbourhood.candidate.map(addDetails)];
  const { rows, markers, rowCount } = computeLayout(reference, candidate);
  const sides = [
    ["Reference", reference, rows[0]],
    [candidateTitle, candidate, rows[1]],
  ].filter((side) => side[1].length);
  const width = sides.length * (LAYOUT.width + LAYOUT.gutter) + (sides.length - 1) * LAYOUT.columnGap + 2;
  const columns = sides.map((side, index) =>
    renderGraphColumn(...side, LAYOUT.gutter + index * (LAYOUT.width + LAYOUT.columnGap), index ? 1 : -1),
  );
  const renderMarker = ({ row, differs }) => {
    const attributes = {
      x: width / 2 - 1,
      y: getRowTop(row) + 31,
      "text-anchor": "middle",
      class: `sign ${differs ? "bad" : "good"}`,
    };
    return createSvg("text", attributes, differs ? "\u2260" : "=");
  };
  const descriptions = sides.map(
    ([title, nodes]) => `${title}: ${nodes.map((node) => node.op_type + (node.blamed ? " (blamed)" : "")).join(", ")}`,
  );
  const svgAttributes = {
    class: "graphs",
    viewBox: `0 0 ${width} ${getRowTop(rowCount) - 10}`,
    style: `max-width: ${width}px`,
    role: "img",
    "aria-label": descriptions.join(". "),
  };
  const legend =
    markers.length > 0 &&
    createHtml(
      "p.faint",
      "Nodes marked = give the same result in exact arithmetic, after upstream faults are repaired.",
    );
  return createHtml(
    sides.length > 1 ? "div.wide" : "div",
    createSvg("svg", svgAttributes, columns, markers.map(renderMarker)),
    legend,
  );
}

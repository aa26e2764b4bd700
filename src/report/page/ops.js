// The report page for the ops command.

const isPassing = (variation) => getStatusClass(variation.verdict) === "good";
const pccColumn = makeNumberColumn(
  "PCC",
  (row) => row.pcc,
  (pcc) => pcc.toFixed(6),
);

function renderOperatorCard(group) {
  const MAX_VISIBLE_COUNT = 3;
  const getSeverity = (variation) =>
    VERDICTS.indexOf(variation.verdict) + Math.min(parseNumber(variation.error) ?? 0, 9) / 10;
  const failures = group.variations
    .filter((variation) => !isPassing(variation))
    .sort((a, b) => getSeverity(b) - getSeverity(a));
  const renderItem = (variation) =>
    createHtml(
      "li",
      createHtml("code", variation.shortSignature),
      variation.node && createHtml("span.faint", ` at ${variation.node}`),
      createHtml("p", variation.detail),
    );
  const hiddenFailures = failures.slice(MAX_VISIBLE_COUNT);
  const countText = `${formatInteger(failures.length)} of ${formatCount(group.variations.length, "variation")}`;
  return createHtml(
    "article.card",
    createHtml(
      "h3.bar",
      renderBadge(failures[0].verdict),
      createHtml("span", group.op_type),
      createHtml("span.faint", countText),
    ),
    createHtml("ul", failures.slice(0, MAX_VISIBLE_COUNT).map(renderItem)),
    hiddenFailures.length > 0 &&
      renderCollapsible(
        `${formatInteger(hiddenFailures.length)} more`,
        false,
        () => createHtml("ul", hiddenFailures.map(renderItem)),
      ),
  );
}

// Renders one row per operator with non-zero error, in descending order of error, and one point per variation.
function renderVariationPlot(operators) {
  const MAX_ROW_COUNT = 60;
  const getMaxError = (group) =>
    group.variations.reduce((maximum, variation) => Math.max(maximum, parseNumber(variation.error) ?? 0), 0);
  const rows = operators
    .filter((group) => getMaxError(group) > 0)
    .sort((a, b) => getMaxError(b) - getMaxError(a) || 0)
    .slice(0, MAX_ROW_COUNT);
  if (rows.length === 0) return null;
  const points = rows
    .flatMap((group, y) => group.variations.map((variation) => ({ x: parseNumber(variation.error), y, variation })))
    .filter((point) => point.x > 0);
  const axis = createLogAxis(
    points.map((point) => point.x),
    formatPercent,
    12,
  );
  const selectPoints = (predicate) =>
    points
      .filter((point) => predicate(point.variation))
      .map((point) => ({ ...point, x: Math.max(axis.min, Math.min(point.x, axis.max)) }));
  const createConfig = () => ({
    type: "scatter",
    data: {
      datasets: [
        createDataset(
          "does not pass",
          selectPoints((variation) => !isPassing(variation)),
          "red",
          4.5,
        ),
        createDataset("passes", selectPoints(isPassing), "blue", 3.5),
      ].filter((dataset) => dataset.data.length),
    },
    options: {
      parsing: false,
      scales: {
        x: axis,
        y: {
          type: "category",
          labels: rows.map((group) => escapeText(truncateEnd(group.op_type, 48))),
          offset: true,
          ticks: { autoSkip: false },
        },
      },
      plugins: {
        tooltip: {
          callbacks: {
            label: ({ raw }) =>
              `${formatPercent(raw.variation.error)}: ${escapeText(truncateEnd(raw.variation.shortSignature, 120))}`,
          },
        },
      },
    },
  });
  const omissionNote =
    `Exact results are omitted${rows.length === MAX_ROW_COUNT ? ", as are low-error operators" : ""}.`;
  const caption = `One point per variation, against exact arithmetic on the same operands. ${omissionNote}`;
  return createHtml(
    "div.card",
    createPlot("The error of each variation, by operator", 80 + 20 * rows.length, createConfig).container,
    createHtml("p.faint", caption),
  );
}

function buildOpsPage(report, messages) {
  const operators = report.operators.map((group, row) => ({
    ...group,
    variations: group.variations.map((variation, index) => ({
      ...variation,
      op_type: group.op_type,
      shortSignature: messages.signatures[row][index],
    })),
  }));
  const variations = operators.flatMap((group) => group.variations);
  const hasStatus = variations.some((variation) => variation.status !== "Unknown");
  const failingOperators = operators.filter((group) => !group.variations.every(isPassing));
  failingOperators.sort((a, b) => VERDICTS.indexOf(b.verdict) - VERDICTS.indexOf(a.verdict));
  return {
    title: report.source.path,
    statusCounts: ["good", "unsure", "bad"].map((statusClass) => [
      statusClass,
      variations.filter((variation) => getStatusClass(variation.verdict) === statusClass).length,
    ]),
    sections: [
      renderSection("findings", "Findings", failingOperators.map(renderOperatorCard)),
      renderListSection("unchecked", "Not checked", report.unchecked),
      renderListSection("notes", "Notes", report.notes),
      renderSection("error", "Error by operator", renderVariationPlot(operators)),
      renderSection(
        "operators",
        "Operators",
        createHtml(
          "div.card",
          renderTable(
            "operator",
            operators,
            [
              makeNameColumn("operator", (row) => row.op_type),
              makeNumberColumn("variations", (row) => row.variations.length),
              makeNumberColumn("pass", (row) => row.variations.filter(isPassing).length),
              ...["converted", "removed", "fallback", "score"].map((key) =>
                makeNumberColumn(key, (row) => (hasStatus ? row[key] : null)),
              ),
              makeVerdictColumn((row) => row.verdict),
            ],
            { sortBy: "verdict" },
          ),
        ),
      ),
      renderSection(
        "variations",
        "Every variation",
        createHtml(
          "div.card",
          renderTable(
            "variation",
            variations,
            [
              makeNameColumn("operator", (row) => row.op_type),
              makeNameColumn("arguments", (row) => row.shortSignature),
              makeNumberColumn("nodes", (row) => row.count),
              makeTextColumn("status", (row) => (hasStatus ? row.status : null)),
              makeTextColumn("alone", (row) => (report.simulated ? null : row.isolated)),
              makeNumberColumn("error", (row) => row.error, formatPercent),
              pccColumn,
              makeVerdictColumn((row) => row.verdict),
            ],
            { sortBy: "verdict" },
          ),
        ),
      ),
    ],
  };
}

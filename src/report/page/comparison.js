// The report page for the diff, check and compare commands.

function renderFindingCard(report, finding, explanation, index) {
  const EXPANDED_CARD_COUNT = 3;
  const isAccepted = finding.accepted != null;
  const locationText = [finding.in_reference && "in the reference", finding.scope, finding.line]
    .filter(Boolean)
    .join(", ");
  const title = createHtml(
    "h3.bar",
    createHtml("span", `${index + 1}.`),
    finding.cause && renderBadge(finding.cause, isAccepted ? "quiet" : "bad"),
    createHtml("span", finding.op_type, " ", createHtml("code", finding.nodes[0])),
    createHtml("span.faint", locationText),
    isAccepted && renderBadge("accepted", "good"),
  );
  const renderDiagrams = () =>
    createHtml(
      "div.columns",
      finding.neighbourhood && renderNeighbourhood(finding, report.command === "check" ? "Model" : "Candidate"),
      finding.error_map && renderErrorMap("Error map of the node output", finding.error_map),
    );
  const renderRepeats = () =>
    renderTable("place", finding.repeats, [
      makeNameColumn("nodes", (location) => location.nodes.join(", ")),
      makeNameColumn("in the reference", (location) => location.reference_nodes.join(", ")),
      makeNameColumn("module", (location) => location.scope),
      makeNameColumn("line", (location) => location.line),
    ]);
  return createHtml(
    "article.card",
    { id: `finding-${index + 1}` },
    title,
    renderParagraphs(explanation),
    (finding.neighbourhood || finding.error_map) &&
      renderCollapsible("In the graph", index < EXPANDED_CARD_COUNT && !isAccepted, renderDiagrams),
    finding.repeats.length > 0 &&
      renderCollapsible(`The same fault in ${formatCount(finding.repeats.length, "more place")}`, false, renderRepeats),
  );
}

// Returns, for each profile point, the number of the first finding that contains its node, or 0.
function getFindingNumbers(report) {
  const numberByNode = new Map();
  report.findings.forEach((finding, index) => {
    const nodes = finding.in_reference ? [] : [finding, ...finding.repeats].flatMap((location) => location.nodes);
    for (const node of nodes) numberByNode.set(node, numberByNode.get(node) ?? index + 1);
  });
  return report.profile.map((point) => numberByNode.get(point.node) ?? 0);
}

function getReportedError(tensor) {
  return tensor.unequal_nonfinite > 0 ? Infinity : parseNumber(tensor.output_error ?? tensor.relative_error);
}

function renderComparisonDetails(tensor) {
  const formatFixed = (value) => (value == null ? "" : parseNumber(value).toFixed(6));
  const metrics = [
    ["error", tensor.unequal_nonfinite > 0 ? "not finite" : formatPercent(getReportedError(tensor))],
    ["rounding error", formatPercent(tensor.rounding_floor)],
    ["max abs", formatNumber(tensor.max_abs_diff)],
    ["max ULPs", formatNumber(tensor.max_ulps)],
    ["SQNR", `${formatNumber(tensor.sqnr_db)} dB`],
    ["PCC", formatFixed(tensor.pcc)],
    ["cosine", formatFixed(tensor.cosine)],
    ["top-1 agreement", tensor.scores && `${Math.floor(1000 * tensor.scores.top1) / 10}%`],
    ["KL divergence", tensor.scores && formatNumber(tensor.scores.kl_divergence, 2)],
    ["NaN", tensor.actual_nans > 0 && formatInteger(tensor.actual_nans)],
    ["infinite", tensor.actual_infinities > 0 && formatInteger(tensor.actual_infinities)],
  ];
  if (tensor.equal === tensor.count && tensor.actual_nans === 0) return createHtml("p", "Equal bit for bit.");
  const matchText = `${formatInteger(tensor.matching)} of ${formatCount(tensor.count, "element")} match`;
  const toleranceText = ` at rtol ${tensor.rtol}, atol ${tensor.atol}.`;
  const [actual, expected] = [formatNumber(tensor.worst_actual, 6), formatNumber(tensor.worst_expected, 6)];
  const maxErrorText = ` Maximum error at [${tensor.worst_index.join(", ")}]: ${actual}, expected ${expected}.`;
  return createHtml(
    "div",
    createHtml(
      "dl.figures",
      metrics.map(([name, value]) => value && createHtml("div", createHtml("dt", name), createHtml("dd", value))),
    ),
    createHtml(
      "div.columns",
      renderHistogram("Elements by absolute difference", tensor.abs_diff_hist),
      renderHistogram("Elements by relative difference", tensor.rel_diff_hist),
      tensor.error_map && renderErrorMap("Error map", tensor.error_map),
    ),
    createHtml("p.faint", matchText, toleranceText, maxErrorText),
  );
}

// Renders the selected tensor's details, initially for the maximum error, and a table if there are several tensors.
function renderComparisons(report, tensors) {
  if (tensors.length === 0) return null;
  const hasSamples = report.samples.length > 1;
  const heading = createHtml("h3.bar", { tabindex: -1 });
  const details = createHtml("div");
  const selectTensor = (tensor) => {
    const referenceText = tensor.reference_name !== tensor.name && `against ${tensor.reference_name}`;
    const properties = [
      `${tensor.actual_dtype} ${formatShape(tensor.shape)}`,
      referenceText,
      hasSamples && `sample ${tensor.sample + 1}`,
    ];
    heading.replaceChildren(
      createHtml("code", tensor.name),
      createHtml("span.faint", properties.filter(Boolean).join(", ")),
    );
    details.replaceChildren(renderComparisonDetails(tensor));
  };
  selectTensor(tensors.reduce((a, b) => (getReportedError(b) > getReportedError(a) ? b : a)));
  const renderButton = (index) =>
    createHtml("button", { onclick: () => (selectTensor(tensors[index]), renderPlots(), heading.focus()) }, "Show");
  const rows = tensors.map((tensor, index) => ({ ...tensor, index }));
  const tensorTable =
    tensors.length > 1 &&
    renderTable(
      "tensor",
      rows,
      [
        makeNameColumn("name", (row) => row.name),
        makeNumberColumn("sample", (row) => (hasSamples ? row.sample + 1 : null)),
        makeTextColumn("shape", (row) => formatShape(row.shape)),
        makeNumberColumn("error", getReportedError, formatPercent),
        makeNumberColumn("floor", (row) => row.rounding_floor, formatPercent),
        makeNumberColumn("max abs", (row) => row.max_abs_diff),
        makeNumberColumn(
          "PCC",
          (row) => row.pcc,
          (pcc) => pcc.toFixed(6),
        ),
        makeNumberColumn("details", (row) => row.index, renderButton),
      ],
      { sortBy: "error" },
    );
  return createHtml("div.card", heading, details, tensorTable);
}

function renderErrorSources(report) {
  const fractionsByOpType = report.error_shares
    .filter((entry) => entry.share >= 0.005)
    .map((entry) => [entry.op_type, entry.share]);
  const fractionsByLayer = report.layer_shares.map(
    (entry) => [[entry.op_type, " ", createHtml("code", entry.node)], entry.share],
  );
  const breakdowns = [
    ["Rounding, by operator type", fractionsByOpType],
    ["Quantised layers with the largest error", fractionsByLayer],
  ];
  const charts = breakdowns.map(
    ([title, rows]) => rows.length > 0 && createHtml("div", createHtml("h4", title), renderFractionBars(rows)),
  );
  return charts.some(Boolean) && createHtml("div.card.columns", charts);
}

function renderTensorTable(points, findingNumbers) {
  const rows = points.map((point, index) => ({ ...point, index }));
  return (
    rows.length > 0 &&
    createHtml(
      "div.card",
      renderTable(
        "tensor",
        rows,
        [
          makeNumberColumn("#", (row) => row.index, String),
          makeNameColumn("node", (row) => row.node),
          makeTextColumn("operator", (row) => row.op_type),
          makeNameColumn("module", (row) => row.scope),
          makeTextColumn("type", (row) => `${row.dtype}\u00a0${formatShape(row.shape)}`),
          ...["inherited", "caused", "error", "floor"]
            .map((key) => makeNumberColumn(key, (row) => row[key], formatPercent)),
          makeNumberColumn("largest", (row) => row.largest),
        ],
        { sortBy: "caused", isHighlighted: (row) => findingNumbers[row.index] > 0 },
      ),
    )
  );
}

function formatErrorCaption(report) {
  const baselineText = `its exact value${report.command === "check" ? "" : " in the reference"}`;
  const floorText = "Rounding alone keeps the line near the grey floor.";
  const hasRuntimeFinding = report.findings.some((finding) => finding.cause === "runtime");
  const fusionText = " Capturing intermediates disables most runtime fusions, so their error is not propagated here.";
  return `Each tensor against ${baselineText}, from 256 elements. ${floorText}${hasRuntimeFinding ? fusionText : ""}`;
}

function buildComparisonPage(report, messages) {
  const findingNumbers = getFindingNumbers(report);
  const renderCaptioned = (chart, caption) => chart && createHtml("div.card", chart, createHtml("p.faint", caption));
  const sampleText = report.samples.length > 1 ? ` On sample ${report.profile_sample + 1}.` : "";
  return {
    title: [report.reference?.path, report.candidate.path].filter(Boolean).join("  \u2192  "),
    sections: [
      renderListSection("gate", "Gate failed", report.gate_failures),
      renderSection(
        "findings",
        "Findings",
        report.findings.map((finding, index) => renderFindingCard(report, finding, messages.findings[index], index)),
      ),
      renderListSection("unchecked", "Not checked", report.unchecked),
      renderListSection("stale", "Unused accept list entries", report.stale_acceptances),
      renderListSection("notes", "Notes", report.notes),
      renderSection("logits", "Logits", renderLanguageModelPlots(report)),
      renderSection(
        "error",
        "Error along the graph",
        renderCaptioned(renderErrorPlot(report.profile, findingNumbers), formatErrorCaption(report) + sampleText),
      ),
      renderSection(
        "outputs",
        report.command === "compare" ? "Tensors" : "Outputs",
        renderComparisons(report, report.outputs),
      ),
      renderSection("chosen", "Selected tensors", renderComparisons(report, report.tensors)),
      renderSection("sources", "Sources of error", renderErrorSources(report)),
      renderSection(
        "range",
        "Range",
        renderCaptioned(
          renderRangePlot(report.profile, report.headroom, messages.formats),
          `Maximum magnitude of each tensor before rounding, from tensorblame's run in declared types.${sampleText}`,
        ),
      ),
      renderSection("tensors", "Every tensor", renderTensorTable(report.profile, findingNumbers)),
    ],
  };
}

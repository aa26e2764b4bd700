// The report page for the suite command.

const matchingColumn = makeNumberColumn(
  "matching",
  (model) => model.matching && model.matching.matching / model.matching.count,
  (fraction) => `${Math.floor(1000 * fraction) / 10}%`,
);
const toleranceColumn = makeNumberColumn("needs rtol = atol", (model) => parseNumber(model.needed_tolerance) || null);

function getGroupStatusClass({ kind }) {
  if (kind === "rounding") return "good";
  return ["load", "unchecked", "refusal", "near_miss"].includes(kind) ? "unsure" : "bad";
}

function renderGroupCard({ group, evidence, index }, isOpen, models) {
  const MAX_EXPANDED_MODEL_COUNT = 6;
  const renderModelTable = () =>
    renderTable(
      "model",
      group.models.map((name) => models.get(name)),
      [
        makeNameColumn("model", (model) => model.name),
        makeNameColumn("nodes", (model) => model.findings.flatMap((finding) => finding.nodes.slice(0, 1)).join(", ")),
        matchingColumn,
        toleranceColumn,
      ],
    );
  return createHtml(
    "article.card",
    { id: `group-${index + 1}` },
    createHtml(
      "h3.bar",
      createHtml("span", `${index + 1}.`),
      renderBadge(group.kind.replace("_", " "), getGroupStatusClass(group)),
      createHtml("span", group.title),
    ),
    renderParagraphs(evidence),
    group.reproducer && createHtml("p", "Reproducer: ", createHtml("code", group.reproducer)),
    renderCollapsible(
      formatCount(group.models.length, "model"),
      isOpen && group.models.length <= MAX_EXPANDED_MODEL_COUNT,
      renderModelTable,
    ),
  );
}

function buildSuitePage(report, messages) {
  const MAX_VISIBLE_COUNT = 12;
  const models = new Map(report.models.map((model) => [model.name, model]));
  const getModelStatusClass = (model) =>
    model.passed ? "good" : model.verdict === "inconclusive" && !model.gate_failures.length ? "unsure" : "bad";
  // Incorrect results rank above runtime errors, regardless of count. Group numbers match the other output formats.
  const getSeverity = ({ group }) => (group.kind === "wrong_result" ? 2 : Number(getGroupStatusClass(group) === "bad"));
  const causes = report.groups.map((group, index) => ({ group, evidence: messages.evidence[index], index }));
  causes.sort((a, b) => getSeverity(b) - getSeverity(a));
  const [visibleCauses, hiddenCauses] = [causes.slice(0, MAX_VISIBLE_COUNT), causes.slice(MAX_VISIBLE_COUNT)];
  const bars = visibleCauses.map(({ group, index }) => [
    createHtml("a", { href: `#group-${index + 1}` }, `${index + 1}. ${group.title}`),
    group.models.length / models.size,
    ` (${formatInteger(group.models.length)})`,
  ]);
  const changes =
    report.changes.length > 0 &&
    createHtml(
      "div.card",
      renderTable("change", report.changes, [
        {
          ...makeTextColumn("change", (row) => row.kind),
          render: (kind) => renderBadge(kind, { regression: "bad", fix: "good" }[kind] ?? "quiet"),
        },
        makeNameColumn("model", (row) => row.name),
        makeTextColumn("before", (row) => row.before, "prose"),
        makeTextColumn("now", (row) => row.after, "prose"),
      ]),
    );
  return {
    title: formatCount(models.size, "model"),
    statusCounts: ["good", "unsure", "bad"].map((statusClass) => [
      statusClass,
      report.models.filter((model) => getModelStatusClass(model) === statusClass).length,
    ]),
    sections: [
      renderSection("changes", "Changes", changes),
      renderSection(
        "findings",
        "Causes",
        bars.length > 2 &&
          createHtml(
            "div.card",
            createHtml("h4", "The most severe causes, and the fraction of models that each affects"),
            renderFractionBars(bars),
          ),
        visibleCauses.map((cause) => renderGroupCard(cause, true, models)),
        hiddenCauses.length > 0 &&
          renderCollapsible(
            formatCount(hiddenCauses.length, "more cause"),
            false,
            () => hiddenCauses.map((cause) => renderGroupCard(cause, false, models)),
          ),
      ),
      renderListSection("notes", "Notes", report.notes),
      renderSection(
        "models",
        "Every model",
        createHtml(
          "div.card",
          renderTable(
            "model",
            report.models,
            [
              makeNameColumn("model", (model) => model.name),
              makeVerdictColumn((model) => model.verdict),
              makeTextColumn(
                "cause",
                (model) => model.groups.map((index) => report.groups[index].title).join("; "),
                "prose",
              ),
              matchingColumn,
              toleranceColumn,
              makeNumberColumn(
                "seconds",
                (model) => model.seconds || null,
                (seconds) => seconds.toFixed(2),
              ),
            ],
            { sortBy: "verdict" },
          ),
        ),
      ),
    ],
  };
}

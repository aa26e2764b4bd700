// Entry point that renders the page. `messages` contains the text that is shared with the text report.

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  renderPlots(true);
}

function renderPage({ report, words: messages }) {
  const page = ({ ops: buildOpsPage, suite: buildSuitePage }[report.command] ?? buildComparisonPage)(report, messages);
  const sections = page.sections.filter(Boolean);
  const toggleTheme = () => setTheme(document.documentElement.dataset.theme !== "dark");
  const [headline, ...detailLines] = messages.headline;
  document.title = escapeText(`${report.verdict}: ${page.title} - tensorblame ${report.command}`);
  populateElement(document.body, {}, [
    createHtml(
      "header.bar",
      createHtml("b", `tensorblame ${report.command}`),
      createHtml("code.faint.grows", page.title),
      createHtml("button", { id: "theme", onclick: toggleTheme }, "Light / dark"),
    ),
    createHtml(
      "main",
      createHtml(
        `div.card.verdict.${messages.is_accepted ? "quiet" : getStatusClass(report.verdict)}`,
        createHtml("h1", report.verdict),
        createHtml(
          "div",
          createHtml("p.lead", headline),
          renderParagraphs(detailLines),
          report.gate_failures?.length > 0 && renderBadge("gate failed", "bad"),
          page.statusCounts && renderStatusBar(page.statusCounts),
        ),
      ),
      createHtml(
        "nav.bar",
        { "aria-label": "Sections" },
        sections.map((section) => createHtml("a", { href: `#${section.id}` }, section.firstChild.textContent)),
      ),
      sections,
    ),
    createHtml("footer", renderParagraphs(messages.footer)),
  ]);
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
  setTheme(prefersDark.matches);
}

addEventListener("keydown", (event) => {
  const searchInput = [...document.querySelectorAll("input[type=search]")].at(-1);
  if (event.key !== "/" || event.target.matches("input") || !searchInput) return;
  event.preventDefault();
  searchInput.focus();
});

renderPage(JSON.parse(document.getElementById("data").textContent));

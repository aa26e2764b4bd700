// Components shared by all pages. Report text is inserted only as text nodes, never as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

// Escapes control characters and bidirectional overrides, which could be used to spoof a name.
function escapeText(text) {
  const unsafePattern = /[\u0000-\u0009\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;
  return String(text).replace(
    unsafePattern,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

// Sets `attributes` on `node` and appends `children`, skipping those that are false, null or empty.
function populateElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child instanceof Node ? child : escapeText(child));
  }
  return node;
}

// `tag` uses CSS selector syntax, for example "p.faint".
function createHtml(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = populateElement(document.createElement(name), attributes, children);
  node.classList.add(...classes.filter(Boolean));
  return node;
}

const createSvg = (name, attributes, ...children) =>
  populateElement(document.createElementNS(SVG_NAMESPACE, name), attributes, children);

// The JSON report encodes NaN and the two infinities as strings.
const parseNumber = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : (value ?? null));
const formatInteger = (count) => count.toLocaleString("en-US");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShape = (shape) => (shape.length ? shape.join("\u00d7") : "scalar");

function formatNumber(value, digits = 3) {
  const magnitude = Math.abs((value = parseNumber(value)));
  if (value === null) return "";
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "\u221e" : "-\u221e";
  if (magnitude !== 0 && (magnitude < 1e-3 || magnitude >= 1e6))
    return Number(value.toPrecision(digits)).toExponential();
  return magnitude >= 1000 ? formatInteger(Math.round(value)) : String(Number(value.toPrecision(digits)));
}

// Formats a relative error in the same way as the text report.
function formatPercent(ratio) {
  if ((ratio = parseNumber(ratio)) === null) return "";
  if (!Number.isFinite(ratio)) return "not finite";
  if (ratio >= 0.1 && ratio < 1000) return `${formatInteger(Math.round(100 * ratio))}%`;
  const percentage = Number((100 * ratio).toPrecision(2));
  const isExtreme = ratio !== 0 && (percentage < 1e-4 || percentage >= 1e5);
  return `${isExtreme ? percentage.toExponential().replace(/e([+-])(\d)$/, "e$10$2") : percentage}%`;
}

const VERDICTS = ["identical", "rounding", "inconclusive", "precision", "defect"];
const getStatusClass = (verdict) => ["good", "good", "unsure", "bad", "bad"][VERDICTS.indexOf(verdict)];
const renderBadge = (text, statusClass = getStatusClass(text)) => createHtml(`span.chip.${statusClass}`, text);
// Renders the backtick-delimited spans of `line` as code elements.
const renderInlineCode = (line) =>
  line.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createHtml("code", part) : part));
const renderParagraphs = (lines) => lines.map((line) => createHtml("p", line));

function renderSection(id, title, ...children) {
  return children.flat(Infinity).some(Boolean) && createHtml("section", { id }, createHtml("h2", title), children);
}

function renderListSection(id, title, lines) {
  return renderSection(
    id,
    title,
    lines.length > 0 &&
      createHtml(
        "div.card",
        createHtml(
          "ul",
          lines.map((line) => createHtml("li", renderInlineCode(line))),
        ),
      ),
  );
}

// Calls `renderContent` lazily, when the element is first opened.
function renderCollapsible(title, isOpen, renderContent) {
  const details = createHtml("details", { open: isOpen }, createHtml("summary", title), isOpen && renderContent());
  details.addEventListener(
    "toggle",
    () => details.children.length === 1 && populateElement(details, {}, [renderContent()]),
  );
  return details;
}

// Each element of `rows` is [label, fraction, suffix].
function renderFractionBars(rows) {
  const maxFraction = Math.max(...rows.map((entry) => parseNumber(entry[1])));
  const renderBar = (fraction) =>
    createHtml("div", createHtml("div.fill", { style: `width: ${(100 * parseNumber(fraction)) / maxFraction}%` }));
  const renderRow = ([label, fraction, suffix]) => [
    createHtml("span", label),
    createHtml("span.number", formatPercent(fraction), suffix),
    renderBar(fraction),
  ];
  return createHtml("div.shares", rows.map(renderRow));
}

// Each element of `statusCounts` is [CSS class, count].
function renderStatusBar(statusCounts) {
  const renderSegment = ([statusClass, count]) =>
    count > 0 && createHtml(`div.${statusClass}`, { style: `flex: ${count}` });
  return createHtml("div.tally", { "aria-hidden": true }, statusCounts.map(renderSegment));
}

// Table columns. `value` returns the sort and search key of a row, and `render` formats it for display.
const makeTextColumn = (title, getValue, style = "") => ({ title, value: getValue, style, render: (text) => text });
const makeNameColumn = (title, getValue) => makeTextColumn(title, getValue, "name");
const makeNumberColumn = (title, getValue, render = formatNumber) => ({
  title,
  value: (row) => parseNumber(getValue(row)),
  render,
  style: "number",
});
const makeVerdictColumn = (getValue) => ({
  title: "verdict",
  value: getValue,
  render: renderBadge,
  getRank: (text) => VERDICTS.indexOf(text),
});

// Renders a paginated table. Search and sorting apply to all `rows`. Empty columns are omitted.
function renderTable(noun, rows, allColumns, { sortBy, isHighlighted = () => false } = {}) {
  const PAGE_SIZE = 25;
  const columns = allColumns.filter((column) => rows.some((row) => (column.value(row) ?? "") !== ""));
  const textColumns = columns.filter((column) => column.style !== "number");
  const entries = rows.map((row) => ({
    row,
    text: textColumns
      .map((column) => column.value(row))
      .join("\n")
      .toLowerCase(),
  }));
  const collator = new Intl.Collator("en", { numeric: true });
  const body = createHtml("tbody");
  const status = createHtml("span.faint.grows", { role: "status" });
  const moreButton = createHtml("button", { onclick: () => showRows(4 * body.children.length) }, "Show more");
  const searchInput = createHtml(
    "input",
    { type: "search", placeholder: `Search ${noun}s`, "aria-label": `Search ${noun}s` },
  );
  const headers = columns.map((column) => {
    const header = createHtml(
      "th",
      { scope: "col" },
      createHtml("button", { onclick: () => sortRows(column) }, column.title),
    );
    header.classList.toggle("number", column.style === "number");
    return header;
  });

  function showRows(maxRowCount) {
    const terms = searchInput.value.toLowerCase().split(/\s+/);
    const matches = entries.filter((entry) => terms.every((term) => entry.text.includes(term)));
    const renderCell = (column, value) => createHtml(`td.${column.style ?? ""}`, value != null && column.render(value));
    const renderRow = ({ row }) =>
      createHtml(
        isHighlighted(row) ? "tr.blamed" : "tr",
        columns.map((column) => renderCell(column, column.value(row))),
      );
    body.replaceChildren(...matches.slice(0, maxRowCount).map(renderRow));
    const prefix = matches.length < rows.length ? `${formatInteger(matches.length)} of ` : "";
    status.textContent = prefix + formatCount(rows.length, noun);
    moreButton.hidden = matches.length <= maxRowCount;
  }

  function sortRows(column) {
    const header = headers[columns.indexOf(column)];
    const isText = column.style !== "number" && !column.getRank;
    const isDescending = header.hasAttribute("aria-sort") ? header.getAttribute("aria-sort") === "ascending" : !isText;
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    for (const entry of entries)
      entry.key = column.getRank ? column.getRank(column.value(entry.row)) : column.value(entry.row);
    const compareKeys = isText ? collator.compare : (a, b) => (a > b) - (a < b);
    entries.sort(({ key: a }, { key: b }) =>
      a == null || b == null ? (a == null) - (b == null) : compareKeys(a, b) * (isDescending ? -1 : 1),
    );
    showRows(PAGE_SIZE);
  }

  searchInput.addEventListener("input", () => showRows(PAGE_SIZE));
  const initialColumn = columns.find((column) => column.title === sortBy);
  if (initialColumn) sortRows(initialColumn);
  else showRows(PAGE_SIZE);
  const tableElement = createHtml(
    "div.scroll",
    createHtml("table", createHtml("thead", createHtml("tr", headers)), body),
  );
  return createHtml("div", rows.length > 5 && createHtml("div.bar", searchInput, status), tableElement, moreButton);
}

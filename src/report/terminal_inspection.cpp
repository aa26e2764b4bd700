#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "report/terminal.h"

namespace tensorblame {
namespace {

std::string format_declared_shape(const std::optional<std::vector<Dimension>>& shape) {
  if (!shape) return "any shape";
  std::vector<std::string> axes;
  for (const Dimension& axis : *shape) {
    const std::string label = axis.symbol.empty() ? "?" : axis.symbol;
    axes.push_back(axis.size >= 0 ? std::to_string(axis.size) : label);
  }
  return fmt::format("[{}]", join_strings(axes, ", "));
}

std::string render_ports(std::string_view title, const std::vector<Port>& tensors, const TerminalStyle& style) {
  std::vector<TableRow> rows;
  rows.reserve(tensors.size());
  for (const Port& port : tensors) {
    rows.push_back(
        {port.name, std::string(port.type ? get_dtype_name(*port.type) : "?"), format_declared_shape(port.shape)});
  }
  return rows.empty() ? "" : format_heading(title, style) + format_table(rows, "lll");
}

std::string render_operator_counts(const std::vector<OperatorCount>& operators, const TerminalStyle& style) {
  constexpr int kColumnWidth = 30;
  const size_t column_count = std::max(1, style.width / kColumnWidth);
  std::vector<TableRow> rows((operators.size() + column_count - 1) / column_count);
  std::string alignment;
  for (size_t index = 0; index < operators.size(); ++index) {
    TableRow& row = rows[index % rows.size()];
    row.insert(row.end(), {format_integer(operators[index].count), operators[index].op_type, ""});
    if (index % rows.size() == 0) alignment += "rll";
  }
  return rows.empty() ? "" : format_heading("Operators", style) + format_table(rows, alignment);
}

std::string render_weight_totals(const std::vector<WeightTotal>& totals, const TerminalStyle& style) {
  std::vector<TableRow> rows = {{"", "tensors", "elements", "size"}};
  for (const WeightTotal& total : totals) {
    rows.push_back({std::string(get_dtype_name(total.type)), format_integer(total.tensor_count),
                    format_integer(total.element_count), format_byte_size(total.byte_count)});
  }
  return totals.empty() ? "" : format_heading("Weights and constants", style) + format_table(rows, "lrrr");
}

std::string render_weight_encodings(const std::vector<WeightEncoding>& totals, const TerminalStyle& style) {
  std::vector<TableRow> rows = {{"", "tensors", "elements", "size", "bits/element", "pruned"}};
  for (const WeightEncoding& total : totals) {
    const auto element_count = static_cast<double>(std::max<int64_t>(total.element_count, 1));
    rows.push_back({total.name, format_integer(total.tensor_count), format_integer(total.element_count),
                    format_byte_size(total.byte_count), fmt::format("{:.2f}", 8.0 * total.byte_count / element_count),
                    fmt::format("{:.1f}%", 100.0 * total.pruned_count / element_count)});
  }
  return totals.empty() ? "" : format_heading("Weights", style) + format_table(rows, "lrrrrr");
}

std::string render_inspection_notes(const std::vector<std::string>& lines, const TerminalStyle& style) {
  std::string text = lines.empty() ? "" : format_heading("Notes", style);
  for (const std::string& line : lines) text += wrap_text(" - ", line, style.width);
  return text;
}

std::string render_unsupported_nodes(const std::vector<UnsupportedNodes>& groups, const TerminalStyle& style) {
  if (groups.empty()) return "\nEvery operator is supported. Attribute values are checked when the model runs.\n";
  std::string text = format_heading("Unsupported", style, kYellow);
  for (const UnsupportedNodes& group : groups) {
    text += wrap_text(" - ", fmt::format("{} {}: {}", group.op_type, format_quoted_names(group.nodes), group.reason),
                      style.width);
  }
  return text;
}

}  // namespace

std::string render_text(const Inspection& inspection, const TerminalStyle& style) {
  const std::string path = escape_unprintable(inspection.model.path);
  std::string size_text = format_count(inspection.model.nodes, "node");
  if (inspection.subgraph_count > 0)
    size_text += fmt::format(", including those in {}", format_count(inspection.subgraph_count, "subgraph"));
  return apply_colour(path + '\n', path, kBold, style) +
         wrap_text(kIndent, fmt::format("{}; {}", inspection.model.format, size_text), style.width) +
         render_ports("Inputs", inspection.inputs, style) + render_ports("Outputs", inspection.outputs, style) +
         render_operator_counts(inspection.operators, style) + render_weight_totals(inspection.weights, style) +
         render_weight_encodings(inspection.encodings, style) + render_inspection_notes(inspection.notes, style) +
         (inspection.model.nodes == 0 ? "" : render_unsupported_nodes(inspection.unsupported, style));
}

std::string render_text(const std::vector<SupportedOperator>& operators, const TerminalStyle& style) {
  std::map<std::string, std::vector<std::string>> op_types_by_domain;
  for (const SupportedOperator& op : operators) op_types_by_domain[op.domain].push_back(op.op_type);
  std::string text = format_count(std::ssize(operators), "operator") + '\n';
  for (const auto& [domain, names] : op_types_by_domain) {
    text += format_heading(domain, style) + wrap_text(kIndent, join_strings(names, " "), style.width);
  }
  return text;
}

}  // namespace tensorblame

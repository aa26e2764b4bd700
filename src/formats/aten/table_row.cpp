#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>

#include "formats/aten/table.h"
#include "formats/aten/table_operands.h"
#include "support/fail.h"

// Converts a table row to an operator call.
namespace tensorblame::aten {
namespace {

constexpr int64_t kMaxOperandElementCount = int64_t{1} << 30;  // total for a row's operands, at 8 bytes per element

// Splits a `list` such as "[a, <[2, 3]>, b]" at its top-level commas.
std::vector<std::string> split_list_items(std::string_view list) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char byte : list.substr(1, list.size() - 2)) {
    depth += byte == '[' || byte == '(' ? 1 : (byte == ']' || byte == ')' ? -1 : 0);
    if (byte == ',' && depth == 0) {
      items.emplace_back();
    } else {
      items.back() += byte;
    }
  }
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  if (items.back().empty()) items.pop_back();
  return items;
}

class RowParser {
 public:
  explicit RowParser(const OperatorTableRow& row) : call_template_{.target = row.target} {
    for (const TableArgument& table_argument : row.arguments)
      call_template_.arguments.push_back(parse_table_argument(table_argument));
  }

  const CallTemplate& call_template() const { return call_template_; }
  const std::string& note() const { return note_; }

 private:
  // `shape_text` has the form "<[2, 7]>", and `type` is a dtype name or empty.
  ArgumentValue add_placeholder(const std::string& parameter, size_t list_index, std::string_view shape_text,
                                std::string_view type) {
    if (!shape_text.starts_with("<[") || !shape_text.ends_with("]>")) fail("\"{}\" is symbolic", parameter);
    OperandPlaceholder placeholder{.parameter = parameter, .list_index = list_index, .type = find_dtype_by_name(type)};
    for (const std::string& size : split_list_items(shape_text.substr(1, shape_text.size() - 2))) {
      if (!absl::SimpleAtoi(size, &placeholder.shape.emplace_back())) fail("the size \"{}\" is symbolic", size);
    }
    element_count_ += get_element_count(placeholder.shape);
    if (element_count_ > kMaxOperandElementCount)
      fail("the operands exceed the limit of {} elements", kMaxOperandElementCount);
    call_template_.placeholders.push_back(std::move(placeholder));
    return TensorId{static_cast<ValueId>(call_template_.placeholders.size() - 1)};
  }

  static std::string_view get_type_suffix(std::string_view text, size_t end) {
    return text.substr(std::min(end + 1, text.size()));
  }

  static ArgumentValue parse_scalar(const TableArgument& table_argument, const std::string& text) {
    if (text == "None" || (text == "?" && table_argument.type.starts_with("Optional["))) return {};
    if (text == "True" || text == "False") return text == "True";
    double float_value = 0;
    if (int64_t int_value = 0; absl::SimpleAtoi(text, &int_value)) return int_value;
    if (absl::SimpleAtod(text, &float_value)) return float_value;
    if (table_argument.type.find("Tensor") != std::string::npos)
      fail("the table gives no shape for \"{}\"", table_argument.name);
    const bool accepts_string =
        table_argument.type.find("str") != std::string::npos || table_argument.type.find("Device") != std::string::npos;
    if (!accepts_string && !text.starts_with("torch.")) fail("\"{}\" is symbolic", table_argument.name);
    return text.size() > 1 && text.starts_with('\'') && text.ends_with('\'') ? text.substr(1, text.size() - 2) : text;
  }

  Argument parse_table_argument(const TableArgument& table_argument) {
    if (const size_t shape_start = table_argument.type.find('<'); shape_start != std::string::npos) {
      return {table_argument.name,
              {add_placeholder(table_argument.name, 0, table_argument.type.substr(shape_start),
                               get_type_suffix(table_argument.value, 1))}};
    }
    if (!table_argument.value.starts_with('[') && !table_argument.value.starts_with('(')) {
      return {table_argument.name, {parse_scalar(table_argument, table_argument.value)}};
    }
    const std::vector<std::string> items = split_list_items(table_argument.value);
    const auto shaped_item = std::ranges::find_if(items, [](const std::string& item) { return item.starts_with('<'); });
    Argument argument{.name = table_argument.name, .is_list = true};
    for (std::string item : items) {
      // A folded constant is listed by name only. Indices broadcast together, so the shape of another index is valid.
      if (table_argument.name == "indices" && !item.starts_with('<') && item != "None" && shaped_item != items.end()) {
        note_ = fmt::format("The table gives no shape for {}, so it has that of the other index.", item);
        item = *shaped_item;
      }
      const size_t end = item.find('>') + 1;
      argument.items.push_back(item.starts_with('<') ? add_placeholder(table_argument.name, argument.items.size(),
                                                                       item.substr(0, end), get_type_suffix(item, end))
                                                     : parse_scalar(table_argument, item));
    }
    return argument;
  }

  CallTemplate call_template_;
  std::string note_;
  int64_t element_count_ = 0;
};

}  // namespace

OperatorTestCase make_test_case(const OperatorTableRow& row, DType type, RandomEngine& random) {
  const RowParser parser(row);
  OperatorTestCase test_case = instantiate_call(parser.call_template(), type, random);
  // Without a reference kernel the operands cannot be validated, so a runtime error would be uninformative.
  if (test_case.node().op == nullptr) throw Unsupported(test_case.node().unsupported_reason);
  if (test_case.node().has_trait(kRandom)) throw Unsupported("its result is random");
  add_outputs(test_case);
  if (test_case.graph.outputs.empty()) fail("the operator returns no result");
  test_case.assumptions = parser.note();
  return test_case;
}

}  // namespace tensorblame::aten

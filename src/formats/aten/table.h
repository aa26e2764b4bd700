#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/operator_test_case.h"
#include "kernels/random.h"

// Tables of operator variations, as docs/ops.md describes them: Markdown, or the text of the rendered page.
namespace tensorblame::aten {

struct TableArgument {
  std::string type;  // "Optional[Tensor]<[768]>"
  std::string name;
  std::string value;  // "?", "? int64", "[1, -1]"
};

struct OperatorTableRow {
  std::string target;
  std::vector<TableArgument> arguments;
};

struct Table {
  std::vector<OperatorTableRow> rows;
  std::optional<DType> type;                      // the dtype of its tensors, if the table specifies one
  std::vector<std::string> missing_row_messages;  // describes rows that the summary lists but the table omits
};

// Returns whether `path` is a text file or a pipe, and therefore not a model.
bool is_table(const std::filesystem::path& path);

Table parse_table(std::string_view text, const std::string& source);

// Returns a test case for `row` with valid random operands, using `type` for floats. Throws Error with the reason.
OperatorTestCase make_test_case(const OperatorTableRow& row, DType type, RandomEngine& random);

}  // namespace tensorblame::aten

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/aten/node.h"
#include "graph/operator_test_case.h"
#include "kernels/random.h"

// A table specifies shapes but not types or values, which are inferred from the operator and the parameter name.
namespace tensorblame::aten {

struct OperandPlaceholder {
  std::string parameter;
  size_t list_index = 0;  // for an element of a list argument
  Shape shape;
  std::optional<DType> type;  // set if the table specifies it
};

// Each TensorId in `arguments` is an index into `placeholders`.
struct CallTemplate {
  std::string target;
  std::vector<Argument> arguments;
  std::vector<OperandPlaceholder> placeholders;
};

// Returns a test case without outputs, whose operands are valid and chosen to expose common kernel bugs.
OperatorTestCase instantiate_call(const CallTemplate& call_template, DType type, RandomEngine& random);

// Adds every output that the node produces for its operands, and links the graph.
void add_outputs(OperatorTestCase& test_case);

}  // namespace tensorblame::aten

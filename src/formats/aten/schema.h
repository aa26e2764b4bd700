#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// PyTorch's schemas of the supported operators. An archive records neither their defaults nor their aliasing.
namespace tensorblame::aten {

struct Parameter {
  std::string name;
  std::string type;  // as str(argument.type) prints it: "Tensor", "number", "Optional[List[int]]"
  std::optional<std::string> default_value;  // the default, as PyTorch writes it: "None", "1.", "[0, 0]", "\"none\""
};

struct Schema {
  std::vector<Parameter> parameters;
  // PyTorch mutates the first argument. The lowered node does not modify that argument and returns the new value.
  bool mutates_first_argument = false;
  // The results are, or may be, views of the first argument.
  bool aliases_first_argument = false;
};

// Returns the schema of `target`, or null if it is unsupported.
const Schema* find_schema(std::string_view target);

}  // namespace tensorblame::aten

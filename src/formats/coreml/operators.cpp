#include "formats/coreml/operators.h"

#include "formats/coreml/ops/tables.h"

namespace tensorblame::coreml {

std::vector<const OperatorDefinition*> get_all_operators() {
  std::vector<const OperatorDefinition*> definitions;
  for (const std::span<const OperatorDefinition> table : {
           get_arithmetic_operators(),
           get_compression_operators(),
           get_detection_operators(),
           get_indexing_operators(),
           get_layer_operators(),
           get_random_operators(),
           get_shape_operators(),
           get_window_operators(),
       }) {
    for (const OperatorDefinition& definition : table) definitions.push_back(&definition);
  }
  return definitions;
}

const OperatorDefinition* find_operator(std::string_view op_type, int version) {
  static const std::vector<const OperatorDefinition*> definitions = get_all_operators();
  const OperatorDefinition* latest_definition = nullptr;
  for (const OperatorDefinition* definition : definitions) {
    if (definition->op.name != op_type || definition->since_version > version) continue;
    if (latest_definition == nullptr || definition->since_version > latest_definition->since_version)
      latest_definition = definition;
  }
  return latest_definition;
}

}  // namespace tensorblame::coreml

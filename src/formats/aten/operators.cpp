#include "formats/aten/operators.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "formats/aten/args.h"
#include "formats/aten/ops/tables.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

// One schema per line, as PyTorch prints it. tests/torch compares each schema with PyTorch's and requires a test case
// for each.
constexpr std::string_view kSchemas =
#include "formats/aten/schemas.inc"
    ;

// One overload per line. tests/torch decomposes a call of each.
constexpr std::string_view kDecomposableTargets =
#include "formats/aten/decomposable.inc"
    ;

using DefinitionMap = std::map<std::string_view, const OperatorDefinition*>;
using OverloadMap = std::map<std::string, OperatorOverload, std::less<>>;

template <bool is_complex_call>
void run_aten_operator(OperatorContext& context) {
  Args args(context);
  std::vector<Tensor> results = args.compute_results(is_complex_call);
  for (int index = 0; index < std::ssize(results); ++index) {
    if (results[index]) context.set_output(index, std::move(results[index]));
  }
}

const DefinitionMap::value_type& find_definition(const DefinitionMap& definitions, std::string_view target) {
  std::string name(target.substr(target.starts_with("aten.") ? target.find('.') + 1 : 0));
  const size_t dot_index = name.rfind('.');
  const bool is_in_place = name[dot_index - 1] == '_' && name[dot_index - 2] != '_';
  const std::string base = name.substr(0, is_in_place ? dot_index - 1 : dot_index);
  for (const std::string& key : {name, base + name.substr(dot_index), base}) {
    if (const auto it = definitions.find(key); it != definitions.end()) return *it;
  }
  throw std::logic_error("no kernel is defined for " + name);
}

DefinitionMap index_definitions(std::initializer_list<std::span<const OperatorDefinition>> tables) {
  DefinitionMap definitions;
  for (const std::span<const OperatorDefinition> table : tables) {
    for (const OperatorDefinition& definition : table) {
      for (const std::string_view name : split(definition.names, ' ')) definitions[name] = &definition;
    }
  }
  return definitions;
}

OverloadMap build_target_registry() {
  const DefinitionMap definitions = index_definitions(
      {get_activation_operators(), get_arithmetic_operators(), get_complex_operators(), get_creation_operators(),
       get_fourier_operators(), get_indexing_operators(), get_loss_operators(), get_norm_operators(),
       get_number_operators(), get_matmul_operators(), get_quantisation_operators(), get_random_operators(),
       get_reduction_operators(), get_resize_operators(), get_shape_operators(), get_window_operators()});
  const DefinitionMap complex_variants = index_definitions({get_complex_variants()});
  OverloadMap targets;
  for (const std::string_view line : split(kSchemas, '\n')) {
    if (line.empty()) continue;
    auto [name, schema] = parse_schema(line);
    const auto& [key, definition] = find_definition(definitions, name);
    OperatorOverload& target = targets[name] = {name, std::move(schema), definition->kernel};
    target.op = {target.name, run_aten_operator<false>, definition->traits};
    target.complex_op = {target.name, run_aten_operator<true>, definition->traits};
    if (definition->complex_result != ComplexResult::unsupported) target.complex_definition = definition;
    if (const auto it = complex_variants.find(key); it != complex_variants.end())
      target.complex_definition = it->second;
  }
  return targets;
}

const OverloadMap& get_target_registry() {
  static const OverloadMap overloads = build_target_registry();
  return overloads;
}

}  // namespace

const OperatorOverload* find_target(std::string_view name) {
  const auto it = get_target_registry().find(name);
  return it == get_target_registry().end() ? nullptr : &it->second;
}

bool has_supported_decomposition(std::string_view name) {
  return kDecomposableTargets.find('\n' + std::string(name) + '\n') != std::string_view::npos;
}

std::vector<const OperatorOverload*> list_targets() {
  std::vector<const OperatorOverload*> overloads;
  for (const auto& [name, target] : get_target_registry()) overloads.push_back(&target);
  return overloads;
}

}  // namespace tensorblame::aten

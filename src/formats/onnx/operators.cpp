#include "formats/onnx/operators.h"

#include <algorithm>
#include <tuple>

#include "formats/formulas.h"
#include "formats/onnx/ops/tables.h"

namespace tensorblame::onnx {
namespace {

struct RegistryEntry {
  std::string_view domain;
  const Operator* op;
  int since_version;
};

auto get_sort_key(const RegistryEntry& entry) {
  return std::tuple(entry.domain, entry.op->name, int64_t{entry.since_version});
}

std::vector<RegistryEntry> build_registry() {
  std::vector<RegistryEntry> entries = {{"", &kMatMulOperator, 1}};
  for (const std::span<const OperatorDefinition> table : {
           get_arithmetic_operators(),
           get_detection_operators(),
           get_signal_operators(),
           get_activation_operators(),
           get_shape_operators(),
           get_indexing_operators(),
           get_reduction_operators(),
           get_linear_algebra_operators(),
           get_window_operators(),
           get_norm_operators(),
           get_resize_operators(),
           get_recurrent_operators(),
           get_attention_operators(),
           get_multi_head_attention_operators(),
           get_grouped_attention_operators(),
           get_packed_attention_operators(),
           get_linear_attention_operators(),
           get_position_encoding_operators(),
           get_transformer_norm_operators(),
           get_quantisation_operators(),
           get_control_operators(),
           get_sequence_operators(),
           get_text_operators(),
           get_loss_operators(),
           get_packed_weight_operators(),
           get_expert_operators(),
           get_nchwc_operators(),
           get_bias_fusion_operators(),
           get_random_operators(),
       }) {
    for (const OperatorDefinition& definition : table)
      entries.push_back({definition.domain, &definition.op, definition.since_version});
  }
  std::ranges::sort(entries, {}, get_sort_key);
  return entries;
}

const std::vector<RegistryEntry>& get_registry() {
  static const std::vector<RegistryEntry> sorted_entries = build_registry();
  return sorted_entries;
}

}  // namespace

const Operator* find_operator(std::string_view domain, std::string_view op_type, int64_t opset) {
  const auto upper_bound =
      std::ranges::upper_bound(get_registry(), std::tuple(domain, op_type, opset), {}, get_sort_key);
  if (upper_bound == get_registry().begin()) return nullptr;
  const RegistryEntry& latest_entry = *std::prev(upper_bound);
  return latest_entry.domain == domain && latest_entry.op->name == op_type ? latest_entry.op : nullptr;
}

std::vector<OperatorVersion> list_operator_versions() {
  std::vector<OperatorVersion> versions;
  for (const RegistryEntry& entry : get_registry())
    versions.push_back({entry.domain.empty() ? "ai.onnx" : entry.domain, entry.op->name, entry.since_version});
  return versions;
}

}  // namespace tensorblame::onnx

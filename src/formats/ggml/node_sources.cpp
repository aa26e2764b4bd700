#include "formats/ggml/node_sources.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace tensorblame::ggml {
namespace {

// Each entry is an operator, and a part of the keys that llama.cpp reads its parameters from.
constexpr std::pair<std::string_view, std::string_view> kParameterKeys[] = {
    {"RMS_NORM", ".layer_norm_rms_epsilon"},
    {"L2_NORM", ".layer_norm_rms_epsilon"},
    {"NORM", ".layer_norm_epsilon"},
    {"ROPE", ".rope."},
    {"SOFT_MAX", ".attention.sliding_window"},
    {"SOFT_MAX", ".attention.scale"},
    {"SOFT_MAX", ".max_alibi_bias"},
    {"FLASH_ATTN_EXT", ".attention.sliding_window"},
    {"FLASH_ATTN_EXT", ".attention.scale"},
    {"FLASH_ATTN_EXT", ".max_alibi_bias"},
    {"FLASH_ATTN_EXT", ".attn_logit_softcapping"},
    {"CLAMP", ".clamp_kqv"},
    {"ARGSORT", ".expert_used_count"},
    {"FILL", ".expert_group_"},
};

// Scales have many keys, so they are identified by value.
bool is_scale_of(const Node& node, const MetadataValue& value, std::string_view key) {
  const auto scale = std::ranges::find(node.attributes, "scale", &Attribute::name);
  if (node.op_type != "SCALE" || scale == node.attributes.end() || !value.number ||
      (key.find("scale") == std::string_view::npos && key.find("softcapping") == std::string_view::npos))
    return false;
  const auto number = static_cast<float>(*value.number);
  return std::get<double>(scale->value) == number || std::get<double>(scale->value) == 1 / number;
}

}  // namespace

std::vector<std::string> list_node_sources(const Graph& graph, const Node& node, const GgufModel& model) {
  std::vector<std::string> sources;
  for (ValueId id : node.inputs) {
    while (id != kNoValue && graph.values[id].producer != kNoNode) {
      const Node& producer = graph.nodes[graph.values[id].producer];
      id = producer.has_trait(kDataMovement) && producer.inputs.size() == 1 ? producer.inputs[0] : kNoValue;
    }
    if (id != kNoValue && model.tensors.contains(graph.values[id].name)) sources.push_back(graph.values[id].name);
  }
  const std::string prefix = model.get_text("general.architecture") + '.';
  for (const auto& entry : model.metadata) {
    const auto is_parameter_key = [&](const auto& parameter) {
      return parameter.first == node.op_type && entry.first.find(parameter.second) != std::string::npos;
    };
    if (entry.first.starts_with(prefix) &&
        (std::ranges::any_of(kParameterKeys, is_parameter_key) || is_scale_of(node, entry.second, entry.first)))
      sources.push_back(entry.first + " = " + entry.second.text);
  }
  return sources;
}

std::optional<std::string> describe_missing_key(const GgufModel& model, std::string_view key_suffix) {
  const std::string key = model.get_text("general.architecture").append(key_suffix);
  return model.metadata.contains(key) ? std::nullopt : std::optional(key + " (not set)");
}

}  // namespace tensorblame::ggml

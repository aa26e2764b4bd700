#include "analysis/mixed_precision/range_profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "analysis/mixed_precision/diagnostics.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/reduce.h"
#include "numerics/error_model.h"

namespace tensorblame::repair {
namespace {

bool has_subgraphs(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
    return std::holds_alternative<std::shared_ptr<const Graph>>(attribute.value);
  });
}

}  // namespace

RangeProfile::RangeProfile(const Graph& graph, DType low_type, ConversionMode mode, TypeRules rules)
    : graph_(graph),
      low_type_(low_type),
      mode_(mode),
      rules_(std::move(rules)),
      types_(graph.values.size()),
      losses_(graph.values.size()),
      reference_constants_(graph.values.size()),
      sources_(graph.values.size()) {
  std::iota(sources_.begin(), sources_.end(), 0);
}

void RangeProfile::record_tensor(ValueId id, const Tensor& tensor) {
  constexpr int64_t kChunkElementCount = int64_t{1} << 18;
  if (id == kNoValue || !tensor) return;
  types_[id] = tensor.type();
  if (!has_tracked_type(id)) return;
  const Tensor flat = reshape(tensor, {tensor.count()});
  RoundingStatistics& total = losses_[id];
  for (int64_t offset = 0; offset < flat.count(); offset += kChunkElementCount) {
    RoundingStatistics chunk_loss;
    round_to(flat.slice(0, offset, std::min(kChunkElementCount, flat.count() - offset)), low_type_, {}, &chunk_loss);
    total.overflow_count += chunk_loss.overflow_count;
    total.underflow_count += chunk_loss.underflow_count;
    total.max_abs_value = std::max(total.max_abs_value, chunk_loss.max_abs_value);
    total.value_square_sum += chunk_loss.value_square_sum;
    total.error_square_sum += chunk_loss.error_square_sum;
  }
  tensor.buffer()->release_pages();
}

void RangeProfile::record_quantiser(NodeId id, const Tensor& input, const NodeLog& log,
                                    const FusedActivationMap& known_activations) {
  if (!log.clamp_range || input.count() == 0) return;
  const Tensor flat = reshape(input, {input.count()});
  const Interval input_range{to_float(reduce(Reduction::minimum, flat, Shape{0})),
                             to_float(reduce(Reduction::maximum, flat, Shape{0}))};
  Interval activation;
  if (const auto known_entry = known_activations.find(graph_.nodes[id].outputs[0]);
      known_entry != known_activations.end()) {
    activation = known_entry->second;
  } else if (log.clamp_range->low == 0 && input_range.low < 0) {
    activation.low = 0;  // matches OperatorContext::quantise, but only if an input is actually clamped
  }
  if (std::isfinite(activation.low) || std::isfinite(activation.high)) activations_[id] = activation;
  Interval& observed_range = ranges_.try_emplace(id, *log.clamp_range, Interval{0, 0}).first->second.second;
  observed_range = {std::min(observed_range.low, std::max(input_range.low, activation.low)),
                    std::max(observed_range.high, std::min(input_range.high, activation.high))};
}

Outputs RangeProfile::profile_sample(const ModelInstance& instance, const KnownValues& reference_constants) {
  for (const auto& [id, reference_constant] : reference_constants) {
    const Tensor& constant = graph_.values[id].constant;
    if (is_float(reference_constant.tensor.type()) && (!constant || is_float(constant.type())))
      reference_constants_[id] = reference_constant.tensor;
  }
  for (const auto& [id, input] : instance.inputs) record_tensor(id, input.tensor);
  Tensor quantiser_input;
  const auto on_node_started = [&](NodeId id, std::span<const Value> inputs) {
    quantiser_input = graph_.nodes[id].has_trait(kQuantises) && !inputs.empty() ? inputs[0].tensor : Tensor();
  };
  const auto on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog& log) {
    for (size_t port_index = 0; port_index < outputs.size(); ++port_index)
      record_tensor(graph_.nodes[id].outputs[port_index], outputs[port_index].tensor);
    if (quantiser_input) record_quantiser(id, quantiser_input, log, instance.activations);
  };
  return instance.run("measuring every tensor", {instance.create_policy({}), on_node_finished, on_node_started},
                      reference_constants);
}

bool RangeProfile::is_representable(ValueId id) const {
  const RoundingStatistics& value_loss = losses_[id];
  return value_loss.overflow_count == 0 &&
         value_loss.error_square_sum <=
             std::pow(kRoundoffsPerUlp * get_unit_roundoff(low_type_), 2) * value_loss.value_square_sum;
}

std::optional<Interval> RangeProfile::find_fused_activation(NodeId quantiser) const {
  const auto entry = activations_.find(quantiser);
  return entry == activations_.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<std::pair<Interval, Interval>> RangeProfile::find_quantiser_ranges(NodeId quantiser) const {
  const auto entry = ranges_.find(quantiser);
  return entry == ranges_.end() ? std::nullopt : std::optional(entry->second);
}

const std::pair<const DequantisedEquivalent*, Tensor>* RangeProfile::find_dequantised_equivalent(NodeId id) const {
  const auto entry = dequantised_equivalents_.find(id);
  return entry == dequantised_equivalents_.end() ? nullptr : &entry->second;
}

void RangeProfile::match_dequantised_equivalents(const Graph& reference, const ConstantPairs& constants) {
  if (rules_.dequantised_equivalents.empty()) return;
  Graph decoders = graph_.copy_metadata();
  decoders.values = graph_.values;
  std::vector<ValueId> weights;
  for (const DequantisedEquivalent& equivalent : rules_.dequantised_equivalents) {
    weights.push_back(equivalent.decoder.op == nullptr ? equivalent.contraction.inputs[1] : decoders.add_value({}));
    if (equivalent.decoder.op == nullptr) continue;
    decoders.nodes.emplace_back(equivalent.decoder).outputs = {weights.back()};
    decoders.nodes.push_back({.inputs = {weights.back()}});  // only weights with a consumer are matched
  }
  decoders.link_nodes();
  std::map<ValueId, Tensor> reference_constants;
  for (const auto& [id, reference_constant] :
       merge_known_values(pair_constants(reference, decoders).matched_values, constants.matched_values)) {
    if (is_float(reference_constant.tensor.storage())) reference_constants[id] = reference_constant.tensor;
  }
  for (size_t index = 0; index < weights.size(); ++index) {
    const DequantisedEquivalent& equivalent = rules_.dequantised_equivalents[index];
    if (!reference_constants.contains(weights[index])) continue;
    for (const NodeId id : equivalent.nodes)
      dequantised_equivalents_[id] = {&equivalent, reference_constants.at(weights[index])};
  }
}

bool RangeProfile::is_convertible_input(NodeId id, size_t port_index) const {
  const Node& node = graph_.nodes[id];
  return has_convertible_type(node.inputs[port_index]) && !(is_cast(node) && port_index > 0) &&
         !(rules_.is_fixed_input && rules_.is_fixed_input(node, port_index));
}

bool RangeProfile::is_convertible_output(NodeId id, size_t port_index) const {
  const Node& node = graph_.nodes[id];
  return has_convertible_type(node.outputs[port_index]) &&
         !(rules_.is_fixed_output && rules_.is_fixed_output(node, port_index));
}

// Marks the nodes that compute positions or sizes. On inputs longer than the samples, these values exceed the
// low-precision dtype's exact integer range, so the measured error does not show that conversion is safe.
std::vector<bool> RangeProfile::find_index_producers() const {
  const std::vector<ValueCategory> categories = categorise_values(graph_);
  std::vector<bool> is_index_producer =
      mode_ == ConversionMode::lower ? find_index_computation_nodes(graph_) : std::vector<bool>(graph_.nodes.size());
  std::vector<bool> feeds_fixed_input(graph_.nodes.size());
  for (auto id = static_cast<NodeId>(graph_.nodes.size()) - 1; id >= 0 && mode_ != ConversionMode::raise; --id) {
    const Node& node = graph_.nodes[id];
    const bool is_data_independent = std::ranges::none_of(node.inputs, [&](ValueId input) {
      return input != kNoValue && categories[input] == ValueCategory::activation;
    });
    if (is_data_independent &&
        (feeds_fixed_input[id] || (mode_ == ConversionMode::lower && node.has_trait(kDiscontinuous))))
      is_index_producer[id] = true;
    for (size_t port_index = 0; port_index < node.inputs.size(); ++port_index) {
      const ValueId input = node.inputs[port_index];
      if (!has_convertible_type(input) || graph_.values[input].producer == kNoNode) continue;
      const bool is_fixed = rules_.is_fixed_input && rules_.is_fixed_input(node, port_index);
      if (is_fixed || (feeds_fixed_input[id] && is_data_independent))
        feeds_fixed_input[graph_.values[input].producer] = true;
    }
  }
  return is_index_producer;
}

ConversionRole RangeProfile::classify_node(NodeId id, bool is_needed, bool produces_indices) {
  const Node& node = graph_.nodes[id];
  if (!is_needed) return ConversionRole::opaque;
  const auto has_convertible_value = [&](const std::vector<ValueId>& ids) {
    return std::ranges::any_of(ids, [&](ValueId value_id) { return has_convertible_type(value_id); });
  };
  const auto has_list_value = [&](const std::vector<ValueId>& ids) {
    return std::ranges::any_of(ids, [&](ValueId value_id) { return value_id != kNoValue && !types_[value_id]; });
  };
  const auto exclude_node = [&](ConversionRole role, Diagnostic reason) {
    if (has_convertible_value(node.inputs) || has_convertible_value(node.outputs))
      exclusion_reasons_[id] = std::move(reason);
    return role;
  };
  if (has_subgraphs(node)) {
    const bool is_convertible =
        mode_ == ConversionMode::simulate && !has_list_value(node.inputs) && !has_list_value(node.outputs);
    return is_convertible ? ConversionRole::convertible
                          : exclude_node(ConversionRole::opaque, diagnostics::kExcludedSubgraphs());
  }
  if (rules_.is_opaque && rules_.is_opaque(node))
    return exclude_node(ConversionRole::opaque, diagnostics::kExcludedFunctionBody());
  if (has_list_value(node.inputs) || has_list_value(node.outputs))
    return exclude_node(ConversionRole::fixed, diagnostics::kExcludedListOperands());
  if (is_cast(node) && has_tracked_type(node.inputs[0]) && has_tracked_type(node.outputs[0]))
    return ConversionRole::cast;
  if ((is_cast(node) || node.has_trait(kReadsShape)) &&
      !std::ranges::any_of(node.outputs, [&](ValueId value_id) { return has_tracked_type(value_id); })) {
    return node.inputs.size() == 1 ? ConversionRole::any_type : ConversionRole::fixed;
  }
  if (node.has_trait(kQuantises | kDequantises | kPackedWeight))
    return exclude_node(ConversionRole::fixed, diagnostics::kExcludedQuantised());
  if (produces_indices) return exclude_node(ConversionRole::fixed, diagnostics::kExcludedIndexComputation());
  if (is_cast(node)) return has_convertible_value(node.outputs) ? ConversionRole::convertible : ConversionRole::fixed;
  if (const std::string reason = rules_.get_fixed_type_reason ? rules_.get_fixed_type_reason(node) : "";
      !reason.empty()) {
    return exclude_node(ConversionRole::fixed, diagnostics::kExcludedByFormat(reason));
  }
  for (size_t port_index = 0; port_index < node.inputs.size(); ++port_index) {
    if (is_convertible_input(id, port_index)) return ConversionRole::convertible;
  }
  // A node that fills a tensor with an attribute's value has the attribute's type.
  const bool has_convertible_attribute = std::ranges::any_of(node.attributes, [&](const Attribute& attribute) {
    const auto* value = std::get_if<Tensor>(&attribute.value);
    return value != nullptr && is_convertible_type(value->type());
  });
  return has_convertible_attribute ? ConversionRole::convertible : ConversionRole::fixed;
}

void RangeProfile::finalise_roles() {
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    if (!graph_.values[id].consumers.empty() || std::ranges::count(graph_.outputs, id) > 0) {
      record_tensor(id, reference_constants_[id] ? reference_constants_[id] : graph_.values[id].constant);
    }
  }
  const std::vector<bool> is_required =
      find_required_nodes(graph_, graph_.outputs, std::vector<bool>(graph_.values.size()));
  const std::vector<bool> produces_indices = find_index_producers();
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    roles_.push_back(classify_node(id, is_required[id], produces_indices[id]));
    if (roles_.back() == ConversionRole::cast)
      sources_[graph_.nodes[id].outputs[0]] = sources_[graph_.nodes[id].inputs[0]];
  }
}

}  // namespace tensorblame::repair

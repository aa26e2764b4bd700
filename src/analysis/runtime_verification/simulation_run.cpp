#include "analysis/runtime_verification/simulation_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>
#include <set>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/core/diagnostics.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/observed_categories.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/parallel.h"
#include "kernels/random.h"
#include "kernels/reduce.h"
#include "numerics/kernel_noise.h"
#include "numerics/tensor_reductions.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns noise with unit variance that is a hash of `value`, so that equal values remain equal. For the seed 0 it is a
// sign. Otherwise it is uniform, because equal magnitudes at two consecutive nodes cancel in half of the trials.
double hash_to_noise(double value, uint64_t seed) {
  const uint64_t bits = std::bit_cast<uint64_t>(value) ^ seed * 0x9E3779B97F4A7C15;
  const uint64_t hash = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9;
  if (seed == 0) return hash >> 63 == 0 ? -1 : 1;
  return static_cast<double>(static_cast<int64_t>(hash)) * 0x1p-63 * std::numbers::sqrt3;
}

Tensor perturb_by_roundoff(const Tensor& tensor, double roundoff, uint64_t seed) {
  constexpr int64_t kGrainSize = 1 << 14;
  Tensor result = Tensor::allocate(tensor.type(), tensor.shape());
  parallel_for(tensor.count(), kGrainSize, [&](int64_t begin, int64_t end) {
    const std::span values(result.mutable_data<double>() + begin, end - begin);
    read_elements(tensor, begin, values);
    for (double& value : values) value *= 1 + roundoff * hash_to_noise(value, seed);
  });
  return result;
}

Tensor fake_quantise_weight(const Tensor& weight) {
  const Tensor float64_tensor = as_floats(weight).with_type(DType::f64);
  const double minimum = std::min(0.0, get_min_element(float64_tensor));
  const double step = (std::max(0.0, get_max_element(float64_tensor)) - minimum) / 255;
  return step > 0 ? (apply(UnaryOp::round_even, float64_tensor / step) * step).with_type(weight.type()) : weight;
}

Tensor fake_quantise_rows(const Tensor& x) {
  const Tensor float64_tensor = as_floats(x).with_type(DType::f64);
  const Tensor max_abs_value = reduce(Reduction::maximum, apply(UnaryOp::abs, float64_tensor), Shape{x.rank() - 1});
  const Tensor step = max_abs_value / 127 + std::numeric_limits<float>::min();
  return (apply(UnaryOp::round_even, float64_tensor / step) * step).with_type(x.type());
}

Tensor add_tie_break_noise(const Tensor& tensor, uint64_t seed) {
  RandomEngine random(seed);
  const Tensor magnitude = apply(UnaryOp::abs, as_floats(tensor)) + std::numeric_limits<float>::min();
  return (magnitude * sample_approximate_normal(tensor.shape(), random) * kTieBreakMagnitude + tensor)
      .with_type(tensor.type());
}

Diagnostic describe_node_error(const Node& node, const Error& error) {
  if (dynamic_cast<const Unsupported*>(&error) != nullptr) return diagnostics::kUnsupported(error.what());
  return diagnostics::kNodeSimulationError(node.op_type, node.name, error.what());
}

}  // namespace

ObservedInputGraph::ObservedInputGraph(const Graph& original, const Observations& observations)
    : graph_(original),
      categories_(categorise_observed_values(original)),
      computes_indices_(find_index_computation_nodes(original)),
      first_copy_id_(static_cast<ValueId>(original.values.size())) {
  for (const auto& [id, tensor] : observations) {
    const ValueId copy_id = graph_.add_value({.name = original.values[id].name, .type = tensor.type()});
    graph_.inputs.push_back(copy_id);
    known_values_.emplace_back(copy_id, tensor);
    original_ids_.push_back(id);
    for (const NodeId consumer : original.values[id].consumers)
      std::ranges::replace(graph_.nodes[consumer].inputs, id, copy_id);
  }
  graph_.link_nodes();
}

std::vector<NodeId> ObservedInputGraph::collect_region(ValueId id, Observations* boundary) const {
  std::set<NodeId> nodes;
  for (std::vector<ValueId> pending_values = {id}; !pending_values.empty();) {
    const ValueId value = pending_values.back();
    pending_values.pop_back();
    if (value == kNoValue) continue;
    if (value >= first_copy_id_ && boundary != nullptr)
      (*boundary)[get_original_id(value)] = known_values_[value - first_copy_id_].second.tensor;
    const NodeId producer = graph_.values[value].producer;
    if (producer != kNoNode && nodes.insert(producer).second) {
      pending_values.insert(pending_values.end(), graph_.nodes[producer].inputs.begin(),
                            graph_.nodes[producer].inputs.end());
    }
  }
  return {nodes.begin(), nodes.end()};
}

SimulationRun::SimulationRun(const ObservedInputGraph& observed_graph, std::vector<ValueId> requested_values,
                             const SimulationConfig& config)
    : observed_graph_(observed_graph), requested_values_(std::move(requested_values)), config_(config) {
  const Graph& graph = observed_graph.graph();
  const std::vector<bool> is_required =
      find_required_nodes(graph, requested_values_, std::vector<bool>(graph.values.size()));
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (is_required[id] && node.op == nullptr)
      failed_nodes_[id] =
          diagnostics::kUnsupported(fmt::format("{}: {}", format_node_label(graph, node), node.unsupported_reason));
  }
  restart_run();
}

// Starts a run for the remaining requested values, excluding those that depend on `failed_nodes_`.
void SimulationRun::restart_run() {
  const Graph& graph = observed_graph_.graph();
  is_computable_.assign(graph.values.size(), true);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const auto is_available = [&](ValueId input) { return input == kNoValue || is_computable_[input]; };
    if (!failed_nodes_.contains(id) && std::ranges::all_of(graph.nodes[id].inputs, is_available)) continue;
    for (const ValueId output : graph.nodes[id].outputs) {
      if (output != kNoValue) is_computable_[output] = false;
    }
  }
  std::vector<ValueId> remaining_values;
  std::copy_if(requested_values_.begin() + static_cast<int64_t>(next_index_), requested_values_.end(),
               std::back_inserter(remaining_values), [&](ValueId id) { return is_computable_[id]; });
  RunOptions options;
  options.precision_policy = [this](NodeId id) {
    if (observed_graph_.graph().nodes[id].has_trait(kQuantises)) {
      PrecisionConfig precision = config_.quantiser_precision;
      if (config_.tie_offsets.contains(id)) precision.tie_offset = config_.tie_offsets.at(id);
      return precision;
    }
    const bool is_exact = config_.precision.mode == PrecisionConfig::Mode::exact;
    return is_exact && observed_graph_.computes_indices(id) ? PrecisionConfig{.mode = PrecisionConfig::Mode::float32}
                                                            : config_.precision;
  };
  options.on_node_started = [this](NodeId id, std::span<Value> inputs) {
    current_node_ = id;
    transform_inputs(id, inputs);
  };
  run_.emplace(graph, observed_graph_.known_values(), remaining_values, std::move(options));
}

void SimulationRun::transform_inputs(NodeId id, std::span<Value> inputs) const {
  const Node& node = observed_graph_.graph().nodes[id];
  if (node.has_trait(kReadsShape) || observed_graph_.computes_indices(id)) return;
  for (size_t input_index = 0; input_index < inputs.size(); ++input_index) {
    Tensor& tensor = inputs[input_index].tensor;
    if (!tensor || !is_float(tensor.type())) continue;
    const bool is_activation = observed_graph_.is_activation(node.inputs[input_index]);
    if (config_.nan_replacement) {
      tensor = where(apply(UnaryOp::is_nan, tensor), Tensor::scalar(*config_.nan_replacement, tensor.type()), tensor);
    }
    // A device may keep a literal in a wide type, unless the simulation is of a literal that is out of range.
    const bool is_rounded_constant =
        !node.has_trait(kGather) && (tensor.count() > kMaxLiteralElementCount || config_.operand_rounding.limit_range);
    if (config_.operand_format && (is_activation || is_rounded_constant))
      tensor = round_to(tensor, *config_.operand_format, config_.operand_rounding).with_type(tensor.type());
    if (config_.quantises_weights && node.has_trait(kContraction) && input_index == 1 &&
        observed_graph_.graph().values[node.inputs[input_index]].constant) {
      tensor = fake_quantise_weight(tensor);
    }
    if (config_.quantises_rows && node.has_trait(kContraction) && input_index == 0 && tensor.rank() > 0)
      tensor = fake_quantise_rows(tensor);
    if (config_.tie_break_seed && is_activation) tensor = add_tie_break_noise(tensor, *config_.tie_break_seed);
    if (config_.min_perturbation && is_activation && !node.has_trait(kDequantises)) {
      // A trace's storage type may be less precise than the type used for the computation.
      const double roundoff =
          std::max({*config_.min_perturbation, get_unit_roundoff(tensor.type()), get_unit_roundoff(tensor.storage())});
      const uint64_t seed = config_.region_noise_seed;
      tensor = perturb_by_roundoff(tensor, seed == 0 ? roundoff : get_kernel_error_allowance(roundoff), seed);
    }
  }
}

Tensor SimulationRun::next() {
  const ValueId id = requested_values_[next_index_];
  Tensor result;
  while (is_computable_[id] && !result) {
    try {
      result = flatten_value(run_->take_value(id));
    } catch (const Error& error) {
      if (current_node_ == kNoNode || failed_nodes_.contains(current_node_)) throw;
      failed_nodes_[current_node_] = describe_node_error(observed_graph_.graph().nodes[current_node_], error);
      restart_run();
    }
  }
  ++next_index_;
  return result;
}

}  // namespace tensorblame

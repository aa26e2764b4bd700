#include "analysis/root_cause/error_pattern.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/parameter_listing.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

constexpr int64_t kMaxListedIndexCount = 8;
constexpr int64_t kExampleCount = 3;
constexpr size_t kMaxDescribedNodeCount = 6;

// Returns a tensor that is 1 where the elements differ, and otherwise 0.
Tensor mark_differing_elements(const Tensor& expected, const Tensor& actual, double noise) {
  const Tensor left = as_floats(reshape(expected, actual.shape())).with_type(DType::f64);
  const Tensor right = as_floats(actual).with_type(DType::f64);
  const Tensor scale = apply(BinaryOp::minimum, apply(UnaryOp::abs, left), apply(UnaryOp::abs, right)) +
                       TensorSample(left).get_typical_magnitude();
  const Tensor is_close =
      apply(BinaryOp::less_equal, apply(UnaryOp::abs, left - right), scale * ErrorBound(noise).max_error());
  const Tensor are_nan = apply(BinaryOp::logical_and, apply(UnaryOp::is_nan, left), apply(UnaryOp::is_nan, right));
  const Tensor is_equal = apply(BinaryOp::logical_or, apply(BinaryOp::equal, left, right), are_nan);
  return where(apply(BinaryOp::logical_or, is_close, is_equal), Tensor::scalar(0), Tensor::scalar(1));
}

// Scattered differences miss some indices by chance, so most elements at the reported indices must differ.
Diagnostics describe_differing_indices(const Tensor& is_different) {
  Diagnostics patterns;
  const double mismatch_count = to_float(reduce_all(Reduction::sum, is_different));
  for (int64_t axis = 0; axis < is_different.rank(); ++axis) {
    const int64_t size = is_different.size(axis);
    const Tensor rows = flatten(move_axis(is_different, axis, 0), 1);
    const Shape indices = to_ints(nonzero(reshape(reduce(Reduction::maximum, rows, Shape{1}), {size})));
    const int64_t index_count = std::ssize(indices);
    if (index_count == 0 || index_count == size || rows.size(1) == 1 ||
        mismatch_count <= kMajorityFraction * static_cast<double>(index_count * rows.size(1)))
      continue;
    if (index_count <= kMaxListedIndexCount) {
      patterns.push_back(diagnostics::kDifferingIndices(is_different.shape(), axis, indices));
    } else if (indices.back() - indices.front() + 1 == index_count) {
      patterns.push_back(diagnostics::kDifferingRange(is_different.shape(), axis, indices.front(), indices.back()));
    }
  }
  return patterns;
}

// Returns the activations that the reference slice reads, or none unless it maps them elementwise to its result.
std::vector<Tensor> list_elementwise_inputs(const SubgraphMismatch& subgraphs) {
  const Graph& graph = subgraphs.reference.graph;
  if (subgraphs.layout.slice || !subgraphs.layout.axes.empty() || subgraphs.layout.interleaving_period != 0 ||
      std::ranges::any_of(graph.nodes, [](const Node& node) {
        return !is_value_preserving(node) && node.has_trait(kContraction | kReduction | kDataMovement);
      }))
    return {};
  std::vector<Tensor> inputs;
  std::vector<bool> is_listed = subgraphs.reference_operands;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id == kNoValue || is_listed[id] || !graph.values[id].constant) continue;
      if (graph.values[id].constant.count() != get_element_count(subgraphs.layout.from)) return {};
      is_listed[id] = true;
      inputs.push_back(graph.values[id].constant);
    }
  }
  return inputs;
}

}  // namespace

Diagnostics describe_error_pattern(const SubgraphMismatch& subgraphs, const Tensor& expected, const Tensor& actual) {
  if (actual.count() == 0) return {};
  const Tensor is_different = mark_differing_elements(expected, actual, subgraphs.noise);
  Diagnostics pattern = describe_differing_indices(is_different);
  const std::vector<Tensor> inputs = list_elementwise_inputs(subgraphs);
  if (inputs.empty()) return pattern;
  const Tensor positions = nonzero(reshape(is_different, {actual.count()}));
  const int64_t example_count = std::min(positions.count(), kExampleCount);
  Diagnostics examples;
  for (int64_t index = 0; index < example_count; ++index) {
    const Shape position = to_ints(positions.slice(1, index * positions.count() / example_count, 1));
    const auto read_element = [&](const Tensor& tensor) { return read_elements_at(tensor, position)[0]; };
    std::vector<double> arguments(inputs.size());
    std::ranges::transform(inputs, arguments.begin(), read_element);
    examples.push_back(diagnostics::kElementExample(arguments, read_element(actual), read_element(expected)));
  }
  if (!examples.empty()) pattern.push_back(diagnostics::kElementExamples(positions.count(), actual.count(), examples));
  return pattern;
}

Diagnostics describe_node_parameters(const SubgraphMismatch& subgraphs, Side side) {
  const bool is_candidate = side == Side::candidate;
  const BackwardSlice& slice = is_candidate ? subgraphs.candidate : subgraphs.reference;
  if (slice.get_compute_nodes().size() > kMaxDescribedNodeCount) return {};
  const SliceEvaluator evaluator(slice, is_candidate ? subgraphs.candidate_operands : subgraphs.reference_operands);
  Diagnostics nodes;
  for (const NodeId id : slice.get_compute_nodes()) {
    Diagnostics parameters;
    for (const Parameter& parameter : list_node_parameters(evaluator, id)) {
      const std::string name =
          parameter.is_literal() ? fmt::format("input {}", parameter.input_index) : parameter.attribute;
      parameters.push_back(diagnostics::kAttributeValue(name, format_parameter_value(parameter.value)));
    }
    if (!parameters.empty()) parameters = {diagnostics::kAttributeList(parameters)};
    nodes.push_back(
        diagnostics::kNodeParameters(slice.graph.nodes[id].op_type, slice.graph.nodes[id].name, parameters));
  }
  if (nodes.empty()) return {};
  return {(is_candidate ? diagnostics::kCandidateNodes : diagnostics::kReferenceNodes)(nodes)};
}

}  // namespace tensorblame

#include "analysis/root_cause/constants/weight_assignments.h"

#include <algorithm>

#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/diagnostics.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/search_limits.h"

namespace tensorblame {
namespace {

using Part = WeightAssignment::Part;

// Returns the layouts in which `weight`, or an equal slice of it, has `shape`.
std::vector<LayoutTransform> list_weight_layouts(const Tensor& weight, const Shape& shape) {
  if (weight.count() > kMaxEditedWeightSliceCount * get_element_count(shape)) return {};
  if (weight.count() != get_element_count(shape)) return enumerate_slice_layouts(weight.shape(), shape);
  std::vector<LayoutTransform> layouts = enumerate_transpositions(weight.shape(), shape);
  if (is_regrouping(weight.shape(), shape)) layouts.insert(layouts.begin(), {.from = weight.shape(), .to = shape});
  return layouts;
}

// Returns each run of two or more of `weights` whose concatenation along `axis` has `shape`.
std::vector<std::vector<Part>> list_merged_runs(std::vector<Part> weights, const Shape& shape, int axis) {
  std::erase_if(weights, [&](const Part& part) {
    Shape part_shape = shape;
    part_shape[axis] = part.expected.size(std::min(axis, part.expected.rank() - 1));
    return part.expected.shape() != part_shape || part_shape[axis] >= shape[axis];
  });
  std::vector<std::vector<Part>> runs;
  for (auto first = weights.begin(); first != weights.end(); ++first) {
    std::vector<Part> run;
    int64_t size = 0;
    for (auto part = first; part != weights.end() && size < shape[axis]; ++part) {
      run.push_back({part->reference_id, part->expected, size});
      size += part->expected.size(axis);
    }
    if (size == shape[axis]) runs.push_back(std::move(run));
  }
  return runs;
}

void add_assignments(ValueId id, const DecodedOperand& operand, const std::vector<Part>& reference_weights,
                     std::vector<WeightAssignment>& assignments) {
  const Shape& shape = operand.values.shape();
  std::vector<Part> transposed_weights;
  for (const Part& weight : reference_weights) {
    for (const LayoutTransform& layout : list_weight_layouts(weight.expected, shape))
      assignments.push_back({id, operand, {{weight.reference_id, layout.apply(weight.expected)}}});
    if (weight.expected.rank() == 2)
      transposed_weights.push_back({weight.reference_id, weight.expected.swap_axes(0, 1)});
  }
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    for (const std::vector<Part>& weights : {reference_weights, transposed_weights}) {
      for (std::vector<Part>& run : list_merged_runs(weights, shape, axis))
        assignments.push_back({id, operand, std::move(run), axis});
    }
  }
}

// Sets `is_encoded` and `is_related`, and sorts by them.
void rank_assignments(std::vector<WeightAssignment>& assignments) {
  for (WeightAssignment& assignment : assignments) {
    assignment.is_encoded = assignment.is_related = std::ranges::all_of(
        assignment.parts, [&](const Part& part) { return assignment.get_operand_part(part).encodes(part.expected); });
  }
  if (std::ranges::none_of(assignments, &WeightAssignment::is_encoded)) {
    for (WeightAssignment& assignment : assignments) {
      assignment.is_related = std::ranges::all_of(assignment.parts, [&](const Part& part) {
        const DecodedOperand operand = assignment.get_operand_part(part);
        return operand.encodes(part.expected) || is_related_constant(part.expected, operand);
      });
    }
  }
  std::stable_partition(assignments.begin(), assignments.end(),
                        [](const WeightAssignment& assignment) { return assignment.is_related; });
}

}  // namespace

DecodedOperand WeightAssignment::get_operand_part(const Part& part) const {
  return parts.size() == 1 ? operand : operand.slice(axis, part.start, part.expected.size(axis));
}

ConstantEdit::OperandChange WeightAssignment::make_change() const {
  std::vector<Tensor> tensors;
  tensors.reserve(parts.size());
  for (const Part& part : parts) tensors.push_back(part.expected);
  const auto compute_values = [tensors, merged_axis = axis, is_transposed = operand.is_transposed] {
    const Tensor values = tensors.size() == 1 ? tensors.front() : concatenate(tensors, merged_axis);
    return is_transposed ? values.swap_axes(0, 1) : values;
  };
  return {id, compute_values, operand.encoding};
}

std::vector<std::vector<WeightAssignment>> list_weight_assignments(const ConstantMismatch& mismatch) {
  const BackwardSlice& reference_slice = mismatch.subgraphs.reference;
  const BackwardSlice& slice = mismatch.subgraphs.candidate;
  if (slice.graph.nodes.size() > kMaxSliceNodeCount) return {};
  const auto is_weight = [](const IncrementalExecutor& executor, const BackwardSlice& weight_slice, ValueId id) {
    return executor.category(weight_slice.source_values[id]) <= ValueCategory::weight &&
           weight_slice.graph.values[id].constant.count() > 1;
  };
  std::vector<Part> reference_weights;
  for (const ValueId id : list_constant_operands(mismatch.reference, reference_slice)) {
    const Tensor& weight = reference_slice.graph.values[id].constant;
    if (is_float(weight.type()) && is_weight(mismatch.reference, reference_slice, id))
      reference_weights.push_back({id, weight});
  }
  std::vector<std::vector<WeightAssignment>> assignments_by_weight;
  for (const ValueId id : list_constant_operands(mismatch.candidate, slice)) {
    if (!is_weight(mismatch.candidate, slice, id)) continue;
    std::vector<WeightAssignment> assignments;
    for (const DecodedOperand& operand : decode_operand(mismatch.candidate, slice, id))
      add_assignments(id, operand, reference_weights, assignments);
    rank_assignments(assignments);
    if (!assignments.empty()) assignments_by_weight.push_back(std::move(assignments));
  }
  return assignments_by_weight;
}

void describe_wrong_part(const ConstantMismatch& mismatch, const WeightAssignment& assignment, const Part& part,
                         ConstantCause& cause) {
  const BackwardSlice& slice = mismatch.subgraphs.candidate;
  const ValueInfo& weight = slice.graph.values[assignment.id];
  const Graph& reference_graph = mismatch.reference.graph();
  const ValueInfo& original = reference_graph.values[mismatch.subgraphs.reference.source_values[part.reference_id]];
  const OperandUse use{mismatch.reference, mismatch.candidate, slice.source_values[assignment.id],
                       slice.graph.nodes[weight.consumers.front()]};
  const DecodedOperand operand = assignment.get_operand_part(part);
  const ConstantRelation relation = operand.encodes(part.expected)
                                        ? ConstantRelation{diagnostics::kEqualTensor()}
                                        : describe_constant_difference(use, part.expected, operand);
  Diagnostic subject = diagnostics::kConstantOperand(weight.name, assignment.operand.values.shape());
  if (assignment.parts.size() > 1) {
    subject = diagnostics::kMergedWeightPart({subject}, assignment.axis, part.start,
                                             part.start + part.expected.size(assignment.axis) - 1, original.name);
  }
  cause.summary.push_back(diagnostics::kWeightMismatch(get_first_input_index(slice.graph, assignment.id), {subject},
                                                       {relation.difference}));
  cause.kind += relation.key;
  const Node* consumer = &reference_graph.nodes[original.consumers.front()];
  if (std::ranges::count(cause.reference_nodes, consumer) == 0) cause.reference_nodes.push_back(consumer);
}

}  // namespace tensorblame

#include <map>

#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/constants/rotary_sources.h"
#include "analysis/root_cause/constants/weight_assignments.h"
#include "analysis/root_cause/fault_key.h"
#include "kernels/convert.h"

namespace tensorblame {
namespace {

// A matrix of the candidate slice: one part of one weight.
struct Projection {
  const WeightAssignment* weight;
  size_t part_index;
};

// Returns the cause if the reference's `projections`, permuted by `order`, correct the mismatch.
std::optional<ConstantCause> try_rotary_order(const ConstantMismatch& mismatch, ConstantTrial& trial,
                                              const std::vector<Projection>& projections, const RotaryOrder& order) {
  std::map<ValueId, WeightAssignment> permuted_weights;
  std::vector<Projection> wrong_projections;
  for (const Projection& projection : projections) {
    const WeightAssignment& weight = *projection.weight;
    const WeightAssignment::Part& part = weight.parts[projection.part_index];
    if (part.expected.size(order.axis) % order.head_size != 0) return std::nullopt;
    const Tensor expected = encode_tensor(order.apply(part.expected), part.expected.type());
    if (!weight.get_operand_part(part).encodes(expected)) wrong_projections.push_back(projection);
    permuted_weights.try_emplace(weight.id, weight).first->second.parts[projection.part_index].expected = expected;
  }
  ConstantEdit edit;
  for (const Projection& projection : wrong_projections) {
    if (const auto entry = permuted_weights.extract(projection.weight->id))
      edit.operands.push_back(entry.mapped().make_change());
  }
  if (!trial.is_correction(edit)) return std::nullopt;
  ConstantCause cause = trial.make_cause(edit, {}, "");
  for (const Projection& projection : wrong_projections)
    describe_wrong_part(mismatch, *projection.weight, projection.weight->parts[projection.part_index], cause);
  cause.summary.push_back(diagnostics::kRequiredRotaryOrder(order.head_size, {describe_rotary_order(order)}));
  cause.kind += make_kind_key(cause.summary.back().code, {});
  return cause;
}

}  // namespace

std::optional<ConstantCause> find_rotary_order_cause(const ConstantMismatch& mismatch) {
  const std::vector<RotarySource> sources = find_rotary_sources(
      mismatch.reference, extend_to_stored_constants(mismatch.reference, mismatch.subgraphs.reference));
  if (sources.empty()) return std::nullopt;
  const int64_t head_size = 2 * std::ssize(sources.front().parameters.frequencies);
  const std::vector<std::vector<WeightAssignment>> weights = list_weight_assignments(mismatch);
  std::vector<Projection> projections;
  for (const std::vector<WeightAssignment>& assignments : weights) {
    const WeightAssignment& weight = assignments.front();
    for (size_t index = 0; weight.is_related && weight.operand.values.rank() == 2 && index < weight.parts.size();
         ++index)
      projections.push_back({&weight, index});
  }
  ConstantTrial trial(mismatch, mismatch.subgraphs.candidate);
  for (const RotaryOrder& order : {RotaryOrder{0, head_size, false}, RotaryOrder{1, head_size, false},
                                   RotaryOrder{0, head_size, true}, RotaryOrder{1, head_size, true}}) {
    for (size_t second = 1; second < projections.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        if (auto cause = try_rotary_order(mismatch, trial, {projections[first], projections[second]}, order))
          return cause;
      }
    }
  }
  return std::nullopt;
}

}  // namespace tensorblame

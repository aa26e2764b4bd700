#include <algorithm>
#include <cmath>

#include "analysis/root_cause/constants/constant_trial.h"
#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/constants/rotary_operators.h"
#include "analysis/root_cause/constants/rotary_sources.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/fault_key.h"
#include "kernels/convert.h"
#include "numerics/error_model.h"
#include "numerics/search_limits.h"

namespace tensorblame {
namespace {

Diagnostic describe_repetition(RotaryLayout::Repetition repetition) {
  return repetition == RotaryLayout::Repetition::halves ? diagnostics::kRotaryHalves()
                                                        : diagnostics::kRotaryInterleaved();
}

// Tries the reference's rotary parameters in each constant and operator of the candidate that may hold them.
class RotaryCauseFinder {
 public:
  RotaryCauseFinder(const ConstantMismatch& mismatch, std::vector<RotarySource> reference_sources)
      : candidate_(mismatch.candidate),
        reference_sources_(std::move(reference_sources)),
        slice_(extend_to_stored_constants(candidate_, mismatch.subgraphs.candidate)),
        sources_(find_rotary_sources(candidate_, slice_)),
        trial_(mismatch, slice_) {
    std::erase_if(sources_, [&](const RotarySource& source) { return !slice_.graph.values[source.id].constant; });
    if (sources_.empty()) rotary_nodes_ = find_rotary_nodes(candidate_, slice_);
  }

  std::optional<ConstantCause> try_parameters(const RotaryParameters& expected) {
    if (!sources_.empty()) {
      std::optional<ConstantCause> cause = try_sources(expected, false);
      return cause ? cause : try_sources(expected, true);
    }
    return rotary_nodes_.empty() ? try_base_literals(expected) : try_rotary_nodes(expected);
  }

 private:
  ConstantCause make_cause(const ConstantEdit& edit, const Diagnostics& parameters,
                           const Diagnostics& reference_parameters) const {
    constexpr int kKeyDigitCount = 2;  // cosines and sines give slightly different estimates of the scaling
    Diagnostics sources;
    for (const ConstantEdit::OperandChange& change : edit.operands)
      sources.push_back(diagnostics::kComputedOperand(slice_.graph.values[change.id].name));
    if (!edit.nodes.empty()) sources.push_back(diagnostics::kOperatorSource(edit.nodes.front().second.op_type));
    return trial_.make_cause(
        edit, {diagnostics::kRotaryMismatch(sources, parameters, reference_parameters)},
        make_kind_key(diagnostics::kRotaryMismatch.code, {parameters, reference_parameters}, kKeyDigitCount));
  }

  std::optional<ConstantCause> try_edit(const ConstantEdit& edit, const RotaryParameters& actual,
                                        const RotaryParameters& expected) {
    const Diagnostics parameters = describe_rotary_parameters(actual, expected);
    const Diagnostics reference_parameters = describe_rotary_parameters(expected, actual);
    if (parameters == reference_parameters || !trial_.is_correction(edit)) return std::nullopt;
    return make_cause(edit, parameters, reference_parameters);
  }

  // Prefers a copy of the reference's own constant, which has its rounding errors.
  TensorFactory make_factory(const RotaryParameters& expected, const RotaryLayout& layout, const Shape& shape) const {
    for (const RotarySource& source : reference_sources_) {
      if (source.layout == layout && source.parameters.frequencies == expected.frequencies)
        return [tensor = source.tensor, shape] { return reshape(tensor, shape); };
    }
    return [expected, layout, shape] { return reshape(generate_rotary_constant(expected, layout), shape); };
  }

  std::optional<ConstantCause> try_sources(const RotaryParameters& expected, bool changes_repetition) {
    using Repetition = RotaryLayout::Repetition;
    const RotarySource& first_source = sources_.front();
    const Repetition repetition = first_source.layout.repetition;
    const Repetition other_repetition = repetition == Repetition::halves ? Repetition::interleaved : Repetition::halves;
    if (changes_repetition && repetition == Repetition::none) return std::nullopt;
    ConstantEdit edit;
    for (const RotarySource& source : sources_) {
      if (source.parameters.frequencies.size() != expected.frequencies.size()) continue;
      RotaryLayout layout = source.layout;
      if (changes_repetition) layout.repetition = other_repetition;
      edit.operands.push_back(
          {source.id, make_factory(expected, layout, slice_.graph.values[source.id].constant.shape())});
    }
    RotaryParameters actual = first_source.parameters;
    if (first_source.layout.content == RotaryLayout::Content::frequencies) actual.amplitude = expected.amplitude;
    if (!changes_repetition) return try_edit(edit, actual, expected);
    if (!trial_.is_correction(edit)) return std::nullopt;
    Diagnostics parameters = describe_rotary_parameters(actual, expected);
    Diagnostics reference_parameters = describe_rotary_parameters(expected, actual);
    parameters.push_back(describe_repetition(repetition));
    reference_parameters.push_back(describe_repetition(other_repetition));
    return make_cause(edit, parameters, reference_parameters);
  }

  static RotaryParameters replace_base(RotaryParameters parameters, double base) {
    parameters.base = base;
    return parameters;
  }

  std::optional<ConstantCause> try_base_literals(const RotaryParameters& expected) {
    for (const ValueId id : list_scalars_above_one(candidate_, slice_)) {
      const Tensor& literal = slice_.graph.values[id].constant;
      const auto compute_base = [base = reshape(Tensor::scalar(expected.base), literal.shape())] { return base; };
      if (auto cause =
              try_edit({.operands = {{id, compute_base}}}, replace_base(expected, to_float(literal)), expected))
        return cause;
    }
    return std::nullopt;
  }

  // The rotations of the query and of the key change together.
  std::optional<ConstantCause> try_rotary_nodes(const RotaryParameters& expected) {
    ConstantEdit edit;
    for (const RotaryNode& node : rotary_nodes_) {
      if (node.parameters.frequencies.size() != expected.frequencies.size()) return std::nullopt;
      edit.nodes.emplace_back(node.id, replace_rotary_parameters(slice_.graph.nodes[node.id], node, expected));
    }
    RotaryParameters actual = rotary_nodes_.front().parameters;
    // The same scaling gives divisors that differ by rounding errors.
    if (std::abs(actual.min_divisor / expected.min_divisor - 1) < kMinSignificantRelativeError &&
        std::abs(actual.max_divisor / expected.max_divisor - 1) < kMinSignificantRelativeError) {
      actual.min_divisor = expected.min_divisor;
      actual.max_divisor = expected.max_divisor;
    }
    return try_edit(edit, actual, expected);
  }

  IncrementalExecutor& candidate_;
  std::vector<RotarySource> reference_sources_;
  BackwardSlice slice_;
  std::vector<RotarySource> sources_;
  std::vector<RotaryNode> rotary_nodes_;
  ConstantTrial trial_;
};

}  // namespace

std::optional<ConstantCause> find_rotary_cause(const ConstantMismatch& mismatch) {
  if (mismatch.subgraphs.candidate.graph.nodes.size() > kMaxSliceNodeCount) return std::nullopt;
  const BackwardSlice reference_slice = extend_to_stored_constants(mismatch.reference, mismatch.subgraphs.reference);
  const std::vector<RotarySource> sources = find_rotary_sources(mismatch.reference, reference_slice);
  if (sources.empty()) return std::nullopt;
  RotaryCauseFinder finder(mismatch, sources);
  for (const RotarySource& source : sources) {
    std::vector<double> amplitudes = {source.parameters.amplitude};
    // A graph that computes its tables multiplies them by the amplitude.
    if (source.layout.content == RotaryLayout::Content::frequencies) {
      for (const ValueId id : list_scalars_above_one(mismatch.reference, reference_slice))
        amplitudes.push_back(to_float(reference_slice.graph.values[id].constant));
    }
    for (RotaryParameters parameters = source.parameters; const double amplitude : amplitudes) {
      parameters.amplitude = amplitude;
      std::optional<ConstantCause> cause = finder.try_parameters(parameters);
      if (!cause) continue;
      const Graph& graph = mismatch.reference.graph();
      cause->reference_nodes = {&graph.nodes[graph.values[reference_slice.source_values[source.id]].consumers.front()]};
      return cause;
    }
  }
  return std::nullopt;
}

}  // namespace tensorblame

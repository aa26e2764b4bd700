#include "analysis/activation_matching/output_matching.h"

#include <algorithm>
#include <functional>
#include <string>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/activation_matching/diagnostics.h"
#include "analysis/core/diagnostics.h"
#include "analysis/core/unsupported_error.h"
#include "numerics/error_model.h"
#include "numerics/tensor_sample.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

struct OutputState {
  size_t index = 0;
  std::string name;
  Tensor tensor;  // empty if it could not be computed
  bool is_paired = false;
};

std::vector<OutputState> collect_outputs(IncrementalExecutor& executor, Diagnostics& errors) {
  std::vector<OutputState> outputs;
  for (const ValueId id : executor.graph().outputs) {
    outputs.push_back({.index = outputs.size(), .name = executor.graph().values[id].name});
    try {
      if (executor.is_ready(id)) outputs.back().tensor = flatten_value(executor.get_value(id));
    } catch (const Unsupported& error) {
      errors.push_back(describe_unsupported_error(error));
    }
  }
  return outputs;
}

bool have_similar_samples(const Tensor& a, const Tensor& b) {
  return compute_sample_error(TensorSample(a), TensorSample(b)) < kMaxOutputRelativeError;
}

}  // namespace

std::vector<OutputPair> pair_outputs(IncrementalExecutor& reference, IncrementalExecutor& candidate, OutputOrder order,
                                     size_t listed_count, Diagnostics& errors) {
  std::vector<OutputState> reference_outputs = collect_outputs(reference, errors);
  std::vector<OutputState> candidate_outputs = collect_outputs(candidate, errors);
  std::vector<OutputPair> pairs;
  const auto pair_outputs_if = [&](const std::function<bool(const OutputState&, const OutputState&)>& is_match) {
    for (int candidate_index = 0; candidate_index < std::ssize(candidate_outputs); ++candidate_index) {
      for (int reference_index = 0;
           reference_index < std::ssize(reference_outputs) && !candidate_outputs[candidate_index].is_paired;
           ++reference_index) {
        if (reference_outputs[reference_index].is_paired ||
            !is_match(reference_outputs[reference_index], candidate_outputs[candidate_index]))
          continue;
        candidate_outputs[candidate_index].is_paired = reference_outputs[reference_index].is_paired = true;
        if (candidate_outputs[candidate_index].tensor && reference_outputs[reference_index].tensor) {
          pairs.push_back({reference_index, candidate_index, reference_outputs[reference_index].tensor});
        } else {
          errors.push_back(diagnostics::kOutputNotComputed(candidate_outputs[candidate_index].name));
        }
      }
    }
  };
  pair_outputs_if(
      [&](const OutputState& a, const OutputState& b) { return a.index == b.index && a.index < listed_count; });
  if (order == OutputOrder::by_name) {
    pair_outputs_if([](const OutputState& a, const OutputState& b) { return a.name == b.name; });
    const auto have_same_shape = [](const OutputState& a, const OutputState& b) {
      return a.tensor && b.tensor && remove_unit_axes(a.tensor.shape()) == remove_unit_axes(b.tensor.shape());
    };
    pair_outputs_if([&](const OutputState& a, const OutputState& b) {
      return have_same_shape(a, b) && have_similar_samples(a.tensor, b.tensor);
    });
    pair_outputs_if(have_same_shape);
  }
  const auto count_unpaired = [](const std::vector<OutputState>& outputs) {
    return std::ranges::count(outputs, false, &OutputState::is_paired);
  };
  if (order == OutputOrder::as_listed ||
      (count_unpaired(candidate_outputs) == 1 && count_unpaired(reference_outputs) == 1)) {
    pair_outputs_if([](const OutputState&, const OutputState&) { return true; });
  }
  for (const OutputState& output : reference_outputs) {
    if (!output.is_paired) errors.push_back(diagnostics::kUnmatchedReferenceOutput(output.name));
  }
  for (const OutputState& output : candidate_outputs) {
    if (!output.is_paired) errors.push_back(diagnostics::kUnmatchedCandidateOutput(output.name));
  }
  std::ranges::sort(pairs, {}, &OutputPair::candidate);
  return pairs;
}

}  // namespace tensorblame

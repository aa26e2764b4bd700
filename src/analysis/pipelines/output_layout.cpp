#include "analysis/pipelines/output_layout.h"

#include <algorithm>
#include <array>

#include "analysis/core/model_instance.h"
#include "analysis/pipelines/diagnostics.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/relative_error.h"

namespace tensorblame {
namespace {

void run_output_transposition(OperatorContext& context) {
  const auto axes = context.get_attribute<Shape>("axes");
  require_rank(context.input(0), static_cast<int>(axes.size()), "the output");
  context.set_output(context.input(0).permute(axes));
}

constexpr Operator kOutputTransposition = {"Transpose", run_output_transposition, kDataMovement};

Shape make_channel_permutation(int64_t rank, ChannelPosition position) {
  Shape axes = make_axis_range(0, rank);
  std::rotate(axes.begin() + 1, position == ChannelPosition::last ? axes.begin() + 2 : axes.end() - 1, axes.end());
  return axes;
}

// Returns the number of equal static sizes if `reference`, permuted by `axes`, fits `candidate`, and otherwise -1.
int count_equal_output_sizes(const ValueInfo& reference, const Shape& axes, const ValueInfo& candidate) {
  if (!candidate.shape || candidate.shape->size() != axes.size()) return -1;
  int count = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const int64_t reference_size = (*reference.shape)[axes[axis]].size;
    const int64_t candidate_size = (*candidate.shape)[axis].size;
    if (reference_size < 0 || candidate_size < 0) continue;
    if (reference_size != candidate_size) return -1;
    ++count;
  }
  return count;
}

class OutputLayoutSelector {
 public:
  OutputLayoutSelector(const Graph& reference, const Graph& candidate, const InputRequest& request)
      : models_{&reference, &candidate}, request_(request) {}

  bool is_transposed(size_t output_index, const Shape& axes) {
    const ValueInfo& output = get_output(0, output_index);
    const std::vector<size_t> counterparts = list_counterparts(output.name);
    const auto count_sizes = [&](const Shape& permutation) {
      int count = -1;
      for (const size_t index : counterparts)
        count = std::max(count, count_equal_output_sizes(output, permutation, get_output(1, index)));
      return count;
    };
    const Shape identity = make_axis_range(0, std::ssize(axes));
    if (count_sizes(axes) < 0 || count_sizes(axes) != count_sizes(identity))
      return count_sizes(axes) > count_sizes(identity);
    try {
      return measure_error(output_index, axes, counterparts) < measure_error(output_index, identity, counterparts);
    } catch (const Error&) {
      return false;  // the comparison reports the error
    }
  }

 private:
  const ValueInfo& get_output(size_t model_index, size_t index) const {
    return models_[model_index]->values[models_[model_index]->outputs[index]];
  }

  // Returns the index of the candidate output called `name`, or else all indices.
  std::vector<size_t> list_counterparts(const std::string& name) const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < models_[1]->outputs.size(); ++index) {
      if (get_output(1, index).name == name) return {index};
      indices.push_back(index);
    }
    return indices;
  }

  double measure_error(size_t output_index, const Shape& axes, const std::vector<size_t>& counterparts) {
    if (values_.back().empty()) {
      const Sample sample = create_samples(models_, request_).front();
      for (size_t index = 0; index < models_.size(); ++index) {
        const ModelInstance instance = create_instance(*models_[index], sample.values[index], {});
        values_[index] = instance.run("", {instance.create_policy({})});
      }
    }
    require_rank(values_[0][output_index], static_cast<int>(axes.size()), "the output");
    const Tensor expected = values_[0][output_index].permute(axes);
    double min_error = HUGE_VAL;
    for (const size_t index : counterparts) {
      if (values_[1][index].shape() == expected.shape())
        min_error = std::min(min_error, compute_relative_error(expected, values_[1][index]));
    }
    return min_error;
  }

  std::array<const Graph*, 2> models_;
  const InputRequest& request_;
  std::array<Outputs, 2> values_;
};

}  // namespace

std::optional<Graph> align_output_layouts(const Graph& reference, const Graph& candidate, ChannelPosition position,
                                          const InputRequest& request, Diagnostics& notes) {
  OutputLayoutSelector selector(reference, candidate, request);
  std::optional<Graph> graph;
  for (size_t index = 0; index < reference.outputs.size(); ++index) {
    const ValueInfo& output = reference.values[reference.outputs[index]];
    if (!output.shape || output.shape->size() < 3) continue;
    const Shape axes = make_channel_permutation(std::ssize(*output.shape), position);
    if (!selector.is_transposed(index, axes)) continue;
    if (!graph) graph = reference;
    graph->outputs[index] = graph->add_value({.name = output.name, .type = output.type});
    graph->nodes.push_back({.name = output.name + "/transposed",
                            .op_type = std::string(kOutputTransposition.name),
                            .op = &kOutputTransposition,
                            .traits = kOutputTransposition.traits,
                            .attributes = {{"axes", axes}},
                            .inputs = {reference.outputs[index]},
                            .outputs = {graph->outputs[index]}});
    notes.push_back(diagnostics::kOutputTransposed(output.name, axes));
  }
  if (graph) graph->link_nodes();
  return graph;
}

}  // namespace tensorblame

#include "analysis/pipelines/subgraph_selection.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "analysis/pipelines/tensor_selection.h"
#include "kernels/indexing.h"
#include "kernels/rounding.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

Tensor compute_exact_value(const ModelInstance& instance, ValueId id) {
  return flatten_value(
      GraphExecution(instance.graph, instance.inputs, {id}, {instance.create_policy({})}).take_value(id));
}

bool is_shape_compatible(const ValueInfo& value, const Shape& shape) {
  const auto accepts_size = [](const Dimension& axis, int64_t size) { return axis.size < 0 || axis.size == size; };
  return !value.shape || std::ranges::equal(*value.shape, shape, accepts_size);
}

// Returns the first of `ports` that is not an input of `full_graph` and is compatible with `shape`.
ValueId find_unshared_port(const Graph& partial_graph, const std::vector<ValueId>& ports, const Graph& full_graph,
                           const Shape& shape, std::set<ValueId>& assigned_ports) {
  for (const ValueId id : ports) {
    const bool is_shared = std::ranges::any_of(full_graph.inputs, [&](ValueId input) {
      return full_graph.values[input].name == partial_graph.values[id].name;
    });
    if (!is_shared && is_shape_compatible(partial_graph.values[id], shape) && assigned_ports.insert(id).second)
      return id;
  }
  return kNoValue;
}

// The values that both models receive at one --from tensor.
struct StartTensor {
  KnownValues::value_type reference;
  KnownValues::value_type candidate;
};

// Resolves either the --from tensors or the --to tensors, and assigns each port of a partial model at most once.
class BoundaryResolver {
 public:
  BoundaryResolver(const InstancePair& instances, const ConstantPairs& constants)
      : reference_(instances.reference), candidate_(instances.candidate), constants_(constants) {}

  StartTensor resolve_start_tensor(const std::string& specifier) {
    SelectedPair selection = resolve_selection(reference_.graph, candidate_.graph, specifier);
    complete_as_port(selection, &Graph::inputs);
    if (!selection.is_complete()) complete_by_value(selection, get_pairing());
    if (!selection.is_complete()) fail_unmatched_tensor(specifier);

    const Tensor reference_value = compute_exact_value(reference_, selection.reference);
    const Tensor candidate_value = compute_exact_value(candidate_, selection.candidate);
    const auto is_input = [](const Graph& graph, ValueId id) { return std::ranges::count(graph.inputs, id) > 0; };
    const bool from_candidate =
        is_input(reference_.graph, selection.reference) && !is_input(candidate_.graph, selection.candidate);
    Tensor value = from_candidate ? candidate_value : reference_value;
    const Graph& target_graph = from_candidate ? reference_.graph : candidate_.graph;
    const ValueId target_id = from_candidate ? selection.reference : selection.candidate;
    LayoutTransform layout{.from = value.shape(), .to = (from_candidate ? reference_value : candidate_value).shape()};
    if (is_input(target_graph, target_id) && is_shape_compatible(target_graph.values[target_id], value.shape()))
      layout.to = value.shape();
    if (selection.layout) layout = from_candidate ? selection.layout->inverse() : *selection.layout;
    if (get_element_count(layout.to) != value.count()) {
      fail("--from {}: reference shape {} is incompatible with candidate shape {}", specifier,
           to_string(reference_value.shape()), to_string(candidate_value.shape()));
    }
    for (const DType type : {reference_value.type(), candidate_value.type()}) {
      if (is_float(type) && is_float(value.type())) value = round_to(value, type);
    }
    const Tensor transformed_tensor = layout.apply(value);
    return {.reference = {selection.reference,
                          (from_candidate ? transformed_tensor : value).with_type(reference_value.type())},
            .candidate = {selection.candidate,
                          (from_candidate ? value : transformed_tensor).with_type(candidate_value.type())}};
  }

  SelectedPair resolve_end_tensor(const std::string& specifier) {
    SelectedPair selection = resolve_selection(reference_.graph, candidate_.graph, specifier);
    if (!selection.is_complete()) complete_by_value(selection, get_pairing());
    complete_as_port(selection, &Graph::outputs);
    if (!selection.is_complete()) fail_unmatched_tensor(specifier);
    return selection;
  }

 private:
  void complete_as_port(SelectedPair& selection, std::vector<ValueId> Graph::*ports) {
    if (selection.is_complete()) return;
    const bool in_reference = selection.reference != kNoValue;
    const ModelInstance& full_model = in_reference ? reference_ : candidate_;
    const Graph& partial_graph = (in_reference ? candidate_ : reference_).graph;
    const Shape shape =
        compute_exact_value(full_model, in_reference ? selection.reference : selection.candidate).shape();
    (in_reference ? selection.candidate : selection.reference) =
        find_unshared_port(partial_graph, partial_graph.*ports, full_model.graph, shape, assigned_ports_);
  }

  const PairingResult& get_pairing() {
    if (!pairing_) {
      pairing_ = pair_tensors({reference_.graph, reference_.inputs}, {candidate_.graph, candidate_.inputs}, constants_,
                              OutputOrder::none, candidate_.progress);
    }
    return *pairing_;
  }

  const ModelInstance& reference_;
  const ModelInstance& candidate_;
  const ConstantPairs& constants_;
  std::optional<PairingResult> pairing_;
  std::set<ValueId> assigned_ports_;
};

std::vector<StartTensor> resolve_start_tensors(const InstancePair& instances, const ConstantPairs& constants,
                                               std::span<const std::string> specifiers) {
  BoundaryResolver resolver(instances, constants);
  std::vector<StartTensor> start_tensors;
  for (const std::string& specifier : specifiers) start_tensors.push_back(resolver.resolve_start_tensor(specifier));
  return start_tensors;
}

std::vector<SelectedPair> resolve_end_tensors(const InstancePair& instances, const ConstantPairs& constants,
                                              std::span<const std::string> specifiers) {
  BoundaryResolver resolver(instances, constants);
  std::vector<SelectedPair> end_tensors;
  for (const std::string& specifier : specifiers) end_tensors.push_back(resolver.resolve_end_tensor(specifier));
  return end_tensors;
}

InstancePair select_start_tensors(InstancePair instances, const ConstantPairs& constants,
                                  std::span<const std::string> specifiers) {
  for (StartTensor& start_tensor : resolve_start_tensors(instances, constants, specifiers)) {
    instances.reference.inputs.push_back(std::move(start_tensor.reference));
    instances.candidate.inputs.push_back(std::move(start_tensor.candidate));
  }
  return instances;
}

InstancePair select_end_tensors(InstancePair instances, const ConstantPairs& constants,
                                std::span<const std::string> specifiers) {
  if (specifiers.empty()) return instances;
  std::vector<ValueId> reference_ids;
  std::vector<ValueId> candidate_ids;
  for (const SelectedPair& selection : resolve_end_tensors(instances, constants, specifiers)) {
    reference_ids.push_back(selection.reference);
    candidate_ids.push_back(selection.candidate);
  }
  return {replace_outputs(std::move(instances.reference), std::move(reference_ids)),
          replace_outputs(std::move(instances.candidate), std::move(candidate_ids))};
}

InstancePair select_output_mask(InstancePair instances, const std::string& specifier) {
  if (specifier.empty()) return instances;
  const SelectedPair selection = resolve_selection(instances.reference.graph, instances.candidate.graph, specifier);
  const Tensor mask = selection.reference != kNoValue ? compute_exact_value(instances.reference, selection.reference)
                                                      : compute_exact_value(instances.candidate, selection.candidate);
  if (nonzero(mask).count() == 0)
    fail("--mask {}: all elements are zero, so no output position would be compared", specifier);
  instances.reference.mask = instances.candidate.mask = {.user_mask = mask};
  return instances;
}

}  // namespace

InstancePair select_subgraphs(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options) {
  InstancePair with_inputs = select_start_tensors(std::move(instances), constants, options.from);
  InstancePair with_outputs = select_end_tensors(std::move(with_inputs), constants, options.to);
  return select_output_mask(std::move(with_outputs), options.mask);
}

}  // namespace tensorblame

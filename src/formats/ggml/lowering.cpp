#include "formats/ggml/lowering.h"

#include <algorithm>
#include <map>
#include <utility>

#include "formats/ggml/blocks.h"
#include "formats/ggml/format.h"
#include "formats/ggml/graph_passes.h"
#include "formats/ggml/memory_layout.h"
#include "formats/ggml/operators.h"
#include "graph/generation.h"
#include "graph/input_constraints.h"
#include "kernels/convert.h"
#include "support/error_context.h"
#include "support/fail.h"
#include "support/plain_text.h"
#include "support/vector_utils.h"

namespace tensorblame::ggml {
namespace {

bool is_view_operator(std::string_view op_name) {
  return is_name_in(op_name, {"VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"});
}

Attribute make_shape_attribute(Shape shape) { return {std::string(kShapeAttribute), std::move(shape)}; }

Attribute make_type_attribute(const RecordedTensor& tensor) {
  return {std::string(kTypeAttribute), std::string(get_element_type(tensor.type_name).name)};
}

// No edge joins a write through one view to a read through another: only the order of the nodes does. The lowering
// therefore tracks the contents of each tensor that owns memory, and derives a view again if it is out of date.
class RecordingLowering {
 public:
  RecordingLowering(const Recording& recording, const GgufModel& model, WeightStorage weight_storage, Graph& graph)
      : recording_(recording),
        tensors_(recording.tensors),
        model_(model),
        weight_storage_(weight_storage),
        graph_(graph),
        states_(recording.tensors.size()) {}

  // Returns the recorded result of each value.
  std::vector<Tensor> lower_tensors() {
    for (step_ = 0; step_ < std::ssize(recording_.steps); ++step_) add_token_input();
    std::vector<int> logits_indices(recording_.steps.size(), kNoTensor);
    for (int index = 0; index < std::ssize(tensors_); ++index) {
      step_ = tensors_[index].step;
      lower_tensor(index);
      if (tensors_[index].name == "result_output") logits_indices[step_] = index;
    }
    for (step_ = 0; step_ < std::ssize(logits_indices); ++step_) add_logits_output(logits_indices[step_]);
    return std::move(results_);
  }

 private:
  struct TensorState {
    ValueId value = kNoValue;
    int version = 0;  // of the owner's memory when `value` was derived
    // For a tensor that owns memory: its elements in row-major order, in any shape, and the number of writes.
    ValueId contents = kNoValue;
    int write_count = 0;
  };

  int get_owner(int index) const {
    return tensors_[index].view_source == kNoTensor ? index : tensors_[index].view_source;
  }

  bool is_packed(ValueId id) const { return graph_.values[id].constant && graph_.values[id].type == DType::u8; }

  void add_token_input() {
    const std::vector<int64_t>& tokens = recording_.steps[step_].tokens;
    const Tensor example = Tensor::from_ints(tokens, {1, std::ssize(tokens)});
    ValueInfo value = make_value_info(get_step_name(kTokenInputName, step_), DType::i64, example.shape());
    value.constraints =
        std::make_shared<const InputConstraints>(InputConstraints{.example = example, .is_fixed = true});
    graph_.inputs.push_back(graph_.add_value(std::move(value)));
  }

  void add_logits_output(int index) {
    if (index == kNoTensor) fail("step {} has no tensor \"result_output\"; only language models are supported", step_);
    const Shape& sizes = tensors_[index].shape;
    const Shape shape{1, sizes[0] * sizes[1] * sizes[2], sizes[3]};
    Node node = make_node("OUTPUT", {states_[index].value}, {make_shape_attribute(shape)});
    node.outputs = {graph_.add_value(make_value_info(get_step_name(kLogitsOutputName, step_), DType::f32, shape))};
    graph_.outputs.push_back(graph_.nodes.emplace_back(std::move(node)).outputs[0]);
  }

  // The node's result has the name, the type and the shape of `tensor`.
  ValueId add_node(Node node, const RecordedTensor& tensor) {
    const ElementType* type = find_element_type(tensor.type_name);
    // llama.cpp reuses names. Numbering them within the step gives a node the same base name in every step.
    const int use_count = ++name_use_counts_[get_step_name(tensor.name, step_)];
    const std::string name = use_count == 1 ? tensor.name : tensor.name + "#" + std::to_string(use_count);
    node.outputs = {graph_.add_value(make_value_info(get_step_name(name, step_),
                                                     type == nullptr ? DType::f32 : type->dtype.value_or(DType::f32),
                                                     remove_leading_unit_axes(tensor.shape)))};
    return graph_.nodes.emplace_back(std::move(node)).outputs[0];
  }

  ValueId add_constant(std::string name, const Tensor& constant) {
    ValueInfo value = make_value_info(std::move(name), constant.type(), constant.shape());
    value.constant = constant;
    return graph_.add_value(std::move(value));
  }

  void lower_tensor(int index) {
    const RecordedTensor& tensor = tensors_[index];
    ValueId value = kNoValue;
    try {
      value = !tensor.op_name.empty()           ? lower_node(index)
              : tensor.view_source != kNoTensor ? derive_view(index, tensor.view_source)
              : tensor.is_weight                ? lower_weight(tensor)
                                                : lower_leaf(tensor);
    } catch (const Unsupported& error) {
      value = add_unsupported_node(tensor, error.what());
    }
    const bool is_write = !tensor.op_name.empty() && !is_view_operator(tensor.op_name);
    if (tensor.view_source == kNoTensor) states_[index].contents = value;
    if (tensor.view_source != kNoTensor && is_write && get_element_count(tensor.shape) > 0) write_view(index, value);
    states_[index].value = value;
    states_[index].version = states_[get_owner(index)].write_count;
  }

  ValueId add_unsupported_node(const RecordedTensor& tensor, std::string reason) {
    Node node{.op_type = tensor.op_name.empty() ? "NONE" : tensor.op_name,
              .unsupported_reason = std::move(reason),
              .is_operator_missing = !tensor.op_name.empty() && find_operator(tensor.op_name) == nullptr};
    for (const int source : tensor.sources)
      node.inputs.push_back(source == kNoTensor ? kNoValue : states_[source].value);
    return record_result(add_node(std::move(node), tensor), tensor);
  }

  ValueId record_result(ValueId id, const RecordedTensor& tensor) {
    results_.resize(graph_.values.size());
    if (tensor.data && find_element_type(tensor.type_name) != nullptr) results_[id] = read_recorded_values(tensor);
    return id;
  }

  ValueId lower_weight(const RecordedTensor& tensor) {
    const ElementType& type = get_element_type(tensor.type_name);
    const auto stored = model_.tensors.find(tensor.name);
    if (stored == model_.tensors.end() || stored->second.type != &type ||
        get_element_count(stored->second.shape) != get_element_count(tensor.shape))
      fail<Unsupported>("the GGUF file has no {} tensor of this name and size", type.name);
    Shape shape = remove_leading_unit_axes(tensor.shape);
    const auto [entry, is_new] = weights_.try_emplace({tensor.name, shape}, kNoValue);
    if (!is_new) return entry->second;
    if (type.dtype) return entry->second = add_constant(tensor.name, {*type.dtype, shape, stored->second.data});
    shape.back() = shape.back() / type.block_size * type.block_byte_count;
    const Tensor bytes(DType::u8, shape, stored->second.data);
    return entry->second =
               add_constant(tensor.name, weight_storage_ == WeightStorage::blocks ? bytes : decode_blocks(bytes, type));
  }

  // Integers are positions and indices, which the analysis recognises by their 64-bit type.
  ValueId lower_leaf(const RecordedTensor& tensor) {
    const Tensor values = read_recorded_values(tensor);
    if (is_float(values.type())) return add_constant(get_step_name(tensor.name, step_), values);
    const std::vector<int64_t>& tokens = recording_.steps[step_].tokens;
    if (tensor.name == "inp_tokens" && values.count() == std::ssize(tokens) && to_ints(values) == tokens)
      return graph_.inputs[step_];
    return add_constant(get_step_name(tensor.name, step_), values.with_type(DType::i64));
  }

  // Returns the current value of a tensor, which may be packed.
  ValueId read_tensor(int index) {
    const int owner = get_owner(index);
    TensorState& state = states_[index];
    if (state.version == states_[owner].write_count) return state.value;
    const bool has_same_shape =
        get_declared_shape(graph_.values[states_[owner].contents]) == remove_leading_unit_axes(tensors_[index].shape);
    state.value = has_same_shape && is_contiguous(tensors_[index]) ? states_[owner].contents
                                                                   : add_view(index, states_[owner].contents, owner, 0);
    state.version = states_[owner].write_count;  // after `add_view`, which may throw Unsupported
    return state.value;
  }

  ValueId read_decoded_tensor(int index) {
    const ValueId id = read_tensor(index);
    if (!is_packed(id)) return id;
    Node node = make_node("DEQUANTISE", {id}, {make_type_attribute(tensors_[index])});
    node.traits |= kPackedWeight;
    const ValueId decoded_id = add_node(std::move(node), tensors_[index]);
    graph_.values[decoded_id].name += " (decoded)";
    return decoded_id;
  }

  // Adds tensor `index` as a view of `base_value`, which has the elements of tensor `base` from `base_offset` on.
  ValueId add_view(int index, ValueId base_value, int base, int64_t base_offset) {
    const RecordedTensor& tensor = tensors_[index];
    if (tensor.type_name != tensors_[base].type_name) fail<Unsupported>("a view of another type is not supported");
    Node node = make_node("VIEW", {base_value},
                          {make_shape_attribute(tensor.shape),
                           {"strides", get_element_strides(tensor)},
                           {"offset", get_element_offset(tensor) - base_offset}});
    if (covers_tensor(tensor, tensors_[base])) node.traits |= kAlias;
    return add_node(std::move(node), tensor);
  }

  static bool covers_tensor(const RecordedTensor& view, const RecordedTensor& base) {
    return get_element_count(view.shape) == get_element_count(base.shape) && is_contiguous(view);
  }

  // A view's offset is relative to the owner of the memory. It is derived from `source` if that contains it.
  ValueId derive_view(int index, int source) {
    const RecordedTensor& tensor = tensors_[index];
    if (source == kNoTensor || tensor.view_source == kNoTensor) fail<Unsupported>("the view has no source");
    const int64_t start = get_element_offset(tensor) - get_element_offset(tensors_[source]);
    const bool is_contained = get_owner(source) == tensor.view_source && is_contiguous(tensors_[source]) &&
                              start >= 0 &&
                              start + get_element_extent(tensor) <= get_element_count(tensors_[source].shape);
    const int base = is_contained ? source : tensor.view_source;
    return add_view(index, read_decoded_tensor(base), base, get_element_offset(tensors_[base]));
  }

  void write_view(int index, ValueId value) {
    const RecordedTensor& view = tensors_[index];
    const RecordedTensor& owner = tensors_[view.view_source];
    TensorState& state = states_[view.view_source];
    ++state.write_count;
    try {
      state.contents = covers_tensor(view, owner) ? value : add_set_node(view, owner, state.contents, value);
    } catch (const Unsupported& error) {
      state.contents = add_node({.op_type = "SET", .unsupported_reason = error.what()}, owner);
    }
  }

  ValueId add_set_node(const RecordedTensor& view, const RecordedTensor& owner, ValueId contents, ValueId value) {
    const ValueId id =
        add_node(make_node("SET", {contents, value},
                           {{"strides", get_element_strides(view)}, {"offset", get_element_offset(view)}}),
                 owner);
    graph_.values[id].shape = graph_.values[contents].shape;
    return id;
  }

  // The first four words of SET are three strides and an offset, in bytes.
  static std::vector<Attribute> read_set_parameters(const RecordedTensor& tensor) {
    const int64_t size = get_element_type(tensor.type_name).block_byte_count;
    const auto& words = tensor.parameters;
    return {{"strides", Shape{words[2] / size, words[1] / size, words[0] / size, 1}}, {"offset", words[3] / size}};
  }

  std::vector<Attribute> read_attributes(const RecordedTensor& tensor, const OperatorDefinition& definition) const {
    std::vector<Attribute> attributes = parse_parameters(definition, tensor.parameters);
    if (tensor.op_name == "SET") append(attributes, read_set_parameters(tensor));
    if (definition.needs_shape) attributes.push_back(make_shape_attribute(tensor.shape));
    if (definition.typed_source == kTypedResult) attributes.push_back(make_type_attribute(tensor));
    if (definition.typed_source < 0) return attributes;
    if (definition.typed_source >= std::ssize(tensor.sources) || tensor.sources[definition.typed_source] == kNoTensor)
      fail<Unsupported>("source {} is absent", definition.typed_source);
    attributes.push_back(make_type_attribute(tensors_[tensor.sources[definition.typed_source]]));
    return attributes;
  }

  ValueId lower_node(int index) {
    const RecordedTensor& tensor = tensors_[index];
    const OperatorDefinition* definition = find_operator(tensor.op_name);
    if (definition == nullptr) fail<Unsupported>("the operator is not supported");
    std::vector<int> sources = tensor.sources;
    if (tensor.op_name == "VIEW") return derive_view(index, sources.empty() ? kNoTensor : sources[0]);
    if (tensor.op_name == "CPY") sources.resize(1, kNoTensor);  // the second source only receives the result
    if (std::ssize(sources) > definition->max_source_count)
      fail<Unsupported>("it has {} sources, but only {} are supported", sources.size(), definition->max_source_count);
    Node node = make_node(tensor.op_name, {}, read_attributes(tensor, *definition));
    if (definition->swaps_sources && sources.size() > 1) std::swap(sources[0], sources[1]);
    for (const int source : sources) {
      const bool accepts_blocks = (definition->op.packed_inputs >> node.inputs.size() & 1) != 0;
      node.inputs.push_back(source == kNoTensor ? kNoValue
                            : accepts_blocks    ? read_tensor(source)
                                                : read_decoded_tensor(source));
      if (source != kNoTensor && is_packed(node.inputs.back())) node.traits |= kPackedWeight;
    }
    if (definition->typed_source == kTypedResult) {
      const std::optional<DType> type = get_element_type(tensor.type_name).dtype;
      if (type && !is_float(*type)) node.traits |= kDiscontinuous;
    }
    return record_result(add_node(std::move(node), tensor), tensor);
  }

  const Recording& recording_;
  const std::vector<RecordedTensor>& tensors_;
  const GgufModel& model_;
  WeightStorage weight_storage_;
  Graph& graph_;
  std::vector<TensorState> states_;
  std::map<std::pair<std::string, Shape>, ValueId> weights_;
  std::map<std::string, int> name_use_counts_;
  std::vector<Tensor> results_;  // indexed by ValueId
  int64_t step_ = 0;
};

}  // namespace

LoweredRecording lower_recording(const Recording& recording, const GgufModel& model, const std::string& source,
                                 WeightStorage weight_storage) {
  LoweredRecording lowered{.graph = {.model_format = &get_model_format(),
                                     .source = source,
                                     .format = describe_gguf_model(model) + ", recorded from " + recording.runtime,
                                     .weight_files = model.paths,
                                     .has_binding_shapes = true}};
  Graph& graph = lowered.graph;
  std::vector<Tensor> results;
  try {
    results = RecordingLowering(recording, model, weight_storage, graph).lower_tensors();
  } catch (const Error& error) {
    fail_with_context(source, error.what());
  }
  graph.link_nodes();
  remove_attention_padding(graph);
  finalise_graph(graph);
  if (recording.has_results) lowered.results = list_node_results(graph, std::move(results));
  return lowered;
}

}  // namespace tensorblame::ggml

#include "analysis/input_search/input_ranges.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "kernels/convert.h"
#include "numerics/tensor_reductions.h"
#include "support/plain_text.h"

namespace tensorblame::input_search {
namespace {

// Converts "numFrames.2" to "num_frames__".
std::string to_snake_case_words(const std::string& name) {
  std::string words;
  bool follows_lower_case = false;
  for (const unsigned char character : name) {
    if (follows_lower_case && std::isupper(character) != 0) words += '_';
    words += std::isalpha(character) != 0 ? static_cast<char>(std::tolower(character)) : '_';
    follows_lower_case = std::islower(character) != 0;
  }
  return words;
}

NumberUse infer_use_from_name(const std::string& name) {
  const std::string words = to_snake_case_words(name);
  NumberUse use = NumberUse::data;
  for (const std::string_view word : split(words, '_')) {
    const std::string_view singular = word.ends_with('s') ? word.substr(0, word.size() - 1) : word;
    if (is_name_in(singular, {"length", "len", "seqlen", "seqlength", "size", "batchsize", "shape", "height", "width",
                              "count", "num", "duration"}))
      return NumberUse::length;
    if (is_name_in(singular, {"index", "idx", "id", "step", "timestep"}) || is_name_in(word, {"indices", "indexes"}))
      use = NumberUse::index;
  }
  return use;
}

// Returns true if the elements of `tensor` count from 0 to at least 2, repeatedly.
bool is_position_tensor(const Tensor& tensor) {
  if (!tensor || tensor.count() == 0) return false;
  const double period = get_max_element(tensor) + 1;
  double index = 0;
  return period > 2 &&
         std::ranges::all_of(to_floats(tensor), [&](double value) { return value == std::fmod(index++, period); });
}

// Follows the numbers of one input through a graph, until they are combined with a weight or another activation.
class NumberTracer {
 public:
  NumberTracer(SearchGraph& graph, bool is_float_parameter) : graph_(graph), is_float_parameter_(is_float_parameter) {}

  NumberUse trace_input(ValueId input) && {
    NumberUse use = NumberUse::data;
    add_value(input);
    while (!pending_nodes_.empty() && use != NumberUse::length) {
      const Node& node = graph_.node(pending_nodes_.extract(pending_nodes_.begin()).value());
      if (node.has_trait(kReadsShape)) continue;
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        if (values_.contains(node.inputs[index])) use = std::max(use, classify_operand(node, index));
      }
      if (std::ranges::any_of(node.inputs, [&](ValueId id) { return is_other_data(id); })) continue;
      for (const ValueId output : node.outputs) add_value(output);
    }
    return use;
  }

 private:
  void add_value(ValueId id) {
    if (id == kNoValue) return;
    values_.insert(id);
    const std::vector<NodeId>& consumers = graph_.graph().values[id].consumers;
    pending_nodes_.insert(consumers.begin(), consumers.end());
  }

  bool is_other_data(ValueId id) const {
    return id != kNoValue && !values_.contains(id) &&
           (graph_.is_activation(id) || graph_.categories()[id] == ValueCategory::weight);
  }

  bool has_integer_type(ValueId id) {
    if (const TensorSample* sample = graph_.find_sample(id)) return sample->is_integer;
    const Tensor tensor = graph_.evaluate_auxiliary_value(id);
    return tensor && !is_float(tensor.type());
  }

  // Returns true if `node` compares `operand` with positions, or counts up to it.
  bool relates_to_positions(const Node& node, ValueId operand) {
    const auto has_positions = [&](ValueId id) {
      if (id == kNoValue || id == operand) return false;
      const Tensor tensor = graph_.evaluate_auxiliary_value(id);
      return is_position_tensor(tensor) && tensor.shape() != graph_.evaluate_auxiliary_value(operand).shape();
    };
    return std::ranges::any_of(node.inputs, has_positions) || std::ranges::any_of(node.outputs, has_positions);
  }

  // Returns true if operand `index` of `node` becomes an integer, or resizes the first operand as a scale factor does.
  bool may_determine_size(const Node& node, size_t index) const {
    if (node.has_trait(kDiscontinuous)) return true;
    if (index == 0 || node.has_trait(kContraction | kCommutative) || !is_other_data(node.inputs[0])) return false;
    const TensorSample* data = graph_.find_sample(node.inputs[0]);
    return std::ranges::any_of(node.outputs, [&](ValueId id) {
      const TensorSample* result = id == kNoValue ? nullptr : graph_.find_sample(id);
      return data != nullptr && result != nullptr && result->shape != data->shape;
    });
  }

  NumberUse classify_operand(const Node& node, size_t index) {
    constexpr size_t kFirstOptionIndex = 3;  // after the data and two weights, or a query, a key and a value
    const ValueId operand = node.inputs[index];
    if (node.has_trait(kGather)) return index > 0 ? NumberUse::index : NumberUse::data;
    if (!node.has_trait(kAlias | kDataMovement | kContraction)) {
      if (relates_to_positions(node, operand)) return NumberUse::length;
      return is_float_parameter_ && may_determine_size(node, index) ? NumberUse::index : NumberUse::data;
    }
    const bool is_option = node.has_trait(kContraction) ? index >= kFirstOptionIndex : is_other_data(node.inputs[0]);
    return is_option && has_integer_type(operand) ? NumberUse::length : NumberUse::data;
  }

  SearchGraph& graph_;
  bool is_float_parameter_;
  std::set<ValueId> values_;
  std::set<NodeId> pending_nodes_;
};

const Tensor& get_slot_value(const Sample& sample, const inputs::InputSlot& slot) {
  return sample.values[slot.ports.front().model_index][slot.ports.front().index];
}

NumberUse infer_number_use(SearchGraphs& graphs, const inputs::InputSlot& slot, const Tensor& value,
                           int64_t max_element_count) {
  if (slot.role != inputs::InputRole::unknown || (slot.is_floating_point() && value.rank() > 1)) return NumberUse::data;
  const bool is_parameter = value.count() <= kMaxLiteralElementCount && value.count() < max_element_count;
  NumberUse use = is_parameter ? NumberUse::parameter : NumberUse::data;
  for (const inputs::InputPort& port : slot.ports) {
    SearchGraph& graph = port.model_index == 0 ? graphs.reference : graphs.candidate;
    use = std::max(
        {use, infer_use_from_name(port.info->name),
         NumberTracer(graph, is_parameter && slot.is_floating_point()).trace_input(graph.graph().inputs[port.index])});
  }
  return use;
}

}  // namespace

std::vector<InputRange> infer_input_ranges(SearchGraphs& graphs, std::span<const inputs::InputSlot> slots,
                                           std::span<const Sample> samples) {
  int64_t max_element_count = 0;
  for (const inputs::InputSlot& slot : slots)
    max_element_count = std::max(max_element_count, get_slot_value(samples.front(), slot).count());
  std::vector<InputRange> ranges;
  ranges.reserve(slots.size());
  for (const inputs::InputSlot& slot : slots) {
    InputRange range{infer_number_use(graphs, slot, get_slot_value(samples.front(), slot), max_element_count), HUGE_VAL,
                     -HUGE_VAL};
    for (const Sample& sample : samples) {
      const Tensor& value = get_slot_value(sample, slot);
      if (value.count() == 0) continue;
      range.minimum = std::min(range.minimum, get_min_element(value));
      range.maximum = std::max(range.maximum, get_max_element(value));
      if (range.use != NumberUse::length) continue;
      range.has_fractions |= std::ranges::any_of(to_floats(value), [](double x) { return x != std::floor(x); });
    }
    if (range.minimum > range.maximum) range.minimum = range.maximum = 0;
    ranges.push_back(range);
  }
  return ranges;
}

}  // namespace tensorblame::input_search

#include "analysis/generation/decoder_interface.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/inputs/role_inference.h"
#include "graph/input_constraints.h"
#include "graph/state.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using inputs::contains_any_substring;
using inputs::InputRole;
using WordList = std::initializer_list<std::string_view>;

std::vector<std::string> split_name_into_words(const std::string& name) {
  return absl::StrSplit(absl::AsciiStrToLower(name), absl::ByAnyChar("._/-"), absl::SkipEmpty());
}

bool contains_any_word(const std::string& name, WordList words) {
  const std::vector<std::string> name_words = split_name_into_words(name);
  return std::ranges::find_first_of(name_words, words) != name_words.end();
}

// Removes the words that distinguish a cache input from its output: "past_key_values.0.key" and "present.0.key" both
// give "0.key.".
std::string make_cache_key(const std::string& name) {
  const WordList direction_words = {"past", "present", "new", "next", "updated", "in", "out", "input", "output"};
  std::string key;
  for (const std::string& word : split_name_into_words(absl::StrReplaceAll(name, {{"key_values", ""}}))) {
    if (std::ranges::count(direction_words, word) == 0) key += word + '.';
  }
  return key;
}

bool has_cache_name(const ValueInfo& value) {
  return contains_any_word(value.name, {"past", "present", "cache"}) && (!value.shape || value.shape->size() >= 3);
}

bool has_encoder_name(const std::string& name) { return contains_any_word(name, {"encoder", "cross"}); }

DecoderInputKind classify_length_input(const Graph& graph, const ValueInfo& input) {
  if (contains_any_substring(input.name, {"total"})) return DecoderInputKind::total_length;
  // Exporters give the name "past_seq_len" to the operand from which a fused attention derives its padding.
  const bool is_attention_operand = std::ranges::any_of(
      input.consumers, [&](NodeId id) { return graph.nodes[id].has_trait(kHasUnspecifiedElements); });
  if (is_attention_operand) return DecoderInputKind::last_position;
  return contains_any_substring(input.name, {"past"}) ? DecoderInputKind::past_length : DecoderInputKind::unknown;
}

DecoderInputKind classify_mask_input(const ValueInfo& input, const inputs::InputUsage& usage) {
  const size_t rank = input.shape ? input.shape->size() : 2;
  // The polarity of a mask with a query axis is known only if it is added to the scores, or passed to an attention.
  if (rank > 2 || contains_any_substring(input.name, {"causal"}))
    return usage.is_added && !has_encoder_name(input.name) ? DecoderInputKind::causal_mask : DecoderInputKind::unknown;
  if (!contains_any_substring(input.name, {"attention", "attn"}) && input.name != "mask")
    return DecoderInputKind::unknown;
  return has_encoder_name(input.name) ? DecoderInputKind::encoder_mask : DecoderInputKind::padding_mask;
}

DecoderInputKind classify_decoder_input(const Graph& graph, ValueId id) {
  const ValueInfo& input = graph.values[id];
  if (!input.type) return DecoderInputKind::unknown;
  if (input.constraints && input.constraints->is_state) return DecoderInputKind::cache;
  if (is_float(*input.type) && has_cache_name(input) && !contains_any_substring(input.name, {"mask"}))
    return DecoderInputKind::cache;
  if (contains_any_substring(input.name, {"logits_to_keep"})) return DecoderInputKind::token_count;
  const inputs::InputUsage usage = inputs::analyse_input_usage(graph, id);
  // By default, coremltools declares indices as floats.
  const DType effective_type = usage.is_index ? DType::i64 : *input.type;
  switch (inputs::infer_role_from_name({.name = input.name, .type = effective_type, .shape = input.shape})) {
    case InputRole::tokens:
      return DecoderInputKind::tokens;
    case InputRole::mask:
      return classify_mask_input(input, usage);
    case InputRole::positions:
      return DecoderInputKind::positions;
    case InputRole::cache:
      return DecoderInputKind::cache;
    case InputRole::cache_flag:
      return DecoderInputKind::cache_flag;
    case InputRole::type_ids:
      return DecoderInputKind::unknown;
    default:
      break;
  }
  if (input.constraints && input.constraints->default_value) return DecoderInputKind::optional;
  if (is_float(effective_type))
    return has_encoder_name(input.name) ? DecoderInputKind::encoder_output : DecoderInputKind::unknown;
  if (contains_any_word(input.name, {"pos"})) return DecoderInputKind::positions;
  if (contains_any_substring(input.name, {"len"})) return classify_length_input(graph, input);
  return usage.table_row_count ? DecoderInputKind::tokens : DecoderInputKind::unknown;
}

// Returns the outputs that contain the elements of `source`, after concatenations and scatters.
std::vector<ValueId> find_outputs_containing(const Graph& graph, ValueId source) {
  std::set<ValueId> reached_values = {kNoValue};
  for (std::vector<ValueId> pending_values = {source}; !pending_values.empty();) {
    const ValueId id = pending_values.back();
    pending_values.pop_back();
    if (!reached_values.insert(id).second) continue;
    for (const NodeId consumer : graph.values[id].consumers) {
      const Node& node = graph.nodes[consumer];
      const bool may_scatter = node.inputs.size() >= 3 && node.inputs.front() == id;
      if (!node.has_trait(kReadsShape | kContraction) && (node.has_trait(kDataMovement | kAlias) || may_scatter))
        append(pending_values, node.outputs);
    }
  }
  std::vector<ValueId> outputs = graph.outputs;
  std::erase_if(outputs, [&](ValueId id) { return !reached_values.contains(id); });
  return outputs;
}

class InterfaceAnalyser {
 public:
  explicit InterfaceAnalyser(const Graph& graph) : graph_(graph) {
    for (const ValueId id : graph.outputs) unassigned_outputs_.emplace(graph.values[id].name, id);
  }

  DecoderInterface analyse_interface() && {
    for (const ValueId id : graph_.inputs) interface_.input_kinds.push_back(classify_decoder_input(graph_, id));
    select_token_input();
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      if (graph_.values[id].constant) try_add_state(id);
    }
    for (size_t index = 0; index < graph_.inputs.size(); ++index) pair_cache_input(index);
    for (const ValueId id : graph_.outputs) {
      const ValueInfo& output = graph_.values[id];
      if (!unassigned_outputs_.contains(output.name)) continue;
      has_cache_name(output) ? add_cache(kNoValue, id) : interface_.other_outputs.push_back(id);
    }
    select_logits_output();
    return std::move(interface_);
  }

 private:
  // Any other input that indexes a table has an unknown meaning.
  void select_token_input() {
    std::vector<size_t> indices;
    for (size_t index = 0; index < graph_.inputs.size(); ++index) {
      if (interface_.input_kinds[index] == DecoderInputKind::tokens) indices.push_back(index);
    }
    if (indices.empty()) return;
    move_to_front(indices, [&](size_t index) {
      return contains_any_substring(graph_.values[graph_.inputs[index]].name, {"ids", "token"});
    });
    interface_.tokens = graph_.inputs[indices.front()];
    for (const size_t index : std::span(indices).subspan(1)) interface_.input_kinds[index] = DecoderInputKind::unknown;
  }

  void add_cache(ValueId input, ValueId output) {
    const std::string& name = graph_.values[input == kNoValue ? output : input].name;
    interface_.caches.push_back(
        {.key = make_cache_key(name), .input = input, .output = output, .is_cross = has_encoder_name(name)});
    if (output != kNoValue) unassigned_outputs_.erase(graph_.values[output].name);
  }

  bool try_add_state(ValueId id) {
    const auto update = unassigned_outputs_.find(get_state_update_name(graph_.values[id].name));
    if (update == unassigned_outputs_.end()) return false;
    add_cache(id, update->second);
    interface_.caches.back().is_state = true;
    return true;
  }

  ValueId find_cache_output(ValueId input) {
    if (outputs_by_key_.empty()) {
      for (const auto& [name, id] : unassigned_outputs_) outputs_by_key_.emplace(make_cache_key(name), id);
    }
    const auto named_output = outputs_by_key_.find(make_cache_key(graph_.values[input].name));
    if (named_output != outputs_by_key_.end()) return named_output->second;
    if (interface_.tokens == kNoValue) return kNoValue;
    const std::vector<ValueId> outputs = find_outputs_containing(graph_, input);
    return outputs.size() == 1 && unassigned_outputs_.contains(graph_.values[outputs.front()].name) ? outputs.front()
                                                                                                    : kNoValue;
  }

  void pair_cache_input(size_t index) {
    const ValueId id = graph_.inputs[index];
    const ValueInfo& input = graph_.values[id];
    DecoderInputKind& kind = interface_.input_kinds[index];
    if (try_add_state(id)) {
      kind = DecoderInputKind::cache;
      return;
    }
    const bool may_be_cache = kind == DecoderInputKind::unknown && interface_.tokens != kNoValue && input.type &&
                              is_float(*input.type) && input.shape && input.shape->size() >= 3;
    if (kind != DecoderInputKind::cache && !may_be_cache) return;
    const ValueId output = find_cache_output(id);
    if (output != kNoValue) kind = DecoderInputKind::cache;
    if (kind != DecoderInputKind::cache) return;
    add_cache(id, output);
    interface_.caches.back().is_state = input.constraints && input.constraints->is_state;
  }

  void select_logits_output() {
    std::vector<ValueId>& outputs = interface_.other_outputs;
    const auto has_logits_name = [&](ValueId id) { return contains_any_substring(graph_.values[id].name, {"logit"}); };
    if (outputs.size() != 1 && std::ranges::count_if(outputs, has_logits_name) != 1) return;
    move_to_front(outputs, has_logits_name);
    interface_.logits = outputs.front();
    outputs.erase(outputs.begin());
  }

  const Graph& graph_;
  DecoderInterface interface_;
  std::map<std::string, ValueId> unassigned_outputs_;
  std::map<std::string, ValueId> outputs_by_key_;
};

}  // namespace

DecoderInterface analyse_decoder_interface(const Graph& graph) { return InterfaceAnalyser(graph).analyse_interface(); }

const CachePort* find_key_value_cache(const Graph& graph, const DecoderInterface& interface) {
  const auto cache = std::ranges::find_if(interface.caches, [&](const CachePort& port) {
    if (port.is_cross || port.input == kNoValue || port.output == kNoValue) return false;
    const ValueInfo& input = graph.values[port.input];
    return input.type && is_float(*input.type) && input.shape && input.shape->size() >= 3;
  });
  return cache == interface.caches.end() ? nullptr : &*cache;
}

std::optional<int64_t> find_mask_length(const Graph& graph, const DecoderInterface& interface) {
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const DecoderInputKind kind = interface.input_kinds[index];
    const auto& shape = graph.values[graph.inputs[index]].shape;
    if (kind == DecoderInputKind::padding_mask || kind == DecoderInputKind::causal_mask)
      return shape && !shape->empty() ? shape->back().size : -1;
  }
  return std::nullopt;
}

int64_t find_fixed_attention_length(const Graph& graph) {
  const DecoderInterface interface = analyse_decoder_interface(graph);
  const CachePort* cache = find_key_value_cache(graph, interface);
  if (cache == nullptr) return 0;
  const int64_t capacity = graph.values[cache->input].shape->end()[-2].size;
  return find_mask_length(graph, interface).value_or(capacity) == capacity ? std::max<int64_t>(capacity, 0) : 0;
}

}  // namespace tensorblame

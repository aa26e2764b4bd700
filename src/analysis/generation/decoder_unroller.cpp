#include "analysis/generation/decoder_unroller.h"

#include <algorithm>

#include "analysis/core/branch_inlining.h"
#include "graph/input_constraints.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {

DecoderUnroller::DecoderUnroller(const StaticDecoder& decoder, const UnrollRequest& request, CacheLayout layout)
    : decoder_(decoder), request_(request), composer_(decoder.prompt_decoder->graph), extent_{.layout = layout} {
  const auto add_token_input = [&](const DecoderFile& file, std::span<const int64_t> tokens) {
    token_inputs_.push_back(composer_.add_fixed_input(
        get_step_name(request.token_input_name, std::ssize(token_inputs_)),
        *file.graph.values[file.interface.tokens].type, Tensor::from_ints(tokens, {1, std::ssize(tokens)})));
  };
  add_token_input(*decoder.prompt_decoder, request.tokens.prompt);
  for (const int64_t& token : request.tokens.continuation) add_token_input(*decoder.step_decoder, {&token, 1});
  if (decoder.encoder) add_encoder_call();
}

ValueId DecoderUnroller::add_encoder_mask(const ValueInfo& input) {
  const Tensor mask =
      request_.encoder_mask ? request_.encoder_mask : full({1, request_.encoder_input.tensor.size(-1)}, 1, DType::i64);
  return composer_.add_constant(get_step_name(input.name, step_), cast(mask, *input.type));
}

void DecoderUnroller::add_encoder_call() {
  const auto& [graph, interface] = *decoder_.encoder;
  Arguments arguments;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const ValueInfo& input = graph.values[graph.inputs[index]];
    arguments[graph.inputs[index]] =
        interface.input_kinds[index] == DecoderInputKind::padding_mask
            ? add_encoder_mask(input)
            : composer_.add_fixed_input(request_.encoder_input.name, *input.type, request_.encoder_input.tensor);
  }
  const std::vector<ValueId> copied_ids = add_call(decoder_.encoder, arguments);
  if (interface.logits != kNoValue) encoder_output_ = copied_ids[interface.logits];
}

ValueId DecoderUnroller::get_cache_value(const DecoderFile& file, const CachePort& cache) {
  if (const auto entry = cache_values_.find(cache.key); entry != cache_values_.end()) return entry->second;
  const ValueInfo& input = file.graph.values[cache.input];
  if (step_ > 0 || cache.output == kNoValue) {
    fail("{}: no output updates the cache \"{}\"; give that output the same name, with \"present\" for \"past\"",
         file.graph.source, input.name);
  }
  return composer_.add_constant(input.name,
                                input.constant ? input.constant : make_initial_cache(file.graph, cache.input));
}

// Returns the graph of `file`, with each conditional on its cache flag replaced by the branch of the current step.
const Graph& DecoderUnroller::select_cache_branch(const DecoderFile& file, const Arguments& arguments) {
  const std::vector<DecoderInputKind>& kinds = file.interface.input_kinds;
  const auto flag_kind = std::ranges::find(kinds, DecoderInputKind::cache_flag);
  if (flag_kind == kinds.end()) return file.graph;
  const auto [entry, is_new] = branches_.try_emplace({&file, step_ > 0});
  if (is_new) {
    const ValueId flag = file.graph.inputs[flag_kind - kinds.begin()];
    const ModelInstance instance{.graph = file.graph,
                                 .inputs = {{flag, composer_.graph().values[arguments.at(flag)].constant}}};
    entry->second = inline_static_branches(instance).value_or(instance).graph;
  }
  return entry->second;
}

std::vector<ValueId> DecoderUnroller::add_call(const std::shared_ptr<const DecoderFile>& file,
                                               const Arguments& arguments) {
  std::vector<ValueId> copied_ids = composer_.add_call(select_cache_branch(*file, arguments), arguments, step_);
  DecoderCall& call = calls_.emplace_back(DecoderCall{file});
  for (const ValueId id : file->graph.inputs) call.inputs.push_back(copied_ids[id]);
  for (const ValueId id : file->graph.outputs) call.outputs.push_back(copied_ids[id]);
  for (const CachePort& cache : file->interface.caches) {
    // After the prompt, a merged decoder returns placeholders for its cross-attention caches.
    if (cache.output != kNoValue && !(cache.is_cross && cache_values_.contains(cache.key)))
      cache_values_[cache.key] = copied_ids[cache.output];
  }
  return copied_ids;
}

void DecoderUnroller::add_next_step() {
  const std::shared_ptr<const DecoderFile>& file = step_ == 0 ? decoder_.prompt_decoder : decoder_.step_decoder;
  const Graph& graph = file->graph;
  extent_.past_length = extent_.get_total_length();
  extent_.token_count = step_ == 0 ? std::ssize(request_.tokens.prompt) : 1;
  Arguments arguments = {{file->interface.tokens, token_inputs_[step_]}};
  for (const CachePort& cache : file->interface.caches) {
    if (cache.input != kNoValue) arguments[cache.input] = get_cache_value(*file, cache);
  }
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const ValueId id = graph.inputs[index];
    const DecoderInputKind kind = file->interface.input_kinds[index];
    if (arguments.contains(id)) continue;
    if (kind == DecoderInputKind::encoder_output && encoder_output_ != kNoValue) {
      arguments[id] = encoder_output_;
    } else if (kind == DecoderInputKind::encoder_mask && decoder_.encoder) {
      arguments[id] = add_encoder_mask(graph.values[id]);
    } else {
      arguments[id] = composer_.add_constant(get_step_name(graph.values[id].name, step_),
                                             make_step_input(graph, id, kind, extent_));
    }
  }
  const ValueId logits = add_call(file, arguments)[file->interface.logits];
  composer_.graph().values[logits].name = get_step_name(kLogitsOutputName, step_);
  composer_.graph().outputs.push_back(logits);
  ++step_;
}

Tensor DecoderUnroller::evaluate_value(ValueId id) {
  Graph& graph = composer_.graph();
  graph.link_nodes();
  KnownValues inputs;
  for (const ValueId input : graph.inputs)
    inputs.emplace_back(input, cast(graph.values[input].constraints->example, *graph.values[input].type));
  return flatten_value(GraphExecution(graph, inputs, {id}, {make_declared_policy()}).take_value(id));
}

Tensor DecoderUnroller::evaluate_cache(const std::string& key) {
  const auto entry = cache_values_.find(key);
  if (entry == cache_values_.end()) {
    fail("{}: no output holds the cache \"{}\" of the decode steps; export the model with its \"present\" outputs",
         composer_.graph().source, key);
  }
  return evaluate_value(entry->second);
}

Tensor DecoderUnroller::evaluate_prompt_logits() { return evaluate_value(composer_.graph().outputs.front()); }

UnrolledDecoder DecoderUnroller::take_result() && {
  composer_.graph().link_nodes();
  return {std::move(composer_.graph()), std::move(calls_)};
}

}  // namespace tensorblame

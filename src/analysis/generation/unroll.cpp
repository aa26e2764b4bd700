#include "analysis/generation/unroll.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "analysis/generation/decoder_unroller.h"
#include "analysis/generation/diagnostics.h"
#include "analysis/generation/last_logits.h"
#include "analysis/generation/token_limits.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

int64_t count_inputs_of_kind(const DecoderFile& file, DecoderInputKind kind) {
  return std::ranges::count(file.interface.input_kinds, kind);
}

void validate_decoder_file(const DecoderFile& file, int64_t token_count, int64_t max_token_id) {
  const std::string& source = file.graph.source;
  if (!get_token_count_limits(file).accepts_count(token_count)) {
    fail(
        "{}: the model does not accept a step of {} tokens, which the other model requires; compare models that "
        "accept the same lengths",
        source, token_count);
  }
  const ValueInfo& tokens = file.graph.values[file.interface.tokens];
  const DTypeInfo& type = get_dtype_info(*tokens.type);
  if (static_cast<double>(max_token_id) > (is_float(*tokens.type) ? std::ldexp(1, type.precision) : type.highest)) {
    fail("{}: the {} input \"{}\" cannot represent token id {}; export it as int32", source, type.name, tokens.name,
         max_token_id);
  }
  if (file.interface.logits == kNoValue)
    fail("{}: exactly one output besides the caches must be the logits; name that output \"logits\"", source);
  if (count_inputs_of_kind(file, DecoderInputKind::causal_mask) > 1) {
    fail(
        "{}: the model takes several causal masks, whose windows it does not declare; compare one step with --inputs "
        "and a .pt2 or ONNX reference",
        source);
  }
}

void validate_encoder(const StaticDecoder& decoder, const UnrollRequest& request) {
  const std::string& source = decoder.prompt_decoder->graph.source;
  const Tensor& data = request.encoder_input.tensor;
  if (!decoder.encoder && !data) return;
  if (!decoder.encoder) {
    fail("{}: the export has no encoder for the input \"{}\"; pass the directory with all of its files", source,
         request.encoder_input.name);
  }
  const auto& [graph, interface] = *decoder.encoder;
  if (!data)
    fail("{}: the encoder has no input values; pass them with --inputs, or compare with a checkpoint", graph.source);
  if (std::ssize(graph.inputs) != count_inputs_of_kind(*decoder.encoder, DecoderInputKind::padding_mask) + 1)
    fail("{}: an encoder must have one input besides its attention mask; export it so", graph.source);
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const ValueInfo& input = graph.values[graph.inputs[index]];
    const auto accepts_size = [](const Dimension& axis, int64_t size) { return axis.size < 0 || axis.size == size; };
    if (interface.input_kinds[index] == DecoderInputKind::padding_mask ||
        (input.type && (!input.shape || std::ranges::equal(*input.shape, data.shape(), accepts_size))))
      continue;
    fail("{}: input \"{}\" does not accept the shape {} of \"{}\"; set that shape with --shape or --inputs",
         graph.source, input.name, to_string(data.shape()), request.encoder_input.name);
  }
}

// Runs the nodes that write one cache, to find what the file does not declare. A convention that the unrolled graph
// does not follow would otherwise appear as a defect.
CacheLayout probe_cache_layout(const StaticDecoder& decoder, const UnrollRequest& request) {
  const DecoderFile& file = *decoder.step_decoder;
  const CachePort* cache = find_key_value_cache(file.graph, file.interface);
  const int64_t mask_length = find_mask_length(file.graph, file.interface).value_or(-1);
  if (cache == nullptr || (cache->is_state && mask_length < 0)) return {};
  const ValueInfo& input = file.graph.values[cache->input];
  const int64_t prompt_length = std::ssize(request.tokens.prompt);
  const Tensor initial_cache = make_initial_cache(file.graph, cache->input);
  const bool is_growing = initial_cache.count() == 0;
  DecoderUnroller unroller(decoder, request, {});
  unroller.add_next_step();
  const Tensor prompt_cache = unroller.evaluate_cache(cache->key);
  bool has_whole_cache = prompt_cache.shape() == initial_cache.shape();
  if (is_growing) {
    if (request.tokens.continuation.empty()) return {};
    unroller.add_next_step();
    has_whole_cache = unroller.evaluate_cache(cache->key).count() * prompt_length != prompt_cache.count();
  }
  if (!has_whole_cache) {
    fail(
        "{}: output \"{}\" is not the whole of the cache \"{}\", and the model does not declare how its caller updates "
        "that; compare one step with --inputs and a .pt2 or ONNX reference",
        file.graph.source, file.graph.values[cache->output].name, input.name);
  }
  if (mask_length < 0) return {};
  const std::optional<CacheLayout> layout = infer_cache_layout(prompt_cache, mask_length, prompt_length);
  if (is_growing || !layout) {
    fail(
        "{}: the mask has the fixed length {}, which fits no axis of the cache \"{}\"; compare one step with --inputs "
        "and a .pt2 or ONNX reference",
        file.graph.source, mask_length, input.name);
  }
  return *layout;
}

// Runs the prompt of `unroller` only if the declared shapes of `file` do not give the answer.
bool returns_single_position(const DecoderFile& file, DecoderUnroller& unroller) {
  const std::vector<ValueInfo>& values = file.graph.values;
  if (const auto is_single = declares_single_position(values[file.interface.logits], values[file.interface.tokens]))
    return *is_single;
  try {
    return has_single_position(unroller.evaluate_prompt_logits());
  } catch (const Unsupported&) {
    return false;  // the analysis reports the node
  }
}

}  // namespace

bool is_single_forward_pass(const StaticDecoder& decoder, const UnrollRequest& request) {
  return request.tokens.continuation.empty() && !decoder.encoder && !has_self_attention_cache(decoder) &&
         count_inputs_of_kind(*decoder.prompt_decoder, DecoderInputKind::unknown) > 0;
}

UnrolledDecoder unroll_decoder(const StaticDecoder& decoder, const UnrollRequest& request, Diagnostics& notes) {
  const auto& [prompt, continuation] = request.tokens;
  const DecoderFile& file = *decoder.prompt_decoder;
  validate_decoder_file(file, std::ssize(prompt), std::ranges::max(prompt));
  validate_encoder(decoder, request);
  if (!continuation.empty()) {
    validate_decoder_file(*decoder.step_decoder, 1, std::ranges::max(continuation));
    if (!has_self_attention_cache(decoder))
      fail("{}: the model has no cache, and the other model has decode steps; pass --decode-steps 0",
           file.graph.source);
  }
  CacheLayout layout;
  try {
    layout = probe_cache_layout(decoder, request);
  } catch (const Unsupported&) {
    layout = {};  // the analysis reports the node, which every later step depends on
  }
  DecoderUnroller unroller(decoder, request, layout);
  for (size_t step = 0; step <= continuation.size(); ++step) unroller.add_next_step();
  const bool has_only_last_logits = prompt.size() > 1 && returns_single_position(file, unroller);
  UnrolledDecoder result = std::move(unroller).take_result();
  result.has_only_last_logits = has_only_last_logits;
  diagnostics::Texts ignored_outputs;
  for (const ValueId id : file.interface.other_outputs) ignored_outputs.push_back(file.graph.values[id].name);
  if (!ignored_outputs.empty())
    notes.push_back(diagnostics::kDecoderOutputsIgnored(file.graph.source, ignored_outputs));
  return result;
}

}  // namespace tensorblame

#include "driver/step_tokens.h"

#include <algorithm>
#include <numeric>

#include "analysis/generation/token_limits.h"
#include "driver/fixed_inputs.h"
#include "driver/inputs.h"
#include "driver/prompt.h"
#include "kernels/convert.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

UserInputTensor make_token_input(std::string name, std::span<const int64_t> tokens) {
  return {std::move(name), Tensor::from_ints(tokens, {1, std::ssize(tokens)})};
}

// Without a tokenizer, the ids count from 1, so that even a small vocabulary has them.
std::vector<int64_t> load_or_generate_tokens(const CommandOptions& options) {
  constexpr size_t kGeneratedTokenCount = 8;
  std::vector<int64_t> tokens = load_prompt_tokens(options);
  if (!tokens.empty()) return tokens;
  tokens.resize(kGeneratedTokenCount);
  std::iota(tokens.begin(), tokens.end(), 1);
  return tokens;
}

}  // namespace

bool requests_forward_pass(const CommandOptions& options) {
  const InputRequest request = make_input_request(options, Graph{.source = options.model_path});
  return !request.shapes.empty() ||
         std::ranges::any_of(get_only_sample(request, options.model_path), [](const UserInputTensor& input) {
           const Tensor& tensor = input.tensor;
           if (input.name == "attention_mask") return std::ranges::count(to_ints(tensor), 0) > 0;
           return input.name == "position_ids" ||
                  (input.name == kTokenInputName && tensor.rank() > 1 && tensor.size(0) > 1);
         });
}

std::vector<UserInputTensor> select_step_inputs(std::span<const StaticDecoder> decoders, const CommandOptions& options,
                                                ReportDiagnostics& diagnostics) {
  // The prompt goes to the encoder, if there is one.
  const bool has_encoder = decoders.front().encoder != nullptr;
  const std::vector<int64_t> ids = has_encoder ? std::vector<int64_t>{0, 1, 2, 3} : load_or_generate_tokens(options);
  TokenSequence tokens{.prompt = has_encoder ? std::vector{ids.front()} : ids};
  for (uint64_t step = 0; step < options.decode_step_count.value_or(kDefaultDecodeStepCount); ++step)
    tokens.continuation.push_back(ids[(tokens.prompt.size() + step) % ids.size()]);
  for (const StaticDecoder& decoder : decoders) tokens = adapt_token_sequence(decoder, tokens, diagnostics);
  const std::string_view name = has_encoder ? kDecoderTokenInputName : kTokenInputName;
  std::vector<UserInputTensor> inputs = {make_token_input(std::string(name), tokens.prompt)};
  for (const int64_t& token : tokens.continuation)
    inputs.push_back(make_token_input(get_step_name(name, std::ssize(inputs)), {&token, 1}));
  return inputs;
}

std::vector<UserInputTensor> add_encoder_inputs(std::vector<UserInputTensor> step_inputs,
                                                const CommandOptions& options) {
  if (get_token_input_name(step_inputs) == kTokenInputName) return step_inputs;
  if (options.inputs.empty()) {
    step_inputs.push_back(make_token_input(std::string(kTokenInputName), load_or_generate_tokens(options)));
  } else {
    append(step_inputs,
           get_only_sample(make_input_request(options, Graph{.source = options.model_path}), options.model_path));
  }
  return step_inputs;
}

UnrollRequest make_unroll_request(const std::vector<UserInputTensor>& inputs) {
  UnrollRequest request{read_token_sequence(inputs), std::string(get_token_input_name(inputs))};
  for (const UserInputTensor& input : inputs) {
    if (input.name == "attention_mask") {
      request.encoder_mask = input.tensor;
    } else if (remove_step_suffix(input.name) != request.token_input_name && !request.encoder_input.tensor) {
      request.encoder_input = {input.name, input.tensor};
    }
  }
  return request;
}

}  // namespace tensorblame::driver

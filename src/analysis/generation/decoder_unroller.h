#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "analysis/generation/graph_composer.h"
#include "analysis/generation/step_inputs.h"
#include "analysis/generation/unroll.h"

namespace tensorblame {

// Adds the calls of a validated decoder to a graph, one step at a time.
class DecoderUnroller {
 public:
  // Adds the inputs of all steps, and the call of the encoder. The arguments must outlive this object.
  DecoderUnroller(const StaticDecoder& decoder, const UnrollRequest& request, CacheLayout layout);

  void add_next_step();
  // Returns the current value of the cache `key`, in the declared types. Runs only the nodes that it depends on.
  Tensor evaluate_cache(const std::string& key);
  // Likewise for the logits of the first step.
  Tensor evaluate_prompt_logits();
  UnrolledDecoder take_result() &&;

 private:
  using Arguments = std::map<ValueId, ValueId>;

  Tensor evaluate_value(ValueId id);
  void add_encoder_call();
  ValueId add_encoder_mask(const ValueInfo& input);
  ValueId get_cache_value(const DecoderFile& file, const CachePort& cache);
  const Graph& select_cache_branch(const DecoderFile& file, const Arguments& arguments);
  std::vector<ValueId> add_call(const std::shared_ptr<const DecoderFile>& file, const Arguments& arguments);

  const StaticDecoder& decoder_;
  const UnrollRequest& request_;
  GraphComposer composer_;
  StepExtent extent_;
  int64_t step_ = 0;
  std::vector<ValueId> token_inputs_;  // for each step
  ValueId encoder_output_ = kNoValue;
  std::map<std::string, ValueId> cache_values_;                    // by CachePort::key
  std::map<std::pair<const DecoderFile*, bool>, Graph> branches_;  // by file and by the value of its cache flag
  std::vector<DecoderCall> calls_;
};

}  // namespace tensorblame

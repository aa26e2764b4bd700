#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "analysis/mixed_precision/mixed_precision_builder.h"

namespace tensorblame::repair {

// One input sample and its expected outputs.
struct ValidationSample {
  KnownValues inputs;
  FusedActivationMap activations;
  Outputs expected;  // the expected value of each graph output, after `mask`
  OutputMask mask;
};

// Runs precision assignments in their declared types. Each run resumes where its graph first differs from the
// checkpoints.
class AssignmentEvaluator {
 public:
  AssignmentEvaluator(MixedPrecisionBuilder& builder, std::vector<ValidationSample> validation_samples,
                      ProgressCallback progress);

  const std::vector<ValidationSample>& validation_samples() const { return validation_samples_; }
  void add_sample(ValidationSample validation_sample);
  void truncate_samples(size_t sample_count);
  int64_t run_count() const { return run_count_; }
  void set_stage(std::string_view stage) { stage_ = stage; }

  ModelInstance create_instance(const PrecisionAssignment& assignment, size_t sample_index);
  // Returns empty tensors if the run fails, for example on size overflow. `save_checkpoints` replaces earlier
  // checkpoints.
  Outputs run_assignment(const PrecisionAssignment& assignment, size_t sample_index, bool save_checkpoints = false);

 private:
  using Checkpoints = std::unordered_map<uint64_t, Value>;  // keyed by a hash of the value's dependencies

  MixedPrecisionBuilder& builder_;
  std::vector<ValidationSample> validation_samples_;
  ProgressCallback progress_;
  std::string_view stage_;
  std::vector<Checkpoints> checkpoints_;  // indexed by sample
  int64_t run_count_ = 0;
};

}  // namespace tensorblame::repair

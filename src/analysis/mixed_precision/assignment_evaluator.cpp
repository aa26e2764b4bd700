#include "analysis/mixed_precision/assignment_evaluator.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "graph/dependence.h"
#include "tensorblame/error.h"

namespace tensorblame::repair {
namespace {

constexpr size_t kMaxCheckpointBytes = size_t{1} << 29;  // total over all samples
constexpr size_t kCheckpointCount = 48;

uint64_t combine_value_hash(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
  return hash ^ hash >> 29;
}

// Returns a hash for each value. Two revisions have equal hashes for values with the same operations and inputs.
std::vector<uint64_t> hash_values(const RevisedGraph& revision) {
  const Graph& graph = revision.graph;
  std::vector<uint64_t> hashes(graph.values.size());
  const auto hash_identity = [&](ValueId id) {
    const ValueInfo& value = graph.values[id];
    return combine_value_hash(combine_value_hash(1, revision.value_origins[id]),
                              value.type ? static_cast<uint64_t>(*value.type) + 1 : 0);
  };
  for (ValueId id = 0; id < std::ssize(hashes); ++id) {
    const Tensor& constant = graph.values[id].constant;
    hashes[id] = combine_value_hash(hash_identity(id), constant ? constant.buffer()->id() + 1 : 0);
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    uint64_t hash = combine_value_hash(2, revision.node_origins[id]);
    for (const ValueId input : node.inputs) hash = combine_value_hash(hash, input == kNoValue ? 0 : hashes[input]);
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) hashes[output] = combine_value_hash(hash, hash_identity(output));
    }
  }
  return hashes;
}

// Marks the values that are live at `kCheckpointCount` evenly spaced nodes. Excludes values derived only from
// constants, which are cheap to recompute and can be as large as the model.
std::vector<bool> select_checkpoint_values(const Graph& graph) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  const size_t checkpoint_interval = graph.nodes.size() / kCheckpointCount + 1;
  std::vector<bool> is_checkpoint(graph.values.size());
  for (size_t id = 0; id < is_checkpoint.size(); ++id) {
    const ValueInfo& value = graph.values[id];
    is_checkpoint[id] = value.producer != kNoNode && categories[id] > ValueCategory::weight &&
                        !value.consumers.empty() &&
                        value.producer / checkpoint_interval != value.consumers.back() / checkpoint_interval;
  }
  for (const ValueId id : graph.outputs) is_checkpoint[id] = true;
  return is_checkpoint;
}

ModelInstance bind_sample(Graph graph, const ValidationSample& sample, const ProgressCallback& progress) {
  return {.graph = std::move(graph),
          .inputs = sample.inputs,
          .activations = sample.activations,
          .progress = progress,
          .mask = sample.mask};
}

}  // namespace

AssignmentEvaluator::AssignmentEvaluator(MixedPrecisionBuilder& builder,
                                         std::vector<ValidationSample> validation_samples, ProgressCallback progress)
    : builder_(builder),
      validation_samples_(std::move(validation_samples)),
      progress_(std::move(progress)),
      checkpoints_(validation_samples_.size()) {}

void AssignmentEvaluator::add_sample(ValidationSample validation_sample) {
  validation_samples_.push_back(std::move(validation_sample));
  checkpoints_.emplace_back();
}

void AssignmentEvaluator::truncate_samples(size_t sample_count) {
  validation_samples_.resize(sample_count);
  checkpoints_.resize(sample_count);
}

ModelInstance AssignmentEvaluator::create_instance(const PrecisionAssignment& assignment, size_t sample_index) {
  return bind_sample(builder_.build_revision(assignment).graph, validation_samples_[sample_index], progress_);
}

Outputs AssignmentEvaluator::run_assignment(const PrecisionAssignment& assignment, size_t sample_index,
                                            bool save_checkpoints) {
  RevisedGraph revision = builder_.build_revision(assignment);
  const std::vector<uint64_t> hashes = hash_values(revision);
  const ModelInstance instance = bind_sample(std::move(revision.graph), validation_samples_[sample_index], progress_);
  KnownValues cached_values;
  Checkpoints new_checkpoints;
  size_t total_bytes = 0;
  const auto store_checkpoint = [&](ValueId id, const Value& value) {
    if (!value.tensor || new_checkpoints.contains(hashes[id])) return;
    const size_t size = value.tensor.buffer()->is_mapped() ? 0 : value.tensor.buffer()->size();
    if (total_bytes + size > kMaxCheckpointBytes / validation_samples_.size()) return;
    total_bytes += size;
    new_checkpoints[hashes[id]] = value;
  };
  for (ValueId id = 0; id < std::ssize(hashes); ++id) {
    const auto checkpoint = checkpoints_[sample_index].find(hashes[id]);
    if (checkpoint == checkpoints_[sample_index].end()) continue;
    cached_values.emplace_back(id, checkpoint->second);
    if (save_checkpoints) store_checkpoint(id, checkpoint->second);
  }
  if (save_checkpoints) checkpoints_[sample_index].clear();
  const std::vector<bool> is_checkpoint =
      save_checkpoints ? select_checkpoint_values(instance.graph) : std::vector<bool>(hashes.size());
  bool has_run = false;
  const auto on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    has_run = true;
    for (size_t port_index = 0; port_index < outputs.size(); ++port_index) {
      const ValueId output = instance.graph.nodes[id].outputs[port_index];
      if (output != kNoValue && is_checkpoint[output]) store_checkpoint(output, outputs[port_index]);
    }
  };
  Outputs outputs(instance.graph.outputs.size());
  try {
    outputs = instance.run(
        stage_, {instance.create_policy({.mode = PrecisionConfig::Mode::declared}), on_node_finished}, cached_values);
  } catch (const Unsupported&) {
    throw;
  } catch (const Error&) {
    has_run = true;
  }
  run_count_ += has_run ? 1 : 0;
  if (save_checkpoints) checkpoints_[sample_index] = std::move(new_checkpoints);
  return outputs;
}

}  // namespace tensorblame::repair

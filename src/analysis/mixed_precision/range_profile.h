#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"
#include "executor/revision.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame::repair {

enum class ConversionRole : uint8_t {
  opaque,       // the node and all of its inputs are unchanged
  fixed,        // retains its types; conversions are inserted around the node as required
  any_type,     // accepts any float type and has no float output: Shape, or a cast to integers
  cast,         // a cast between float32 and the low-precision dtype; removed, and reinserted only where required
  convertible,  // computes in the low-precision dtype unless assigned high precision
};

// Range and rounding statistics from exact runs of a model, and the conversion role of each node.
class RangeProfile {
 public:
  enum class ConversionMode : uint8_t {
    simulate,  // lowers every node that a converter would lower
    lower,     // like `simulate`, but excludes floats that are used to compute indices
    raise,     // the model is in the low-precision dtype already
  };

  RangeProfile(const Graph& graph, DType low_type, ConversionMode mode, TypeRules rules);

  // Runs one sample and returns its exact outputs. `reference_constants` are constants before rounding or quantisation.
  Outputs profile_sample(const ModelInstance& instance, const KnownValues& reference_constants);
  // Finds the reference weight for each dequantised equivalent.
  void match_dequantised_equivalents(const Graph& reference, const ConstantPairs& constants);
  // Assigns the node roles. Must be called after the last `profile_sample`.
  void finalise_roles();

  const Graph& graph() const { return graph_; }
  DType low_type() const { return low_type_; }
  ConversionMode mode() const { return mode_; }
  const TypeRules& rules() const { return rules_; }

  ConversionRole role(NodeId id) const { return roles_[id]; }
  // Returns the reason for each node that has a convertible type but is excluded from conversion.
  const std::map<NodeId, Diagnostic>& exclusion_reasons() const { return exclusion_reasons_; }
  // Returns whether the operand's type changes with the node's precision.
  bool is_convertible_input(NodeId id, size_t port_index) const;
  bool is_convertible_output(NodeId id, size_t port_index) const;
  bool is_convertible_type(DType type) const {
    return type == (mode_ == ConversionMode::raise ? low_type_ : DType::f32);
  }

  // Returns `nullopt` for a list and for a value that no output depends on.
  std::optional<DType> type(ValueId id) const { return id == kNoValue ? std::nullopt : types_[id]; }
  // Returns the input of the removed cast that produces `id`, or `id` if there is no such cast.
  ValueId source(ValueId id) const { return sources_[id]; }
  // Returns the loss from rounding the exact value to the low-precision dtype, accumulated over all samples.
  const RoundingStatistics& loss(ValueId id) const { return losses_[id]; }
  bool is_representable(ValueId id) const;
  Tensor reference_constant(ValueId id) const { return reference_constants_[id]; }
  // Returns the range of the activation function that is fused into `quantiser`, if any.
  std::optional<Interval> find_fused_activation(NodeId quantiser) const;
  // Returns the representable range of `quantiser` and its observed input range after the fused activation, or
  // `nullopt` if the representable range differs between elements.
  std::optional<std::pair<Interval, Interval>> find_quantiser_ranges(NodeId quantiser) const;
  // Returns the floating-point replacement for node `id` and its reference weight, or null.
  const std::pair<const DequantisedEquivalent*, Tensor>* find_dequantised_equivalent(NodeId id) const;

 private:
  bool has_tracked_type(ValueId id) const { return type(id) == low_type_ || type(id) == DType::f32; }
  bool has_convertible_type(ValueId id) const { return type(id) && is_convertible_type(*type(id)); }
  void record_tensor(ValueId id, const Tensor& tensor);
  void record_quantiser(NodeId id, const Tensor& input, const NodeLog& log,
                        const FusedActivationMap& known_activations);
  std::vector<bool> find_index_producers() const;
  ConversionRole classify_node(NodeId id, bool is_needed, bool produces_indices);

  const Graph& graph_;
  DType low_type_;
  ConversionMode mode_;
  TypeRules rules_;
  std::vector<std::optional<DType>> types_;
  std::vector<RoundingStatistics> losses_;
  std::vector<Tensor> reference_constants_;
  std::vector<ValueId> sources_;
  std::vector<ConversionRole> roles_;
  std::map<NodeId, Diagnostic> exclusion_reasons_;
  std::map<NodeId, Interval> activations_;
  std::map<NodeId, std::pair<Interval, Interval>> ranges_;
  std::map<NodeId, std::pair<const DequantisedEquivalent*, Tensor>> dequantised_equivalents_;
};

// Returns the index of the stored weight among the inputs of `equivalent.contraction`, which may be a table lookup.
inline size_t get_weight_index(const DequantisedEquivalent& equivalent) {
  return equivalent.contraction.has_trait(kGather) ? 0 : 1;
}

// Returns whether `node` only converts its first input, to a fixed type or to the type of its second input.
inline bool is_cast(const Node& node) {
  return node.has_trait(kAlias) && !node.has_trait(kDataMovement) && node.outputs.size() == 1 && !node.inputs.empty();
}

}  // namespace tensorblame::repair

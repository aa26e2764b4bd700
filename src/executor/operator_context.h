#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/value.h"
#include "kernels/matmul.h"
#include "kernels/rounding.h"
#include "tensorblame/error.h"

namespace tensorblame {

// Reports an attribute that the operator neither reads nor ignores.
class UnsupportedAttribute : public Unsupported {
 public:
  UnsupportedAttribute(std::string op_type, std::string attribute_name);

  const std::string& op_type() const { return op_type_; }
  const std::string& attribute_name() const { return attribute_name_; }

 private:
  std::string op_type_;
  std::string attribute_name_;
};

struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

// The precision and rounding configuration of one node.
struct PrecisionConfig {
  enum class Mode : uint8_t {
    exact,        // float64, with no rounding at casts or quantisers
    declared,     // each result rounded to the type that the model declares
    float32,      // like exact, but each result of float32 or narrower rounded to float32
    approximate,  // like exact, but products are accumulated in float32, which is twice as fast
  };
  Mode mode = Mode::exact;
  RoundingOptions rounding;
  // For a quantiser: the part of its clamp range, in real values, that implements a fused activation and therefore
  // applies in every mode. If unset, the quantiser clamps at zero when zero is the lower bound of the quantised range.
  std::optional<Interval> activation_range;
  // For a quantiser in declared mode: a number of steps to add before rounding, which flips the ties within that
  // distance.
  double tie_offset = 0;
  // In declared mode, accumulates float16 products in float16.
  bool accumulate_in_fp16 = false;
  // For operators with kHasSpecVariants. Zero selects the newest specification; a runtime may implement any variant
  // below kSpecVariantCount.
  static constexpr int kSpecVariantCount = 4;
  int spec_variant = 0;
  // For operators with kHasUnspecifiedElements. If set, replaces the elements that the specification leaves open.
  std::optional<double> unspecified_value;
};

// An attribute value as the operator read it, after defaults are applied.
struct ResolvedAttribute {
  std::string name;
  std::string text;
  std::optional<double> float_value;  // for a float attribute
};

// The maximum magnitude of an intermediate value in a fused operator. A device may store that value in the operator's
// type, although the executor does not.
struct IntermediateMaximum {
  std::string_view stage;  // for example "squares"
  DType type = DType::f16;
  double max_abs_value = 0;
};

// Measurements from one execution of one node.
struct NodeLog {
  bool record_attributes = false;
  std::vector<ResolvedAttribute> resolved_attributes;
  RoundingStatistics loss;              // accumulated over all outputs and subgraphs
  std::optional<DType> rounded_to;      // the type that `loss` refers to
  std::optional<Interval> clamp_range;  // of a clamping operator, or the real range of a quantiser
  std::optional<IntermediateMaximum> intermediate_maximum;
};

// An operator's inputs, attributes and outputs for one execution of one node.
//
// Operators compute in wide precision and tag each output with its declared type; the executor rounds the output.
// Operators throw Error for invalid input and Unsupported for unimplemented features; the executor adds the file and
// node names.
class OperatorContext {
 public:
  OperatorContext(const Node& node, std::span<const Value> inputs, const PrecisionConfig& precision, NodeLog& log);

  int input_count() const { return static_cast<int>(inputs_.size()) - node_.capture_count; }
  bool has_input(int index) const { return index < input_count() && inputs_[index]; }
  const Tensor& input(int index) const;  // throws if the input is absent or a list
  Tensor optional_input(int index) const { return has_input(index) ? input(index) : Tensor(); }
  const Value& input_value(int index) const;

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool is_output_used(int index) const { return index < output_count() && node_.outputs[index] != kNoValue; }
  void set_output(int index, Value value);  // discarded if the output is unused
  void set_output(Value value) { set_output(0, std::move(value)); }

  // An attribute that is neither read nor explicitly ignored makes the node unsupported. `T` is one of the alternatives
  // of Attribute::value.
  template <class T>
  std::optional<T> find_attribute(std::string_view name);
  template <class T>
  T get_attribute(std::string_view name);  // throws if the attribute is missing
  template <class T>
  T get_attribute(std::string_view name, T default_value);
  bool get_bool_attribute(std::string_view name, bool default_value = false) {
    return get_attribute<int64_t>(name, default_value ? 1 : 0) != 0;
  }
  void ignore_attribute(std::string_view name, std::string_view reason);

  const PrecisionConfig& precision() const { return precision_; }
  std::optional<uint64_t> random_stream() const { return node_.random_stream; }
  // Returns the accumulator for sums of products of `type`.
  Accumulator select_accumulator(DType type) const;
  // Rounds a float value inside an operator whose definition specifies that rounding, such as the state of a recurrent
  // cell.
  Tensor round_intermediate(Tensor tensor, bool saturate = false);
  // Computes saturate(round(x / scale) + zero_point) in `type`; the mode determines whether rounding and saturation
  // apply. `scale` and `zero_point` broadcast to `x`; `zero_point` may be empty. Every quantiser calls this function.
  Tensor quantise(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType type, bool saturate = true);
  void record_clamp(Interval range) { log_.clamp_range = range; }
  // Returns the address at which to store the maximum magnitude of intermediate `stage`, or null if it is not tracked.
  double* track_intermediate_maximum(std::string_view stage, DType type);
  // Runs `subgraph` with this node's precision configuration. Appends the captured values to `inputs`.
  std::vector<Value> run_subgraph(const Graph& subgraph, std::vector<Value> inputs);

  // For the executor: checks that every attribute was read and every output set, and rounds the outputs.
  std::vector<Value> finalise_outputs();

 private:
  void record_loss(const RoundingStatistics& loss, DType type);
  Tensor round_to_declared_type(Tensor output);

  const Node& node_;
  std::span<const Value> inputs_;
  const PrecisionConfig& precision_;
  NodeLog& log_;
  std::vector<Value> outputs_;
  std::vector<bool> is_output_set_;
  std::vector<bool> is_attribute_read_;
};

}  // namespace tensorblame

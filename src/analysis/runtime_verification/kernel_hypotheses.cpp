#include "analysis/runtime_verification/kernel_hypotheses.h"

#include <algorithm>
#include <string>
#include <utility>

#include "analysis/root_cause/enum_values.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "executor/executor.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

// Returns true for an integer type whose range a computation can exceed, and that float64 represents exactly.
bool is_narrow_integer(DType type) {
  return !is_float(type) && type != DType::boolean && get_dtype_info(type).bits < 64;
}

Tensor saturate_integers(const Tensor& tensor, DType type) {
  return as_ints(clamp(tensor, get_dtype_info(type).lowest, get_dtype_info(type).highest));
}

bool has_subgraph_attribute(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
    return std::holds_alternative<std::shared_ptr<const Graph>>(attribute.value);
  });
}

std::vector<Value> run_changed_node(const Graph& graph, const Node& node, std::span<const Value> operands,
                                    const PrecisionConfig& precision) {
  NodeLog log;
  return run_node(graph, node, operands, precision, log);
}

class HypothesisLister {
 public:
  HypothesisLister(const Graph& graph, const KernelCall& call)
      : graph_(graph), call_(call), node_(*call.node), location_{diagnostics::kSingleNode(node_.op_type, node_.name)} {}

  std::vector<KernelHypothesis> list_hypotheses(std::span<const KernelCall> region_calls) && {
    if (!call_.result || has_subgraph_attribute(node_)) return {};
    if (is_narrow_integer(call_.result.type()))
      node_.has_trait(kQuantises) ? add_quantiser_mistakes() : add_saturation();
    if (!call_.operands.empty() && call_.operands.front().tensor) {
      hypotheses_.push_back({{diagnostics::kOmittedNode(location_), diagnostics::kRemedyKeepNode()},
                             [&call = call_] { return std::vector{call.operands.front()}; }});
    }
    for (const Attribute& attribute : node_.attributes) add_ignored_attribute(attribute.name);
    for (size_t index = 1; index < call_.operands.size(); ++index) {
      if (!call_.operands[index].tensor) continue;
      add_lost_quantisation_parameter(index);
      add_changed_operand(index, {}, diagnostics::kIgnoredOperand(location_, index, get_operand_name(index)));
    }
    add_assumed_bias_scale(region_calls);
    for (const ResolvedAttribute& attribute : call_.attributes) add_attribute_values(attribute);
    return std::move(hypotheses_);
  }

 private:
  const std::string& get_operand_name(size_t index) const { return graph_.values[node_.inputs[index]].name; }

  void add_changed_call(Diagnostics description, Node node, std::vector<Value> operands, PrecisionConfig precision) {
    hypotheses_.push_back(
        {std::move(description), [&graph = graph_, node = std::move(node), operands = std::move(operands), precision] {
           return run_changed_node(graph, node, operands, precision);
         }});
  }

  // Applies `function` to the first output of the last hypothesis.
  void transform_last_result(std::function<Tensor(const Tensor&)> function) {
    auto& compute_outputs = hypotheses_.back().compute_outputs;
    compute_outputs = [compute = std::move(compute_outputs), function = std::move(function)] {
      std::vector<Value> outputs = compute();
      outputs.front() = function(outputs.front().tensor);
      return outputs;
    };
  }

  void add_quantiser_mistakes() {
    const DType type = call_.result.type();
    PrecisionConfig unlimited_precision = call_.precision;
    unlimited_precision.rounding.limit_range = false;
    unlimited_precision.activation_range = Interval();
    add_changed_call({diagnostics::kWrappedResult(location_, get_dtype_name(type)), diagnostics::kRemedySaturate()},
                     node_, call_.operands, unlimited_precision);
    transform_last_result([type](const Tensor& levels) { return wrap_to(levels, type); });
    PrecisionConfig floor_precision = call_.precision;
    floor_precision.tie_offset = -0.5;
    add_changed_call({diagnostics::kFlooredResult(location_), diagnostics::kRemedyRoundToNearest()}, node_,
                     call_.operands, floor_precision);
  }

  // A cast saturates its operand. Arithmetic is computed in 64 bits, and saturates its result.
  void add_saturation() {
    const DType type = call_.result.type();
    std::vector<Value> operands = call_.operands;
    for (Value& operand : operands) {
      if (!operand.tensor) continue;
      const DType operand_type = operand.tensor.type();
      if (operand_type == type) {
        operand = operand.tensor.with_type(DType::i64);
      } else if (operands.size() == 1) {
        operand = as_floats(saturate_integers(operand.tensor, type)).with_type(DType::f64);
      }
    }
    add_changed_call({diagnostics::kSaturatedResult(location_, get_dtype_name(type)), diagnostics::kRemedyWrap()},
                     node_, std::move(operands), call_.precision);
    transform_last_result([type](const Tensor& result) { return saturate_integers(result, type).with_type(type); });
  }

  Node remove_attribute(const std::string& name) const {
    Node node = node_;
    std::erase_if(node.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
    return node;
  }

  void add_ignored_attribute(const std::string& name) {
    const auto attribute = std::ranges::find(call_.attributes, name, &ResolvedAttribute::name);
    if (attribute == call_.attributes.end()) return;  // the operator ignores it too
    add_changed_call(
        {diagnostics::kIgnoredAttribute(location_, name, attribute->text), diagnostics::kRemedyImplementAttribute()},
        remove_attribute(name), call_.operands, call_.precision);
  }

  // Tries the other values of an enumeration or a flag, the first and last axes, and a float of 0 or 1.
  void add_attribute_values(const ResolvedAttribute& attribute) {
    const auto add_value = [&](const std::string& text, const auto& value) {
      if (text == attribute.text) return;
      Node node = remove_attribute(attribute.name);
      node.attributes.push_back({attribute.name, value});
      add_changed_call({diagnostics::kMisreadAttribute(location_, attribute.name, attribute.text, text),
                        diagnostics::kRemedyImplementAttribute()},
                       std::move(node), call_.operands, call_.precision);
    };
    if (attribute.float_value) {
      for (const int value : {0, 1}) add_value(std::to_string(value), static_cast<double>(value));
    } else if (attribute.text.find_first_not_of("-0123456789") == std::string::npos) {
      for (const int64_t value : {0, 1, -1}) add_value(std::to_string(value), value);
    } else if (attribute.text == "True" || attribute.text == "False") {
      for (const std::string value : {"False", "True"}) add_value(value, value);
    } else {
      for (const std::string& value : find_enum_values(node_, attribute.name, call_.operands, call_.precision))
        add_value(value, value);
    }
  }

  void add_changed_operand(size_t index, Value value, Diagnostic mistake) {
    std::vector<Value> operands = call_.operands;
    operands[index] = std::move(value);
    add_changed_call({std::move(mistake), diagnostics::kRemedyApplyOperand()}, node_, std::move(operands),
                     call_.precision);
  }

  void add_lost_quantisation_parameter(size_t index) {
    const Tensor& first_operand = call_.operands.front().tensor;
    const Tensor& parameter = call_.operands[index].tensor;
    const bool is_quantised =
        node_.has_trait(kQuantises | kDequantises) ||
        (node_.has_trait(kContraction) && first_operand && is_narrow_integer(first_operand.type()));
    const bool is_scale = is_float(parameter.type());
    if (!is_quantised || parameter.count() == 0 || (parameter.rank() > 1 && node_.has_trait(kContraction)) ||
        (!is_scale && get_dtype_info(parameter.type()).bits >= 32))
      return;
    const std::string& name = get_operand_name(index);
    add_changed_operand(
        index, full(parameter.shape(), is_scale ? 1 : 0, parameter.type()),
        is_scale ? diagnostics::kLostScale(location_, name) : diagnostics::kLostZeroPoint(location_, name));
    if (parameter.count() == 1) return;
    const double first_value = to_float(reshape(parameter, {parameter.count()}).slice(0, 0, 1));
    add_changed_operand(index, full(parameter.shape(), first_value, parameter.type()),
                        diagnostics::kLostChannelParameters(location_, name));
  }

  // An integer kernel adds an int32 bias to its sums, which is correct only if the scales are equal.
  void add_assumed_bias_scale(std::span<const KernelCall> region_calls) {
    const auto is_dequantiser = [](const KernelCall& call) {
      return call.node->has_trait(kDequantises) && call.operands.size() > 1 && call.operands[0].tensor &&
             call.operands[1].tensor;
    };
    if (!is_dequantiser(call_) || call_.operands.front().tensor.type() != DType::i32) return;
    std::vector<Tensor> scales;
    for (const KernelCall& other : region_calls) {
      if (&other != &call_ && is_dequantiser(other)) scales.push_back(other.operands[1].tensor);
    }
    if (scales.size() == 2 && (scales[0].count() == 1 || scales[1].count() == 1))
      add_changed_operand(1, scales[0] * scales[1], diagnostics::kAssumedBiasScale(location_, get_operand_name(1)));
  }

  const Graph& graph_;
  const KernelCall& call_;
  const Node& node_;
  Diagnostics location_;
  std::vector<KernelHypothesis> hypotheses_;
};

}  // namespace

std::vector<KernelHypothesis> list_kernel_hypotheses(const Graph& graph, const KernelCall& call,
                                                     std::span<const KernelCall> region_calls) {
  return HypothesisLister(graph, call).list_hypotheses(region_calls);
}

}  // namespace tensorblame

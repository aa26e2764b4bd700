#include "formats/aten/table_operands.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "executor/executor.h"
#include "formats/aten/format.h"
#include "formats/aten/schema.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

using NameList = std::initializer_list<std::string_view>;

// A backward operator receives the results that the forward operator saved, and may either use or recompute them.
struct SavedForwardResults {
  std::string_view backward;
  std::string_view forward;
  std::vector<std::string_view> results;  // the backward parameter that receives each forward result
};

const std::vector<SavedForwardResults>& get_saved_result_table() {
  static const std::vector<SavedForwardResults> table = {
      {"aten.native_layer_norm_backward.default", "aten.native_layer_norm.default", {"", "mean", "rstd"}},
      {"aten.max_pool2d_with_indices_backward.default", "aten.max_pool2d_with_indices.default", {"", "indices"}},
      {"aten.nll_loss_backward.default", "aten.nll_loss_forward.default", {"", "total_weight"}},
      {"aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
       "aten._scaled_dot_product_flash_attention_for_cpu.default",
       {"out", "logsumexp"}},
  };
  return table;
}

OperatorTestCase build_test_case(const std::string& target, const std::vector<Argument>& arguments,
                                 std::span<const OperandPlaceholder> placeholders, std::vector<Tensor> operands) {
  OperatorTestCase test_case{.graph = {.model_format = &get_model_format(), .source = "the table"},
                             .inputs = std::move(operands)};
  for (size_t index = 0; index < placeholders.size(); ++index) {
    const Tensor& operand = test_case.inputs[index];
    ValueInfo value{.name = fmt::format("{}_{}", placeholders[index].parameter, index), .type = operand.type()};
    value.shape.emplace();
    for (const int64_t size : operand.shape()) value.shape->push_back({size});
    test_case.graph.inputs.push_back(test_case.graph.add_value(std::move(value)));
  }
  test_case.graph.nodes.emplace_back(make_node(target, arguments)).name = "node";
  return test_case;
}

class OperandGenerator {
 public:
  OperandGenerator(const CallTemplate& call_template, DType type, RandomEngine& random)
      : call_template_(call_template), type_(type), random_(random) {
    const size_t start = call_template.target.find('.') + 1;
    operator_name_ = call_template.target.substr(start, call_template.target.find('.', start) - start);
    if (operator_name_.ends_with('_') && !operator_name_.ends_with("__")) operator_name_.pop_back();  // in place
  }

  OperatorTestCase generate_test_case() {
    std::vector<Tensor> operands;
    for (const OperandPlaceholder& placeholder : call_template_.placeholders) {
      const DType type = placeholder.type.value_or(infer_dtype(placeholder));
      operands.push_back(is_float(type) ? round_to(generate_floats(placeholder), type)
                                        : as_ints(generate_ints(placeholder, type)).with_type(type));
    }
    const auto saved_results =
        std::ranges::find(get_saved_result_table(), call_template_.target, &SavedForwardResults::backward);
    if (saved_results != get_saved_result_table().end()) copy_forward_results(*saved_results, operands);
    return build_test_case(call_template_.target, call_template_.arguments, call_template_.placeholders,
                           std::move(operands));
  }

 private:
  std::optional<double> get_scalar(std::string_view parameter) const {
    const auto argument = std::ranges::find(call_template_.arguments, parameter, &Argument::name);
    if (argument == call_template_.arguments.end() || argument->is_list) return std::nullopt;
    const ArgumentValue& item = argument->items.front();
    if (const auto* int_value = std::get_if<int64_t>(&item)) return static_cast<double>(*int_value);
    if (const auto* flag = std::get_if<bool>(&item)) return *flag ? 1 : 0;
    return std::holds_alternative<double>(item) ? std::optional(std::get<double>(item)) : std::nullopt;
  }

  // Returns the size of `axis` of the operand `parameter`, or 1 if the operand or axis does not exist.
  int64_t get_axis_size(std::string_view parameter, int64_t axis) const {
    const auto placeholder = std::ranges::find(call_template_.placeholders, parameter, &OperandPlaceholder::parameter);
    const int64_t rank = placeholder == call_template_.placeholders.end() ? 0 : std::ssize(placeholder->shape);
    return axis < -rank || axis >= rank ? 1 : std::max<int64_t>(placeholder->shape[(axis + rank) % rank], 1);
  }

  int64_t get_dim() const {
    return static_cast<int64_t>(std::clamp<double>(get_scalar("dim").value_or(0), -kMaxRank, kMaxRank));
  }

  static bool is_index(const OperandPlaceholder& placeholder) {
    return is_name_in(placeholder.parameter, {"index", "indices"});
  }
  bool is_class_label(const OperandPlaceholder& placeholder) const {
    return placeholder.parameter == "target" &&
           (operator_name_.starts_with("nll_loss") || operator_name_ == "cross_entropy_loss");
  }

  DType infer_dtype(const OperandPlaceholder& placeholder) const {
    if (is_index(placeholder) || is_class_label(placeholder)) return DType::i64;
    const bool is_bitwise =
        operator_name_.starts_with("bitwise_") || is_name_in(operator_name_, {"__and__", "__or__", "__xor__"});
    return is_bitwise || is_name_in(placeholder.parameter, {"mask", "condition"}) ? DType::boolean : type_;
  }

  int64_t get_index_limit(const OperandPlaceholder& placeholder) const {
    constexpr int64_t kDefaultIntegerLimit = 9;
    if (is_class_label(placeholder))
      return get_axis_size("self", 1) > 1 ? get_axis_size("self", 1) : get_axis_size("self", -1);
    if (!is_index(placeholder)) return kDefaultIntegerLimit;
    if (operator_name_ == "embedding") return get_axis_size("weight", 0);
    if (const auto row_count = get_scalar("num_weights"))
      return static_cast<int64_t>(std::clamp<double>(*row_count, 1, kMaxElements));
    return get_axis_size("self",
                         placeholder.parameter == "indices" ? static_cast<int64_t>(placeholder.list_index) : get_dim());
  }

  Tensor generate_ints(const OperandPlaceholder& placeholder, DType type) {
    if (type == DType::boolean) return generate_tensor(placeholder.shape, [&](int64_t) { return random_() % 2; });
    const int64_t limit = get_index_limit(placeholder);
    const auto sample_index = [&] { return static_cast<int64_t>(random_() % static_cast<uint64_t>(limit)); };
    if (!is_index(placeholder) && !is_class_label(placeholder))
      return generate_tensor(placeholder.shape, [&](int64_t) { return 1 + sample_index(); });
    const bool is_overwriting = is_name_in(operator_name_, {"scatter", "index_copy"}) ||
                                (operator_name_.ends_with("index_put") && get_scalar("accumulate").value_or(0) == 0);
    const int64_t first_value = sample_index();
    const int64_t last_index = get_element_count(placeholder.shape) - 1;
    if (!is_overwriting) {
      // Duplicate one index to detect a kernel that overwrites instead of accumulating.
      const bool has_duplicate = last_index > 1 || (last_index == 1 && get_scalar("accumulate"));
      return generate_tensor(placeholder.shape, [&](int64_t index) {
        return index == 0 || (index == last_index && has_duplicate) ? first_value : sample_index();
      });
    }
    // The order of writes to one element is implementation-defined, so the indices are unique.
    const int rank = static_cast<int>(placeholder.shape.size());
    const int64_t stride = operator_name_ == "scatter" && rank > 0
                               ? get_row_major_strides(placeholder.shape)[normalise_axis(get_dim(), rank)]
                               : 1;
    return generate_tensor(placeholder.shape, [&](int64_t index) { return (first_value + index / stride) % limit; });
  }

  bool must_be_positive(const OperandPlaceholder& placeholder) const {
    if (is_name_in(placeholder.parameter, {"rstd", "running_var", "save_invstd", "total_weight"})) return true;
    if (operator_name_ == "pow")
      return placeholder.parameter == "self" && std::fmod(get_scalar("exponent").value_or(0.5), 1) != 0;
    return is_name_in(operator_name_, {"log", "log2", "log10", "log1p", "sqrt", "rsqrt"});
  }

  // Returns the reduction length if `placeholder` is a weight operand, and 1 otherwise.
  int64_t get_fan_in(const OperandPlaceholder& placeholder) const {
    if (placeholder.parameter == "mat2" || placeholder.parameter == "batch2")
      return get_axis_size(placeholder.parameter, -2);
    if (placeholder.parameter != "weight" || (operator_name_ != "linear" && !operator_name_.starts_with("conv")))
      return 1;
    return std::max<int64_t>(get_element_count(placeholder.shape) / get_axis_size("weight", 0), 1);
  }

  Tensor generate_floats(const OperandPlaceholder& placeholder) {
    constexpr double kMinMagnitude = 1.0 / 16;
    const Tensor x = sample_approximate_normal(placeholder.shape, random_);
    const std::string& parameter = placeholder.parameter;
    if (parameter == "boundaries") {
      return generate_tensor(placeholder.shape, [&](int64_t index) {
        return 4 * static_cast<double>(index) / static_cast<double>(x.count()) - 2;
      });
    }
    if (must_be_positive(placeholder)) return apply(UnaryOp::abs, x) + kMinMagnitude;
    const bool is_divisor =
        (parameter == "other" && is_name_in(operator_name_, {"div", "floor_divide", "remainder", "fmod"})) ||
        operator_name_ == "reciprocal" || (operator_name_ == "pow" && get_scalar("exponent").value_or(0) < 0);
    if (is_divisor) {
      const Tensor is_negative = apply(BinaryOp::less, x, Tensor::scalar(0));
      return where(is_negative, x - kMinMagnitude, x + kMinMagnitude);
    }
    if (is_name_in(operator_name_, {"acos", "asin", "atanh"})) return x / 4;
    if (operator_name_ == "acosh") return apply(UnaryOp::abs, x) + 1;
    if (parameter == "output") {
      if (operator_name_ == "sigmoid_backward") return apply(UnaryOp::sigmoid, x);
      if (operator_name_ == "tanh_backward") return apply(UnaryOp::tanh, x);
      if (operator_name_ == "_softmax_backward_data") return softmax(x, get_dim());
      if (operator_name_ == "_log_softmax_backward_data") return log_softmax(x, get_dim());
    }
    // Some operands are equal, so that < differs from <=.
    if (is_name_in(operator_name_, {"eq", "ne", "lt", "le", "gt", "ge", "any", "all"}) ||
        operator_name_.starts_with("logical_")) {
      return apply(UnaryOp::round_even, x) + get_scalar("other").value_or(0);
    }
    // Rows have a nonzero mean and varying scales, so that the mean and epsilon affect the result.
    if (parameter == "input" && operator_name_.find("layer_norm") != std::string::npos) {
      constexpr int64_t kScaleCount = 7;
      const int64_t width = get_axis_size("input", -1);
      const auto get_row_scale = [&](int64_t index) {
        return std::ldexp(1, -static_cast<int>((index / width + 3) % kScaleCount));
      };
      return (x + 0.5) * generate_tensor(placeholder.shape, get_row_scale);
    }
    // Scale weights so that results are near 1 and an error in the bias is detectable.
    return get_fan_in(placeholder) > 1 ? x / std::sqrt(static_cast<double>(get_fan_in(placeholder))) : x;
  }

  void copy_forward_results(const SavedForwardResults& saved_results, std::vector<Tensor>& operands) const {
    constexpr double kDefaultEpsilon = 1e-5;
    const Schema* schema = find_schema(saved_results.forward);
    if (schema == nullptr) return;
    std::vector<Argument> arguments;
    for (const Parameter& parameter : schema->parameters) {
      const auto argument = std::ranges::find(call_template_.arguments, parameter.name, &Argument::name);
      if (argument != call_template_.arguments.end()) arguments.push_back(*argument);
      if (argument == call_template_.arguments.end() && parameter.name == "eps")
        arguments.push_back({"eps", {kDefaultEpsilon}});
    }
    OperatorTestCase forward =
        build_test_case(std::string(saved_results.forward), arguments, call_template_.placeholders, operands);
    add_outputs(forward);
    const std::vector<Value> results =
        run_graph(forward.graph, std::vector<Value>(operands.begin(), operands.end()), {make_declared_policy()});
    for (size_t index = 0; index < std::min(results.size(), saved_results.results.size()); ++index) {
      const auto placeholder =
          std::ranges::find(call_template_.placeholders, saved_results.results[index], &OperandPlaceholder::parameter);
      const Tensor& result = results[index].tensor;
      if (placeholder == call_template_.placeholders.end() || result.count() != get_element_count(placeholder->shape))
        continue;
      operands[placeholder - call_template_.placeholders.begin()] = reshape(result, placeholder->shape);
    }
  }

  const CallTemplate& call_template_;
  DType type_;
  RandomEngine& random_;
  std::string operator_name_;  // without the namespace and the overload
};

}  // namespace

OperatorTestCase instantiate_call(const CallTemplate& call_template, DType type, RandomEngine& random) {
  return OperandGenerator(call_template, type, random).generate_test_case();
}

void add_outputs(OperatorTestCase& test_case) {
  Graph& graph = test_case.graph;
  Node& node = graph.nodes.front();
  std::vector<Value> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) operands.emplace_back(test_case.get_operand(id));
  for (const bool is_present : get_output_presence(node, operands)) {
    node.outputs.push_back(is_present ? graph.add_value({.name = fmt::format("result_{}", node.outputs.size())})
                                      : kNoValue);
    if (is_present) graph.outputs.push_back(node.outputs.back());
  }
  graph.link_nodes();
}

}  // namespace tensorblame::aten

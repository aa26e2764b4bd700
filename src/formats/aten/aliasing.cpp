#include "formats/aten/aliasing.h"

#include <algorithm>
#include <set>

#include "formats/aten/schema.h"
#include "kernels/tensor_manipulation.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

// Returns the operator name of `target`: "add_" for "aten.add_.Tensor".
std::string_view get_base_name(std::string_view target) {
  target.remove_prefix(target.find('.') + 1);
  return target.substr(0, target.find('.'));
}

bool has_static_layout(const TensorMeta* meta) {
  const auto is_in_range = [](int64_t number) { return number >= 0 && number <= kMaxElements; };
  return meta != nullptr && meta->sizes.size() == meta->strides.size() &&
         std::ranges::all_of(meta->sizes, is_in_range) && std::ranges::all_of(meta->strides, is_in_range);
}

// A data-dependent size is -1, as is any stride that is derived from one.
bool has_row_major_strides(const TensorMeta& meta) {
  if (meta.sizes.size() != meta.strides.size()) return false;
  int64_t expected_stride = 1;
  for (size_t axis = meta.sizes.size(); axis-- > 0;) {
    if (meta.sizes[axis] != 1 && meta.strides[axis] != expected_stride) return false;
    if (expected_stride < 0 || meta.sizes[axis] < 0 ||
        __builtin_mul_overflow(expected_stride, meta.sizes[axis], &expected_stride))
      expected_stride = -1;
  }
  return true;
}

// For operators that copy only if necessary, returns whether `output` has the layout of a view of `input`.
bool can_return_view(const TensorMeta* input, const TensorMeta* output) {
  if (input != nullptr && output != nullptr && (input->type != output->type || input->device != output->device))
    return false;
  if (input == nullptr || output == nullptr) return true;
  if (!has_static_layout(input) || !has_static_layout(output))
    return input->strides == output->strides || has_row_major_strides(*input);
  if (get_element_count(input->sizes) != get_element_count(output->sizes) || get_element_count(input->sizes) == 0)
    return false;
  const Tensor view = Tensor::scalar(0).as_strided(input->sizes, input->strides, 0).view_as(output->sizes);
  for (int axis = 0; view && axis < view.rank(); ++axis) {
    if (view.size(axis) > 1 && view.strides()[axis] != output->strides[axis]) return false;
  }
  return static_cast<bool>(view);
}

// Returns the argument `name`, or null if it is not a literal of type T.
template <class T>
const T* find_literal(const FxNode& fx_node, std::string_view name) {
  const auto fx_argument = std::ranges::find(fx_node.inputs, name, &FxArgument::name);
  return fx_argument == fx_node.inputs.end() || fx_argument->operands.empty()
             ? nullptr
             : std::get_if<T>(&fx_argument->operands.front().item);
}

bool is_flag_set(const FxNode& fx_node, std::string_view name) {
  const bool* flag = find_literal<bool>(fx_node, name);
  return flag != nullptr && *flag;
}

// With one operand and no reduction, einsum only extracts diagonals and permutes axes. Each diagonal removes one axis.
bool is_einsum_view(const FxNode& fx_node, const TensorMeta* input, const TensorMeta* output) {
  const auto* equation = find_literal<std::string>(fx_node, "equation");
  if (equation == nullptr || input == nullptr || output == nullptr || equation->find(',') != std::string::npos)
    return false;
  std::string labels = equation->substr(0, equation->find('-'));
  std::erase_if(labels, [](char character) { return character == '.' || character == ' '; });
  const size_t diagonal_count = labels.size() - std::set<char>(labels.begin(), labels.end()).size();
  return output->sizes.size() + diagonal_count == input->sizes.size();
}

}  // namespace

AliasEffect get_alias_effect(const FxNode& fx_node, const Node& node, const TensorMeta* input,
                             const TensorMeta* output) {
  const std::string_view name = get_base_name(fx_node.target);
  const Schema* schema = find_schema(fx_node.target);
  if (schema == nullptr) {
    const bool has_result =
        std::ranges::any_of(fx_node.outputs, [](const Operand& result) { return !result.name.empty(); });
    if (!has_result || std::ranges::count(fx_node.inputs, "out", &FxArgument::name) > 0)
      return AliasEffect::mutates_any;
    if (!fx_node.target.starts_with("aten.")) return AliasEffect::none;
    // Assume a view, so that a write to the result of an unknown operator also marks its input as unchecked.
    return (name.ends_with('_') && !name.ends_with("__")) || name.starts_with("__i") ? AliasEffect::mutates_first
                                                                                     : AliasEffect::returns_view;
  }
  if (is_name_in(name, {"detach_", "squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_"}))
    return AliasEffect::returns_view;
  if (schema->mutates_first_argument) return AliasEffect::mutates_first;
  // These operators return their input or a view of it, although their schemas do not declare an alias.
  if (is_name_in(name, {"_unsafe_view", "unsafe_split", "unsafe_chunk"}) ||
      (name == "einsum" && is_einsum_view(fx_node, input, output)))
    return AliasEffect::returns_view;
  if (is_name_in(name, {"meshgrid", "broadcast_tensors"})) return AliasEffect::returns_view_list;
  if (is_name_in(name, {"dropout", "feature_dropout", "alpha_dropout"}))
    return node.op == nullptr ? AliasEffect::none : AliasEffect::returns_view;
  if (is_name_in(name, {"to", "type_as", "contiguous", "reshape", "reshape_as", "flatten", "ravel"})) {
    return !is_flag_set(fx_node, "copy") && can_return_view(input, output) ? AliasEffect::returns_view
                                                                           : AliasEffect::none;
  }
  return schema->aliases_first_argument ? AliasEffect::returns_view : AliasEffect::none;
}

RunningStatisticsMode get_running_statistics_mode(const FxNode& fx_node) {
  const std::string_view name = get_base_name(fx_node.target);
  if (name == "instance_norm" && is_flag_set(fx_node, "use_input_stats")) return RunningStatisticsMode::instances;
  const bool is_batch = is_name_in(name, {"batch_norm", "native_batch_norm", "_native_batch_norm_legit"});
  return is_batch && is_flag_set(fx_node, "training") ? RunningStatisticsMode::batch : RunningStatisticsMode::none;
}

bool depends_on_strides(std::string_view target) {
  return is_name_in(get_base_name(target),
                    {"as_strided", "resize_", "sym_stride", "sym_storage_offset", "sym_is_contiguous"});
}

bool reinterprets_values(std::string_view target) {
  return is_name_in(target, {"aten.view.dtype", "aten._conj.default"});
}

std::optional<Shape> find_memory_order(const TensorMeta& meta) {
  if (!has_static_layout(&meta) || meta.offset != 0 || get_element_count(meta.sizes) == 0) return std::nullopt;
  const Tensor layout = Tensor::scalar(0).as_strided(meta.sizes, meta.strides, 0);
  Shape order = make_axis_range(0, layout.rank());
  if (layout.is_row_major()) return order;
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return meta.strides[axis]; });
  return layout.permute(order).is_row_major() ? std::optional(order) : std::nullopt;
}

}  // namespace tensorblame::aten

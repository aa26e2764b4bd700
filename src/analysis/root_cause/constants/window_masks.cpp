#include "analysis/root_cause/constants/window_masks.h"

#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/mismatch_explainer.h"
#include "kernels/convert.h"
#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

// Returns each key's index minus each query's index.
Tensor compute_key_offsets(const Shape& shape) {
  const Tensor query_indices = shape.size() > 1 ? unsqueeze(iota(shape[shape.size() - 2]), 1) : iota(1);
  return as_floats(iota(shape.back()) - query_indices).with_type(DType::f64);
}

// A boolean mask may mark the hidden keys instead. The last key is then hidden from the first query, but not the last.
bool is_inverted_mask(const Tensor& tensor) {
  const std::vector<double> corners = read_elements_at(tensor, Shape{tensor.size(-1) - 1, tensor.count() - 1});
  return tensor.type() == DType::boolean && corners[0] > corners[1];
}

Diagnostic describe_window(std::optional<int64_t> window_size) {
  return window_size ? diagnostics::kSlidingWindow(*window_size) : diagnostics::kNoWindow();
}

}  // namespace

Tensor WindowMask::generate(const Shape& shape) const {
  const Tensor distances = Tensor::scalar(static_cast<double>(max_offset)) - compute_key_offsets(shape);
  const Tensor distance_limit = Tensor::scalar(window_size ? static_cast<double>(*window_size) : HUGE_VAL);
  const Tensor is_visible = apply(BinaryOp::logical_and, apply(BinaryOp::less_equal, Tensor::scalar(0), distances),
                                  apply(BinaryOp::less, distances, distance_limit));
  return where(is_visible, visible_value, hidden_value).broadcast_to(shape);
}

std::optional<WindowMask> fit_window_mask(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.count() == 0 || !is_mask_tensor(tensor)) return std::nullopt;
  const bool is_boolean = tensor.type() == DType::boolean;
  const auto make_value = [&](double value) { return cast(Tensor::scalar(value), tensor.type()); };
  WindowMask mask{.visible_value = make_value(is_boolean ? 1 : 0),
                  .hidden_value = make_value(is_boolean ? 0 : get_min_element(tensor))};
  if (is_inverted_mask(tensor)) std::swap(mask.visible_value, mask.hidden_value);
  const Tensor is_visible = apply(BinaryOp::equal, tensor, mask.visible_value);
  const Tensor offsets = compute_key_offsets(tensor.shape());
  const double min_offset = get_min_element(where(is_visible, offsets, Tensor::scalar(HUGE_VAL)));
  const double max_offset = get_max_element(where(is_visible, offsets, Tensor::scalar(-HUGE_VAL)));
  if (min_offset > max_offset) return std::nullopt;
  mask.max_offset = static_cast<int64_t>(max_offset);
  if (min_offset > get_min_element(offsets)) mask.window_size = static_cast<int64_t>(max_offset - min_offset) + 1;
  return has_equal_values(mask.generate(tensor.shape()), tensor) ? std::optional(mask) : std::nullopt;
}

Diagnostic describe_window_mismatch(std::optional<int64_t> window_size, std::optional<int64_t> reference_window_size) {
  return diagnostics::kWindowMismatch({describe_window(window_size)}, {describe_window(reference_window_size)});
}

std::optional<Diagnostic> find_window_relation(const Tensor& expected, const Tensor& actual) {
  const std::optional<WindowMask> expected_mask = fit_window_mask(expected);
  const std::optional<WindowMask> mask = expected_mask ? fit_window_mask(actual) : std::nullopt;
  if (!expected_mask || !mask || mask->max_offset != expected_mask->max_offset ||
      mask->window_size == expected_mask->window_size)
    return std::nullopt;
  return describe_window_mismatch(mask->window_size, expected_mask->window_size);
}

}  // namespace tensorblame

#pragma once

#include <string_view>

#include "kernels/window.h"
#include "tensor/tensor.h"

// Output shape rules shared by all model formats.
namespace tensorblame {

// `same_upper` adds an odd unit of padding at the end, and `same_lower` at the start.
enum class AutoPad : uint8_t { explicit_pads, valid, same_upper, same_lower };

// Throws unless `values` has `count` entries, each between `min_value` and a limit that prevents product overflow.
void validate_window_attribute(std::string_view name, const Shape& values, size_t count, int64_t min_value);
// Returns the shape of `x` without the batch and channel axes.
Shape get_spatial_shape(const Tensor& x);

// Returns the input extent that `window_count` consecutive windows cover on `axis`.
int64_t get_input_extent(const WindowAxis& axis, int64_t window_count);
void distribute_padding(WindowAxis& axis, int64_t total_padding, AutoPad mode);
// Sets the output size of `axis`, and its padding unless `mode` is `explicit_pads`.
void infer_output_size(WindowAxis& axis, int64_t input_size, AutoPad mode, bool ceil_mode);

// One entry of `shape` may be -1, which is inferred from the element count.
Tensor reshape_with_inferred_axis(const Tensor& x, Shape shape);
// Equivalent to NumPy's arange.
Tensor arange(const Tensor& start, const Tensor& end, const Tensor& step);

}  // namespace tensorblame

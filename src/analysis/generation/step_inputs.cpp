#include "analysis/generation/step_inputs.h"

#include <algorithm>
#include <cmath>

#include "analysis/inputs/role_inference.h"
#include "graph/input_constraints.h"
#include "kernels/convert.h"
#include "kernels/random.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr int64_t kMaxStepInputElementCount = int64_t{1} << 28;

// Returns the declared shape of `input`. Its last dynamic axes take `trailing_sizes`, and the others have size 1.
Shape resolve_step_shape(const Graph& graph, const ValueInfo& input, const Shape& trailing_sizes) {
  const std::vector<Dimension> dimensions = input.shape.value_or(std::vector<Dimension>(2));
  Shape shape;
  for (const Dimension& dimension : dimensions) {
    const size_t offset_from_end = dimensions.size() - shape.size();
    const int64_t dynamic_size =
        offset_from_end <= trailing_sizes.size() ? trailing_sizes[trailing_sizes.size() - offset_from_end] : 1;
    shape.push_back(dimension.size >= 0 ? dimension.size : dynamic_size);
  }
  if (const int64_t count = get_element_count(shape); count == 0 || count > kMaxStepInputElementCount) {
    fail("{}: input \"{}\" of shape {} must have 1 to {} elements; export the model with another length", graph.source,
         input.name, to_string(shape), kMaxStepInputElementCount);
  }
  return shape;
}

template <class Generator>
Tensor generate_step_tensor(const ValueInfo& input, const Shape& shape, Generator generate_element) {
  const Tensor values = generate_tensor(shape, generate_element);
  return (is_float(*input.type) ? values : as_ints(values)).with_type(*input.type);
}

// Returns the position of the token in `column` of a mask, or a negative number if that column is unused.
int64_t get_column_position(int64_t column, int64_t column_count, const StepExtent& extent) {
  const int64_t total_length = extent.get_total_length();
  const int64_t first_new_column = column_count - extent.token_count;
  if (extent.layout.is_right_aligned || (extent.layout.has_appended_columns && column >= first_new_column))
    return column - (column_count - total_length);
  return column < (extent.layout.has_appended_columns ? extent.past_length : total_length) ? column : -1;
}

Tensor make_attention_mask(const Graph& graph, ValueId id, bool is_causal, const StepExtent& extent) {
  const ValueInfo& input = graph.values[id];
  const int64_t total_length = extent.get_total_length();
  const Shape shape = resolve_step_shape(graph, input, {is_causal ? extent.token_count : 1, total_length});
  if (shape.empty() || shape.back() < total_length) {
    fail(
        "{}: mask \"{}\" has the shape {}, which is too short for {} tokens; use a shorter prompt or fewer decode "
        "steps",
        graph.source, input.name, to_string(shape), total_length);
  }
  const int64_t column_count = shape.back();
  const int64_t row_count = is_causal && shape.size() > 1 ? shape[shape.size() - 2] : 1;
  if (row_count != 1 && row_count != extent.token_count) {
    fail("{}: mask \"{}\" of shape {} must have one row for each of {} new tokens; pass one step with --inputs instead",
         graph.source, input.name, to_string(shape), extent.token_count);
  }
  const bool is_additive = is_float(*input.type) && inputs::analyse_input_usage(graph, id).is_added;
  return generate_step_tensor(input, shape, [&](int64_t index) {
    const int64_t query_position = total_length - row_count + index / column_count % row_count;
    const int64_t key_position = get_column_position(index % column_count, column_count, extent);
    const bool is_visible = key_position >= 0 && key_position <= query_position;
    return is_additive ? (is_visible ? 0 : -HUGE_VAL) : (is_visible ? 1.0 : 0.0);
  });
}

bool is_batch_axis(const std::vector<Dimension>& dimensions, size_t axis) {
  const auto has_batch_symbol = [](const Dimension& dimension) {
    return inputs::contains_any_substring(dimension.symbol, {"batch"});
  };
  if (std::ranges::any_of(dimensions, has_batch_symbol)) return has_batch_symbol(dimensions[axis]);
  return axis == 0 && !inputs::contains_any_substring(dimensions[axis].symbol, {"seq", "len", "past"});
}

}  // namespace

Tensor make_step_input(const Graph& graph, ValueId input, DecoderInputKind kind, const StepExtent& extent) {
  const ValueInfo& info = graph.values[input];
  const auto fill_input = [&](const Shape& trailing_sizes, auto value) {
    return generate_step_tensor(info, resolve_step_shape(graph, info, trailing_sizes), [&](int64_t) { return value; });
  };
  switch (kind) {
    case DecoderInputKind::padding_mask:
    case DecoderInputKind::causal_mask:
      return make_attention_mask(graph, input, kind == DecoderInputKind::causal_mask, extent);
    case DecoderInputKind::positions: {
      const Shape shape = resolve_step_shape(graph, info, {extent.token_count});
      const int64_t length = shape.empty() ? 1 : shape.back();
      return generate_step_tensor(info, shape, [&](int64_t index) { return extent.past_length + index % length; });
    }
    case DecoderInputKind::past_length:
      return fill_input({}, extent.past_length);
    case DecoderInputKind::total_length:
      return fill_input({}, extent.get_total_length());
    case DecoderInputKind::last_position:
      return fill_input({}, extent.get_total_length() - 1);
    case DecoderInputKind::token_count:
      return fill_input({}, extent.token_count);
    case DecoderInputKind::cache_flag:
      return fill_input({}, extent.past_length > 0 ? 1 : 0);
    case DecoderInputKind::optional:
      return fill_input({}, to_float(info.constraints->default_value));
    default:
      fail(
          "{}: input \"{}\" has no known role in a decoder; compare one step with --inputs and a .pt2 or ONNX "
          "reference",
          graph.source, info.name);
  }
}

Tensor make_initial_cache(const Graph& graph, ValueId input) {
  const ValueInfo& cache = graph.values[input];
  Shape shape;
  for (size_t axis = 0; cache.shape && axis < cache.shape->size(); ++axis) {
    const int64_t size = (*cache.shape)[axis].size;
    shape.push_back(size >= 0 ? size : is_batch_axis(*cache.shape, axis) ? 1 : 0);
  }
  if (!cache.shape || std::ranges::count(shape, 0) > 1) {
    fail("{}: cache \"{}\" must declare the size of every axis except batch and sequence; export it with those sizes",
         graph.source, cache.name);
  }
  return Tensor::scalar(0, *cache.type).broadcast_to(shape);
}

}  // namespace tensorblame

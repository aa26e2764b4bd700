#include "formats/onnx/ops/nchwc.h"

#include <algorithm>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/reduce.h"
#include "kernels/resize.h"
#include "kernels/tensor_manipulation.h"

// A blocked tensor declares the shape [N, C, H, W], and has the memory layout [N, C / block_size, H, W, block_size].
namespace tensorblame::onnx {
namespace {

constexpr std::string_view kNchwc = "com.microsoft.nchwc";

int64_t count_channel_blocks(int64_t channel_count, int64_t block_size) {
  if (channel_count % block_size != 0) {
    fail("the channel count {} is not a multiple of the block size {}; optimise the model again on this processor",
         channel_count, block_size);
  }
  return channel_count / block_size;
}

Tensor unblock_channels(const Tensor& x, int64_t block_size) {
  require_rank(x, 4, "a tensor with blocked channels");
  const Shape blocks{x.size(0), count_channel_blocks(x.size(1), block_size), x.size(2), x.size(3), block_size};
  return reshape(move_axis(reshape(x, blocks), 4, 2), x.shape());
}

Tensor block_channels(const Tensor& x, int64_t block_size) {
  const Shape blocks{x.size(0), count_channel_blocks(x.size(1), block_size), block_size, x.size(2), x.size(3)};
  return reshape(move_axis(reshape(x, blocks), 2, 4), x.shape());
}

// The layout is [O / block_size, I / input_block_size, H, W, input_block_size, block_size].
Tensor unblock_filter(const Tensor& weight, int64_t block_size) {
  const int64_t input_block_size = weight.size(1) < block_size ? 1 : block_size;
  const Shape blocks{count_channel_blocks(weight.size(0), block_size),
                     count_channel_blocks(weight.size(1), input_block_size),
                     weight.size(2),
                     weight.size(3),
                     input_block_size,
                     block_size};
  return reshape(reshape(weight, blocks).permute(Shape{0, 5, 1, 4, 2, 3}), weight.shape());
}

template <int64_t block_size>
void reorder_input(OperatorContext& context) {
  require_rank(context.input(0), 4, "the input");
  const Tensor x = move_axis(context.input(0), context.get_bool_attribute("channels_last") ? 3 : 1, 1);
  const int64_t padded_count = (x.size(1) + block_size - 1) / block_size * block_size;
  context.set_output(block_channels(crop_or_pad(x, 1, padded_count), block_size));
}

template <int64_t block_size>
void reorder_output(OperatorContext& context) {
  const Tensor y =
      unblock_channels(context.input(0), block_size).slice(1, 0, context.get_attribute<int64_t>("channels"));
  context.set_output(move_axis(y, 1, context.get_bool_attribute("channels_last") ? 3 : 1));
}

template <int64_t block_size>
void run_blocked_conv(OperatorContext& context) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor& weight = context.input(1);
  require_rank(weight, 4, "the weight");
  // An input with fewer channels than one block, such as an image, is not blocked.
  const Tensor y = compute_convolution(context, x.size(1) < block_size ? x : unblock_channels(x, block_size),
                                       unblock_filter(weight, block_size), context.optional_input(2));
  context.set_output(apply_convolution_epilogue(context, block_channels(y, block_size)));
}

template <int64_t block_size, Tensor (*compute)(OperatorContext&, const Tensor&)>
void run_on_blocked_channels(OperatorContext& context) {
  const Tensor x = unblock_channels(get_float_input(context, 0), block_size);
  context.set_output(block_channels(compute(context, x), block_size));
}

template <Reduction reduction>
Tensor reduce_image(OperatorContext& /*context*/, const Tensor& x) {
  return reduce(reduction, x, Shape{2, 3});
}

Tensor upsample_image(OperatorContext& context, const Tensor& x) {
  const auto scales = context.get_attribute<Shape>("scales");
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1 || scales[2] < 1 || scales[3] < 1)
    fail("scales must be [1, 1, height_scale, width_scale] with positive values, got {}", to_string(scales));
  std::vector<ResizedAxis> axes;
  for (const int64_t axis : {2, 3}) axes.push_back({axis, get_element_count(Shape{x.size(axis), scales[axis]})});
  return resize(x, axes,
                {.interpolation = read_enum_attribute<Interpolation>(
                     context, "mode", {{"nearest", Interpolation::nearest}, {"linear", Interpolation::linear}}),
                 .alignment = read_enum_attribute<Alignment>(context, "coordinate_transformation_mode",
                                                             {{"asymmetric", Alignment::asymmetric},
                                                              {"align_corners", Alignment::corners},
                                                              {"half_pixel", Alignment::half_pixel}}),
                 .nearest = NearestMode::floor});
}

template <int64_t block_size>
constexpr OperatorDefinition kNchwcOperators[8] = {
    {1, {"ReorderInput", reorder_input<block_size>, kDataMovement}, kNchwc},
    {1, {"ReorderOutput", reorder_output<block_size>, kDataMovement}, kNchwc},
    {1, {"Conv", run_blocked_conv<block_size>, kContraction}, kNchwc},
    {1, {"MaxPool", run_on_blocked_channels<block_size, compute_max_pool>, kHasSpecVariants}, kNchwc},
    {1,
     {"AveragePool", run_on_blocked_channels<block_size, compute_average_pool>, kReduction | kHasSpecVariants},
     kNchwc},
    {1, {"GlobalMaxPool", run_on_blocked_channels<block_size, reduce_image<Reduction::maximum>>}, kNchwc},
    {1, {"GlobalAveragePool", run_on_blocked_channels<block_size, reduce_image<Reduction::mean>>, kReduction}, kNchwc},
    {1, {"Upsample", run_on_blocked_channels<block_size, upsample_image>}, kNchwc},
};

// ONNX Runtime uses blocks of 8 on x86-64 without AVX-512, and of 16 elsewhere.
bool has_wide_channel_blocks() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512f");
#else
  return true;
#endif
}

std::span<const OperatorDefinition> select_nchwc_operators(bool has_wide_blocks) {
  return has_wide_blocks ? kNchwcOperators<16> : kNchwcOperators<8>;
}

}  // namespace

std::span<const OperatorDefinition> get_nchwc_operators() { return select_nchwc_operators(has_wide_channel_blocks()); }

std::optional<Graph> switch_channel_block_size(const Graph& model) {
  std::optional<Graph> result;
  for (size_t id = 0; id < model.nodes.size(); ++id) {
    const Node& node = model.nodes[id];
    const auto copy_node = [&]() -> Node& { return (result ? *result : result.emplace(model)).nodes[id]; };
    for (const OperatorDefinition& definition : select_nchwc_operators(!has_wide_channel_blocks())) {
      if (node.op != nullptr && node.domain == kNchwc && node.op_type == definition.op.name)
        copy_node().op = &definition.op;
    }
    for (size_t index = 0; index < node.attributes.size(); ++index) {
      const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&node.attributes[index].value);
      if (subgraph == nullptr) continue;
      if (std::optional<Graph> switched_subgraph = switch_channel_block_size(**subgraph))
        copy_node().attributes[index].value = std::make_shared<const Graph>(*std::move(switched_subgraph));
    }
  }
  return result;
}

}  // namespace tensorblame::onnx

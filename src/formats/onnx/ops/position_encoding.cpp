// Rotary embeddings and relative position biases.
#include <algorithm>
#include <cmath>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/attention.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

// `cosines` and `sines` have shape [batch, sequence, pairs].
void set_rotary_output(OperatorContext& context, int64_t head_count, const Tensor& cosines, const Tensor& sines,
                       int64_t default_width) {
  const Tensor& x = get_float_input(context, 0);
  const Tensor head_input = x.rank() == 3 ? split_heads(x, head_count) : x;
  require_rank(head_input, 4, "the input");
  int64_t width = read_int_attribute(context, "rotary_embedding_dim", 0);
  if (width == 0) width = default_width == 0 ? head_input.size(3) : default_width;
  const auto get_rotation_table = [&](const Tensor& table) { return unsqueeze(table.slice(-1, 0, width / 2), -3); };
  const Tensor result = apply_rotary_embedding(head_input, get_rotation_table(cosines), get_rotation_table(sines),
                                               context.get_bool_attribute("interleaved"));
  context.set_output(x.rank() == 3 ? merge_heads(result) : result);
}

void rotary_embedding(OperatorContext& context) {
  const auto get_rotation_table = [&](int input_index) {
    return context.has_input(3) ? gather(context.input(input_index), context.input(3), 0) : context.input(input_index);
  };
  set_rotary_output(context, read_int_attribute(context, "num_heads", 0), get_rotation_table(1), get_rotation_table(2),
                    0);
}

// In com.microsoft, the width of the tables is the default for both the rotated width and the head size.
void set_microsoft_rotary_output(OperatorContext& context, const Tensor& cosines, const Tensor& sines) {
  context.ignore_attribute("is_packed_batching", "it only disables a check of the sequence length");
  const Tensor& x = context.input(0);
  const int64_t width = 2 * cosines.size(-1);
  int64_t head_count = read_int_attribute(context, "num_heads", 0);
  if (head_count == 0 && x.rank() == 3) head_count = divide_evenly(x.size(2), width);
  set_rotary_output(context, head_count, cosines, sines, width);
}

void run_microsoft_rotary_embedding(OperatorContext& context) {
  context.ignore_attribute("scale", "it is reserved for extending the tables, which no kernel does");
  // A single position is the offset of the first sequence element.
  const Tensor positions =
      context.input(1).count() == 1 ? context.input(1) + iota(context.input(0).size(-2)) : context.input(1);
  set_microsoft_rotary_output(context, gather(context.input(2), positions, 0), gather(context.input(3), positions, 0));
}

// Returns, for each rotated pair, the position stream that it uses: 0 for time, 1 for height and 2 for width.
Tensor read_position_streams(OperatorContext& context, int64_t table_width) {
  const auto sections = context.get_attribute<Shape>("mrope_section");
  const auto is_valid_section = [&](int64_t size) { return size >= 0 && size <= table_width; };
  if (sections.size() != 3 || !std::ranges::all_of(sections, is_valid_section))
    fail("mrope_section must have 3 sizes from 0 to {}, got {}", table_width, to_string(sections));
  const int64_t layout = read_int_attribute(context, "mrope_layout", 0);
  if (layout != 0 && layout != 1) fail<Unsupported>("mrope_layout={} is not supported", layout);
  Shape streams;
  for (int64_t stream = 0; stream < 3; ++stream) streams.insert(streams.end(), sections[stream], stream);
  for (int64_t pair = 0; layout == 1 && pair < std::ssize(streams); ++pair)
    streams[pair] = pair / 3 < sections[pair % 3] ? pair % 3 : 0;
  return make_int_vector(streams);
}

void run_multimodal_rotary_embedding(OperatorContext& context) {
  require_rank(context.input(1), 3, "the position ids");
  require_rank(context.input(2), 2, "the cosine table");
  const Tensor streams = read_position_streams(context, context.input(2).size(1));
  const Tensor positions = move_axis(gather(context.input(1), streams, 0), 0, 2);
  const double scale = read_float_attribute(context, "scale", 1);
  const auto get_rotation_table = [&](int input_index) {
    return reshape(gather_elements(context.input(input_index), flatten(positions, 2), 0), positions.shape()) * scale;
  };
  set_microsoft_rotary_output(context, get_rotation_table(2), get_rotation_table(3));
}

// Returns T5's bucket of `distance`: one bucket for each small distance, and then logarithmic buckets. Like T5, it
// computes in float32, which determines the bucket at a boundary.
int64_t get_distance_bucket(int64_t distance, int64_t bucket_count, int64_t max_distance) {
  const int64_t exact_count = bucket_count / 2;
  if (distance < exact_count) return distance;
  const auto compute_log_ratio = [&](int64_t numerator) {
    return std::log(static_cast<float>(numerator) / static_cast<float>(exact_count));
  };
  const float offset =
      compute_log_ratio(distance) / compute_log_ratio(max_distance) * static_cast<float>(bucket_count - exact_count);
  return offset < static_cast<float>(bucket_count - exact_count) ? exact_count + static_cast<int64_t>(offset)
                                                                 : bucket_count - 1;
}

void run_relative_position_bias(OperatorContext& context) {
  const Tensor& table = context.input(0);
  require_rank(table, 2, "the bias table");
  const bool is_bidirectional = context.get_bool_attribute("is_bidirectional");
  const int64_t bucket_count = is_bidirectional ? table.size(0) / 2 : table.size(0);
  const auto max_distance = context.get_attribute<int64_t>("max_distance");
  if (bucket_count < 2 || max_distance <= bucket_count / 2)
    fail("max_distance={} is invalid for {} buckets in each direction", max_distance, bucket_count);
  const Tensor key_offsets = iota(to_int(context.input(2))) - unsqueeze(iota(to_int(context.input(1))), 1);
  std::vector<int64_t> buckets = to_ints(key_offsets);
  for (int64_t& bucket : buckets) {
    const int64_t key_offset = bucket;
    bucket = is_bidirectional && key_offset > 0
                 ? bucket_count + get_distance_bucket(key_offset, bucket_count, max_distance)
                 : get_distance_bucket(std::max<int64_t>(-key_offset, 0), bucket_count, max_distance);
  }
  // The table declares [buckets, heads], but its elements are in column-major order.
  const Tensor head_tables = reshape(table, {1, table.size(1), table.size(0)});
  context.set_output(gather(head_tables, Tensor::from_ints(buckets, key_offsets.shape()), 2));
}

constexpr OperatorDefinition kPositionEncodingOperators[] = {
    {23, {"RotaryEmbedding", rotary_embedding}},
    {1, {"RotaryEmbedding", run_microsoft_rotary_embedding}, kMicrosoft},
    {1, {"MRotaryEmbedding", run_multimodal_rotary_embedding}, kMicrosoft},
    {1, {"RelativePositionBias", run_relative_position_bias}, kMicrosoft},
};

}  // namespace

std::span<const OperatorDefinition> get_position_encoding_operators() { return kPositionEncodingOperators; }

}  // namespace tensorblame::onnx

#include "analysis/inputs/padding_markers.h"

#include <algorithm>
#include <optional>

#include "analysis/inputs/role_inference.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/input_heuristics.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame::inputs {
namespace {

// Returns true if the real positions of each row are consecutive.
bool has_consecutive_real_positions(const Tensor& is_real) {
  const std::vector<int64_t> flags = to_ints(is_real);
  for (auto row = flags.begin(); row != flags.end(); row += is_real.size(1)) {
    const auto row_end = row + is_real.size(1);
    if (std::find(std::find(std::find(row, row_end, 1), row_end, 0), row_end, 1) != row_end) return false;
  }
  return true;
}

void add_marker(PaddingMarker marker, std::vector<PaddingMarker>& markers) {
  const auto is_duplicate = [&](const PaddingMarker& other) {
    return other.is_real.shape() == marker.is_real.shape() && has_equal_values(other.is_real, marker.is_real);
  };
  if (get_min_element(marker.is_real) < get_max_element(marker.is_real) &&
      (marker.is_named || has_consecutive_real_positions(marker.is_real)) &&
      std::ranges::none_of(markers, is_duplicate))
    markers.push_back(std::move(marker));
}

// A position is real if any element of its column is, so a mask may also have axes for heads and queries.
Tensor reduce_to_positions(const Tensor& is_element_real) {
  Shape shape = is_element_real.shape();
  while (shape.back() == 1) shape.pop_back();
  const int64_t batch_size = shape.size() == 1 ? 1 : shape.front();
  const int64_t length = shape.back();
  const Tensor columns = reshape(is_element_real, {batch_size, is_element_real.count() / batch_size / length, length});
  return reshape(reduce(Reduction::maximum, columns, Shape{1}), {batch_size, length});
}

void add_mask_markers(ValueId id, std::string_view name, const Tensor& mask, std::vector<PaddingMarker>& markers) {
  if (!mask || mask.count() < 2) return;
  const double low = get_min_element(mask);
  const double high = get_max_element(mask);
  const auto find_elements = [&](double value) { return apply(BinaryOp::equal, mask, Tensor::scalar(value)); };
  if (!(low < high) || get_min_element(apply(BinaryOp::logical_or, find_elements(low), find_elements(high))) == 0)
    return;
  const bool has_padding_name = contains_any_substring(
      name, {"attention_mask", "attn_mask", "attention_bias", "attn_bias", "padding_mask", "pad_mask"});
  const double named_real_value = low == 0 && is_true_at_padding(name) ? low : high;
  for (const double real_value : {named_real_value, named_real_value == high ? low : high}) {
    add_marker({id, mask, full(mask.shape(), real_value, mask.type()), reduce_to_positions(find_elements(real_value)),
                has_padding_name && real_value == named_real_value},
               markers);
  }
}

// The padded length is the smallest axis of an input that can hold the longest sequence.
void add_length_marker(const ModelInstance& instance, ValueId id, const Tensor& lengths,
                       std::vector<PaddingMarker>& markers) {
  if (lengths.count() == 0) return;
  const double max_length = get_max_element(lengths);
  std::optional<int64_t> padded_length;
  for (const auto& [input, value] : instance.inputs) {
    if (!value.tensor || value.tensor.rank() < 2) continue;
    Shape sizes = value.tensor.shape();
    const auto batch_axis = std::ranges::find(sizes, lengths.count());
    if (batch_axis == sizes.end()) continue;
    sizes.erase(batch_axis);
    for (const int64_t size : sizes) {
      if (size > 0 && static_cast<double>(size) >= max_length)
        padded_length = std::min(size, padded_length.value_or(size));
    }
  }
  if (!padded_length) return;
  add_marker({id, lengths, full(lengths.shape(), static_cast<double>(*padded_length), lengths.type()),
              apply(BinaryOp::less, iota(*padded_length), reshape(lengths, {lengths.count(), 1})), true},
             markers);
}

// Returns the discrete results that depend on the elements of integer inputs, and on no activation. A causal mask,
// which depends only on shapes, is not among them.
std::vector<ValueId> list_computed_masks(const Graph& graph) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  std::vector<bool> depends_on_elements(graph.values.size());
  for (const ValueId id : graph.inputs)
    depends_on_elements[id] = infer_role_from_name(graph.values[id]) != InputRole::type_ids;
  const auto is_dependent = [&](ValueId id) { return id != kNoValue && depends_on_elements[id]; };
  std::vector<ValueId> ids;
  for (const Node& node : graph.nodes) {
    if (node.has_trait(kReadsShape) || std::ranges::none_of(node.inputs, is_dependent)) continue;
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      depends_on_elements[output] = true;
      if (node.has_trait(kDiscontinuous) && categories[output] == ValueCategory::structural &&
          ids.size() < kMaxComputedMaskCount)
        ids.push_back(output);
    }
  }
  return ids;
}

}  // namespace

std::vector<PaddingMarker> list_padding_markers(const ModelInstance& instance) {
  const Graph& graph = instance.graph;
  std::vector<PaddingMarker> markers;
  for (const auto& [id, value] : instance.inputs) {
    const InputRole role = infer_role_from_name(graph.values[id]);
    if (role == InputRole::lengths && value.tensor) {
      add_length_marker(instance, id, value.tensor, markers);
    } else if (role != InputRole::type_ids) {  // a prefix that attends only to itself is not padding
      add_mask_markers(id, graph.values[id].name, value.tensor, markers);
    }
  }
  move_to_front(markers, [](const PaddingMarker& marker) { return marker.is_named; });
  const std::vector<ValueId> computed_ids = list_computed_masks(graph);
  GraphExecution run(graph, instance.inputs, computed_ids, {instance.create_policy({})});
  for (const ValueId id : computed_ids) add_mask_markers(id, "", run.take_value(id).tensor, markers);
  return markers;
}

}  // namespace tensorblame::inputs

#include "analysis/inputs/padding_detection.h"

#include <algorithm>
#include <cmath>

#include "analysis/inputs/diagnostics.h"
#include "analysis/inputs/padding_markers.h"
#include "analysis/inputs/role_inference.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_reductions.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns `tensor` with each selected position replaced by its mirror image in the sequence, which is a valid value.
Tensor replace_positions(const Tensor& tensor, const PositionSelection& selection) {
  const Shape sizes = remove_unit_axes(tensor.shape());
  Shape condition_shape(sizes.size(), 1);
  for (const int64_t axis : selection.axes) condition_shape[axis] = sizes[axis];
  const Tensor condition =
      std::ranges::is_sorted(selection.axes) ? selection.is_selected : selection.is_selected.swap_axes(0, 1);
  const Tensor values = reshape(tensor, sizes);
  return reshape(where(reshape(condition, condition_shape), flip(values, selection.axes.back()), values),
                 tensor.shape());
}

Outputs run_with_changes(const ModelInstance& instance, const KnownValues& changes) {
  const KnownValues known_values = merge_known_values(instance.inputs, changes);
  Outputs outputs;
  for (const Value& value : run_graph(instance.graph, known_values, {instance.create_policy({})}))
    outputs.push_back(flatten_value(value));
  return outputs;
}

// Tests whether one marker denotes padding.
class PaddingTest {
 public:
  PaddingTest(const ModelInstance& instance, const inputs::PaddingMarker& marker)
      : instance_(instance), marker_(marker), new_token_count_(count_new_tokens()) {}

  // `outputs` is computed if it is empty.
  std::optional<SamplePadding> run(Outputs& outputs) && {
    const KnownValues padded_changes = change_inputs(false);
    if (padded_changes.size() == 1) return std::nullopt;  // no input has the marker's positions
    if (outputs.empty()) outputs = run_with_changes(instance_, {});
    outputs_ = outputs;
    with_other_padding_ = run_with_changes(instance_, padded_changes);
    with_other_content_ = run_with_changes(instance_, change_inputs(true));
    SamplePadding padding{.marker = marker_.id};
    for (const Tensor& output : outputs_) select_real_positions(output.shape(), padding.mask);
    if (padding.mask.real_positions.empty()) return std::nullopt;

    const Outputs without_marker = run_with_changes(instance_, {{marker_.id, marker_.unpadded_value}});
    for (const auto& [shape, real] : padding.mask.real_positions) {
      for (const size_t index : find_outputs(shape))
        padding.affects_real_positions |= is_changed(without_marker, index, real);
    }
    // An inpainting mask does not affect the real positions, and packed sequences are independent of each other.
    if (!marker_.is_named && !(padding.affects_real_positions && is_asymmetric_)) return std::nullopt;
    const int64_t position_count = marker_.is_real.count();
    padding.note = diagnostics::kPaddedPositionsExcluded(
        get_name(marker_.id), position_count - std::llround(compute_element_sum(marker_.is_real)), position_count);
    return padding;
  }

  // Returns each way in which the axes of `shape` can correspond to the batch and the positions of the marker.
  std::vector<PositionSelection> list_real_selections(const Shape& shape) const {
    const Shape sizes = remove_unit_axes(shape);
    const int64_t batch_size = marker_.is_real.size(0);
    const int64_t total_length = marker_.is_real.size(1);
    std::vector<PositionSelection> selections;
    for (const int64_t length : {total_length, new_token_count_}) {
      if (length == 0) continue;
      const Tensor is_real = marker_.is_real.slice(1, total_length - length, length);
      for (int64_t axis = 0; axis < std::ssize(sizes) && get_min_element(is_real) < get_max_element(is_real); ++axis) {
        if (sizes[axis] != length) continue;
        if (batch_size == 1) selections.push_back({{axis}, is_real});
        for (int64_t batch_axis = 0; batch_axis < std::ssize(sizes); ++batch_axis) {
          if (batch_axis != axis && sizes[batch_axis] == batch_size)
            selections.push_back({{batch_axis, axis}, is_real});
        }
      }
    }
    move_to_front(selections, [](const PositionSelection& selection) { return selection.axes.front() == 0; });
    return selections;
  }

 private:
  const std::string& get_name(ValueId id) const { return instance_.graph.values[id].name; }
  inputs::InputRole get_role(ValueId id) const { return inputs::infer_role_from_name(instance_.graph.values[id]); }

  // A decoder's mask covers its cache and then its new tokens. Returns 0 if there is no cache.
  int64_t count_new_tokens() const {
    for (const auto& [id, tokens] : instance_.inputs) {
      if (!tokens.tensor || tokens.tensor.rank() < 2 || get_role(id) == inputs::InputRole::cache) continue;
      const int64_t past_length = marker_.is_real.size(1) - tokens.tensor.size(1);
      const auto is_matching_cache = [&](const KnownValues::value_type& entry) {
        const Tensor& cache = entry.second.tensor;
        return cache && get_role(entry.first) == inputs::InputRole::cache &&
               std::ranges::count(cache.shape(), past_length) > 0;
      };
      if (past_length > 0 && std::ranges::any_of(instance_.inputs, is_matching_cache)) return tokens.tensor.size(1);
    }
    return 0;
  }

  // Returns other values for the real or for the padded positions of the inputs. The marker keeps its value.
  KnownValues change_inputs(bool changes_real_positions) const {
    const auto is_for_decoder = [&](ValueId id) { return inputs::contains_any_substring(get_name(id), {"decoder"}); };
    KnownValues changes = {{marker_.id, marker_.value}};
    for (const auto& [id, value] : instance_.inputs) {
      if (id == marker_.id || !value.tensor || get_role(id) == inputs::InputRole::mask ||
          get_role(id) == inputs::InputRole::cache || is_for_decoder(id) != is_for_decoder(marker_.id))
        continue;
      const std::vector<PositionSelection> selections = list_real_selections(value.tensor.shape());
      if (selections.empty()) continue;
      const PositionSelection& real = selections.front();
      changes.emplace_back(id, replace_positions(value.tensor, changes_real_positions ? real : real.invert()));
    }
    return changes;
  }

  std::vector<size_t> find_outputs(const Shape& sizes) const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (remove_unit_axes(outputs_[index].shape()) == sizes) indices.push_back(index);
    }
    return indices;
  }

  bool is_changed(const Outputs& other_outputs, size_t index, const PositionSelection& selection) const {
    return other_outputs[index].shape() != outputs_[index].shape() ||
           !tensors_match(selection.apply(outputs_[index]), selection.apply(other_outputs[index]));
  }

  // Adds to `mask` the first selection that holds for all outputs of `shape`.
  void select_real_positions(const Shape& shape, OutputMask& mask) {
    const Shape sizes = remove_unit_axes(shape);
    if (mask.real_positions.contains(sizes) || get_element_count(sizes) == 0) return;
    for (const PositionSelection& real : list_real_selections(sizes)) {
      bool is_valid = true;
      bool depends_on_content = false;
      bool is_asymmetric = false;
      for (const size_t index : find_outputs(sizes)) {
        const bool reads_padding = is_changed(with_other_padding_, index, real.invert());
        const bool reads_content = is_changed(with_other_content_, index, real.invert());
        // Positions that depend only on the content are results, on an axis that has the same size by coincidence.
        is_valid &= !is_changed(with_other_padding_, index, real) && (reads_padding || !reads_content);
        if (!is_changed(with_other_content_, index, real)) continue;
        depends_on_content = true;
        is_asymmetric |= reads_content || !reads_padding;
      }
      if (!is_valid || !depends_on_content) continue;
      mask.real_positions.emplace(sizes, real);
      is_asymmetric_ |= is_asymmetric;
      return;
    }
  }

  const ModelInstance& instance_;
  const inputs::PaddingMarker& marker_;
  int64_t new_token_count_;
  Outputs outputs_;
  Outputs with_other_padding_;
  Outputs with_other_content_;
  bool is_asymmetric_ = false;  // the padded positions are not an independent sequence like the real ones
};

}  // namespace

std::optional<SamplePadding> find_padding(const ModelInstance& instance) try {
  Outputs outputs;
  for (const inputs::PaddingMarker& marker : inputs::list_padding_markers(instance)) {
    if (std::optional<SamplePadding> padding = PaddingTest(instance, marker).run(outputs)) return padding;
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // every position is compared
}

std::vector<std::vector<PositionSelection>> list_possible_real_positions(const ModelInstance& instance,
                                                                         const std::vector<Shape>& output_shapes) {
  std::vector<std::vector<PositionSelection>> selections(output_shapes.size());
  for (const inputs::PaddingMarker& marker : inputs::list_padding_markers(instance)) {
    const PaddingTest test(instance, marker);
    for (size_t index = 0; index < output_shapes.size(); ++index)
      append(selections[index], test.list_real_selections(output_shapes[index]));
  }
  return selections;
}

}  // namespace tensorblame

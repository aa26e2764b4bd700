#include "analysis/inputs/shape_resolution.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "analysis/inputs/constraints.h"
#include "numerics/input_heuristics.h"

namespace tensorblame::inputs {
namespace {

// Axes of the same kind are assigned the same size, even if they have no symbol. Kinds are resolved in declaration
// order.
enum class AxisKind : uint8_t {
  batch,
  samples,
  sequence,
  encoder_sequence,  // the length of an encoder's sequence
  past,
  total_sequence,  // past length + sequence length
  pixels,
  latent_pixels,
  channels,
  frames,
  singleton,
};

struct InputAxis {
  size_t slot_index;
  size_t index;
  AxisKind kind;
  std::vector<std::pair<size_t, std::string_view>> symbols;  // (model index, symbol) pairs
};

// Properties of the whole set of inputs.
struct InputSetTraits {
  bool has_decoder = false;  // if true, inputs without "decoder" in their name feed an encoder
  bool has_audio_mask = false;
};

bool is_text_role(InputRole role) {
  return role == InputRole::tokens || role == InputRole::mask || role == InputRole::positions ||
         role == InputRole::type_ids;
}

AxisKind classify_text_axis(const InputSlot& slot, size_t index, const InputSetTraits& traits, bool feeds_encoder) {
  const size_t offset_from_end = slot.shape->size() - index;
  if (index == 0 && offset_from_end > 1) return AxisKind::batch;
  if (contains_any_substring(slot.name(), {"pixel"})) return AxisKind::pixels;
  if (offset_from_end > (slot.role == InputRole::mask ? 2 : 1)) return AxisKind::singleton;
  if (slot.role != InputRole::mask || offset_from_end == 2)
    return feeds_encoder ? AxisKind::encoder_sequence : AxisKind::sequence;
  if (traits.has_audio_mask) return AxisKind::samples;
  return feeds_encoder ? AxisKind::encoder_sequence : AxisKind::total_sequence;
}

AxisKind classify_image_axis(const Shape& shape, size_t index) {
  const bool channels_last = shape[1] < 0 && shape[3] >= 1 && shape[3] <= kMaxImageChannelCount;
  if (!channels_last && index == 1) return AxisKind::channels;
  const int64_t channels = shape[channels_last ? 3 : 1];
  if (shape[2] >= 0 || shape[channels_last ? 1 : 3] >= 0) return AxisKind::sequence;  // more likely attention heads
  return channels <= kMaxPixelChannelCount ? AxisKind::pixels : AxisKind::latent_pixels;
}

AxisKind classify_axis(const InputSlot& slot, size_t index, std::string_view symbols, const InputSetTraits& traits) {
  const Shape& shape = *slot.shape;
  const bool is_encoder_input = contains_any_substring(slot.name(), {"encoder", "cross"});
  if (contains_any_substring(symbols, {"batch"}) || slot.role == InputRole::lengths || slot.role == InputRole::state)
    return AxisKind::batch;
  const bool is_length = contains_any_substring(symbols, {"seq", "len", "time", "past", "token"});
  if (is_text_role(slot.role) && (index > 0 || !is_length || shape.size() == 1)) {
    const bool feeds_encoder =
        is_encoder_input || (traits.has_decoder && !contains_any_substring(slot.name(), {"decoder"}));
    return classify_text_axis(slot, index, traits, feeds_encoder);
  }
  if (slot.role == InputRole::cache) {
    if (!is_length && index + 3 < std::max<size_t>(shape.size(), 4)) return AxisKind::batch;
    return is_encoder_input ? AxisKind::encoder_sequence : AxisKind::past;
  }
  if (contains_any_substring(symbols, {"samples"}) && index > 0) return AxisKind::samples;
  if (slot.role == InputRole::audio && index + 1 == shape.size()) return AxisKind::samples;
  if (index == 0 && shape.size() > 1 && !is_length) return AxisKind::batch;
  if (contains_any_substring(symbols, {"channel"})) return AxisKind::channels;
  if (shape.size() == 4 && !is_length) return classify_image_axis(shape, index);
  if (contains_any_substring(symbols, {"frame"}) || contains_any_substring(slot.name(), {"mel", "input_features"}))
    return AxisKind::frames;
  return is_encoder_input ? AxisKind::encoder_sequence : AxisKind::sequence;
}

bool has_fixed_cache(const InputSlot& slot) {
  return slot.role == InputRole::cache && std::ranges::all_of(slot.ports, [](const InputPort& port) {
           const auto& shape = port.info->shape;
           return shape && (shape->empty() || std::none_of(shape->begin() + 1, shape->end(),
                                                           [](const Dimension& axis) { return axis.size < 0; }));
         });
}

// Returns the axes that are dynamic in any model, and the fixed axes that determine the batch size or a length.
std::vector<InputAxis> collect_input_axes(const std::vector<InputSlot>& slots) {
  const auto has_role = [&](InputRole role) { return std::ranges::count(slots, role, &InputSlot::role) > 0; };
  InputSetTraits traits{.has_audio_mask = has_role(InputRole::audio) && !has_role(InputRole::tokens)};
  traits.has_decoder = std::ranges::any_of(slots, [](const InputSlot& slot) {
    return slot.role == InputRole::tokens && contains_any_substring(slot.name(), {"decoder"});
  });
  std::vector<InputAxis> axes;
  for (size_t slot_index = 0; slot_index < slots.size(); ++slot_index) {
    const InputSlot& slot = slots[slot_index];
    for (size_t index = 0; index < slot.shape->size(); ++index) {
      InputAxis axis{slot_index, index};
      bool is_relevant = is_text_role(slot.role) || (has_fixed_cache(slot) && index + 2 == slot.shape->size());
      std::string symbols;
      for (const InputPort& port : slot.ports) {
        const Dimension* declared_dimension =
            port.info->shape ? &(*port.info->shape)[port.to_port_axis(index)] : nullptr;
        is_relevant |= declared_dimension == nullptr || declared_dimension->size < 0;
        if (declared_dimension == nullptr || declared_dimension->symbol.empty() || declared_dimension->symbol == "?")
          continue;
        axis.symbols.emplace_back(port.model_index, declared_dimension->symbol);
        symbols += declared_dimension->symbol + ' ';
      }
      axis.kind = classify_axis(slot, index, symbols, traits);
      if (is_relevant) axes.push_back(std::move(axis));
    }
  }
  return axes;
}

class AxisSizeSolver {
 public:
  AxisSizeSolver(GraphSpan models, const std::vector<InputSlot>& slots, const InputRequest& request,
                 SampleVariant variant, const AxisSizes& overrides)
      : slots_(slots),
        request_(request),
        overrides_(overrides),
        is_edge_case_(variant == SampleVariant::edge_case),
        uses_odd_image_size_(variant == SampleVariant::odd_image_size),
        axes_(collect_input_axes(slots)) {
    for (const Graph* graph : models)
      max_sequence_length_ =
          std::min(max_sequence_length_, find_position_table_row_count(*graph).value_or(max_sequence_length_));
    for (const InputSlot& slot : slots) {
      shapes_.push_back(*slot.shape);
      has_cache_ |= slot.role == InputRole::cache;
      has_length_tracked_cache_ |= slot.role == InputRole::cache && !slot.is_unmatched && slot.usage.is_length_tracked;
      has_shared_cache_ |= slot.role == InputRole::cache && !slot.is_unmatched;
      if (slot.role == InputRole::positions)
        max_sequence_length_ =
            std::min(max_sequence_length_, slot.usage.table_row_count.value_or(max_sequence_length_));
    }
  }

  ResolvedShapes solve() && {
    for (const InputAxis& axis : axes_) {
      if (get_axis_size(axis) >= 0) assign_size(axis, get_axis_size(axis));
    }
    for (const InputAxis& axis : axes_) {
      for (const auto& symbol : axis.symbols) {
        const auto requested_shape = request_.shapes.find(std::string(symbol.second));
        if (get_axis_size(axis) < 0 && requested_shape != request_.shapes.end())
          assign_size(axis, requested_shape->second.front());
      }
    }
    resolve_symbolic_axes();
    const auto has_formula = [](const InputAxis& axis) {
      return std::ranges::any_of(axis.symbols, [](const auto& symbol) {
        return contains_any_substring(symbol.second, {"+", "-", "*"});
      });
    };
    std::ranges::stable_sort(axes_, {}, [&](const InputAxis& axis) { return std::pair(has_formula(axis), axis.kind); });
    for (const InputAxis& axis : axes_) {
      if (get_axis_size(axis) >= 0) continue;
      const std::optional<int64_t> symbol_size = evaluate_axis_symbols(axis);
      assign_size(axis, symbol_size ? *symbol_size : guess_size(axis));
    }
    const int64_t sequence_length =
        find_assigned_size(AxisKind::sequence)
            .value_or(find_assigned_size(AxisKind::frames).value_or(find_assigned_size(AxisKind::samples).value_or(1)));
    const int64_t past_length = find_assigned_size(AxisKind::total_sequence)
                                    ? *find_assigned_size(AxisKind::total_sequence) - sequence_length
                                    : find_assigned_size(AxisKind::past).value_or(0);
    return {std::move(shapes_), sequence_length, has_cache_ ? std::max<int64_t>(past_length, 0) : 0,
            std::move(guessed_axes_)};
  }

 private:
  int64_t get_axis_size(const InputAxis& axis) const { return shapes_[axis.slot_index][axis.index]; }

  std::optional<int64_t> find_assigned_size(AxisKind kind) const {
    const auto entry = size_by_kind_.find(kind);
    return entry == size_by_kind_.end() ? std::nullopt : std::optional(entry->second);
  }

  // Assigns `size` to `axis`. The first size assigned to a symbol or kind takes precedence.
  void assign_size(const InputAxis& axis, int64_t size) {
    shapes_[axis.slot_index][axis.index] = size;
    const int64_t clamped_size =
        std::min(size, kMaxElements);  // prevents overflow in sums; larger shapes are rejected later
    size_by_kind_.emplace(axis.kind, clamped_size);
    for (const auto& symbol : axis.symbols) size_by_symbol_.emplace(symbol, clamped_size);
  }

  void resolve_symbolic_axes() {
    for (const InputAxis& axis : axes_) {
      if (get_axis_size(axis) >= 0) continue;
      if (const std::optional<int64_t> size = evaluate_axis_symbols(axis)) assign_size(axis, *size);
    }
  }

  std::optional<int64_t> evaluate_axis_symbols(const InputAxis& axis) const {
    // Exporters label a mask's length "sequence" or "past + 1" although the length equals past + sequence.
    if (axis.kind == AxisKind::total_sequence && has_cache_) return std::nullopt;
    for (const auto& [model_index, symbol] : axis.symbols) {
      if (const std::optional<int64_t> size = evaluate_formula(model_index, symbol); size && *size >= 0) return size;
    }
    return std::nullopt;
  }

  // Evaluates sums and products of integers and resolved symbols, such as "2*frames + 1".
  std::optional<int64_t> evaluate_formula(size_t model_index, std::string_view formula) const {
    constexpr size_t kMaxFormulaLength = 256;
    while (formula.starts_with(' ')) formula.remove_prefix(1);
    while (formula.ends_with(' ')) formula.remove_suffix(1);
    if (const auto entry = size_by_symbol_.find({model_index, formula}); entry != size_by_symbol_.end())
      return entry->second;
    if (formula.size() > kMaxFormulaLength) return std::nullopt;
    size_t operator_index = formula.find_last_of("+-");
    if (operator_index == std::string_view::npos) operator_index = formula.rfind('*');
    if (operator_index == std::string_view::npos) {
      int32_t number = 0;
      const auto [end, error] = std::from_chars(formula.begin(), formula.end(), number);
      return error == std::errc() && end == formula.end() ? std::optional<int64_t>(number) : std::nullopt;
    }
    const std::optional<int64_t> lhs = evaluate_formula(model_index, formula.substr(0, operator_index));
    const std::optional<int64_t> rhs = evaluate_formula(model_index, formula.substr(operator_index + 1));
    if (!lhs || !rhs) return std::nullopt;
    if (formula[operator_index] != '*') return formula[operator_index] == '+' ? *lhs + *rhs : *lhs - *rhs;
    int64_t product = 0;
    if (__builtin_mul_overflow(*lhs, *rhs, &product) || product > kMaxElements) return std::nullopt;
    return product;
  }

  int64_t guess_size(const InputAxis& axis) {
    const bool is_derived = axis.kind == AxisKind::batch || axis.kind == AxisKind::past ||
                            axis.kind == AxisKind::total_sequence || axis.kind == AxisKind::singleton ||
                            (is_text_role(slots_[axis.slot_index].role) && find_assigned_size(axis.kind));
    if (!is_derived) {
      const auto entry = overrides_.find(guessed_axes_.emplace_back(axis.slot_index, axis.index));
      if (entry != overrides_.end()) return entry->second;
    }
    return uses_odd_image_size_ && axis.kind == AxisKind::pixels ? get_odd_image_size(axis)
                                                                 : get_default_size(axis.kind);
  }

  int64_t get_odd_image_size(const InputAxis& axis) const {
    const bool is_width = std::ranges::any_of(axes_, [&](const InputAxis& other) {
      return other.slot_index == axis.slot_index && other.kind == axis.kind && other.index < axis.index;
    });
    return is_width ? 131 : 99;
  }

  int64_t get_default_past_length(int64_t sequence_length) const {
    constexpr int64_t kDefaultPastLength = 5;
    if (const std::optional<int64_t> total_length = find_assigned_size(AxisKind::total_sequence))
      return std::max<int64_t>(*total_length - sequence_length, 0);
    // A model that decodes one token per step may not support an empty cache.
    if (!has_shared_cache_ || (!is_edge_case_ && sequence_length != 1)) return 0;
    return std::clamp<int64_t>(max_sequence_length_ - kPositionOffset - sequence_length, 0,
                               is_edge_case_ ? kDefaultPastLength + 2 : kDefaultPastLength);
  }

  int64_t limit_sequence_length(int64_t requested_length) const {
    const int64_t max_length = max_sequence_length_ - kPositionOffset;
    if (requested_length <= max_length) return requested_length;
    return std::max<int64_t>(is_edge_case_ ? max_length / 2 : max_length, 1);
  }

  int64_t get_default_size(AxisKind kind) const {
    if (const std::optional<int64_t> size = find_assigned_size(kind); size && kind != AxisKind::singleton) return *size;
    switch (kind) {
      case AxisKind::batch:
        return is_edge_case_ && !has_length_tracked_cache_ ? 2 : 1;
      case AxisKind::samples:
        return is_edge_case_ ? 12000 : 16000;
      case AxisKind::sequence:
        if (find_assigned_size(AxisKind::total_sequence) && (!has_cache_ || find_assigned_size(AxisKind::past))) {
          return std::max<int64_t>(
              *find_assigned_size(AxisKind::total_sequence) - find_assigned_size(AxisKind::past).value_or(0), 1);
        }
        return std::min(limit_sequence_length(is_edge_case_ ? 23 : 16),
                        find_assigned_size(AxisKind::total_sequence).value_or(kMaxElements));
      case AxisKind::encoder_sequence:
        return limit_sequence_length(is_edge_case_ ? 13 : 20);
      case AxisKind::past:
        return get_default_past_length(get_default_size(AxisKind::sequence));
      case AxisKind::total_sequence:
        return get_default_size(AxisKind::sequence) + (has_cache_ ? get_default_size(AxisKind::past) : 0);
      case AxisKind::pixels:
        return 224;
      case AxisKind::latent_pixels:
        return 32;
      case AxisKind::channels:
        return 3;
      case AxisKind::frames:
        return is_edge_case_ ? 96 : 128;
      case AxisKind::singleton:
        break;
    }
    return 1;
  }

  static constexpr int64_t kPositionOffset = 2;  // RoBERTa and OPT count positions from 2

  const std::vector<InputSlot>& slots_;
  const InputRequest& request_;
  const AxisSizes& overrides_;
  bool is_edge_case_;
  bool uses_odd_image_size_;
  std::vector<InputAxis> axes_;
  std::vector<Shape> shapes_;
  std::vector<AxisId> guessed_axes_;
  std::map<std::pair<size_t, std::string_view>, int64_t> size_by_symbol_;
  std::map<AxisKind, int64_t> size_by_kind_;
  int64_t max_sequence_length_ = kMaxElements;
  bool has_cache_ = false;
  bool has_shared_cache_ = false;
  bool has_length_tracked_cache_ = false;
};

}  // namespace

ResolvedShapes resolve_input_shapes(GraphSpan models, const std::vector<InputSlot>& slots, const InputRequest& request,
                                    SampleVariant variant, const AxisSizes& overrides) {
  const ResolvedShapes preferred_shapes = AxisSizeSolver(models, slots, request, variant, overrides).solve();
  const std::vector<InputSlot> constrained_slots = apply_shape_constraints(
      slots, preferred_shapes.shapes, variant != SampleVariant::edge_case && request.shapes.empty());
  return AxisSizeSolver(models, constrained_slots, request, variant, overrides).solve();
}

}  // namespace tensorblame::inputs

// The probes of token ids, positions and other integers.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analysis/input_search/probes.h"
#include "analysis/inputs/value_generation.h"
#include "kernels/convert.h"
#include "kernels/random.h"
#include "numerics/input_search_limits.h"
#include "support/vector_utils.h"

namespace tensorblame::input_search {
namespace {

using inputs::InputRole;
using inputs::InputSlot;

struct IntegerRange {
  int64_t minimum = 0;
  int64_t maximum = -1;

  bool contains(int64_t value) const { return value >= minimum && value <= maximum; }
};

// Returns the values that are valid for the input, which are none unless it has independent integers.
IntegerRange get_valid_integers(const InputDomain& domain, size_t slot_index) {
  const InputSlot& slot = domain.slots[slot_index];
  const bool is_index =
      slot.role == InputRole::tokens || slot.role == InputRole::positions || slot.role == InputRole::type_ids;
  const InputRange& given = domain.ranges[slot_index];
  const bool has_integers = !is_float(slot.ports[0].type) || (given.use == NumberUse::length && !given.has_fractions);
  const bool is_number = slot.role == InputRole::unknown && !slot.usage.is_index && has_integers;
  const int64_t element_count = domain.get_input(domain.first_sample, slot_index).count();
  if (!domain.is_variable(slot_index) || element_count == 0 || (!is_index && !is_number)) return {};
  // A short list may contain sizes.
  const int64_t limit = is_number && element_count <= kMaxLiteralElementCount ? kMaxSearchedLength : kMaxLengthLiteral;
  const int64_t default_row_count = slot.role == InputRole::type_ids ? 2 : limit;
  IntegerRange range{is_index ? 0 : -limit, slot.usage.table_row_count.value_or(default_row_count) - 1};
  const auto to_integer = [&](double value) {
    return static_cast<int64_t>(std::clamp(value, static_cast<double>(-limit), static_cast<double>(limit)));
  };
  if (given.use != NumberUse::data && given.minimum >= 0) range.minimum = 0;
  if (given.use == NumberUse::length) range = {to_integer(std::min(given.minimum, 1.0)), to_integer(given.maximum)};
  for (const inputs::InputPort& port : slot.ports) {
    const DTypeInfo& type = get_dtype_info(port.type);
    const double highest = is_float(port.type) ? static_cast<double>(int64_t{1} << type.precision) : type.highest;
    range = {static_cast<int64_t>(std::max(static_cast<double>(range.minimum), type.lowest)),
             static_cast<int64_t>(std::min(static_cast<double>(range.maximum), highest))};
  }
  return range;
}

// Returns a transform that repeats `values` throughout the tensor.
TensorTransform make_fill_transform(std::vector<int64_t> values) {
  return [values = std::move(values)](const Tensor& x) {
    return generate_tensor(x.shape(), [&](int64_t index) { return values[index % std::ssize(values)]; });
  };
}

// Returns a transform that writes `values` backward from the end of each row, repeating each to cover half of the row.
// The padding id is usually the smallest token id, so ascending values leave it at the end of the sequence.
TensorTransform make_suffix_transform(std::vector<int64_t> values) {
  return [values = std::move(values)](const Tensor& x) {
    const std::vector<int64_t> elements = to_ints(x);
    const int64_t length = x.size(-1);
    const int64_t suffix_length = std::max<int64_t>(std::ssize(values), length / 2);
    return generate_tensor(x.shape(), [&](int64_t index) {
      const int64_t distance = length - 1 - index % length;
      return distance < suffix_length ? values[distance * std::ssize(values) / suffix_length] : elements[index];
    });
  };
}

// Returns a transform to consecutive positions that include `position`.
TensorTransform make_position_transform(int64_t position, IntegerRange range) {
  return [=](const Tensor& x) {
    const int64_t length = x.rank() == 0 ? 1 : x.size(-1);
    const int64_t first = std::max<int64_t>(std::min(position - length / 2, range.maximum - length + 1), 0);
    return generate_tensor(x.shape(), [&](int64_t index) { return std::min(first + index % length, range.maximum); });
  };
}

std::string describe_values(const InputSlot& slot, const std::vector<int64_t>& values) {
  constexpr size_t kMaxListedValueCount = 4;
  const std::span<const int64_t> listed_values = std::span(values).first(std::min(values.size(), kMaxListedValueCount));
  return fmt::format("{}{} in \"{}\"", fmt::join(listed_values, ", "),
                     values.size() > listed_values.size() ? " and further values" : "", slot.name());
}

// Spreads `values` over as many probes as a tensor with `capacity` replaced elements needs.
std::vector<Probe> spread_values(const InputSlot& slot, size_t slot_index, const std::vector<int64_t>& values,
                                 int64_t capacity,
                                 TensorTransform (*make_transform)(std::vector<int64_t>) = make_fill_transform) {
  std::vector<Probe> probes;
  for (int64_t start = 0; start < std::ssize(values) && probes.size() < kMaxIntegerProbeCount; start += capacity) {
    const std::vector<int64_t> part(values.begin() + start,
                                    values.begin() + std::min<int64_t>(start + capacity, std::ssize(values)));
    probes.push_back({ProbeKind::integers, describe_values(slot, part), {}, {{slot_index, make_transform(part)}}});
  }
  return probes;
}

std::vector<Probe> list_position_probes(const InputSlot& slot, size_t slot_index, const std::vector<int64_t>& positions,
                                        IntegerRange range, int64_t length) {
  std::vector<Probe> probes;
  int64_t last_position = length / 2;
  for (const int64_t position : positions) {
    if (position <= last_position || probes.size() == kMaxIntegerProbeCount) continue;
    last_position = position + length / 4;
    probes.push_back({ProbeKind::integers,
                      fmt::format("positions around {} in \"{}\"", position, slot.name()),
                      {},
                      {{slot_index, make_position_transform(position, range)}}});
  }
  return probes;
}

std::vector<int64_t> select_valid_values(const IntegerSet& values, IntegerRange range) {
  std::vector<int64_t> valid_values;
  std::ranges::copy_if(values, std::back_inserter(valid_values), [&](int64_t value) { return range.contains(value); });
  return valid_values;
}

// Returns the values at which integer arithmetic commonly differs: the ends of a table, or each sign and small residue.
IntegerSet list_boundary_values(const InputSlot& slot, IntegerRange range) {
  if (slot.role == InputRole::unknown) return {-7, -3, -2, -1, 0, 1, 2, 7};
  return slot.usage.table_row_count ? IntegerSet{0, range.maximum} : IntegerSet{0};
}

}  // namespace

std::vector<Probe> list_value_probes(const InputDomain& domain, const std::set<size_t>& slot_indices,
                                     const IntegerSet& values) {
  std::vector<Probe> probes;
  for (const size_t slot_index : slot_indices) {
    const InputSlot& slot = domain.slots[slot_index];
    const IntegerRange range = get_valid_integers(domain, slot_index);
    const std::vector<int64_t> valid_values = select_valid_values(values, range);
    const Tensor& input = domain.get_input(domain.first_sample, slot_index);
    if (valid_values.empty()) continue;
    if (slot.role == InputRole::positions) {
      append(probes,
             list_position_probes(slot, slot_index, valid_values, range, input.rank() == 0 ? 1 : input.size(-1)));
      continue;
    }
    // The first token stays, because a sequence that starts with the padding id is padded on the left.
    const bool is_sequence = slot.role == InputRole::tokens && input.rank() > 0 && input.size(-1) > 1;
    append(probes, is_sequence
                       ? spread_values(slot, slot_index, valid_values, input.size(-1) - 1, make_suffix_transform)
                       : spread_values(slot, slot_index, valid_values, input.count()));
  }
  return probes;
}

std::vector<Probe> list_integer_probes(const InputDomain& domain, const std::set<size_t>& slot_indices,
                                       const IntegerSet& literals) {
  constexpr int64_t kNarrowbandSampleRate = 8000;
  std::vector<Probe> probes;
  for (const size_t slot_index : slot_indices) {
    const InputSlot& slot = domain.slots[slot_index];
    if (slot.role == InputRole::sample_rate && domain.is_variable(slot_index)) {
      append(probes, spread_values(slot, slot_index, {kNarrowbandSampleRate}, 1));
      continue;
    }
    const IntegerRange range = get_valid_integers(domain, slot_index);
    IntegerSet values = list_boundary_values(slot, range);
    for (const int64_t literal : literals) values.insert({literal - 1, literal, literal + 1, -literal, -literal - 1});
    append(probes, list_value_probes(domain, {slot_index}, values));
  }
  return probes;
}

std::vector<Probe> list_token_probes(const InputDomain& domain, const Sample& base, const IntegerSet& outlier_tokens) {
  constexpr uint64_t kRandomProbeCount = 2;
  std::vector<Probe> probes;
  for (size_t slot_index = 0; slot_index < domain.slots.size(); ++slot_index) {
    const InputSlot& slot = domain.slots[slot_index];
    const IntegerRange range = get_valid_integers(domain, slot_index);
    if (slot.role != InputRole::tokens || !slot.usage.table_row_count || !range.contains(0)) continue;
    const int64_t capacity = domain.get_input(base, slot_index).count();
    IntegerSet first_tokens;
    IntegerSet other_tokens = outlier_tokens;
    for (int64_t token = 0; token < kSweptTokenCount; ++token) first_tokens.insert(token);
    for (int64_t offset = 0; offset < kMaxLiteralElementCount; ++offset) other_tokens.insert(range.maximum - offset);
    for (const IntegerSet& tokens : {first_tokens, other_tokens, IntegerSet{0}})
      append(probes, spread_values(slot, slot_index, select_valid_values(tokens, range), capacity));
    for (uint64_t seed = 1; seed <= kRandomProbeCount; ++seed) {
      const auto generate_tokens = [&slot, seed = ~(domain.request.seed + seed)](const Tensor& x) {
        return inputs::generate_input(slot, x.shape(), {}, false, seed).tensor;
      };
      probes.push_back({ProbeKind::integers, "other random token ids", {}, {{slot_index, generate_tokens}}});
    }
  }
  return probes;
}

}  // namespace tensorblame::input_search

#include "analysis/inputs/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/inputs/constraints.h"
#include "analysis/inputs/fixed_inputs.h"
#include "analysis/inputs/size_search.h"
#include "analysis/inputs/value_generation.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/rounding.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

using inputs::GraphSpan;
using inputs::InputPort;
using inputs::InputSlot;
using inputs::SampleVariant;

constexpr int64_t kMaxGeneratedElements = int64_t{1} << 29;

void validate_integer_range(const UserInputTensor& user_input, const InputPort& port) {
  if (can_represent_all(port.type, user_input.tensor.type())) return;
  const DTypeInfo& type = get_dtype_info(port.type);
  for (const double value : to_floats(user_input.tensor)) {
    if (value == std::trunc(value) && value >= type.lowest && value < type.highest + 1) continue;
    fail("{}: tensor \"{}\" contains {}, which is not representable in the {} input \"{}\"; save it in that type",
         user_input.file, user_input.name, value, type.name, port.info->name);
  }
}

// Saturates instead of overflowing: a float32 mask value of -3e38 must not become infinite in both models.
Tensor round_to_common_precision(Tensor tensor, const InputSlot& slot, std::string& description) {
  for (const InputPort& port : slot.ports) {
    if (!is_float(port.type) || can_represent_all(port.type, tensor.type())) continue;
    const Tensor float64_tensor = as_floats(tensor).with_type(DType::f64);
    RoundingStatistics loss;
    tensor = round_to(float64_tensor, port.type, {}, &loss);
    if (loss.overflow_count == 0) continue;
    const Tensor saturated_tensor = round_to(float64_tensor, port.type, {.saturate = true});
    tensor = where(apply(UnaryOp::is_infinite, float64_tensor), tensor, saturated_tensor);
    description +=
        fmt::format(", with {} values clamped to the range of {}", loss.overflow_count, get_dtype_name(port.type));
  }
  return tensor;
}

Tensor convert_input_type(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  return (is_float(type) ? as_floats(tensor) : as_ints(tensor)).with_type(type);
}

// Returns the index of the first slot at which the generated inputs exceed `kMaxGeneratedElements` or `kMaxRank`.
std::optional<size_t> find_oversized_slot(const std::vector<InputSlot>& slots, const inputs::ResolvedShapes& sizes) {
  double total_elements = 0;
  for (size_t id = 0; id < slots.size(); ++id) {
    if (slots[id].user_input != nullptr) continue;
    double count = 1;
    for (const int64_t size : sizes.shapes[id]) count *= static_cast<double>(std::max<int64_t>(size, 1));
    total_elements += count;
    if (total_elements > kMaxGeneratedElements || sizes.shapes[id].size() > kMaxRank) return id;
  }
  return std::nullopt;
}

// The inputs are in parentheses, which a suite ignores when it groups messages.
std::string format_failure_hint(const std::vector<InputSlot>& slots, const inputs::ResolvedShapes& sizes,
                                const std::vector<size_t>& generated_slots) {
  constexpr size_t kMaxListedShapes = 4;
  if (generated_slots.empty()) return "";
  std::vector<std::string> shapes;
  for (const size_t id : generated_slots) {
    if (shapes.size() < kMaxListedShapes && !sizes.shapes[id].empty())
      shapes.push_back(fmt::format(" {}={}", slots[id].name(), fmt::join(sizes.shapes[id], "x")));
  }
  return fmt::format("the inputs were generated (shapes:{}), so set dynamic sizes with --shape, or pass --inputs",
                     shapes.empty() ? " scalar" : fmt::to_string(fmt::join(shapes, ",")));
}

Sample create_sample(GraphSpan models, const std::vector<InputSlot>& slots, const inputs::ResolvedShapes& sizes,
                     uint64_t seed, bool use_edge_cases) {
  constexpr uint64_t kSeedMultiplier = 0x9E3779B97F4A7C15;  // separates the random streams of consecutive seeds
  const bool allows_padding = sizes.past_length == 0 || std::ranges::none_of(slots, [](const InputSlot& slot) {
                                return slot.role == inputs::InputRole::cache && slot.usage.is_length_tracked;
                              });
  Sample sample{.is_edge_case_sample = use_edge_cases};
  std::vector<size_t> generated_slots;
  for (const Graph* graph : models) sample.values.emplace_back(graph->inputs.size());
  for (size_t id = 0; id < slots.size(); ++id) {
    const InputSlot& slot = slots[id];
    const uint64_t stream_seed = seed * kSeedMultiplier + 2 * id + (use_edge_cases ? 1 : 0);
    const InputPort* fixed_port = slot.user_input == nullptr ? inputs::find_fixed_port(slot) : nullptr;
    const InputPort* example_port = fixed_port == nullptr && seed == 0 && !use_edge_cases
                                        ? inputs::find_port_with_example(slot, sizes.shapes[id])
                                        : fixed_port;
    auto [tensor, description] =
        slot.user_input != nullptr ? inputs::GeneratedInput{slot.user_input->tensor, slot.user_input->file}
        : example_port != nullptr
            ? inputs::GeneratedInput{inputs::get_example_in_slot_layout(*example_port),
                                     "the example input in " + models[example_port->model_index]->source}
            : inputs::generate_input(slot, sizes.shapes[id], sizes, use_edge_cases && allows_padding, stream_seed);
    if (slot.user_input == nullptr && example_port == nullptr) generated_slots.push_back(id);
    if (fixed_port == nullptr && inputs::find_image_constraints(slot) != nullptr)
      tensor = inputs::preprocess_image(slot, tensor, description);
    for (const InputPort& port : slot.ports) {
      if (slot.user_input != nullptr && !is_float(port.type)) validate_integer_range(*slot.user_input, port);
    }
    tensor = round_to_common_precision(std::move(tensor), slot, description);
    for (const InputPort& port : slot.ports) {
      const Tensor permuted_tensor = port.permutation.empty() ? tensor : as_wide(tensor.permute(port.permutation));
      sample.values[port.model_index][port.index] = convert_input_type(permuted_tensor, port.type);
    }

    const InputPort& first_port = slot.ports.front();
    const std::string& other_name = slot.ports.back().info->name;
    if (slot.is_unmatched) description += fmt::format("; an input of {} only", models[first_port.model_index]->source);
    if (other_name != slot.name()) description += fmt::format("; paired with \"{}\"", other_name);
    if (const InputPort& last_port = slot.ports.back(); !last_port.permutation.empty()) {
      description += fmt::format("; transposed to {} for {}", to_string(tensor.permute(last_port.permutation).shape()),
                                 models[last_port.model_index]->source);
    }
    sample.description.inputs.push_back(
        {slot.name(), std::string(get_dtype_name(first_port.type)), sizes.shapes[id], description});
  }
  sample.failure_hint = format_failure_hint(slots, sizes, generated_slots);
  return sample;
}

bool has_edge_case_values(const InputSlot& slot) {
  return !slot.is_unmatched &&
         (slot.role == inputs::InputRole::mask || inputs::find_default_value_constraints(slot) != nullptr);
}

// Creates the samples for one list of user inputs, which may be empty.
class SampleFactory {
 public:
  SampleFactory(GraphSpan models, const InputRequest& request, std::span<const UserInputTensor> user_inputs)
      : models_(models), request_(request), slots_(inputs::create_input_slots(models, request, user_inputs)) {}

  Sample create_standard_sample() {
    standard_sizes_ = inputs::solve_standard_sizes(make_size_problem());
    return create_validated_sample(resolve_shapes(SampleVariant::standard, standard_sizes_));
  }

  // Call after `create_standard_sample`.
  void append_edge_case_samples(std::vector<Sample>& samples) {
    if (std::ranges::any_of(slots_, inputs::find_fixed_port)) return;
    const std::vector<Shape> standard_shapes = resolve_shapes(SampleVariant::standard, standard_sizes_).shapes;
    const inputs::ResolvedShapes edge_case_sizes = resolve_shapes(SampleVariant::edge_case, standard_sizes_);
    const bool is_distinct =
        edge_case_sizes.shapes != standard_shapes || std::ranges::any_of(slots_, has_edge_case_values);
    if (is_distinct && !find_oversized_slot(slots_, edge_case_sizes))
      samples.push_back(create_sample(models_, slots_, edge_case_sizes, request_.seed, true));
    const inputs::ResolvedShapes odd_sizes = resolve_shapes(
        SampleVariant::odd_image_size, inputs::solve_odd_image_sizes(make_size_problem(), standard_sizes_));
    if (odd_sizes.shapes != standard_shapes)
      samples.emplace_back(create_validated_sample(odd_sizes)).is_edge_case_sample = true;
  }

 private:
  inputs::ResolvedShapes resolve_shapes(SampleVariant variant, const inputs::AxisSizes& sizes) const {
    return inputs::resolve_input_shapes(models_, slots_, request_, variant, sizes);
  }

  Sample create_validated_sample(const inputs::ResolvedShapes& sizes) const {
    if (const std::optional<size_t> id = find_oversized_slot(slots_, sizes)) {
      fail(
          "{}: input \"{}\" of shape {} exceeds the limit of {} generated elements or {} axes; use --inputs or --shape",
          models_[slots_[*id].ports.front().model_index]->source, slots_[*id].name(), to_string(sizes.shapes[*id]),
          kMaxGeneratedElements, kMaxRank);
    }
    return create_sample(models_, slots_, sizes, request_.seed, false);
  }

  // Only the first model constrains the sizes: a size that only the second rejects is a fault of that model.
  inputs::SizeProblem make_size_problem() {
    return {slots_,
            [this](SampleVariant variant, const inputs::AxisSizes& sizes) { return resolve_shapes(variant, sizes); },
            [this](const inputs::ResolvedShapes& sizes) {
              if (!probe_) probe_.emplace(*models_.front());
              return probe_->run_model(create_validated_sample(sizes).values.front());
            }};
  }

  GraphSpan models_;
  const InputRequest& request_;
  std::vector<InputSlot> slots_;
  std::optional<inputs::SizeProbe> probe_;
  inputs::AxisSizes standard_sizes_;
};

}  // namespace

std::vector<Sample> create_samples(std::span<const Graph* const> models, const InputRequest& request) {
  std::vector<Sample> samples;
  samples.reserve(request.user_inputs.size());
  for (const std::vector<UserInputTensor>& user_inputs : request.user_inputs)
    samples.push_back(SampleFactory(models, request, user_inputs).create_standard_sample());
  if (!samples.empty()) return samples;
  SampleFactory factory(models, request, {});
  samples.push_back(factory.create_standard_sample());
  if (request.shapes.empty()) factory.append_edge_case_samples(samples);
  return samples;
}

void rethrow_with_input_hint(const Error& error, const Sample& sample) {
  // The executor throws this type. An unsupported node and an adapter's failure have other types.
  const auto* parts = dynamic_cast<const ErrorWithContext<Error>*>(&error);
  if (parts == nullptr || sample.failure_hint.empty()) throw;
  fail_with_context(parts->context, parts->reason + "; " + sample.failure_hint);
}

}  // namespace tensorblame

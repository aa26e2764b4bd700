#include "analysis/root_cause/constants/rotary_tables.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "analysis/constant_matching/quantisation_grid.h"
#include "analysis/root_cause/constants/diagnostics.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/error_model.h"
#include "numerics/kernel_noise.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

using Content = RotaryLayout::Content;
using Repetition = RotaryLayout::Repetition;

struct FrequencyEstimate {
  double value = 0;
  double uncertainty = 0;

  bool operator==(const FrequencyEstimate&) const = default;
};

// Estimates the frequency of one column from geometrically spaced positions. Each position resolves the number of turns
// at the next. `tolerance` is the error of an element.
FrequencyEstimate estimate_frequency(const Tensor& column, Content content, double amplitude, double tolerance) {
  constexpr int64_t kPositionsPerDoubling = 6;
  constexpr double kPi = std::numbers::pi;
  Shape positions;
  for (int64_t position = 1; position < column.count(); position += 1 + position / kPositionsPerDoubling)
    positions.push_back(position);
  const std::vector<double> values = read_elements_at(column, positions);
  const double phase = content == Content::sines ? kPi / 2 : 0;
  FrequencyEstimate estimate{0, 1};
  for (size_t index = 0; index < positions.size(); ++index) {
    const auto position = static_cast<double>(positions[index]);
    const double predicted_angle = position * estimate.value - phase;
    const double half_turn = std::floor(predicted_angle / kPi);
    const double margin = position * estimate.uncertainty;
    // The cosine is invertible within one half turn. No angle is negative, so the first has no lower limit to cross.
    const double lower_limit = half_turn * kPi + phase > 0 ? half_turn * kPi : -HUGE_VAL;
    if (predicted_angle - margin <= lower_limit || predicted_angle + margin >= (half_turn + 1) * kPi) continue;
    const double principal_angle = std::acos(std::clamp(values[index] / amplitude, -1.0, 1.0));
    const bool is_descending = std::fmod(half_turn, 2) == 0;
    const double angle = phase + half_turn * kPi + (is_descending ? principal_angle : kPi - principal_angle);
    const double angle_error = kRoundoffsPerUlp * tolerance / std::max(std::sin(principal_angle), std::sqrt(tolerance));
    const double uncertainty = (angle_error + get_float32_error_allowance() * angle) / position;
    if (uncertainty < estimate.uncertainty) estimate = {angle / position, uncertainty};
  }
  return estimate;
}

// Removes the repetition from `estimates`, and returns it.
Repetition remove_repetition(std::vector<FrequencyEstimate>& estimates) {
  const size_t half_size = estimates.size() / 2;
  if (estimates.size() % 2 != 0) return Repetition::none;
  std::vector<FrequencyEstimate> even_estimates;
  bool is_interleaved = true;
  bool has_equal_halves = true;
  for (size_t index = 0; index < half_size; ++index) {
    even_estimates.push_back(estimates[2 * index]);
    is_interleaved &= estimates[2 * index] == estimates[2 * index + 1];
    has_equal_halves &= estimates[index] == estimates[half_size + index];
  }
  if (is_interleaved) estimates = even_estimates;
  if (has_equal_halves) estimates.resize(half_size);
  return is_interleaved ? Repetition::interleaved : has_equal_halves ? Repetition::halves : Repetition::none;
}

Tensor repeat_columns(const std::vector<double>& values, Repetition repetition) {
  Tensor row = Tensor::from_floats(values, {std::ssize(values)});
  if (repetition == Repetition::none) return row;
  return reshape(stack({row, row}, repetition == Repetition::halves ? 0 : 1), {2 * row.count()});
}

// Returns the number with the fewest significant digits in [low, high]. `low` is positive.
double find_shortest_decimal(double low, double high) {
  double unit = std::pow(10, std::floor(std::log10(low)) + 1);
  for (int digit_count = 0; digit_count < std::numeric_limits<double>::digits10; ++digit_count, unit /= 10) {
    if (const double value = std::ceil(low / unit) * unit; value <= high) return value;
  }
  return low;
}

// The bases with which a run of consecutive frequencies is a geometric sequence.
struct GeometricRun {
  double min_base = 1;
  double max_base = HUGE_VAL;
  size_t length = 1;

  bool has_base() const { return min_base > 1 && std::isfinite(max_base); }

  // Adds a frequency. `high` and `low` are then the ends of the run. Returns false if no base gives their ratio.
  bool try_extend(FrequencyEstimate high, FrequencyEstimate low, double pair_count) {
    const auto solve_base = [&](double sign) {
      const double ratio = std::max(low.value - sign * low.uncertainty, 0.0) / (high.value + sign * high.uncertainty);
      return std::pow(ratio, -pair_count / static_cast<double>(length));
    };
    const GeometricRun extended{std::max(min_base, solve_base(-1)), std::min(max_base, solve_base(1)), length + 1};
    if (!(extended.min_base <= extended.max_base)) return false;
    *this = extended;
    return true;
  }
};

// Scaling methods divide the high frequencies by one number and the low ones by another, and interpolate in between.
// Any two frequencies are a geometric sequence, so the low ones determine the base if only they are a longer run.
GeometricRun find_geometric_run(const std::vector<FrequencyEstimate>& estimates, double first_frequency) {
  const auto pair_count = static_cast<double>(estimates.size());
  GeometricRun prefix;
  for (size_t index = 1; index < estimates.size(); ++index) {
    if (!prefix.try_extend({first_frequency, 0}, estimates[index], pair_count)) break;
  }
  if (prefix.length > 2 || !prefix.has_base()) return prefix;
  GeometricRun suffix;
  for (size_t index = estimates.size() - 2; index > 0; --index) {
    if (!suffix.try_extend(estimates[index], estimates.back(), pair_count)) break;
  }
  return suffix.length > 2 && suffix.has_base() ? suffix : prefix;
}

// Sets the uncertainties to 0 if the whole sequence is geometric.
std::optional<RotaryParameters> fit_parameters(std::vector<FrequencyEstimate>& estimates) {
  const auto [first_value, first_uncertainty] = estimates.front();
  if (estimates.size() < 2 || !(first_value > first_uncertainty)) return std::nullopt;
  const double divisor =
      find_shortest_decimal(1 / (first_value + first_uncertainty), 1 / (first_value - first_uncertainty));
  const auto pair_count = static_cast<double>(estimates.size());
  const GeometricRun run = find_geometric_run(estimates, 1 / divisor);
  if (!run.has_base()) return std::nullopt;
  RotaryParameters parameters{
      .base = find_shortest_decimal(run.min_base, run.max_base), .min_divisor = divisor, .max_divisor = divisor};
  const bool is_geometric = run.length == estimates.size();
  for (size_t index = 0; index < estimates.size(); ++index) {
    const double frequency = std::pow(parameters.base, -static_cast<double>(index) / pair_count) / divisor;
    if (is_geometric) estimates[index] = {frequency, 0};
    parameters.frequencies.push_back(estimates[index].value);
    // Skips a frequency that the constant does not resolve.
    if (is_geometric || estimates[index].value <= kNoiseMargin * estimates[index].uncertainty) continue;
    parameters.min_divisor = std::min(parameters.min_divisor, divisor * frequency / estimates[index].value);
    parameters.max_divisor = std::max(parameters.max_divisor, divisor * frequency / estimates[index].value);
  }
  return parameters;
}

Tensor make_position_column(int64_t position_count) {
  return unsqueeze(as_floats(iota(position_count)).with_type(DType::f64), 1);
}

std::optional<RotaryConstant> fit_frequency_vector(const Tensor& tensor, double noise) {
  if (!(get_min_element(tensor) > 0 && get_max_element(tensor) <= 1)) return std::nullopt;
  std::vector<FrequencyEstimate> estimates;
  for (const double value : to_floats(tensor))
    estimates.push_back({value, value * std::max(noise, get_float32_error_allowance())});
  const Repetition repetition = remove_repetition(estimates);
  if (!std::ranges::is_sorted(estimates, std::greater<>(), &FrequencyEstimate::value)) return std::nullopt;
  std::vector<double> frequencies(estimates.size());
  std::ranges::transform(estimates, frequencies.begin(), &FrequencyEstimate::value);
  std::optional<RotaryParameters> parameters = fit_parameters(estimates);
  if (!parameters) return std::nullopt;
  parameters->frequencies = frequencies;
  return RotaryConstant{*parameters, {Content::frequencies, repetition, tensor.shape()}, tensor};
}

std::optional<RotaryConstant> fit_table(const Tensor& table, double noise, double sine_amplitude) {
  const Tensor first_row = crop_tensor(table.slice(0, 0, 1));
  const double first_value = get_max_element(first_row);
  if (get_min_element(first_row) != first_value || first_value < 0) return std::nullopt;
  const Content content = first_value == 0 ? Content::sines : Content::cosines;
  const double amplitude = content == Content::sines ? sine_amplitude : first_value;
  const double tolerance = kNoiseMargin * noise;
  if (!(compute_max_magnitude(crop_tensor(table)) <= amplitude * (1 + tolerance))) return std::nullopt;
  std::vector<FrequencyEstimate> estimates;
  estimates.reserve(table.size(1));
  for (int64_t column = 0; column < table.size(1); ++column)
    estimates.push_back(estimate_frequency(table.slice(1, column, 1), content, amplitude, tolerance));
  const RotaryLayout layout{content, remove_repetition(estimates), table.shape()};
  std::optional<RotaryParameters> parameters = fit_parameters(estimates);
  if (!parameters) return std::nullopt;
  parameters->amplitude = amplitude;
  std::vector<double> drifts;  // of the angle, per position
  drifts.reserve(estimates.size());
  for (const auto& [value, uncertainty] : estimates)
    drifts.push_back(value * get_float32_error_allowance() + uncertainty);
  const Tensor bounds = make_position_column(table.size(0)) * repeat_columns(drifts, layout.repetition) + tolerance;
  if (!(compute_max_magnitude((generate_rotary_constant(*parameters, layout) - table) / bounds) <= amplitude))
    return std::nullopt;
  return RotaryConstant{*parameters, layout, table};
}

Diagnostic describe_scaling(const RotaryParameters& parameters) {
  if (parameters.min_divisor != parameters.max_divisor)
    return diagnostics::kRotaryFrequencyScaling(parameters.min_divisor, parameters.max_divisor);
  return parameters.max_divisor == 1 ? diagnostics::kRotaryUnscaled()
                                     : diagnostics::kRotaryLinearScaling(parameters.max_divisor);
}

}  // namespace

std::optional<RotaryConstant> fit_rotary_constant(const Tensor& tensor, double noise, double sine_amplitude) {
  const Shape shape = remove_unit_axes(tensor.shape());
  if (!is_float(tensor.type()) || tensor.count() == 0 || shape.empty() || shape.size() > 2) return std::nullopt;
  noise = std::max({noise, get_unit_roundoff(tensor.type()), get_unit_roundoff(DType::f32)});
  return shape.size() == 1 ? fit_frequency_vector(reshape(tensor, shape), noise)
                           : fit_table(reshape(tensor, shape), noise, sine_amplitude);
}

Tensor generate_rotary_constant(const RotaryParameters& parameters, const RotaryLayout& layout) {
  // Frameworks compute the frequencies and the angles in float32.
  Tensor frequencies = round_to(repeat_columns(parameters.frequencies, layout.repetition), DType::f32);
  if (layout.content == Content::frequencies) return frequencies;
  const Tensor angles = round_to(make_position_column(layout.shape.front()) * frequencies, DType::f32);
  return apply(layout.content == Content::sines ? UnaryOp::sin : UnaryOp::cos, angles) * parameters.amplitude;
}

Diagnostics describe_rotary_parameters(const RotaryParameters& parameters, const RotaryParameters& other_parameters) {
  Diagnostics descriptions = {diagnostics::kRotaryBase(parameters.base)};
  if (describe_scaling(parameters) != describe_scaling(other_parameters))
    descriptions.push_back(describe_scaling(parameters));
  if (std::abs(parameters.amplitude - other_parameters.amplitude) > kMinSignificantRelativeError)
    descriptions.push_back(diagnostics::kRotaryAmplitude(parameters.amplitude));
  return descriptions;
}

}  // namespace tensorblame

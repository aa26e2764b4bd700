#include "analysis/constant_matching/channel_anomalies.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/sample_sizes.h"
#include "numerics/scale_regression.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/matching.h"

namespace tensorblame {
namespace {

// Returns at most the first `kMaxChannelSampleSize` elements of each channel.
Tensor truncate_channels(Tensor weight, int channel_axis) {
  int64_t remaining_count = std::clamp<int64_t>(kChannelSampleBudget / weight.size(channel_axis), kMinChannelSampleSize,
                                                kMaxChannelSampleSize);
  for (int axis = weight.rank() - 1; axis >= 0; --axis) {
    if (axis == channel_axis) continue;
    weight = weight.slice(axis, 0, std::min(weight.size(axis), remaining_count));
    remaining_count /= weight.size(axis);
  }
  return weight;
}

// Palettisation preserves the order of values, and pruning preserves their signs. A channel is uncorrelated with its
// original if its large elements change sign in both directions, while most channels have no such elements.
bool has_uncorrelated_channel_on_axis(const Tensor& full_original, const Tensor& full_copy, int axis) {
  if (axis >= full_copy.rank() || full_copy.count() < kMinElementsForDistribution * full_copy.size(axis)) return false;
  const Tensor original = truncate_channels(full_original, axis);
  const Tensor zero = Tensor::scalar(0);
  const Tensor sign_flipped =
      where(apply(BinaryOp::less, original * truncate_channels(full_copy, axis), zero), original, zero);
  const double magnitude_threshold =
      compute_median_value(sample_elements(apply(UnaryOp::abs, original), kWeightSampleSize));
  // In an unrelated channel, half of the elements are large, half of those have each sign, and half of those flip.
  constexpr double kChanceFlipFraction = 1.0 / 8;
  const auto to_indicator = [](const Tensor& condition) { return as_floats(condition).with_type(DType::f64); };
  const auto compute_fraction_less = [&](const Tensor& low, const Tensor& high) {
    return reduce(Reduction::mean, to_indicator(apply(BinaryOp::less, low, high)),
                  get_axes_except(original.rank(), axis));
  };
  const Tensor sign_flip_fraction =
      apply(BinaryOp::minimum, compute_fraction_less(Tensor::scalar(magnitude_threshold), sign_flipped),
            compute_fraction_less(sign_flipped, Tensor::scalar(-magnitude_threshold)));
  return get_max_element(sign_flip_fraction) >= kMajorityFraction * kChanceFlipFraction &&
         compute_element_mean(to_indicator(apply(BinaryOp::equal, sign_flip_fraction, zero))) > kMajorityFraction;
}

struct ChannelFit {
  ChannelFit(std::span<const double> originals, std::span<const double> copies)
      : original(originals), copy(copies), is_uniform(std::ranges::count(copy, copy.front()) == std::ssize(copy)) {
    double nonzero_count = 0;
    double original_squares = 0;
    double copy_squares = 0;
    double dot_product = 0;
    for (size_t index = 0; index < copy.size(); ++index) {
      if (copy[index] == 0) continue;
      ++nonzero_count;
      original_squares += original[index] * original[index];
      copy_squares += copy[index] * copy[index];
      dot_product += original[index] * copy[index];
    }
    // The factor lies between the slopes of the two regressions.
    const double slope_difference = std::max(copy_squares * original_squares / (dot_product * dot_product) - 1, 0.0);
    if (is_uniform || nonzero_count < kMajorityFraction * kMinElementsForEstimate ||
        !(std::sqrt(slope_difference) < kMajorityFraction))
      return;
    factor = std::copysign(std::sqrt(copy_squares / original_squares), dot_product);
    interval_width = compute_scale_interval_width(slope_difference, nonzero_count);
  }

  std::span<const double> original;
  std::span<const double> copy;
  bool is_uniform;
  std::optional<double> factor;  // scale of the nonzero elements; set only if they correlate closely with `original`
  double interval_width = 0;
};

// The error of rounding a value to the nearest level is at most that of any other value plus the distance between the
// two. Pruning satisfies this bound too, so the bound holds if `channel` and `baseline` have the same palette or
// threshold. If their errors are unrelated, half of the elements violate it. Returns true if that is nearer the truth.
bool exceeds_error_bound(const ChannelFit& channel, const ChannelFit& baseline) {
  int64_t compared_count = 0;
  int64_t violation_count = 0;
  for (size_t index = 0; index < channel.copy.size(); ++index) {
    if (channel.copy[index] == 0 && !channel.is_uniform) continue;
    const double value = channel.original[index];
    const auto nearest =
        std::ranges::min_element(baseline.original, {}, [&](double other) { return std::abs(other - value); });
    const double bound =
        std::abs(baseline.copy[nearest - baseline.original.begin()] - *nearest) + std::abs(*nearest - value);
    ++compared_count;
    violation_count += std::abs(channel.copy[index] - value) > (1 + kScaleTolerance) * bound ? 1 : 0;
  }
  return static_cast<double>(violation_count) >= kMajorityFraction * static_cast<double>(compared_count) / 2;
}

// Marks the uniform channels that structured pruning explains: those with a small, or the smallest, mean square.
std::vector<bool> find_prunable_channels(const Tensor& original, int axis, std::span<const ChannelFit> channels) {
  std::vector<bool> is_prunable(channels.size());
  if (std::ranges::none_of(channels, &ChannelFit::is_uniform)) return is_prunable;
  const std::vector<double> mean_squares =
      to_floats(reduce(Reduction::mean, original * original, get_axes_except(original.rank(), axis)));
  double min_retained_mean_square = HUGE_VAL;
  for (size_t index = 0; index < channels.size(); ++index) {
    if (!channels[index].is_uniform) min_retained_mean_square = std::min(min_retained_mean_square, mean_squares[index]);
  }
  const double max_pruned_mean_square =
      std::max(min_retained_mean_square, kMajorityFraction * kMajorityFraction * compute_median_value(mean_squares));
  for (size_t index = 0; index < channels.size(); ++index)
    is_prunable[index] = channels[index].is_uniform && mean_squares[index] <= max_pruned_mean_square;
  return is_prunable;
}

// Returns the indices of the channels whose scale factor lies between 1 and the median, within its uncertainty.
std::vector<size_t> find_normal_channels(std::span<const ChannelFit> channels) {
  std::vector<double> factors;
  for (const ChannelFit& channel : channels) factors.push_back(channel.factor.value_or(1));
  const double median_factor = compute_median_value(factors);
  std::vector<size_t> normal_channels;
  for (size_t index = 0; index < channels.size(); ++index) {
    const double max_ratio = 1 + channels[index].interval_width + kScaleTolerance;
    if (!channels[index].is_uniform && factors[index] * max_ratio >= std::min(median_factor, 1.0) &&
        factors[index] <= std::max(median_factor, 1.0) * max_ratio)
      normal_channels.push_back(index);
  }
  return normal_channels;
}

std::optional<RescaledWeight> fit_anomalous_channels_on_axis(const Tensor& original, const Tensor& copy, int axis) {
  if (axis >= copy.rank() || copy.count() < kMinElementsForEstimate * copy.size(axis)) return std::nullopt;
  const auto read_channel_rows = [&](const Tensor& x) {
    return to_floats(move_axis(truncate_channels(x, axis), axis, 0));
  };
  const std::vector<double> originals = read_channel_rows(original);
  const std::vector<double> copies = read_channel_rows(copy);
  const size_t length = copies.size() / copy.size(axis);
  std::vector<ChannelFit> channels;
  for (size_t start = 0; start < copies.size(); start += length)
    channels.emplace_back(std::span(originals).subspan(start, length), std::span(copies).subspan(start, length));
  const std::vector<size_t> normal_channels = find_normal_channels(channels);
  if (normal_channels.size() == channels.size() ||
      static_cast<double>(normal_channels.size()) < kMajorityFraction * static_cast<double>(channels.size()))
    return std::nullopt;

  const std::vector<bool> is_prunable = find_prunable_channels(original, axis, channels);
  std::vector<double> factors(channels.size(), 1);
  double anomalous_count = 0;
  double interval_width = 0;
  for (size_t index = 0; index < channels.size(); ++index) {
    // Adjacent channels use the same palette, so one of the two nearest normal channels has this channel's palette.
    const auto next_normal = std::ranges::lower_bound(normal_channels, index);
    const ChannelFit& channel = channels[index];
    if (is_prunable[index] ||
        (next_normal != normal_channels.end() &&
         (*next_normal == index || !exceeds_error_bound(channel, channels[*next_normal]))) ||
        (next_normal != normal_channels.begin() && !exceeds_error_bound(channel, channels[next_normal[-1]])))
      continue;
    factors[index] = channel.factor.value_or(0);
    interval_width = std::max(interval_width, channel.interval_width);
    ++anomalous_count;
  }
  if (anomalous_count == 0) return std::nullopt;
  // An `ErrorBound` limits the RMS error directly, and the maximum error with a margin.
  return RescaledWeight{original * align_to_axis(Tensor::from_floats(factors, {copy.size(axis)}), axis, copy.rank()),
                        interval_width * std::max(std::sqrt(anomalous_count / static_cast<double>(channels.size())) / 2,
                                                  1 / kMaxElementToRmsErrorRatio)};
}

}  // namespace

bool has_uncorrelated_channel(const Tensor& original, const Tensor& copy) {
  return has_uncorrelated_channel_on_axis(original, copy, 0) || has_uncorrelated_channel_on_axis(original, copy, 1);
}

std::optional<RescaledWeight> fit_anomalous_channels(const Tensor& original, const Tensor& copy) {
  std::optional<RescaledWeight> rescaled_weight = fit_anomalous_channels_on_axis(original, copy, 0);
  return rescaled_weight ? rescaled_weight : fit_anomalous_channels_on_axis(original, copy, 1);
}

}  // namespace tensorblame

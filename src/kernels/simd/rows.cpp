#include "kernels/simd/rows.h"

#include <cmath>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::simd::HWY_NAMESPACE {
namespace {

// Combines `term(x)` over the row in four independent accumulators. `term(padding_value)` must be the identity.
template <class Term, class CombineFunction>
HWY_API double fold_row(const double* x, int64_t count, double padding_value, Term term, CombineFunction combine) {
  std::array<Doubles, 4> totals;
  totals.fill(term(splat(padding_value)));
  for (; count >= 4 * kLanes; count -= 4 * kLanes, x += 4 * kLanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) totals[i] = combine(totals[i], term(FullVector{i * kLanes}.load(x)));
  }
  Doubles total = combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));
  for_each_vector(count, [&](auto chunk) HWY_ATTR { total = combine(total, term(chunk.load(x, padding_value))); });
#if HWY_TARGET != HWY_SCALAR
  for (int64_t lanes = kLanes; lanes > 1; lanes /= 2) {
    total = combine(hn::ConcatEven(kDoubleTag, total, total), hn::ConcatOdd(kDoubleTag, total, total));
  }
#endif
  return hn::GetLane(total);
}

template <class CombineFunction>
HWY_API double fold_row(const double* x, int64_t count, double identity, CombineFunction combine) {
  return fold_row(
      x, count, identity, [](Doubles v) HWY_ATTR { return v; }, combine);
}

template <class Term>
HWY_API double sum_terms(const double* x, int64_t count, double padding_value, Term term) {
  return fold_row(x, count, padding_value, term, [](Doubles a, Doubles b) HWY_ATTR { return a + b; });
}

double reduce(Reduction reduction, const double* x, int64_t count) {
  switch (reduction) {
    case Reduction::product:
      return fold_row(x, count, 1, [](Doubles a, Doubles b) HWY_ATTR { return a * b; });
    case Reduction::minimum:
      return fold_row(x, count, kInfinity, [](Doubles a, Doubles b) HWY_ATTR { return minimum(a, b); });
    case Reduction::maximum:
      return fold_row(x, count, -kInfinity, [](Doubles a, Doubles b) HWY_ATTR { return maximum(a, b); });
    default:
      return fold_row(x, count, 0, [](Doubles a, Doubles b) HWY_ATTR { return a + b; });
  }
}

double sum_squares(const double* x, int64_t count, double centre) {
  return sum_terms(x, count, centre,
                   [centre](Doubles v) HWY_ATTR { return (v - splat(centre)) * (v - splat(centre)); });
}

// Writes e^(x - max_value) to `out` and returns the sum.
double compute_exponentials(const double* x, int64_t count, double max_value, double* out) {
  Doubles total = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles shifted_scores = chunk.load(x, -kInfinity) - splat(max_value);
    const Doubles weight = all_true(hn::Lt(shifted_scores, splat(-750)))
                               ? splat(0)
                               : exp(shifted_scores);  // masked scores occur in long runs
    chunk.store(weight, out);
    total = total + weight;
  });
  return sum_lanes(total);
}

void softmax(const double* x, int64_t count, double* out) {
  const Doubles inverse = splat(1 / compute_exponentials(x, count, reduce(Reduction::maximum, x, count), out));
  for_each_vector(count, [&](auto chunk) HWY_ATTR { chunk.store(chunk.load(out) * inverse, out); });
}

void log_softmax(const double* x, int64_t count, double* out) {
  const double max_value = reduce(Reduction::maximum, x, count);
  const Doubles log_total = splat(std::log(compute_exponentials(x, count, max_value, out)));
  for_each_vector(count, [&](auto chunk) HWY_ATTR { chunk.store(chunk.load(x) - splat(max_value) - log_total, out); });
}

void standardise(const double* x, int64_t count, double centre, double factor, const double* scale, const double* bias,
                 double* out) {
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    Doubles value = (chunk.load(x) - splat(centre)) * splat(factor);
    if (scale != nullptr) value = value * chunk.load(scale);
    if (bias != nullptr) value = value + chunk.load(bias);
    chunk.store(value, out);
  });
}

// Returns the index of the first element equal to `value`, which must be present.
int64_t find_first_index(const double* x, int64_t count, double value) {
  int64_t offset = 0;
  while (offset + kLanes <= count && hn::AllFalse(kDoubleTag, hn::Eq(FullVector{offset}.load(x), splat(value))))
    offset += kLanes;
  return std::find(x + offset, x + count, value) - x;
}

RowScores compare_scores(const double* expected, const double* actual, int64_t count) {
  const double expected_max = reduce(Reduction::maximum, expected, count);
  const double actual_max = reduce(Reduction::maximum, actual, count);
  Doubles expected_weights = splat(0);
  Doubles actual_weights = splat(0);
  Doubles weighted_errors = splat(0);
  Doubles values = splat(0);
  Doubles value_square_sum = splat(0);
  Doubles errors = splat(0);
  Doubles error_square_sum = splat(0);
  for_each_vector(count, [&](auto chunk) HWY_ATTR {
    const Doubles value = chunk.load(expected, expected_max) - splat(expected_max);
    const Doubles error = chunk.load(actual, actual_max) - splat(actual_max) - value;
    const Doubles weight = exp(chunk.load(expected, -kInfinity) - splat(expected_max));
    expected_weights = expected_weights + weight;
    actual_weights = actual_weights + exp(chunk.load(actual, -kInfinity) - splat(actual_max));
    weighted_errors = hn::MulAdd(weight, error, weighted_errors);
    values = values + value;
    value_square_sum = hn::MulAdd(value, value, value_square_sum);
    errors = errors + error;
    error_square_sum = hn::MulAdd(error, error, error_square_sum);
  });
  const auto get_centred_square_sum = [count](Doubles squares, Doubles linear_sums) HWY_ATTR {
    return std::max(0.0,
                    sum_lanes(squares) - sum_lanes(linear_sums) * sum_lanes(linear_sums) / static_cast<double>(count));
  };
  const double total = sum_lanes(expected_weights);
  return {find_first_index(expected, count, expected_max) == find_first_index(actual, count, actual_max),
          std::log(sum_lanes(actual_weights) / total) - sum_lanes(weighted_errors) / total,
          get_centred_square_sum(value_square_sum, values), get_centred_square_sum(error_square_sum, errors)};
}

}  // namespace
}  // namespace tensorblame::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::simd {

HWY_EXPORT(reduce);
HWY_EXPORT(softmax);
HWY_EXPORT(log_softmax);
HWY_EXPORT(sum_squares);
HWY_EXPORT(standardise);
HWY_EXPORT(compare_scores);

double reduce(Reduction reduction, const double* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(reduce)(reduction, x, count);
}
void softmax(const double* x, int64_t count, double* out) { HWY_DYNAMIC_DISPATCH(softmax)(x, count, out); }
void log_softmax(const double* x, int64_t count, double* out) { HWY_DYNAMIC_DISPATCH(log_softmax)(x, count, out); }
double sum_squares(const double* x, int64_t count, double centre) {
  return HWY_DYNAMIC_DISPATCH(sum_squares)(x, count, centre);
}
void standardise(const double* x, int64_t count, double centre, double factor, const double* scale, const double* bias,
                 double* out) {
  HWY_DYNAMIC_DISPATCH(standardise)(x, count, centre, factor, scale, bias, out);
}
RowScores compare_scores(const double* expected, const double* actual, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(compare_scores)(expected, actual, count);
}

}  // namespace tensorblame::simd
#endif

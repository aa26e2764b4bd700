#include "kernels/powers_of_two.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/convert.h"

namespace tensorblame {
namespace {

double round_to_power_of_two(double magnitude, RoundingDirection direction) {
  if (magnitude == 0 || !std::isfinite(magnitude)) return magnitude;
  const double lower_power = std::ldexp(1.0, std::ilogb(magnitude));
  const bool rounds_up = direction == RoundingDirection::up
                             ? magnitude > lower_power
                             : direction == RoundingDirection::nearest && magnitude >= 1.5 * lower_power;
  return rounds_up ? 2 * lower_power : lower_power;
}

}  // namespace

Tensor to_powers_of_two(const Tensor& x, RoundingDirection direction, bool saturate) {
  const DTypeInfo& format = get_dtype_info(DType::f8e8m0);
  Tensor result = Tensor::allocate(DType::f8e8m0, x.shape());
  const std::span values(result.mutable_data<double>(), result.count());
  read_elements(x, 0, values);
  for (double& value : values) {
    const double power = round_to_power_of_two(std::abs(value), direction);
    value = std::clamp(power, format.lowest, format.highest);
    if (!saturate && value != power) value = NAN;
  }
  return result;
}

}  // namespace tensorblame

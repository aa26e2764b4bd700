#include "numerics/scale_regression.h"
#include "numerics/error_model.h"

#include <cmath>

namespace tensorblame {

double compute_scale_interval_width(double slope_difference, double element_count) {
  return slope_difference + kNoiseMargin * std::sqrt(slope_difference / element_count);
}

}  // namespace tensorblame

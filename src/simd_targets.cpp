// Highway 1.0.3 calibrates its timer whenever its shared library loads, which takes 5 to 40 ms. The executable needs
// only these two functions, so with that release it defines them itself and does not load the library.
#include <hwy/targets.h>

namespace hwy {

int64_t SupportedTargets() {  // NOLINT(readability-identifier-naming)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return (avx512 ? HWY_AVX3 : 0) | (avx2 ? HWY_AVX2 : 0) | HWY_EMU128 | HWY_SCALAR;
}

ChosenTarget& GetChosenTarget() {  // NOLINT(readability-identifier-naming)
  static ChosenTarget chosen_target;
  return chosen_target;
}

}  // namespace hwy

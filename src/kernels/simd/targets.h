#pragma once

// Must precede every Highway header. AVX-512, AVX2, NEON and plain C++ cover every machine; additional targets would
// only increase compile time.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#pragma once

#include <optional>

#include "analysis/constant_matching/channel_anomalies.h"

// Tests whether a weight is an intentionally compressed copy of another weight of the same shape. Compression error
// counts as precision loss. A wrong scale, a wrong zero point or a corrupt row does not count as compression.
namespace tensorblame {

// Returns true if the errors of `copy` are those of calibration, as in GPTQ: a few steps, without bias. `step` is the
// quantisation step at each element, of either sign.
bool is_calibrated_copy(const Tensor& original, const Tensor& copy, const Tensor& step);

// Returns `original` multiplied by the per-tensor and per-channel factors fitted to a palettised or pruned `copy`, or
// nullopt if `copy` is not such a copy.
std::optional<RescaledWeight> fit_scale_factors(const Tensor& original, const Tensor& copy);

// Returns true if a palettised or pruned `copy` correlates with `original`, with a scale factor of 1.
bool is_noisy_copy(const Tensor& original, const Tensor& copy);

// Returns true if `copy`, which is stored as floats, is a pruned or quantised version of `original`.
bool is_compressed_copy(const Tensor& original, const Tensor& copy);

}  // namespace tensorblame

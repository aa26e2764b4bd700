#pragma once

#include "tensor/tensor.h"
#include "tensorblame/statistics.h"

namespace tensorblame {

// Compares two tensors with equal element counts in one row-major pass.
Statistics compute_statistics(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance = {});

// Compares finite scores in rows whose length is the last axis of `actual`. Requires at least one row.
ScoreAgreement compare_scores(const Tensor& expected, const Tensor& actual);

}  // namespace tensorblame

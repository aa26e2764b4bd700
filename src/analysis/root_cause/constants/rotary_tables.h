#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"
#include "tensorblame/diagnostic.h"

// Recovers the parameters of a rotary embedding from its constants, and generates the constants from parameters.
namespace tensorblame {

// Pair i of n rotates by `frequencies[i]` = base^(-i/n) / divisor_i radians per position.
struct RotaryParameters {
  std::vector<double> frequencies;
  double base = 0;
  double min_divisor = 1;
  double max_divisor = 1;
  double amplitude = 1;  // a factor on the cosines and sines, as in YaRN
};

// What a constant stores, and how it repeats each frequency along its last axis.
struct RotaryLayout {
  enum class Content : uint8_t { frequencies, cosines, sines };
  enum class Repetition : uint8_t { none, halves, interleaved };

  Content content = Content::frequencies;
  Repetition repetition = Repetition::none;
  Shape shape;  // without axes of size 1: [width], or [positions, width] from position 0

  bool operator==(const RotaryLayout&) const = default;
};

struct RotaryConstant {
  RotaryParameters parameters;
  RotaryLayout layout;
  Tensor tensor;
};

// Returns nullopt unless the result generates the whole of `tensor`, whose relative error is `noise`. Sines do not show
// their amplitude, so they are assumed to have `sine_amplitude`.
std::optional<RotaryConstant> fit_rotary_constant(const Tensor& tensor, double noise, double sine_amplitude);

Tensor generate_rotary_constant(const RotaryParameters& parameters, const RotaryLayout& layout);

// Describes the base of `parameters`, and each other parameter that differs from that of `other_parameters`.
Diagnostics describe_rotary_parameters(const RotaryParameters& parameters, const RotaryParameters& other_parameters);

}  // namespace tensorblame

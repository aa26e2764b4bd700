#include <algorithm>
#include <cmath>
#include <numbers>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "io/onnx_element_type.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/fourier.h"
#include "kernels/indexing.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

Tensor compute_spectrum(const Tensor& signal, int64_t axis, bool one_sided) {
  const Tensor full_spectrum = fourier_transform(signal, axis, false);
  return one_sided ? full_spectrum.slice(axis, 0, full_spectrum.size(axis) / 2 + 1) : full_spectrum;
}

void run_dft(OperatorContext& context, int64_t axis) {
  const Tensor& x = get_float_input(context, 0);
  const bool inverse = context.get_bool_attribute("inverse");
  const bool one_sided = context.get_bool_attribute("onesided");
  const int64_t default_length = inverse && one_sided ? 2 * (x.size(axis) - 1) : x.size(axis);
  const int64_t length = context.has_input(1) ? to_int(context.input(1)) : default_length;
  if (!inverse) return context.set_output(compute_spectrum(crop_or_pad(x, axis, length), axis, one_sided));
  if (!one_sided) return context.set_output(fourier_transform(crop_or_pad(x, axis, length), axis, true));
  context.set_output(fourier_transform(mirror_spectrum(x, axis, length), axis, true).slice(-1, 0, 1));
}

void dft_17(OperatorContext& context) { run_dft(context, read_int_attribute(context, "axis", 1)); }

void dft_20(OperatorContext& context) { run_dft(context, context.has_input(2) ? to_int(context.input(2)) : -2); }

void stft(OperatorContext& context) {
  // PyTorch's exporters omit the last axis of a real signal.
  const Tensor signal = get_float_input(context, 0).rank() == 2 ? unsqueeze(context.input(0), 2) : context.input(0);
  require_rank(signal, 3, "the signal");
  const Tensor window = context.optional_input(2);
  const int64_t default_length = window ? window.count() : signal.size(1);
  const int64_t length = context.has_input(3) ? to_int(context.input(3)) : default_length;
  const int64_t step = to_int(context.input(1));
  if (step < 1 || length < 1 || length > signal.size(1)) {
    fail("frame_length={} and frame_step={} are invalid for a signal of length {}", length, step, signal.size(1));
  }
  const Tensor starts = iota((signal.size(1) - length) / step + 1) * make_int_vector(Shape{step});
  const Tensor frames = gather(signal, unsqueeze(starts, 1) + iota(length), 1);
  context.set_output(compute_spectrum(window ? frames * reshape(window, {length, 1}) : frames, 2,
                                      context.get_bool_attribute("onesided", true)));
}

// Computes a0 - a1 * cos(angle) + a2 * cos(2 * angle).
void set_cosine_window_output(OperatorContext& context, double a0, double a1, double a2 = 0) {
  const int64_t size = to_int(context.input(0));
  const double period = static_cast<double>(size) - (context.get_bool_attribute("periodic", true) ? 0 : 1);
  const Tensor angles = cast(iota(size), DType::f64) * (2 * std::numbers::pi / period);
  const Tensor window = apply(UnaryOp::cos, angles * 2) * a2 - apply(UnaryOp::cos, angles) * a1 + a0;
  context.set_output(cast(window, decode_onnx_element_type(read_int_attribute(context, "output_datatype", 1))));
}

void hann_window(OperatorContext& context) { set_cosine_window_output(context, 0.5, 0.5); }

void hamming_17(OperatorContext& context) { set_cosine_window_output(context, 25.0 / 46, 21.0 / 46); }

void hamming_29(OperatorContext& context) {
  const double alpha = read_float_attribute(context, "alpha", 0.54F);
  set_cosine_window_output(context, alpha, read_float_attribute(context, "beta", 0.46F));
}

void blackman_window(OperatorContext& context) { set_cosine_window_output(context, 0.42, 0.5, 0.08); }

// Returns the bins at which the triangular filters start, peak and end. The specification defers to ONNX's reference
// implementation, which stops one step below the upper edge and rounds down.
Shape compute_mel_edges(OperatorContext& context, int64_t edge_count) {
  const auto read_as_mel = [&](int input_index) {
    return 2595 * std::log10(1 + to_float(context.input(input_index)) / 700);
  };
  const Tensor mels =
      cast(iota(edge_count), DType::f64) * ((read_as_mel(4) - read_as_mel(3)) / static_cast<double>(edge_count)) +
      read_as_mel(3);
  const Tensor hertz = (apply(BinaryOp::power, Tensor::scalar(10), mels / 2595) - 1) * 700;
  return to_ints(apply(UnaryOp::floor, hertz * (to_float(context.input(1)) + 1) / to_float(context.input(2))));
}

void mel_weight_matrix(OperatorContext& context) {
  const int64_t band_count = to_int(context.input(0));
  const int64_t bin_count = to_int(context.input(1)) / 2 + 1;
  validate_window_attribute("the numbers of bands and bins", {band_count, bin_count}, 2, 1);
  const Shape edges = compute_mel_edges(context, band_count + 2);
  if (edges.front() < 0 || edges.back() >= bin_count || !std::ranges::is_sorted(edges)) {
    fail("the band edges must be ascending and between 0 Hz and half of the sample rate");
  }
  const Tensor weights = copy_tensor(full({bin_count, band_count}, 0, DType::f64));
  for (int64_t band = 0; band < band_count; ++band) {
    const int64_t peak_bin = edges[band + 1];
    for (int64_t bin = edges[band]; bin <= edges[band + 2]; ++bin) {
      const int64_t edge_bin = edges[bin < peak_bin ? band : band + 2];
      weights.mutable_data<double>()[bin * band_count + band] =
          bin == peak_bin
              ? 1
              : static_cast<double>(std::abs(bin - edge_bin)) / static_cast<double>(std::abs(peak_bin - edge_bin));
    }
  }
  context.set_output(cast(weights, decode_onnx_element_type(read_int_attribute(context, "output_datatype", 1))));
}

constexpr OperatorDefinition kSignalOperators[] = {
    {17, {"MelWeightMatrix", mel_weight_matrix}},
    {17, {"DFT", dft_17}},
    {20, {"DFT", dft_20}},
    {17, {"STFT", stft}},
    {17, {"HannWindow", hann_window}},
    {17, {"HammingWindow", hamming_17}},
    {29, {"HammingWindow", hamming_29}},
    {17, {"BlackmanWindow", blackman_window}},
};

}  // namespace

std::span<const OperatorDefinition> get_signal_operators() { return kSignalOperators; }

}  // namespace tensorblame::onnx

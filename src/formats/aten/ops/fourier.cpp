// Fourier transforms. A signal has a trailing axis with its one real component, or its two complex components.
#include "kernels/fourier.h"

#include "formats/aten/ops/common.h"
#include "kernels/indexing.h"
#include "kernels/shape_inference.h"

namespace tensorblame::aten {
namespace {

enum class SpectrumKind : uint8_t {
  full,
  half_result,  // the input is real, and the last transformed axis of the result omits the negative frequencies
  half_input,   // the reverse
};

struct Transform {
  SpectrumKind kind = SpectrumKind::full;
  bool is_inverse = false;
  double length_exponent = 0;  // the plain sums are divided by the signal length to this power
};

Tensor get_signal(Args& args) {
  return args.is_complex("self") ? args.get_first_tensor() : unsqueeze(get_float_operand(args), -1);
}

// Transforms the non-negative `axes` of `signal`, each cropped or padded to its entry in `lengths`.
Tensor transform_signal(Tensor signal, const Shape& axes, const Shape& lengths, const Transform& transform) {
  validate_window_attribute("the signal lengths", lengths, axes.size(), 1);
  signal = crop_or_pad(signal, -1, 2);
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t axis = axes[index];
    const int64_t length = lengths[index];
    const SpectrumKind kind = index + 1 == axes.size() ? transform.kind : SpectrumKind::full;
    signal =
        kind == SpectrumKind::half_input ? mirror_spectrum(signal, axis, length) : crop_or_pad(signal, axis, length);
    signal = fourier_transform(signal, axis, transform.is_inverse) *
             std::pow(static_cast<double>(length), (transform.is_inverse ? 1 : 0) - transform.length_exponent);
    if (kind == SpectrumKind::half_result) signal = signal.slice(axis, 0, length / 2 + 1);
  }
  return transform.kind == SpectrumKind::half_input ? select(signal, -1, 0) : signal;
}

// Transforms the axes in the argument "dim". An entry of `lengths` that is absent or -1 follows from the input's size.
Tensor transform_argument(Args& args, Shape lengths, const Transform& transform) {
  const Tensor signal = get_signal(args);
  const int rank = signal.rank() - 1;
  const Shape axes =
      normalise_axes(args.has_argument("dim") ? args.get_ints("dim")
                                              : make_axis_range(lengths.empty() ? 0 : rank - std::ssize(lengths), rank),
                     rank);
  if (lengths.size() > axes.size()) fail("lengths {} do not match dim {}", to_string(lengths), to_string(axes));
  lengths.insert(lengths.begin(), axes.size() - lengths.size(), -1);
  for (size_t index = 0; index < axes.size(); ++index) {
    const bool is_half = transform.kind == SpectrumKind::half_input && index + 1 == axes.size();
    if (lengths[index] == -1) lengths[index] = is_half ? 2 * (signal.size(axes[index]) - 1) : signal.size(axes[index]);
  }
  return transform_signal(signal, axes, lengths, transform);
}

template <SpectrumKind kind, bool is_inverse>
Results run_fft(Args& args) {
  const auto inverse_exponent =
      parse_enum_argument<double>(args, "norm", {{"backward", 1}, {"ortho", 0.5}, {"forward", 0}});
  return transform_argument(args, args.get_ints(args.get_parameter_name(1)),
                            {kind, is_inverse, is_inverse ? inverse_exponent : 1 - inverse_exponent});
}

// The argument "normalization" is 0 for none, 1 for the square root of the length and 2 for the length.
double get_length_exponent(Args& args) { return args.get_float("normalization") / 2; }

Results run_fft_c2c(Args& args) {
  return transform_argument(args, {}, {SpectrumKind::full, !args.get_bool("forward"), get_length_exponent(args)});
}

Results run_fft_r2c(Args& args) {
  const SpectrumKind kind = args.get_bool("onesided") ? SpectrumKind::half_result : SpectrumKind::full;
  return transform_argument(args, {}, {kind, false, get_length_exponent(args)});
}

Results run_fft_c2r(Args& args) {
  return transform_argument(args, {args.get_int("last_dim_size")},
                            {SpectrumKind::half_input, true, get_length_exponent(args)});
}

// The frames of a short-time transform.
struct Framing {
  Framing(Args& args, DType type)
      : length(args.get_ints("n_fft", 1, 1, 0).front()), hop(args.get_ints("hop_length", 1, 1, length / 4).front()) {
    const int64_t window_length = args.get_ints("win_length", 1, 1, length).front();
    if (args.is_complex("window")) fail<Unsupported>("a complex window is not supported");
    window = args.has_argument("window") ? args.get_tensor("window") : full({window_length}, 1, type);
    require_shape(window, {window_length}, "the window");
    const int64_t padding = length - window_length;
    window = pad(window, {padding / 2}, {padding - padding / 2}, Padding::constant);
  }

  // Returns the index in the signal of each sample, as [frames, length].
  Tensor get_sample_indices(int64_t frame_count) const {
    return unsqueeze(iota(frame_count), 1) * static_cast<double>(hop) + iota(length);
  }

  int64_t length;
  int64_t hop;
  Tensor window;  // padded to `length`
};

Results run_stft(Args& args) {
  args.ignore_argument("return_complex", "a real result has the representation of a complex one");
  if (args.get_bool("align_to_window")) fail<Unsupported>("align_to_window=True is not supported");
  const Tensor signal = get_signal(args);
  require_min_rank(signal, 2, "the signal");
  const int axis = signal.rank() - 2;
  const Framing framing(args, signal.type());
  if (signal.size(axis) < framing.length)
    fail("n_fft={} exceeds the signal length {}", framing.length, signal.size(axis));
  const int64_t frame_count = (signal.size(axis) - framing.length) / framing.hop + 1;
  const Tensor frames = gather(signal, framing.get_sample_indices(frame_count), axis) * unsqueeze(framing.window, 1);
  const SpectrumKind kind =
      args.get_bool("onesided", !args.is_complex("self")) ? SpectrumKind::half_result : SpectrumKind::full;
  return transform_signal(frames, {axis + 1}, {framing.length}, {kind, false, args.get_bool("normalized") ? 0.5 : 0})
      .swap_axes(axis, axis + 1);
}

Results run_istft(Args& args) {
  args.ignore_argument("onesided", "a real result depends only on the non-negative frequencies");
  require_min_rank(args.get_first_tensor(), 3, "the spectrogram");
  // The frame and frequency axes come first, as the scatter kernel requires.
  const Tensor spectra = move_axis(move_axis(args.get_first_tensor(), -3, 0), -2, 0);
  const Framing framing(args, spectra.type());
  const SpectrumKind kind = args.get_bool("return_complex") ? SpectrumKind::full : SpectrumKind::half_input;
  const Tensor frames =
      transform_signal(spectra, {1}, {framing.length}, {kind, true, args.get_bool("normalized") ? 0.5 : 1});
  const Tensor window = align_to_axis(framing.window, 1, frames.rank()).broadcast_to(frames.shape());
  const Tensor indices = unsqueeze(framing.get_sample_indices(frames.size(0)), -1);
  Shape shape(frames.shape().begin() + 1, frames.shape().end());
  shape.front() = framing.length + (frames.size(0) - 1) * framing.hop;
  const auto add_overlapping = [&](const Tensor& terms) {
    return scatter_slices(full(shape, 0, frames.type()), indices, terms, ScatterReduction::add);
  };
  const Tensor signal = add_overlapping(frames * window) / add_overlapping(window * window);
  const int64_t margin = args.get_bool("center") ? framing.length / 2 : 0;
  const int64_t length = args.get_int("length", shape.front() - 2 * margin);
  return move_axis(crop_or_pad(slice(signal, 0, margin, shape.front(), 1), 0, length), 0, spectra.rank() - 3);
}

constexpr OperatorDefinition kFourierOperators[] = {
    {"fft_fft fft_fft2 fft_fftn", run_fft<SpectrumKind::full, false>, kReduction, ComplexResult::always},
    {"fft_ifft fft_ifft2 fft_ifftn", run_fft<SpectrumKind::full, true>, kReduction, ComplexResult::always},
    {"fft_rfft fft_rfft2 fft_rfftn", run_fft<SpectrumKind::half_result, false>, kReduction, ComplexResult::always},
    {"fft_irfft fft_irfft2 fft_irfftn", run_fft<SpectrumKind::half_input, true>, kReduction, ComplexResult::never},
    {"_fft_c2c", run_fft_c2c, kReduction, ComplexResult::always},
    {"_fft_r2c", run_fft_r2c, kReduction, ComplexResult::always},
    {"_fft_c2r", run_fft_c2r, kReduction, ComplexResult::never},
    {"stft", run_stft, kReduction, ComplexResult::like_operands},
    {"istft", run_istft, kReduction, ComplexResult::never},
};

}  // namespace

std::span<const OperatorDefinition> get_fourier_operators() { return kFourierOperators; }

}  // namespace tensorblame::aten

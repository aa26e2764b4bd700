// Normalisation operators and their gradients.
#include "formats/aten/ops/common.h"
#include "kernels/norms.h"

namespace tensorblame::aten {
namespace {

Tensor get_tensor_or_fill(Args& args, Args::Name name, const Shape& shape, double default_value) {
  return args.has_argument(name) ? reshape(args.get_tensor(name), shape) : full(shape, default_value, DType::f64);
}

// For a low-precision input with float32 parameters, the statistics are float32.
Tensor to_statistic_dtype(Args& args, const Tensor& x) {
  return cast(x, args.get_promoted_type({"input", "weight", "bias"}));
}

int get_first_normalised_axis(Args& args, const Tensor& x) {
  const Shape shape = args.get_ints("normalized_shape");
  if (shape.empty() || std::ssize(shape) > x.rank() || !std::equal(shape.rbegin(), shape.rend(), x.shape().rbegin())) {
    fail("input shape {} does not end with normalized_shape {}", to_string(x.shape()), to_string(shape));
  }
  return x.rank() - static_cast<int>(shape.size());
}

Tensor normalise_trailing_axes(Args& args, double epsilon, bool subtract_mean) {
  const Tensor x = args.get_first_tensor();
  return normalise(x, {.first_axis = get_first_normalised_axis(args, x),
                       .epsilon = epsilon,
                       .subtract_mean = subtract_mean,
                       .scale = args.get_optional_tensor("weight"),
                       .bias = args.get_optional_tensor("bias"),
                       .max_square = track_max_square(args.context())});
}

Results run_layer_norm(Args& args) { return normalise_trailing_axes(args, args.get_float("eps"), true); }

Results run_native_layer_norm(Args& args) {
  if (!args.is_output_used(1) && !args.is_output_used(2)) return run_layer_norm(args);
  const Tensor x = args.get_first_tensor();
  const Moments statistics = compute_moments(x, make_axis_range(get_first_normalised_axis(args, x), x.rank()));
  return {run_layer_norm(args).tensors.front(), to_statistic_dtype(args, statistics.mean),
          to_statistic_dtype(args, reciprocal_sqrt(statistics.variance + args.get_float("eps")))};
}

Results run_rms_norm(Args& args) {
  const DType accumulator_type = get_arithmetic_type(args.get_first_tensor().type());
  return normalise_trailing_axes(args, args.get_float("eps", 2 * get_unit_roundoff(accumulator_type)), false);
}

Tensor normalise_groups(Args& args, int64_t group_count) {
  const Tensor x = args.get_first_tensor();
  const Shape channel_shape{x.size(1)};
  return group_norm(x, group_count, get_tensor_or_fill(args, "weight", channel_shape, 1),
                    get_tensor_or_fill(args, "bias", channel_shape, 0), args.get_float("eps"),
                    track_max_square(args.context()));
}

Results run_group_norm(Args& args) { return normalise_groups(args, args.get_int("num_groups")); }

// Returns [batch, groups, channels per group, spatial elements].
Shape get_grouped_shape(Args& args) {
  const int64_t group_count = args.get_int("group");
  return {args.get_int("N"), group_count, divide_evenly(args.get_int("C"), group_count), args.get_int("HxW")};
}

Results run_native_group_norm(Args& args) {
  const Shape shape = get_grouped_shape(args);
  const Tensor result = normalise_groups(args, shape[1]);
  if (!args.is_output_used(1) && !args.is_output_used(2)) return result;
  const Moments statistics = compute_moments(reshape(args.get_first_tensor(), shape), Shape{2, 3});
  const auto reshape_statistic = [&](const Tensor& x) {
    return to_statistic_dtype(args, reshape(x, {shape[0], shape[1]}));
  };
  return {result, reshape_statistic(statistics.mean),
          reshape_statistic(reciprocal_sqrt(statistics.variance + args.get_float("eps")))};
}

Shape get_non_channel_axes(const Tensor& x) {
  require_min_rank(x, 2, "the input");
  Shape axes = make_axis_range(0, x.rank());
  axes.erase(axes.begin() + 1);
  return axes;
}

void ignore_running_statistics(Args& args) {
  for (const Args::Name name : {"momentum", "running_mean", "running_var"}) {
    args.ignore_argument(name, "only updates the running statistics, which are not outputs");
  }
}

// Returns the statistics of the batch if `is_training`, and the running statistics otherwise.
Moments get_batch_statistics(Args& args, bool is_training) {
  const Tensor x = args.get_first_tensor();
  const Shape channel_shape{x.size(1)};
  ignore_running_statistics(args);
  const Moments statistics = is_training ? compute_moments(x, get_non_channel_axes(x))
                                         : Moments{args.get_tensor("running_mean"), args.get_tensor("running_var")};
  return {reshape(statistics.mean, channel_shape), reshape(statistics.variance, channel_shape)};
}

Tensor normalise_channels(Args& args, const Moments& statistics) {
  const Shape& channel_shape = statistics.mean.shape();
  return batch_norm(args.get_first_tensor(), statistics, get_tensor_or_fill(args, "weight", channel_shape, 1),
                    get_tensor_or_fill(args, "bias", channel_shape, 0), args.get_float("eps"));
}

Results run_batch_norm(Args& args) {
  return normalise_channels(args, get_batch_statistics(args, args.get_bool("training")));
}

Results run_native_batch_norm(Args& args) {
  const bool is_training = args.get_bool("training");
  const Moments statistics = get_batch_statistics(args, is_training);
  const auto to_saved_statistic = [&](const Tensor& x) {
    return to_statistic_dtype(args, is_training ? x : x.slice(0, 0, 0));
  };
  return {normalise_channels(args, statistics), to_saved_statistic(statistics.mean),
          to_saved_statistic(reciprocal_sqrt(statistics.variance + args.get_float("eps")))};
}

Results run_batch_norm_functional(Args& args) {
  Results results = run_native_batch_norm(args);
  const Tensor x = args.get_first_tensor();
  const bool is_training = args.get_bool("training");
  const Moments statistics = get_batch_statistics(args, is_training);
  const double count = static_cast<double>(x.count()) / static_cast<double>(x.size(1));
  const auto append_running_statistic = [&](Args::Name name, const Tensor& batch_statistic) {
    const Tensor previous = args.get_tensor(name);
    results.tensors.push_back(is_training ? previous + (batch_statistic - previous) * args.get_float("momentum")
                                          : previous);
  };
  append_running_statistic("running_mean", statistics.mean);
  append_running_statistic("running_var", statistics.variance * (count / (count - 1)));
  return results;
}

Results run_instance_norm(Args& args) {
  if (!args.get_bool("use_input_stats")) return normalise_channels(args, get_batch_statistics(args, false));
  ignore_running_statistics(args);
  return normalise_groups(args, args.get_first_tensor().size(1));
}

Results run_weight_norm(Args& args) {
  const Tensor v = args.get_first_tensor();
  Shape axes = make_axis_range(0, v.rank());
  if (const int64_t retained_axis = args.get_int("dim"); retained_axis != -1)
    std::erase(axes, normalise_axis(retained_axis, v.rank()));
  return v * (args.get_tensor("g") / p_norm(v, 2, axes));
}

// Inputs for the gradients of (x - mean) * rstd * weight + bias. All tensors broadcast to `x`.
struct NormBackwardInputs {
  Tensor x;
  Tensor mean;
  Tensor rstd;
  Shape weight_shape;
  Shape statistics_axes;  // empty if the statistics are constants
  Shape parameter_axes;
};

Results compute_norm_gradients(Args& args, const NormBackwardInputs& inputs, const Shape& parameter_shape) {
  const Tensor input = args.get_tensor("input");
  const Tensor gradient = reshape(args.get_first_tensor(), inputs.x.shape());
  const Tensor standardised_input = (inputs.x - inputs.mean) * inputs.rstd;
  const Tensor weight = get_tensor_or_fill(args, "weight", inputs.weight_shape, 1);
  const auto reduce_to_parameter = [&](const Tensor& terms) {
    return cast(reshape(sum(terms, inputs.parameter_axes), parameter_shape),
                args.get_promoted_type({"input", "weight"}));
  };
  std::vector<Tensor> results(3);
  if (is_gradient_requested(args, 0)) {
    Tensor scaled_gradient = gradient * weight;
    if (const Shape& axes = inputs.statistics_axes; !axes.empty())
      scaled_gradient = scaled_gradient - mean(scaled_gradient, axes) -
                        standardised_input * mean(scaled_gradient * standardised_input, axes);
    results[0] = cast(reshape(scaled_gradient * inputs.rstd, input.shape()), input.type());
  }
  if (is_gradient_requested(args, 1)) results[1] = reduce_to_parameter(gradient * standardised_input);
  if (is_gradient_requested(args, 2)) results[2] = reduce_to_parameter(gradient);
  return results;
}

Results run_layer_norm_backward(Args& args) {
  args.ignore_argument("bias", "no gradient depends on it");
  const Tensor x = args.get_tensor("input");
  const int first_axis = get_first_normalised_axis(args, x);
  const Shape row_shape{count_elements_in_axes(x, 0, first_axis), 1};
  return compute_norm_gradients(args,
                                {flatten(x, first_axis),
                                 reshape(args.get_tensor("mean"), row_shape),
                                 reshape(args.get_tensor("rstd"), row_shape),
                                 {count_elements_in_axes(x, first_axis, x.rank())},
                                 {1},
                                 {0}},
                                args.get_ints("normalized_shape"));
}

Results run_group_norm_backward(Args& args) {
  const Shape shape = get_grouped_shape(args);
  const auto get_group_statistic = [&](Args::Name name) {
    return reshape(args.get_tensor(name), {shape[0], shape[1], 1, 1});
  };
  return compute_norm_gradients(args,
                                {reshape(args.get_tensor("input"), shape),
                                 get_group_statistic("mean"),
                                 get_group_statistic("rstd"),
                                 {shape[1], shape[2], 1},
                                 {2, 3},
                                 {0, 3}},
                                args.get_ints("C"));
}

Results run_batch_norm_backward(Args& args) {
  for (const Args::Name name : {"running_mean", "running_var", "save_mean", "save_invstd", "eps"}) {
    args.ignore_argument(name, "training reads the saved statistics, and inference the running ones");
  }
  const Tensor x = args.get_tensor("input");
  const Shape axes = get_non_channel_axes(x);
  const bool is_training = args.get_bool("train");
  const Tensor channel_mean = align_to_axis(args.get_tensor(is_training ? "save_mean" : "running_mean"), 1, x.rank());
  const Tensor rstd = is_training ? args.get_tensor("save_invstd")
                                  : reciprocal_sqrt(args.get_tensor("running_var") + args.get_float("eps"));
  return compute_norm_gradients(
      args,
      {x, channel_mean, reshape(rstd, channel_mean.shape()), channel_mean.shape(), is_training ? axes : Shape(), axes},
      {x.size(1)});
}

constexpr OperatorDefinition kNormOperators[] = {
    {"layer_norm", run_layer_norm, kReduction},
    {"native_layer_norm", run_native_layer_norm, kReduction},
    {"rms_norm", run_rms_norm, kReduction},
    {"group_norm", run_group_norm, kReduction},
    {"native_group_norm", run_native_group_norm, kReduction},
    {"instance_norm", run_instance_norm, kReduction},
    {"batch_norm", run_batch_norm},
    {"native_batch_norm _native_batch_norm_legit", run_native_batch_norm, kReduction},
    {"_native_batch_norm_legit_no_training", run_native_batch_norm},
    {"_native_batch_norm_legit_functional", run_batch_norm_functional, kReduction},
    {"_weight_norm", run_weight_norm, kReduction},
    {"native_layer_norm_backward", run_layer_norm_backward, kReduction},
    {"native_group_norm_backward", run_group_norm_backward, kReduction},
    {"native_batch_norm_backward", run_batch_norm_backward, kReduction},
};

}  // namespace

std::span<const OperatorDefinition> get_norm_operators() { return kNormOperators; }

}  // namespace tensorblame::aten

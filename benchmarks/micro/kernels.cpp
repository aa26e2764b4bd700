#include <benchmark/benchmark.h>

#include <cmath>
#include <functional>
#include <random>

#include "kernels/convert.h"
#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"
#include "kernels/statistics.h"
#include "kernels/window.h"

namespace tensorblame {
namespace {

using benchmark::State;

Tensor make_random_tensor(const Shape& shape, DType storage = DType::f64, uint64_t seed = 1) {
  std::mt19937_64 engine(seed);
  const Tensor values = Tensor::allocate(DType::f64, shape);
  std::generate_n(values.mutable_data<double>(), values.count(),
                  [&] { return static_cast<double>(engine() >> 11) * 0x1p-51 - 2; });
  return encode_tensor(values, storage);
}

// `item_count` counts elements, or floating-point operations for matrix multiplications and convolutions.
template <class Kernel>
void run_benchmark_loop(State& state, int64_t item_count, Kernel kernel) {
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(kernel());
  state.SetItemsProcessed(state.iterations() * item_count);
}

void register_benchmark(const std::string& name, const std::function<void(State&)>& run) {
  benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

void register_statistics_benchmark(const std::string& name, int64_t count, DType storage) {
  register_benchmark("statistics/" + name, [=](State& state) {
    const Tensor expected = make_random_tensor({count}, storage);
    const Tensor actual = encode_tensor(clamp(expected, -INFINITY, INFINITY, 1.001), storage);
    run_benchmark_loop(state, count, [&] { return compute_statistics(expected, actual); });
  });
}

const char* get_accumulator_suffix(Accumulator accumulator) {
  return accumulator == Accumulator::f64 ? "/f64" : "/f32";
}

void register_matmul_benchmark(const std::string& name, const Shape& left, const Shape& right, DType storage,
                               bool is_transposed) {
  for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
    register_benchmark("matmul/" + name + get_accumulator_suffix(accumulator), [=](State& state) {
      const Tensor a = make_random_tensor(left);
      const Tensor b =
          is_transposed ? make_random_tensor(right, storage).swap_axes(-1, -2) : make_random_tensor(right, storage);
      run_benchmark_loop(state, 2 * a.count() * b.size(-1), [&] { return matmul(a, b, accumulator); });
    });
  }
}

void register_convolution_benchmark(const std::string& name, int64_t spatial_size, const Shape& weight_shape,
                                    int64_t stride = 1, int64_t groups = 1) {
  for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
    register_benchmark("convolve/" + name + get_accumulator_suffix(accumulator), [=](State& state) {
      const Tensor x = make_random_tensor({1, weight_shape[1] * groups, spatial_size, spatial_size});
      const Tensor weight = make_random_tensor(weight_shape, DType::f32);
      const Tensor bias = make_random_tensor({weight_shape[0]}, DType::f32);
      const WindowAxis axis{weight_shape[2],      stride, 1, weight_shape[2] / 2, weight_shape[2] / 2,
                            spatial_size / stride};
      run_benchmark_loop(state, 2 * weight.count() * axis.output_size * axis.output_size, [&] {
        return convolve(x, weight, bias, {axis, axis}, groups, accumulator);
      });
    });
  }
}

void register_unary_benchmark(const std::string& name, const Shape& shape,
                              const std::function<Tensor(const Tensor&)>& kernel) {
  register_benchmark(name, [=](State& state) {
    const Tensor x = make_random_tensor(shape);
    run_benchmark_loop(state, x.count(), [&] { return kernel(x); });
  });
}

void register_rounding_benchmark(const std::string& name, uint64_t seed) {
  register_benchmark("round/" + name, [=](State& state) {
    Tensor x = make_random_tensor({1 << 20});
    RoundingStatistics loss;
    run_benchmark_loop(state, x.count(), [&] { return x = round_to(std::move(x), DType::f16, {.seed = seed}, &loss); });
  });
}

template <class Metric>
void register_distance_benchmark(const std::string& name, DType storage, bool is_transposed, Metric metric) {
  register_benchmark("distance/" + name, [=](State& state) {
    const Tensor a = make_random_tensor({2048, 8192}, DType::f32);
    const Tensor b = is_transposed ? encode_tensor(a.swap_axes(0, 1), storage).swap_axes(0, 1)
                                   : encode_tensor(as_floats(a), storage);
    run_benchmark_loop(state, a.count(), [&] { return metric(a, b); });
  });
}

void register_all_benchmarks() {
  register_statistics_benchmark("64M", 64 << 20, DType::f32);
  register_statistics_benchmark("logits", 512 * 51200, DType::f64);

  register_matmul_benchmark("phi", {512, 2048}, {2048, 8192}, DType::f16, false);
  register_matmul_benchmark("phi_transposed", {512, 2048}, {8192, 2048}, DType::f16, true);
  register_matmul_benchmark("bert", {384, 768}, {768, 768}, DType::f32, false);
  register_matmul_benchmark("attention_scores", {32, 512, 64}, {32, 512, 64}, DType::f64, true);
  register_matmul_benchmark("attention_values", {32, 512, 512}, {32, 512, 64}, DType::f64, false);
  register_matmul_benchmark("decoding", {1, 2048}, {2048, 8192}, DType::f16, false);
  register_matmul_benchmark("recurrent", {1, 512}, {2048, 512}, DType::f32, true);

  register_convolution_benchmark("stem", 224, {64, 3, 7, 7}, 2);
  register_convolution_benchmark("56_3x3", 56, {64, 64, 3, 3});
  register_convolution_benchmark("56_1x1", 56, {256, 64, 1, 1});
  register_convolution_benchmark("14_3x3", 14, {256, 256, 3, 3});
  register_convolution_benchmark("14_1x1", 14, {1024, 256, 1, 1});
  register_convolution_benchmark("7_3x3", 7, {512, 512, 3, 3});
  register_convolution_benchmark("depthwise", 56, {144, 1, 3, 3}, 1, 144);

  register_unary_benchmark("add/tiny", {4}, [](const Tensor& x) { return x + x; });
  register_unary_benchmark("add/column", {512, 2048}, [](const Tensor& x) { return x + x.slice(1, 0, 1); });
  register_unary_benchmark("transpose", {512, 2048}, [](const Tensor& x) { return as_floats(x.swap_axes(0, 1)); });
  register_unary_benchmark("tanh", {512, 2048}, [](const Tensor& x) { return apply(UnaryOp::tanh, x); });
  register_unary_benchmark("gelu", {512, 2048}, [](const Tensor& x) { return apply(UnaryOp::gelu, x); });
  register_unary_benchmark("softmax", {2048, 512}, [](const Tensor& x) { return softmax(x, -1); });
  register_unary_benchmark("normalise", {512, 2048}, [](const Tensor& x) { return normalise(x, {}); });
  register_rounding_benchmark("nearest", 0);
  register_rounding_benchmark("random", 1);

  register_distance_benchmark("same_values", DType::f32, false, has_equal_values);
  register_distance_benchmark("same_values_transposed", DType::f32, true, has_equal_values);
  register_distance_benchmark("scaled", DType::f16, false,
                              [](const Tensor& a, const Tensor& b) { return compute_scaled_distance(a, b, 1); });
  register_distance_benchmark("encoding", DType::f16, false,
                              [](const Tensor& a, const Tensor& b) { return check_encoding(a, b, DType::f16); });
}

}  // namespace
}  // namespace tensorblame

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  tensorblame::register_all_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
}

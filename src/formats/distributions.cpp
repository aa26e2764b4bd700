#include "formats/distributions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/ordering.h"
#include "kernels/random.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

double sample_unit_interval(RandomEngine& engine) { return (static_cast<double>(engine() >> 12) + 0.5) * 0x1p-52; }

// Uses the Box-Muller transform. A test against a runtime's draw would detect an approximate distribution.
double sample_standard_normal(RandomEngine& engine) {
  const double radius = std::sqrt(-2 * std::log(sample_unit_interval(engine)));
  return radius * std::cos(2 * std::numbers::pi * sample_unit_interval(engine));
}

Tensor draw_tensor(OperatorContext& context, const Shape& shape, double (*sample)(RandomEngine&)) {
  for (const std::string_view name : {"seed", "generator"})
    context.ignore_attribute(name, "the sequence that it selects differs between runtimes");
  const std::optional<uint64_t> stream = context.random_stream();
  if (!stream) {
    fail<Unsupported>(
        "a random operator is not supported in a subgraph, in isolation, or in a trace that does not have its result "
        "under its name");
  }
  // Generated inputs use small seeds, and must be independent of the draw.
  RandomEngine engine(~*stream);
  return generate_tensor(shape, [&](int64_t) { return sample(engine); });
}

}  // namespace

Tensor draw_unit_uniform(OperatorContext& context, const Shape& shape) {
  return draw_tensor(context, shape, sample_unit_interval);
}

Tensor draw_standard_normal(OperatorContext& context, const Shape& shape) {
  return draw_tensor(context, shape, sample_standard_normal);
}

Tensor draw_bernoulli(OperatorContext& context, const Tensor& probabilities) {
  return apply(BinaryOp::less, draw_unit_uniform(context, probabilities.shape()), probabilities);
}

Tensor draw_classes(OperatorContext& context, const Tensor& weights, int64_t sample_count) {
  if (weights.rank() == 0 || weights.size(-1) == 0)
    fail("the input must have at least one class, but has the shape {}", to_string(weights.shape()));
  const int64_t class_count = weights.size(-1);
  Shape shape = weights.shape();
  shape.back() = sample_count;
  const std::vector<double> draws = to_floats(draw_unit_uniform(context, shape));
  const std::vector<double> bounds =
      to_floats(accumulate_along_axis(CumulativeOp::sum, weights, weights.rank() - 1, false, false));
  return generate_tensor(shape, [&](int64_t index) {
    const auto row = std::span(bounds).subspan(index / sample_count * class_count, class_count);
    return std::upper_bound(row.begin(), row.end() - 1, draws[index] * row.back()) - row.begin();
  });
}

DropoutResult drop_elements(OperatorContext& context, const Tensor& x, double ratio) {
  const Tensor is_retained = apply(BinaryOp::less_equal, Tensor::scalar(ratio), draw_unit_uniform(context, x.shape()));
  return {x * cast(is_retained, x.type()) / (ratio < 1 ? 1 - ratio : 1), is_retained};
}

void assign_random_streams(Graph& model) {
  uint64_t stream_count = 0;
  for (Node& node : model.nodes) {
    if (node.has_trait(kRandom)) node.random_stream = stream_count++;
  }
}

}  // namespace tensorblame

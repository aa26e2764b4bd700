#pragma once

#include "executor/operator_context.h"

// The random operators of all formats. Each transforms a standard draw that depends only on the node's stream and on
// the element index. Nodes with the same stream therefore agree whenever their parameters do. A function throws
// Unsupported if the node has no stream.
namespace tensorblame {

// Returns float64 samples from the open interval (0, 1).
Tensor draw_unit_uniform(OperatorContext& context, const Shape& shape);
// Returns float64 samples with mean 0 and variance 1.
Tensor draw_standard_normal(OperatorContext& context, const Shape& shape);
// Returns booleans, each true with its element of `probabilities`.
Tensor draw_bernoulli(OperatorContext& context, const Tensor& probabilities);
// Returns `sample_count` class indices for each row of `weights`, drawn with replacement along the last axis. A row of
// `weights` is proportional to the probabilities of the classes.
Tensor draw_classes(OperatorContext& context, const Tensor& weights, int64_t sample_count);

struct DropoutResult {
  Tensor output;
  Tensor is_retained;
};
DropoutResult drop_elements(OperatorContext& context, const Tensor& x, double ratio);

// Gives each node of `model` with the trait kRandom its own stream. Nodes in subgraphs get none.
void assign_random_streams(Graph& model);

}  // namespace tensorblame

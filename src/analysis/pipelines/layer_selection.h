#pragma once

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/pipelines/diff.h"
#include "analysis/pipelines/instance_pair.h"

// Restricts `diff` to some of the repeated layers of the reference.
namespace tensorblame {

// Like `diff`, for the layers in `range`. Throws if the reference has no layer `range.first`.
Report diff_layers(const Graph& reference, const Graph& candidate, LayerRange range, DiffOptions options);

// Gives both `instances` the reference's exact activations before `options.layers` as further inputs. Their outputs
// become the activations after those layers, in corresponding order, followed by the model outputs that the layers
// compute, such as their caches. Returns the number of the former.
size_t select_layers(InstancePair& instances, const ConstantPairs& constants, const DiffOptions& options);

}  // namespace tensorblame

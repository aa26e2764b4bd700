#pragma once

#include <optional>

#include "formats/aten/program.h"

// Describes how a node aliases or mutates its first argument when PyTorch executes it.
namespace tensorblame::aten {

enum class AliasEffect : uint8_t {
  none,
  returns_view,
  returns_view_list,  // the first argument is a list, and result i is a view of its element i
  mutates_first,
  mutates_any,  // an unknown operator that may mutate any of its tensor arguments
};

// Returns the aliasing effect of `fx_node`. `input` and `output` describe its first input and output, and may be null.
AliasEffect get_alias_effect(const FxNode& fx_node, const Node& node, const TensorMeta* input,
                             const TensorMeta* output);

// How a normalisation in training mode updates its running statistics, which its schema may not declare: from the
// statistics of the whole batch, or from the mean of the per-instance statistics.
enum class RunningStatisticsMode : uint8_t { none, batch, instances };
RunningStatisticsMode get_running_statistics_mode(const FxNode& fx_node);

// Returns whether the result of `target` depends on the memory layout of its input, which is assumed to be row-major.
bool depends_on_strides(std::string_view target);

// Returns whether the view operator `target` presents other values than its input stores.
bool reinterprets_values(std::string_view target);

// Returns the axis permutation that makes the tensor row-major, or nullopt if it is not dense or has a storage offset.
std::optional<Shape> find_memory_order(const TensorMeta& meta);

}  // namespace tensorblame::aten

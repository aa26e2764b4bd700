#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "graph/graph.h"

// Heuristics that infer the role of each model input. An incorrect role produces atypical input values, but the verdict
// remains valid for those values.
namespace tensorblame::inputs {

enum class InputRole : uint8_t {
  unknown,
  tokens,
  mask,
  positions,
  type_ids,
  lengths,
  cache,       // cached attention keys or values
  cache_flag,  // whether the model uses the cache
  state,       // the state of a recurrent cell
  audio,
  sample_rate,
};

// Returns whether `text` contains any of the lower-case `substrings`, ignoring case.
bool contains_any_substring(std::string_view text, std::initializer_list<std::string_view> substrings);

InputRole infer_role_from_name(const ValueInfo& input);

// Returns whether a mask of zeros and ones with this name has ones at the padding, as in PyTorch.
bool is_true_at_padding(std::string_view mask_name);

// How an input is consumed after data movement, reshapes and casts.
struct InputUsage {
  bool is_index = false;
  std::optional<int64_t> table_row_count;  // row count of the smallest indexed table whose size is known
  bool is_added = false;                   // added to an activation, like an additive mask
  // The cache of a fused attention that tracks each row's length. After a non-empty cache, such an operator takes
  // several tokens only in a batch of one, and has no padding.
  bool is_length_tracked = false;

  void merge(const InputUsage& other);
};

InputUsage analyse_input_usage(const Graph& graph, ValueId input);

// Returns the row count of the smallest table that `graph` indexes or slices with internally computed positions.
std::optional<int64_t> find_position_table_row_count(const Graph& graph);

}  // namespace tensorblame::inputs

#pragma once

#include <span>
#include <vector>

#include "analysis/input_search/search_graph.h"

// Infers which numbers are valid for an input whose role does not tell.
namespace tensorblame::input_search {

// In ascending order of restriction.
enum class NumberUse : uint8_t {
  data,       // may have either sign
  parameter,  // a few numbers beside a larger input; may be valid with only one sign
  index,      // or a time step; negative only if a sample is
  length,     // or a size; valid only up to the largest value of the samples
};

struct InputRange {
  NumberUse use = NumberUse::data;
  double minimum = 0;  // of the samples
  double maximum = 0;
  bool has_fractions = false;  // a length has a sample that is not an integer
};

// Returns the range of each of `slots`, from its name, its size and its consumers in both graphs.
std::vector<InputRange> infer_input_ranges(SearchGraphs& graphs, std::span<const inputs::InputSlot> slots,
                                           std::span<const Sample> samples);

}  // namespace tensorblame::input_search

#pragma once

#include <optional>

#include "analysis/input_search/region_pair.h"

// A region that treats all rows alike, such as an activation function or a norm, can be tested on a few of them.
namespace tensorblame::input_search {

// The maximum sizes of the axes before the last one, aligned at the end as in broadcasting.
struct RowLimits {
  Shape sizes;

  Shape limit_shape(Shape shape) const;
};

// Returns nullopt if `region` may treat some rows differently, or has few.
std::optional<RowLimits> select_row_limits(const SearchGraphs& graphs, const RegionPair& region);

}  // namespace tensorblame::input_search

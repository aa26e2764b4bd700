#pragma once

#include <set>
#include <string>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/input_search/literals.h"

// Compares the parts of weights that a sample does not select.
namespace tensorblame::input_search {

// Returns the candidate's weights that equal a reference weight in most elements, but not in all.
std::set<ValueId> find_partly_equal_weights(const SearchGraphs& graphs, const ConstantPairs& constants);

// A constant that is indexed by values which depend on the inputs, and that has both right and wrong rows.
struct TableDifference {
  std::string weight;  // the name in the candidate
  int64_t row_count = 0;
  std::vector<int64_t> rows;   // those that differ, ascending
  InputDependence dependence;  // of the indices
};

std::vector<TableDifference> find_table_differences(SearchGraphs& graphs, const ConstantPairs& constants,
                                                    const std::set<ValueId>& partly_equal_weights);

// Returns the rows with the smallest and the largest maximum magnitudes in each table that model inputs index.
IntegerSet find_outlier_rows(SearchGraph& graph);

}  // namespace tensorblame::input_search

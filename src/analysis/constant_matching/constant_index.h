#pragma once

#include <functional>
#include <map>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// Indexes constants by element count and first element, both of which are invariant under transposition.
class ConstantIndex {
 public:
  struct Entry {
    double first_value;
    ValueId id;  // source value; kNoValue for a float attribute, which may be a constant in the other graph
    Tensor tensor;
  };

  ConstantIndex() = default;
  explicit ConstantIndex(const Graph& graph);

  void add_constant(ValueId id, const Tensor& tensor);
  bool empty() const { return entries_by_count_.empty(); }
  // Returns up to `max_count` entries whose first element is closest to the first element of `tensor`, closest first.
  std::vector<const Entry*> find_nearest(const Tensor& tensor, size_t max_count) const;
  // Visits the entries of `find_nearest` until `predicate` returns true. Returns true if any entry satisfied
  // `predicate`.
  bool visit_nearest(const Tensor& tensor, size_t max_count, const std::function<bool(const Entry&)>& predicate) const;

 private:
  std::map<int64_t, std::multimap<double, Entry>> entries_by_count_;
};

// Converts a float attribute to a scalar of the narrowest type, float16 or float32, that the attribute may have been
// rounded to.
Tensor to_literal_tensor(double attribute);

}  // namespace tensorblame

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/execution_observer.h"
#include "graph/dependence.h"
#include "tensorblame/profile.h"

namespace tensorblame {

// Builds Report::profile by sampling the runs that the analysis already performs.
class Profiler final : public ExecutionObserver {
 public:
  explicit Profiler(const Graph& graph);

  void record_exact(ValueId id, const Tensor& tensor) override;
  void record_exact(const Node& node, std::span<const Value> outputs) override;
  void record_declared(const Node& node, std::span<const Value> outputs, const NodeLog& log) override;
  void record_rounding_error(const Node& node, std::span<const Value> outputs, const NodeLog& log) override;
  void record_faulty_run(const Node& node, std::span<const Value> outputs) override;
  void record_replacement(ValueId id, const Tensor& reference_value) override;
  void record_observed(ValueId id, const Tensor& expected, const Tensor& observed) override;
  void record_fault(ValueId id, const Tensor& expected, const Tensor& actual) override;
  std::optional<ErrorMap> map_error(const Tensor& expected, const Tensor& actual) const override;

  bool is_faulty(ValueId id) const { return is_tracked(id) && entries_[id].fault_error.has_value(); }
  std::vector<ProfilePoint> build_profile(const Graph& graph, const ConstantPairs& constants) const;

 private:
  struct Entry {
    Shape shape;
    DType type = DType::f64;
    bool is_integer = false;
    std::vector<double> exact;
    std::vector<double> observed;
    std::optional<double> declared_error;
    std::optional<double> rounding_error;
    std::optional<double> max_abs_value;
    std::optional<double> fault_error;
    double propagated_fault_error = 0;
    double local_rounding_error = 0;
    double replacement_error = 0;
    double local_observed_error = 0;
  };

  // Checks the range of `id`, because a repaired graph has more values than the profiled graph.
  bool is_tracked(ValueId id) const {
    return id != kNoValue && id < std::ssize(categories_) && categories_[id] == ValueCategory::activation;
  }
  // Returns the entry of `id`, or null if `id` has no exact value to compare with.
  Entry* find_comparable_entry(ValueId id, const Value& value);

  std::vector<ValueCategory> categories_;
  std::vector<Entry> entries_;
};

}  // namespace tensorblame

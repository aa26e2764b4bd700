#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "analysis/root_cause/parameter.h"
#include "analysis/root_cause/slice_evaluator.h"

namespace tensorblame {

// Varies the parameters of one slice until its result agrees with the other's. It needs no correspondence between the
// operators of the two slices, so it works across formats, and between a fused operator and its decomposition.
class ParameterSearch {
 public:
  // `parameters` belong to the slice of `side`, and `other_parameters` to the other. Both must outlive the search.
  ParameterSearch(SliceComparison& comparison, Side side, const std::vector<Parameter>& parameters,
                  const std::vector<Parameter>& other_parameters);

  // Tests `edit`, which repaired another slice.
  std::optional<ParameterEdit> verify_edit(const ParameterEdit& edit);
  // Tries the real numbers of the other slice.
  std::optional<ParameterEdit> try_other_values();
  // Tries discrete values and fitted numbers, for one parameter and then for several of one node.
  std::optional<ParameterEdit> search_values();

 private:
  using Settings = std::map<size_t, ParameterValue>;  // by index into `parameters_`
  struct Trial {
    Settings settings;
    Distance error = {HUGE_VAL, HUGE_VAL};
  };
  // The value of the fitted parameter, or its logarithm, and the sampled difference between the results.
  struct FitPoint {
    double position = 0;
    std::vector<double> residual;
  };

  Trial run_trial(Settings settings, std::vector<double>* residual = nullptr);
  Trial try_value(Settings settings, size_t index, const ParameterValue& value);
  const std::vector<ParameterValue>& get_alternatives(size_t index);
  Trial try_alternatives(const Settings& settings, size_t index);
  Trial fit_number(const Settings& settings, size_t index);
  Trial run_secant_method(Settings settings, size_t index, double start, bool is_logarithmic);
  Trial fit_indices(Settings settings, size_t index);
  void extend_trial(Trial trial);
  void try_pairs();
  bool have_same_nodes(size_t index, size_t other_index) const {
    return parameters_[index].nodes == parameters_[other_index].nodes;
  }
  Trial simplify_trial(Trial trial);
  std::optional<ParameterEdit> make_edit();
  NodeId locate_candidate_node(const Settings& settings);
  std::vector<Assignment> make_assignments(const Settings& settings) const;
  bool is_finished() const;

  SliceComparison& comparison_;
  Side side_;
  SliceEvaluator& evaluator_;
  const std::vector<Parameter>& parameters_;
  const std::vector<Parameter>& other_parameters_;
  std::map<size_t, std::vector<ParameterValue>> alternatives_;
  Trial best_;
};

}  // namespace tensorblame

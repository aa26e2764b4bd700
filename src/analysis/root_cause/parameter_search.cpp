#include "analysis/root_cause/parameter_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include "analysis/root_cause/fault_key.h"
#include "analysis/root_cause/parameter_listing.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "numerics/parameter_search_limits.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// Integers such as 0 and 1 occur everywhere, so only a real number can be said to come from the other slice.
bool is_transferable(const Parameter& source, const Parameter& target) {
  return std::holds_alternative<double>(source.value) && std::holds_alternative<double>(target.value);
}

std::vector<double> sample_residual(const Tensor& expected, const Tensor& actual) {
  const std::vector<double> expected_values = sample_elements(expected, kFitSampleSize);
  std::vector<double> residual = sample_elements(actual, kFitSampleSize);
  for (size_t index = 0; index < residual.size(); ++index) {
    const double difference = residual[index] - expected_values[index];
    residual[index] = std::isfinite(difference) && !is_mask_value(expected_values[index]) ? difference : 0;
  }
  return residual;
}

// Returns the fraction of the step from `previous` to `current` at which the linear interpolant has its minimum norm.
double solve_secant_step(const std::vector<double>& previous, const std::vector<double>& current) {
  double projection = 0;
  double squared_length = 0;
  for (size_t index = 0; index < current.size(); ++index) {
    const double change = current[index] - previous[index];
    projection -= previous[index] * change;
    squared_length += change * change;
  }
  return projection / squared_length;
}

// Returns two sums that do not depend on the order of the elements, or on padding with zeros.
Tensor compute_order_free_sums(const Tensor& tensor) {
  const Tensor magnitudes = apply(UnaryOp::abs, as_floats(tensor).with_type(DType::f64));
  const std::vector<double> sums = {to_float(reduce_all(Reduction::sum, magnitudes)),
                                    std::sqrt(to_float(reduce_all(Reduction::sum, magnitudes * magnitudes)))};
  return Tensor::from_floats(sums, {2});
}

}  // namespace

ParameterSearch::ParameterSearch(SliceComparison& comparison, Side side, const std::vector<Parameter>& parameters,
                                 const std::vector<Parameter>& other_parameters)
    : comparison_(comparison),
      side_(side),
      evaluator_(comparison.get_evaluator(side)),
      parameters_(parameters),
      other_parameters_(other_parameters) {}

bool ParameterSearch::is_finished() const {
  return comparison_.is_conclusive(best_.error) ||
         evaluator_.trial_cost() > kBaseTrialBudget + kParameterSearchCostMultiplier * evaluator_.slice_cost();
}

std::vector<Assignment> ParameterSearch::make_assignments(const Settings& settings) const {
  std::vector<Assignment> assignments;
  for (const auto& [index, value] : settings) append(assignments, parameters_[index].make_assignments(value));
  return assignments;
}

// `residual` remains empty if the settings are invalid.
ParameterSearch::Trial ParameterSearch::run_trial(Settings settings, std::vector<double>* residual) {
  const Tensor result = evaluator_.evaluate(make_assignments(settings));
  Trial trial{std::move(settings), comparison_.measure_error(side_, result)};
  if (trial.error.rms < best_.error.rms) best_ = trial;
  if (const auto results = residual != nullptr ? comparison_.align_results(side_, result) : std::nullopt)
    *residual = sample_residual(results->first, results->second);
  return trial;
}

ParameterSearch::Trial ParameterSearch::try_value(Settings settings, size_t index, const ParameterValue& value) {
  if (is_finished()) return {};
  settings[index] = value;
  return run_trial(std::move(settings));
}

const std::vector<ParameterValue>& ParameterSearch::get_alternatives(size_t index) {
  const auto [entry, is_new] = alternatives_.try_emplace(index);
  if (is_new && !is_finished())
    entry->second = list_alternative_values(evaluator_, parameters_[index], other_parameters_);
  return entry->second;
}

ParameterSearch::Trial ParameterSearch::try_alternatives(const Settings& settings, size_t index) {
  Trial best;
  for (const ParameterValue& value : get_alternatives(index)) {
    Trial trial = try_value(settings, index, value);
    if (trial.error.rms < best.error.rms) best = std::move(trial);
  }
  return best;
}

// Continues to the limit of precision, so that `simplify_trial` can tell which digits matter.
ParameterSearch::Trial ParameterSearch::run_secant_method(Settings settings, size_t index, double start,
                                                          bool is_logarithmic) {
  Trial best;
  FitPoint previous;
  double position = is_logarithmic ? std::log(start) : start;
  for (int step = 0; step < kMaxSecantStepCount && std::isfinite(position); ++step) {
    FitPoint point{position};
    settings[index] = is_logarithmic ? std::exp(position) : position;
    Trial trial = run_trial(settings, &point.residual);
    const bool is_improved = trial.error.rms < best.error.rms;
    if (is_improved) best = std::move(trial);
    if (point.residual.empty()) break;
    if (step > 1 && !is_improved) {
      if (comparison_.is_conclusive(best.error)) break;
      position = std::midpoint(previous.position, position);  // the step overshot
      continue;
    }
    position = step == 0 ? position + kFirstSecantStep * (is_logarithmic || start == 0 ? 1 : start)
                         : std::lerp(previous.position, position, solve_secant_step(previous.residual, point.residual));
    previous = std::move(point);
  }
  return best;
}

// An integer attribute is fitted too, because some formats accept either type of number.
ParameterSearch::Trial ParameterSearch::fit_number(const Settings& settings, size_t index) {
  const Parameter& parameter = parameters_[index];
  const ParameterValue& value = settings.contains(index) ? settings.at(index) : parameter.value;
  const bool is_real = std::holds_alternative<double>(value);
  const bool is_fittable = is_real || (std::holds_alternative<int64_t>(value) && !parameter.is_literal());
  if (!is_fittable || is_finished() || evaluator_.result().count() < kMinElementsForEstimate ||
      may_affect_shape(evaluator_, parameter))
    return {};
  const double start = is_real ? std::get<double>(value) : static_cast<double>(std::get<int64_t>(value));
  Trial fit = run_secant_method(settings, index, start, false);
  if (!is_real || !settings.empty()) return fit;
  Trial best_power;
  for (int exponent = kMinFitExponent; exponent <= kMaxFitExponent; ++exponent) {
    Trial trial = try_value(settings, index, std::pow(10.0, exponent));
    if (trial.error.rms < best_power.error.rms) best_power = std::move(trial);
  }
  if (best_power.settings.empty()) return fit;
  Trial power_fit = run_secant_method(settings, index, std::get<double>(best_power.settings.at(index)), true);
  return power_fit.error.rms < fit.error.rms ? power_fit : fit;
}

// Each index selects its own part of the result, so they are corrected one at a time: by 1, or by the size of an axis.
ParameterSearch::Trial ParameterSearch::fit_indices(Settings settings, size_t index) {
  const auto* indices = std::get_if<Shape>(&parameters_[index].value);
  if (indices == nullptr || !evaluator_.slice().graph.nodes[parameters_[index].nodes.front()].has_trait(kGather) ||
      !parameters_[index].is_literal())
    return {};
  std::set<int64_t> offsets = {-1, 1};
  for (const BackwardSlice* slice : {&comparison_.subgraphs().reference, &comparison_.subgraphs().candidate}) {
    for (const ValueInfo& value : slice->graph.values) {
      for (const int64_t size : value.constant.shape()) offsets.insert({-size, size});
    }
  }
  settings[index] = *indices;
  Trial best = run_trial(settings);
  for (size_t element = 0; element < indices->size(); ++element) {
    for (const int64_t offset : offsets) {
      Shape new_indices = std::get<Shape>(best.settings.at(index));
      new_indices[element] = (*indices)[element] + offset;
      Trial trial = try_value(settings, index, new_indices);
      if (trial.error.rms < best.error.rms) best = std::move(trial);
    }
  }
  return best;
}

// Repeatedly applies the change, to any parameter of the same node, that reduces the error most.
void ParameterSearch::extend_trial(Trial trial) {
  const size_t first_index = trial.settings.begin()->first;
  for (int round = 0; round < kMaxExtensionCount && !comparison_.is_repaired(best_.error); ++round) {
    Trial best = trial;
    for (size_t index = 0; index < parameters_.size(); ++index) {
      if (!have_same_nodes(first_index, index)) continue;
      for (const Trial& extension : {try_alternatives(trial.settings, index), fit_number(trial.settings, index)}) {
        if (extension.error.rms < best.error.rms) best = extension;
      }
    }
    if (best.settings == trial.settings) return;
    trial = std::move(best);
  }
}

// Finds two values of which neither is an improvement alone, such as the start and the end of a slice.
void ParameterSearch::try_pairs() {
  int trial_count = 0;
  for (size_t first = 0; first < parameters_.size(); ++first) {
    for (size_t second = first + 1; second < parameters_.size(); ++second) {
      if (!have_same_nodes(first, second)) continue;
      for (const ParameterValue& value : get_alternatives(first)) {
        if (trial_count > kMaxParameterPairCount) return;
        try_alternatives({{first, value}}, second);
        trial_count += static_cast<int>(get_alternatives(second).size());
      }
    }
  }
}

// Removes the settings that have no effect, and the digits of fitted numbers that have none.
ParameterSearch::Trial ParameterSearch::simplify_trial(Trial trial) {
  const double max_error =
      std::max(kNoiseMargin * trial.error.rms,
               std::min(get_unit_roundoff(DType::f32), comparison_.initial_error() / kConclusiveErrorReduction));
  const auto try_settings = [&](Settings settings) {
    Trial simpler = run_trial(std::move(settings));
    const bool is_equivalent = simpler.error.rms <= max_error && comparison_.is_repaired(simpler.error);
    if (is_equivalent) trial = std::move(simpler);
    return is_equivalent;
  };
  for (const auto& [index, value] : Settings(trial.settings)) {
    Settings settings = trial.settings;
    settings.erase(index);
    if (!settings.empty() && try_settings(settings)) continue;
    const auto* number = std::get_if<double>(&value);
    for (int digit_count = 0; number != nullptr && digit_count <= kFaultKeyDigitCount; ++digit_count) {
      settings[index] =
          digit_count == 0 ? 0.0 : std::strtod(fmt::format("{:.{}g}", *number, digit_count).c_str(), nullptr);
      if (try_settings(settings)) break;
    }
  }
  return trial;
}

// The changed reference computes the candidate's wrong tensors, although possibly in another layout.
NodeId ParameterSearch::locate_candidate_node(const Settings& settings) {
  std::vector<Tensor> changed_sums;
  evaluator_.evaluate(make_assignments(settings),
                      [&](NodeId, const Tensor& tensor) { changed_sums.push_back(compute_order_free_sums(tensor)); });
  const SliceEvaluator& candidate = comparison_.get_evaluator(Side::candidate);
  for (const NodeId id : candidate.slice().get_compute_nodes()) {
    if (!candidate.get_output(id)) continue;
    const Tensor sums = compute_order_free_sums(candidate.get_output(id));
    const auto is_equal = [&](const Tensor& other_sums) {
      return tensors_match(other_sums, sums, ErrorBound(comparison_.subgraphs().noise));
    };
    if (std::ranges::any_of(changed_sums, is_equal)) return id;
  }
  return kNoNode;
}

std::optional<ParameterEdit> ParameterSearch::make_edit() {
  if (!comparison_.is_repaired(best_.error)) return std::nullopt;
  ParameterEdit edit{.side = side_};
  for (const auto& [index, value] : best_.settings) {
    ParameterChange& change = edit.changes.emplace_back(ParameterChange{parameters_[index], value});
    const auto source = std::ranges::find_if(other_parameters_, [&](const Parameter& other) {
      return is_transferable(other, change.parameter) &&
             format_parameter_value(other.value) == format_parameter_value(change.value);
    });
    if (source != other_parameters_.end()) change.source_node = source->nodes.front();
  }
  if (side_ == Side::reference) edit.candidate_node = locate_candidate_node(best_.settings);
  return edit;
}

std::optional<ParameterEdit> ParameterSearch::verify_edit(const ParameterEdit& edit) {
  for (size_t first = 0; first < parameters_.size() && !is_finished(); ++first) {
    if (!parameters_[first].is_equivalent(edit.changes.front().parameter)) continue;
    Settings settings;
    for (const ParameterChange& change : edit.changes) {
      for (size_t index = 0; index < parameters_.size(); ++index) {
        if (have_same_nodes(first, index) && parameters_[index].is_equivalent(change.parameter))
          settings[index] = change.value;
      }
    }
    run_trial(std::move(settings));
  }
  return make_edit();
}

std::optional<ParameterEdit> ParameterSearch::try_other_values() {
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    std::vector<ParameterValue> values;
    for (const Parameter& other : other_parameters_) {
      if (is_transferable(other, parameter) && other.value != parameter.value &&
          std::ranges::count(values, other.value) == 0)
        values.push_back(other.value);
    }
    if (values.empty() || is_finished() || may_affect_shape(evaluator_, parameter)) continue;
    for (const ParameterValue& value : values) try_value({}, index, value);
  }
  return make_edit();
}

std::optional<ParameterEdit> ParameterSearch::search_values() {
  // A number that also occurs in the other slice is probably correct, so another number should explain a scale.
  std::vector<size_t> order(parameters_.size());
  std::iota(order.begin(), order.end(), 0);
  move_to_front(order, [&](size_t index) {
    return std::ranges::none_of(other_parameters_, [&](const Parameter& other) {
      return format_parameter_value(other.value) == format_parameter_value(parameters_[index].value);
    });
  });
  std::vector<Trial> trials;
  trials.reserve(order.size());
  for (const size_t index : order) trials.push_back(try_alternatives({}, index));
  for (const size_t index : order) trials.insert(trials.end(), {fit_number({}, index), fit_indices({}, index)});
  std::erase_if(trials, [&](const Trial& trial) { return !(trial.error.rms < comparison_.initial_error()); });
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) { return trial.error.rms; });
  for (size_t index = 0; index < std::min(trials.size(), kExtendedTrialCount); ++index) extend_trial(trials[index]);
  if (!comparison_.is_repaired(best_.error)) try_pairs();
  if (comparison_.is_repaired(best_.error)) best_ = simplify_trial(best_);
  return make_edit();
}

}  // namespace tensorblame

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "analysis/root_cause/constants/constant_causes.h"
#include "analysis/root_cause/def_use_chain.h"
#include "analysis/root_cause/edit_search.h"
#include "analysis/root_cause/fault.h"
#include "numerics/scaled_distance.h"

// Implementation of `explain_mismatch`.
namespace tensorblame {

using NodeList = std::vector<const Node*>;

NodeList list_compute_nodes(const BackwardSlice& slice);
bool is_mask_tensor(const Tensor& operand);

// Return keys that are equal for all occurrences of a fault. `expected` describes the value that repairs a literal.
std::string make_attribute_key(const GraphEdit::AttributeChange& change);
std::string make_literal_key(int64_t input_index, const Diagnostic& expected);

class MismatchExplainer {
 public:
  // With `includes_reference_producer`, the reference slice includes the producer of a paired result.
  MismatchExplainer(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                    ParameterSearchHistory& history, bool includes_reference_producer = false);
  Explanation run();
  bool has_edit() const { return find_edit(subgraphs_, history_) || find_fitted_edit(subgraphs_, history_); }

 private:
  ErrorBound get_error_bound() const { return ErrorBound(subgraphs_.noise); }
  bool is_same_format() const { return candidate_.graph().model_format == reference_.graph().model_format; }
  bool have_same_element_count() const { return subgraphs_.layout.slice || expected_.count() == actual_.count(); }
  // Return the real values of the results, in the candidate's layout. Require `have_same_element_count()`.
  Tensor get_decoded_expected() const {
    return candidate_.decode_levels(mismatch_.candidate, subgraphs_.layout.apply(expected_));
  }
  Tensor get_decoded_actual() const { return candidate_.decode_levels(mismatch_.candidate, actual_); }
  std::optional<Diagnostic> find_relation(const Tensor& expected, const Tensor& actual) const;
  BackwardSlice extract_slice(IncrementalExecutor& executor, ValueId id, IncrementalExecutor& other_executor,
                              ValueId other_value_id) const;
  NodeList find_compute_producer(ValueId value) const;
  NodeList include_data_movement_producer(const Node& node, int input_index) const;
  NodeList include_identity_consumer(const Node& node) const;
  Explanation make_explanation(const NodeList& nodes, const NodeList& reference_nodes, Diagnostics summary,
                               std::string_view kind, Cause cause = Cause::graph) const;
  // For a fault whose occurrences all have the same `summary`.
  Explanation make_explanation(const NodeList& nodes, const NodeList& reference_nodes,
                               const Diagnostics& summary) const;
  Diagnostic describe_evidence() const;
  std::optional<Explanation> explain_reshape() const;
  Explanation explain_edit(const GraphEdit& edit) const;
  Explanation explain_operand(const GraphEdit& edit, const Node& candidate_node, const Node& reference_node) const;
  std::optional<Explanation> explain_computed_operand(const GraphEdit& edit, const Node& consumer,
                                                      ValueId source) const;

  // Defined in explain_constants.cpp.
  ConstantMismatch get_constant_mismatch() const { return {reference_, candidate_, subgraphs_}; }
  std::optional<Explanation> explain_constants(const std::optional<GraphEdit>& edit) const;
  static Explanation add_producer_weights(Explanation explanation, std::optional<ConstantCause> cause);

  // Defined in explain_parameters.cpp.
  Explanation explain_parameters(const ParameterEdit& edit) const;
  std::vector<Correction> list_parameter_corrections(const ParameterEdit& edit) const;
  void describe_inferred_value(const Parameter& parameter, FindingDiagnostics& finding) const;

  // Defined in explain_region.cpp.
  ValueId find_reference_no_op(const Node& extra_node) const;
  NodeList rank_region_nodes() const;
  NodeList select_reference_nodes() const;
  Diagnostics describe_region_evidence() const;
  SiteKey get_site_key(const DefUseChain& chain) const;
  Explanation explain_chain(const DefUseChain& chain, const Node* primary_node, const NodeList& reference_nodes,
                            Diagnostics summary) const;
  std::optional<DefUseChain> find_def_use_chain(ValueId reference_value) const;
  Explanation explain_missing_node(const Node& missing_node, int data_input_index) const;
  std::optional<Explanation> explain_wrong_operand() const;
  bool is_shape_computation(const Node& node) const;
  Explanation explain_region() const;
  Diagnostic describe_region() const;
  std::pair<Diagnostics, Cause> describe_inputs(ValueId& miswired_input) const;

  IncrementalExecutor& reference_;
  IncrementalExecutor& candidate_;
  ParameterSearchHistory& history_;
  Mismatch mismatch_;
  bool compares_activations_;
  Tensor expected_;
  Tensor actual_;
  SubgraphMismatch subgraphs_;
  NodeList candidate_nodes_;
  NodeList reference_nodes_;
};

}  // namespace tensorblame

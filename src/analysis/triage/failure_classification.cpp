#include "analysis/triage/failure_classification.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/triage/diagnostics.h"
#include "graph/dependence.h"
#include "graph/region.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

using Status = RuntimeResult::Status;

FailureKind to_failure_kind(Cause cause) {
  constexpr FailureKind kFailureKindByCause[] = {FailureKind::graph, FailureKind::weights, FailureKind::precision,
                                                 FailureKind::wrong_result};
  return kFailureKindByCause[static_cast<size_t>(cause)];
}

bool contains_runtime_message(const Diagnostics& evidence, const std::string& message) {
  return std::ranges::count(evidence, diagnostics::kRuntimeMessage(message)) > 0;
}

void set_runtime_failure(const RuntimeResult& failed_run, FailureRecord& record) {
  record.reason = failed_run.reason;
  record.exceeded_memory_limit = failed_run.exceeded_memory_limit;
}

// Creates the record for an `unchecked` item. If the item quotes one of `failed_runs`, the reason omits the captured
// output.
FailureRecord make_unchecked_record(Diagnostic unchecked, std::span<const RuntimeResult> failed_runs) {
  FailureRecord record{.diagnostics = {.message = {unchecked}}};
  for (const RuntimeResult& run : failed_runs) {
    const auto field = std::ranges::find(unchecked.fields, DiagnosticField{"message", run.message});
    if (field == unchecked.fields.end() || run.reason.empty()) continue;
    field->value = run.reason;
    record.diagnostics.reason = {unchecked};
    break;
  }
  return record;
}

class FailureClassifier {
 public:
  FailureClassifier(ModelResult model_result, const ClassificationInputs& inputs)
      : result_{std::move(model_result)},
        report_(result_.model_result.report),
        inputs_(inputs),
        graph_(inputs.model),
        is_passing_(find_required_nodes(graph_, graph_.outputs, std::vector<bool>(graph_.values.size()))) {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) node_ids_[graph_.nodes[id].name] = id;
  }

  ModelAnalysis classify_model() && {
    for (const Finding& finding : report_.findings) add_finding(finding);
    if (inputs_.failure != nullptr && inputs_.failure->status == Status::runtime_error) add_runtime_error();
    if (result_.model_result.failures.empty()) add_minor_failure();
    if (inputs_.failure == nullptr && report_.unchecked_nodes == 0 && report_.diagnostics.unchecked.empty()) {
      for (size_t id = 0; id < is_passing_.size(); ++id) {
        if (is_passing_[id]) ++result_.model_result.passing_nodes[inputs_.kinds[id]];
      }
    }
    return std::move(result_);
  }

 private:
  void add_record(FailureRecord record, const Reproducer* reproducer = nullptr) {
    std::sort(record.nodes.begin(), record.nodes.end());
    record.nodes.erase(std::unique(record.nodes.begin(), record.nodes.end()), record.nodes.end());
    result_.model_result.failures.push_back(std::move(record));
    result_.reproducers.push_back(reproducer == nullptr ? std::nullopt : std::optional(*reproducer));
  }

  const Reproducer* find_reproducer(const std::function<bool(const Reproducer&)>& predicate) const {
    const auto match = std::ranges::find_if(inputs_.reproducers, predicate);
    return match == inputs_.reproducers.end() ? nullptr : &*match;
  }

  // The reproducer of a runtime failure has no observed outputs.
  static bool is_runtime_failure(const Reproducer& reproducer) { return reproducer.observed.empty(); }

  // Returns the nodes between `location` and the closest upstream tensors in the trace.
  std::set<NodeId> find_unobserved_region(const Place& location) const {
    std::set<std::string_view> observed;
    for (const NamedTensor& tensor : inputs_.trace->samples.front()) observed.insert(tensor.name);
    std::set<NodeId> region;
    for (const std::string& name : location.nodes) region.insert(node_ids_.at(name));
    if (region.size() != 1) return region;
    const auto is_observed = [&](ValueId id) { return observed.contains(graph_.values[id].name); };
    region.merge(find_ancestor_nodes(graph_, graph_.nodes[*region.begin()].inputs, is_observed));
    return region;
  }

  void add_candidate_node(NodeId id, FailureRecord& record) {
    record.nodes.push_back(inputs_.kinds[id]);
    is_passing_[id] = false;
  }

  void add_finding_locations(const Finding& finding, FailureRecord& record) {
    std::vector<Place> locations = finding.repeats;
    locations.push_back(finding.place);
    std::set<std::string_view> op_types;
    for (const Place& location : locations) {
      // Skip nodes inside a subgraph or an inlined branch, which are not in `graph_`.
      const auto is_in_main_graph = [&](const std::string& name) { return node_ids_.contains(name); };
      if (location.nodes.empty() || !std::ranges::all_of(location.nodes, is_in_main_graph)) continue;
      if (inputs_.trace != nullptr && finding.cause == Cause::runtime) {
        const std::set<NodeId> region = find_unobserved_region(location);
        for (const NodeId id : region) add_candidate_node(id, record);
        record.is_located = record.is_located && region.size() == 1;
        continue;
      }
      add_candidate_node(node_ids_.at(location.nodes.front()), record);
      for (const std::string& name : location.nodes) {
        is_passing_[node_ids_.at(name)] = false;
        op_types.insert(graph_.nodes[node_ids_.at(name)].op_type);
      }
    }
    if (!record.is_located) record.label.clear();
    if (finding.cause != Cause::runtime || op_types.size() < 2) return;
    if (const auto kernel = inputs_.fused_kernels.find(finding.place.nodes.front());
        kernel != inputs_.fused_kernels.end()) {
      record.label = kernel->second.op_type;
      record.nodes = {kernel->second};
      return;
    }
    op_types.erase(finding.op_type);
    record.diagnostics.label = {
        diagnostics::kLabelOperatorCombination(finding.op_type, diagnostics::Texts(op_types.begin(), op_types.end()))};
    record.nodes.clear();  // each node passes in isolation, so its attributes are not the cause
  }

  // Marks `record` as a crash or a timeout. `evidence` quotes a run of the whole model or of a minimised subgraph.
  void set_termination(const Diagnostics& evidence, FailureRecord& record) const {
    record.kind = inputs_.failure->status == Status::crashed ? FailureKind::crash : FailureKind::timeout;
    record.diagnostics.message = evidence;
    const auto failed_run = std::ranges::find_if(
        inputs_.failed_runs, [&](const RuntimeResult& run) { return contains_runtime_message(evidence, run.message); });
    if (failed_run != inputs_.failed_runs.end()) set_runtime_failure(*failed_run, record);
  }

  void add_finding(const Finding& finding) {
    FailureRecord record{.kind = to_failure_kind(finding.cause),
                         .label = finding.place.nodes.empty() ? "" : finding.op_type,
                         .diagnostics = {.message = finding.diagnostics.summary}};
    append(record.diagnostics.message, finding.diagnostics.evidence);
    const Reproducer* reproducer = find_reproducer([&](const Reproducer& candidate) {
      return !finding.place.nodes.empty() && candidate.node == finding.place.nodes.front() &&
             finding.in_reference == (candidate.runner == Reproducer::Runner::reference_runtime);
    });
    const bool has_terminated = inputs_.failure != nullptr && inputs_.failure->status != Status::runtime_error &&
                                inputs_.failure->status != Status::adapter_error && finding.cause == Cause::runtime &&
                                (reproducer == nullptr ? finding.damage == 0 : is_runtime_failure(*reproducer));
    if (has_terminated) set_termination(finding.diagnostics.evidence, record);
    if (finding.in_reference) {
      record.diagnostics.label = {record.label.empty() ? diagnostics::kLabelReference()
                                                       : diagnostics::kLabelReferenceOperator(record.label)};
    } else {
      add_finding_locations(finding, record);
    }
    if (!record.is_located) reproducer = nullptr;  // the reproducer would be the whole model
    add_record(std::move(record), reproducer);
  }

  void add_runtime_error() {
    FailureRecord record{.kind = FailureKind::runtime_error, .message = inputs_.failure->message};
    set_runtime_failure(*inputs_.failure, record);
    const Reproducer* reproducer = find_reproducer(is_runtime_failure);
    if (reproducer != nullptr && reproducer->runner == Reproducer::Runner::runtime &&
        node_ids_.contains(reproducer->node)) {
      add_candidate_node(node_ids_.at(reproducer->node), record);
    } else if (graph_.nodes.size() == 1) {
      add_candidate_node(0, record);
    }
    if (!record.nodes.empty()) record.label = record.nodes.front().op_type;
    add_record(std::move(record), reproducer);
  }

  void add_minor_failure() {
    const auto unsupported_node = std::ranges::find(graph_.nodes, nullptr, &Node::op);
    const std::string unsupported_op_type = unsupported_node == graph_.nodes.end() ? "" : unsupported_node->op_type;
    const std::optional<ElementMatchCounts>& match_counts = result_.model_result.match_counts;
    const Diagnostics& unchecked = report_.diagnostics.unchecked;
    if (inputs_.stored_output_mismatch) {
      FailureRecord record = *inputs_.stored_output_mismatch;
      if (record.kind != FailureKind::unchecked) {
        record.label = unsupported_op_type;
        if (unsupported_op_type.empty()) record.diagnostics.label = {diagnostics::kLabelUnknownCause()};
        append(record.diagnostics.message, unchecked);
      }
      add_record(std::move(record));
    } else if (report_.verdict == Verdict::inconclusive && !unsupported_op_type.empty()) {
      add_record(
          {.diagnostics = {.label = {unsupported_node->is_operator_missing
                                         ? diagnostics::kLabelMissingOperator(unsupported_op_type)
                                         : diagnostics::kLabelUnsupportedNode(unsupported_node->unsupported_reason)}}});
    } else if (report_.verdict == Verdict::inconclusive) {
      add_record(make_unchecked_record(unchecked.empty() ? diagnostics::kNoComparableOutputs() : unchecked.front(),
                                       inputs_.failed_runs));
    } else if ((match_counts && !match_counts->is_exact() &&
                std::isfinite(result_.model_result.required_tolerance.value_or(0))) ||
               !report_.diagnostics.gate_failures.empty()) {
      add_record({.kind = FailureKind::rounding,
                  .label = report_.error_shares.empty() ? "" : report_.error_shares.front().op_type});
    }
  }

  ModelAnalysis result_;
  const Report& report_;
  const ClassificationInputs& inputs_;
  const Graph& graph_;
  std::vector<bool> is_passing_;  // for each node: true if executed and in no finding
  std::map<std::string_view, NodeId> node_ids_;
};

}  // namespace

ModelAnalysis classify_failures(ModelResult model_result, const ClassificationInputs& inputs) {
  return FailureClassifier(std::move(model_result), inputs).classify_model();
}

}  // namespace tensorblame

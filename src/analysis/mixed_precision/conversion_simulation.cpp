#include "analysis/mixed_precision/conversion_simulation.h"

#include <algorithm>
#include <map>

#include "analysis/core/verdict.h"
#include "analysis/mixed_precision/diagnostics.h"
#include "analysis/mixed_precision/mixed_precision_builder.h"
#include "analysis/precision/diagnostics.h"
#include "analysis/precision/range_events.h"
#include "graph/dependence.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

using namespace repair;

// Names each inserted conversion after the node that requires it, so that findings refer to that node. Returns
// each converted operand as the subject of a range finding, keyed by the conversion's operator type and name.
std::map<std::string, Diagnostic> label_inserted_conversions(const Graph& model, RevisedGraph& revision) {
  std::map<std::string, Diagnostic> conversion_labels;
  Graph& graph = revision.graph;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    Node& node = graph.nodes[id];
    if (revision.node_origins[id] != kNoNode) continue;
    const ValueInfo& source = model.values[revision.value_origins[node.inputs[0]]];
    const std::vector<NodeId>& consumers = graph.values[node.outputs[0]].consumers;
    const NodeId owner_id = consumers.empty() ? graph.values[node.inputs[0]].producer : consumers.front();
    node.op_type = source.constant ? "weights" : "Cast";
    if (owner_id == kNoNode) continue;
    node.name = graph.nodes[owner_id].name;
    node.scope = graph.nodes[owner_id].scope;
    node.source_line = graph.nodes[owner_id].source_line;
    const auto [label, is_new] = conversion_labels.try_emplace(node.op_type + ' ' + node.name);
    if (is_new || !node.has_trait(kDataMovement))
      label->second = source.constant ? diagnostics::kNodeConstant(source.name) : diagnostics::kNodeInput(source.name);
  }
  return conversion_labels;
}

}  // namespace

Report check_simulated_conversion(const Graph& model, DType low_type, const TypeRules& rules,
                                  const CheckOptions& options) {
  const Graph* const models[] = {&model};
  RangeProfile profile(model, low_type, RangeProfile::ConversionMode::simulate, rules);
  const Sample sample = create_samples(models, options.inputs).front();
  try {
    profile.profile_sample(create_instance(model, sample.values[0], options.progress), {});
  } catch (const Unsupported&) {
    return check(model, options);  // `check` reports the unsupported feature
  } catch (const Error& error) {
    rethrow_with_input_hint(error, sample);
  }
  profile.finalise_roles();
  RevisedGraph revision = MixedPrecisionBuilder(profile, 0).build_revision({std::vector<bool>(model.nodes.size())});
  const auto is_converted = [&](NodeId original_id) {
    return original_id != kNoNode && profile.role(original_id) == ConversionRole::convertible;
  };
  const int64_t converted_count = std::ranges::count_if(revision.node_origins, is_converted);
  if (converted_count == 0 && profile.exclusion_reasons().empty()) {
    fail("{}: has no float32 node to convert; omit --precision to check it unchanged", model.source);
  }
  const std::map<std::string, Diagnostic> conversion_labels = label_inserted_conversions(model, revision);

  Report report = check(revision.graph, options);
  for (Finding& finding : report.findings) {
    if (finding.place.nodes.empty()) continue;
    const auto label = conversion_labels.find(finding.op_type + ' ' + finding.place.nodes.front());
    if (label == conversion_labels.end()) continue;
    set_range_subject(finding, label->second);
    finding.op_type = std::ranges::find(model.nodes, finding.place.nodes.front(), &Node::name)->op_type;
  }
  report.candidate = describe_model(model);
  // Exclude the inserted conversions from the node count.
  (report.unchecked_nodes > 0 ? report.unchecked_nodes : report.checked_nodes) =
      std::ranges::count(find_required_nodes(model, model.outputs, std::vector<bool>(model.values.size())), true);
  Diagnostics& notes = report.diagnostics.notes;
  notes.insert(notes.begin(), diagnostics::kSimulatedConversion(converted_count, get_dtype_name(low_type)));
  for (const auto& [id, reason] : profile.exclusion_reasons()) {
    if (profile.role(id) != ConversionRole::opaque) continue;
    report.diagnostics.unchecked.push_back(
        diagnostics::kNodeBodyNotConverted(model.nodes[id].op_type, model.nodes[id].name));
  }
  finalise_report(report);
  return report;
}

}  // namespace tensorblame

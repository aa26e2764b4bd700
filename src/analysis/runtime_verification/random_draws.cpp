#include "analysis/runtime_verification/random_draws.h"

#include <algorithm>

#include "analysis/runtime_verification/anomaly_description.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "analysis/runtime_verification/subgraph_extractor.h"
#include "kernels/elementwise.h"
#include "numerics/distribution_test.h"
#include "numerics/scaled_distance.h"
#include "numerics/thresholds/kernel_error.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

RuntimeResult run_extracted_nodes(Runtime& runtime, const Graph& graph, std::span<const NodeId> nodes,
                                  std::span<const ValueId> outputs, const Observations& operands,
                                  const TensorTypeTable& tensor_types) {
  const ExtractedSubgraph subgraph = extract_subgraph(
      graph, nodes, outputs, [&](ValueId id) { return tensor_types[id]; }, [](ValueId) { return Tensor(); });
  std::vector<Tensor> inputs;
  inputs.reserve(subgraph.inputs.size());
  for (const ValueId id : subgraph.inputs) inputs.push_back(operands.at(id));
  return runtime.run_subgraph(subgraph.graph, inputs);
}

// Compares the elements that are nonzero in both results. A trace's operands differ from the simulated ones by
// rounding.
bool have_equal_retained_elements(const Tensor& simulated, const Tensor& observed) {
  return tensors_match(simulated, where(apply(BinaryOp::logical_and, simulated, observed), observed, simulated),
                       ErrorBound(kMaxTraceMatchError));
}

// Runs the given graph in place of its source file, which would draw new values.
class FixedDrawRuntime final : public Runtime {
 public:
  FixedDrawRuntime(Runtime& runtime, const TensorTypeTable& tensor_types)
      : runtime_(runtime), tensor_types_(tensor_types) {}

  std::string get_description() override { return runtime_.get_description(); }
  std::string get_precision_option(std::string_view arithmetic) override {
    return runtime_.get_precision_option(arithmetic);
  }
  RuntimeResult run_subgraph(const Graph& subgraph, std::span<const Tensor> inputs) override {
    return runtime_.run_subgraph(subgraph, inputs);
  }

  RuntimeResult run_file(const Graph& model, std::span<const Tensor> inputs) override {
    Observations values;
    for (size_t index = 0; index < inputs.size(); ++index) values[model.inputs[index]] = inputs[index];
    const std::vector<bool> is_required =
        find_required_nodes(model, model.outputs, std::vector<bool>(model.values.size()));
    std::vector<NodeId> nodes;
    for (NodeId id = 0; id < std::ssize(model.nodes); ++id) {
      if (is_required[id]) nodes.push_back(id);
    }
    std::vector<ValueId> computed_ids = model.outputs;
    std::erase_if(computed_ids, [&](ValueId id) { return model.values[id].producer == kNoNode; });
    RuntimeResult result;
    if (!nodes.empty()) result = run_extracted_nodes(runtime_, model, nodes, computed_ids, values, tensor_types_);
    if (result.status != RuntimeResult::Status::succeeded) return result;
    for (size_t index = 0; index < computed_ids.size(); ++index) values[computed_ids[index]] = result.outputs[index];
    result.outputs.clear();
    for (const ValueId id : model.outputs)
      result.outputs.push_back(values.contains(id) ? values[id] : model.values[id].constant);
    return result;
  }

 private:
  Runtime& runtime_;
  const TensorTypeTable& tensor_types_;
};

class FixedDrawChecker {
 public:
  FixedDrawChecker(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                   const RuntimeCheckOptions& options)
      : instance_(instance),
        graph_(instance.graph),
        trace_tensors_(trace_tensors),
        options_(options),
        tensor_types_(graph_.values.size()) {
    for (const auto& [id, value] : instance.inputs) tensor_types_[id] = {value.tensor.type(), value.tensor.shape()};
  }

  RuntimeCheckResult run() {
    RuntimeCheckOptions options = options_;
    std::optional<FixedDrawRuntime> runtime;
    // The verification of the unmodified model reports a file that the runtime cannot run.
    if (options_.runtime == nullptr || can_run_file()) collect_draws();
    if (options_.runtime != nullptr && !draws_.empty())
      options.runtime = &runtime.emplace(*options_.runtime, tensor_types_);
    RuntimeCheckResult result = check_runtime_or_trace(create_deterministic_instance(), trace_tensors_, options);
    result.observed.resize(graph_.outputs.size());
    Report& report = result.report;
    report.checked_nodes += std::ssize(fixed_nodes_);
    // In a trace, a fault in the operands of a random node also changes its distribution.
    if (options_.runtime != nullptr || report.findings.empty()) append(report.findings, std::move(findings_));
    append(report.diagnostics.notes, describe_imprecision(graph_, spec_variants_, describe_device(options_)));
    return result;
  }

 private:
  bool can_run_file() const {
    const Observations values = get_tensors(instance_.inputs);
    std::vector<Tensor> inputs;
    inputs.reserve(graph_.inputs.size());
    for (const ValueId id : graph_.inputs) inputs.push_back(values.at(id));
    return options_.runtime->run_file(graph_, inputs).status == RuntimeResult::Status::succeeded;
  }

  static Observations get_tensors(const KnownValues& values) {
    Observations tensors;
    for (const auto& [id, value] : values) tensors[id] = value.tensor;
    return tensors;
  }

  // Simulates the model once, because the shape of a draw can depend on the earlier draws.
  void collect_draws() {
    std::vector<Value> operands;
    RunOptions hooks{.precision_policy = instance_.create_policy({.mode = PrecisionConfig::Mode::declared})};
    hooks.on_node_started = [&](NodeId id, std::span<Value> inputs) {
      if (graph_.nodes[id].random_stream) operands.assign(inputs.begin(), inputs.end());
    };
    hooks.on_node_finished = [&](NodeId id, std::span<Value> outputs, const NodeLog&) {
      record_tensor_types(graph_.nodes[id], outputs, tensor_types_);
      if (graph_.nodes[id].random_stream) fix_draw(id, operands, outputs);
    };
    try {
      instance_.run("observing random operators", hooks);
    } catch (const Unsupported&) {
      return;  // verification reports the node, and the random nodes after it
    }
  }

  // Returns the observed value of each of `output_ids`; an empty tensor if there is none.
  std::vector<Tensor> observe_draw(NodeId id, std::span<const Value> operands, std::span<const ValueId> output_ids) {
    const Node& node = graph_.nodes[id];
    std::vector<Tensor> observed(output_ids.size());
    if (options_.runtime != nullptr) {
      Observations values;
      for (size_t index = 0; index < operands.size(); ++index) values[node.inputs[index]] = operands[index].tensor;
      RuntimeResult result =
          run_extracted_nodes(*options_.runtime, graph_, {&id, 1}, output_ids, values, tensor_types_);
      return result.status == RuntimeResult::Status::succeeded ? result.outputs : observed;
    }
    for (size_t index = 0; index < output_ids.size(); ++index) {
      const auto match = std::ranges::find_if(trace_tensors_, [&](const NamedTensor& entry) {
        return entry.name == graph_.values[output_ids[index]].name ||
               (entry.name == node.name && output_ids[index] == node.outputs.front());
      });
      if (match != trace_tensors_.end()) observed[index] = match->tensor;
    }
    return observed;
  }

  // Replaces `outputs`, the simulated results of the random node `id`, with the observed ones.
  void fix_draw(NodeId id, std::span<const Value> operands, std::span<Value> outputs) {
    const Node& node = graph_.nodes[id];
    std::vector<ValueId> output_ids = node.outputs;
    std::erase_if(output_ids, [&](ValueId output) {
      return output == kNoValue ||
             (graph_.values[output].consumers.empty() && std::ranges::count(graph_.outputs, output) == 0);
    });
    std::vector<Tensor> observed = observe_draw(id, operands, output_ids);
    for (size_t index = 0; index < observed.size(); ++index) {
      const std::optional<TensorType>& tensor_type = tensor_types_[output_ids[index]];
      if (observed[index]) observed[index] = convert_to_tensor_type(observed[index], tensor_type);
      if (!observed[index] || observed[index].shape() != tensor_type->shape) throw Unsupported("no draw was observed");
    }
    for (size_t index = 0; index < observed.size(); ++index) {
      const size_t output_index = std::ranges::find(node.outputs, output_ids[index]) - node.outputs.begin();
      if (index == 0) verify_distribution(id, operands, output_index, observed[index]);
      if (!options_.uses_simulated_draws) outputs[output_index] = observed[index];
      draws_.emplace_back(output_ids[index], outputs[output_index]);
    }
    fixed_nodes_.push_back(id);
  }

  void verify_distribution(NodeId id, std::span<const Value> operands, size_t output_index, const Tensor& observed) {
    const Node& node = graph_.nodes[id];
    const auto measure_distance = [&](int spec_variant) {
      NodeLog log;
      const PrecisionConfig precision{.mode = PrecisionConfig::Mode::declared, .spec_variant = spec_variant};
      const Tensor simulated = run_node(graph_, node, operands, precision, log)[output_index].tensor;
      const bool is_masked_input = (node.op->traits & kRandom) == 0;  // a dropout
      return is_masked_input && !have_equal_retained_elements(simulated, observed)
                 ? 1
                 : compute_distribution_distance(simulated, observed);
    };
    const double distance = measure_distance(0);
    const double limit = get_distribution_distance_limit(observed.count());
    if (distance <= limit) return;
    for (int variant = 1; variant < PrecisionConfig::kSpecVariantCount && node.has_trait(kHasSpecVariants); ++variant) {
      if (measure_distance(variant) > limit) continue;
      spec_variants_.push_back(
          {.kind = Anomaly::Kind::implementation_defined, .value = node.outputs[output_index], .region = {id}});
      return;
    }
    findings_.push_back(
        {.cause = options_.trace != nullptr && options_.trace->is_reference ? Cause::graph : Cause::runtime,
         .op_type = node.op_type,
         .place = get_location(node),
         .diagnostics = {.summary = {diagnostics::kIncorrectDistribution({describe_device(options_)}, node.op_type)},
                         .evidence = {diagnostics::kDistributionDistance(distance, limit)}}});
  }

  // Preserves value and node ids. A random node without a fixed draw becomes unsupported.
  ModelInstance create_deterministic_instance() const {
    Graph graph = graph_;
    for (Node& node : graph.nodes) node.random_stream.reset();
    for (const NodeId id : fixed_nodes_) std::ranges::fill(graph.nodes[id].outputs, kNoValue);
    for (const auto& [id, draw] : draws_) graph.inputs.push_back(id);
    graph.link_nodes();
    // An operand that reaches the outputs only through a draw becomes an output, so that it is still verified.
    for (const NodeId id : fixed_nodes_) {
      const std::vector<bool> is_required =
          find_required_nodes(graph, graph.outputs, std::vector<bool>(graph.values.size()));
      for (const ValueId input : graph.nodes[id].inputs) {
        const NodeId producer = input == kNoValue ? kNoNode : graph.values[input].producer;
        if (producer != kNoNode && !is_required[producer]) graph.outputs.push_back(input);
      }
    }
    ModelInstance instance = instance_.with_graph(std::move(graph));
    append(instance.inputs, draws_);
    return instance;
  }

  const ModelInstance& instance_;
  const Graph& graph_;
  std::span<const NamedTensor> trace_tensors_;
  const RuntimeCheckOptions& options_;
  TensorTypeTable tensor_types_;
  KnownValues draws_;
  std::vector<NodeId> fixed_nodes_;
  std::vector<Finding> findings_;
  std::vector<Anomaly> spec_variants_;
};

}  // namespace

RuntimeCheckResult check_with_fixed_draws(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                                          const RuntimeCheckOptions& options) {
  return FixedDrawChecker(instance, trace_tensors, options).run();
}

}  // namespace tensorblame

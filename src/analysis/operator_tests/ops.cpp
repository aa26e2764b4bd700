#include "analysis/operator_tests/ops.h"

#include <algorithm>
#include <map>
#include <utility>

#include "analysis/core/model_instance.h"
#include "analysis/core/noop_operator.h"
#include "analysis/core/verdict.h"
#include "analysis/operator_tests/diagnostics.h"
#include "analysis/operator_tests/node_status.h"
#include "analysis/operator_tests/operands.h"
#include "analysis/operator_tests/test_runner.h"
#include "graph/dependence.h"
#include "graph/subgraph.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns the float type with the most weight elements. Each graph input counts as one element.
DType find_dominant_float_type(const Graph& model) {
  std::map<DType, int64_t> element_counts = {{DType::f32, 0}};
  for (const ValueInfo& value : model.values) {
    if (!value.type || !is_float(*value.type) || get_dtype_info(*value.type).bits < 16 || value.producer != kNoNode)
      continue;
    element_counts[*value.type] += value.constant ? value.constant.count() : 1;
  }
  return std::ranges::max_element(element_counts, {}, [](const auto& entry) { return entry.second; })->first;
}

// Lets execution continue after an unsupported node.
Graph replace_operators_with_noops(Graph graph) {
  std::ranges::for_each(graph.nodes, replace_with_noop);
  return graph;
}

// Runs the model in its declared types, and tests each signature on the operands of its first node.
class ModelOperatorTester {
 public:
  ModelOperatorTester(const Graph& model, const SignatureFormatter& format_signature, const OpsOptions& options)
      : model_(model),
        format_signature_(format_signature),
        options_(options),
        runner_(options),
        categories_(categorise_values(model)),
        default_type_(find_dominant_float_type(model)),
        random_(options.inputs.seed) {}

  OpsReport run_tests() {
    const Graph* const models[] = {&model_};
    const std::vector<Tensor> inputs = create_samples(models, options_.inputs).front().values.front();
    if (options_.inputs.user_inputs.size() > 1) report_.diagnostics.notes.push_back(diagnostics::kFirstSampleOnly());
    std::vector<Value> results;
    const RunOptions hooks{
        .precision_policy = make_declared_policy(),
        .on_node_finished = [&](NodeId, std::span<Value> outputs,
                                const NodeLog&) { std::ranges::move(results, outputs.begin()); },
        .on_node_started = [&](NodeId id, std::span<Value> operands) { results = visit_node(id, operands); }};
    run_graph(replace_operators_with_noops(model_), std::vector<Value>(inputs.begin(), inputs.end()), hooks);
    if (options_.runtime != nullptr) collect_compilation_statuses(inputs);

    report_.source = describe_model(model_);
    report_.dtype = get_dtype_name(options_.type.value_or(default_type_));
    report_.random_inputs = options_.random_inputs;
    runner_.finalise_report(report_);
    return std::move(report_);
  }

 private:
  struct SignatureRecord {
    size_t entry_index = 0;
    std::vector<NodeId> nodes;
    std::vector<Tensor> observed;  // retained only for an unsupported node
  };

  std::vector<Value> visit_node(NodeId id, std::span<const Value> operands) {
    const Node& node = model_.nodes[id];
    if (options_.progress) {
      options_.progress(node.op_type, static_cast<double>(visited_count_++) / static_cast<double>(model_.nodes.size()));
    }
    std::vector<Value> results = try_run_node(node, operands);
    OperatorTestCase test_case = extract_test_case(id, operands, results);
    const bool has_tensors = std::ranges::all_of(test_case.inputs, [](const Tensor& input) { return bool(input); });
    if (options_.type && has_tensors) convert_operand_types(test_case, default_type_, *options_.type);
    std::vector<std::string> arguments = format_signature_(test_case, options_.type.value_or(default_type_));

    const auto [position, is_new] = records_.try_emplace({node.op_type, arguments});
    SignatureRecord& record = position->second;
    record.nodes.push_back(id);
    if (is_new)
      record.entry_index =
          runner_.add_signature(node.op_type, {.arguments = std::move(arguments), .location = get_location(node)});
    runner_.get_signature(record.entry_index).node_count = std::ssize(record.nodes);
    if (is_new && has_tensors) {
      if (options_.random_inputs) randomise_operands(test_case, random_);
      std::vector<Tensor> observed = runner_.run_test(record.entry_index, test_case);
      if (results.empty() && !options_.type) record.observed = std::move(observed);
    } else if (is_new) {
      runner_.get_signature(record.entry_index).accuracy.diagnostics.detail = {
          diagnostics::kOperatorOperandUnavailable()};
    }
    return results.empty() ? create_placeholder_outputs(node, record.observed) : results;
  }

  // Returns the outputs of `node`, or an empty vector if it cannot be executed.
  std::vector<Value> try_run_node(const Node& node, std::span<const Value> operands) const {
    NodeLog log;
    try {
      return run_node(model_, node, operands, {.mode = PrecisionConfig::Mode::declared}, log);
    } catch (const Unsupported&) {
      return {};
    } catch (const Error&) {
      if (!has_placeholders_) throw;
      return {};
    }
  }

  bool is_used(ValueId id) const {
    return id != kNoValue && (!model_.values[id].consumers.empty() || std::ranges::count(model_.outputs, id) > 0);
  }

  OperatorTestCase extract_test_case(NodeId id, std::span<const Value> operands, std::span<const Value> results) const {
    const Node& node = model_.nodes[id];
    std::map<ValueId, Tensor> tensors;
    for (size_t index = 0; index < operands.size(); ++index) tensors[node.inputs[index]] = operands[index].tensor;
    for (size_t index = 0; index < results.size(); ++index) tensors[node.outputs[index]] = results[index].tensor;
    const auto get_tensor_type = [&](ValueId value) {
      const Tensor& tensor = tensors[value];
      return tensor ? std::optional(TensorType{tensor.type(), tensor.shape()}) : std::nullopt;
    };
    // Compilers need sizes and axes as constants.
    const auto get_shape_literal = [&](ValueId value) {
      const Tensor& tensor = tensors[value];
      const bool is_size = categories_[value] != ValueCategory::activation &&
                           model_.values[value].producer != kNoNode && tensor && tensor.rank() <= 1 &&
                           tensor.count() <= kMaxLiteralElementCount;
      return is_size ? tensor : Tensor();
    };
    std::vector<ValueId> outputs = node.outputs;
    std::erase_if(outputs, [&](ValueId output) { return !is_used(output); });
    ExtractedSubgraph subgraph = extract_subgraph(model_, {&id, 1}, outputs, get_tensor_type, get_shape_literal);
    subgraph.graph.nodes.front().random_stream.reset();  // a random result has no expected value
    OperatorTestCase test_case{.graph = std::move(subgraph.graph)};
    for (const ValueId input : subgraph.inputs) test_case.inputs.push_back(tensors[input]);
    return test_case;
  }

  std::vector<Value> create_placeholder_outputs(const Node& node, std::span<const Tensor> observed) {
    if (!std::exchange(has_placeholders_, true)) {
      report_.diagnostics.notes.push_back(diagnostics::kPlaceholderOperands(node.op_type, node.name));
    }
    std::vector<Value> values;
    size_t observed_index = 0;
    for (const ValueId id : node.outputs) {
      Tensor tensor = is_used(id) && observed_index < observed.size() ? observed[observed_index++] : Tensor();
      if (is_used(id)) {
        const ValueInfo& value = model_.values[id];
        tensor = tensor ? tensor.with_type(value.type.value_or(tensor.type())) : generate_placeholder(value, random_);
      }
      values.emplace_back(std::move(tensor));
    }
    return values;
  }

  void collect_compilation_statuses(std::span<const Tensor> inputs) {
    if (options_.progress) options_.progress("compiling the whole model", 1);
    RuntimeResult model_result;
    try {
      model_result = options_.runtime->run_file(model_, inputs);
      if (model_result.status == RuntimeResult::Status::adapter_error) throw Unsupported(model_result.message);
    } catch (const Unsupported& error) {
      return report_.diagnostics.notes.push_back(diagnostics::kCompilationStatusUnavailable(error.what()));
    }
    if (model_result.status != RuntimeResult::Status::succeeded) {
      report_.diagnostics.unchecked.push_back(diagnostics::kWholeModelRunFailed(model_result.message));
    }
    const std::vector<CompilationStatus> statuses = get_compilation_statuses(model_, model_result.compilation_info);
    for (const auto& [signature, record] : records_) {
      CompilationStatus& status = runner_.get_signature(record.entry_index).compilation_status =
          CompilationStatus::removed;
      for (const NodeId id : record.nodes) status = std::max(status, statuses[id]);
    }
  }

  const Graph& model_;
  const SignatureFormatter& format_signature_;
  const OpsOptions& options_;
  OperatorTestRunner runner_;
  std::vector<ValueCategory> categories_;
  DType default_type_;
  RandomEngine random_;
  std::map<std::pair<std::string, std::vector<std::string>>, SignatureRecord> records_;
  int64_t visited_count_ = 0;
  bool has_placeholders_ = false;
  OpsReport report_;
};

// Hashes the text of `row` with FNV-1a, so that the row has the same operands in any table.
uint64_t derive_row_seed(const OperatorTableRow& row, uint64_t seed) {
  const auto hash_text = [&](const std::string& text) {
    for (const char byte : text) seed = (seed ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  };
  hash_text(row.op_type);
  std::ranges::for_each(row.arguments, hash_text);
  return seed;
}

}  // namespace

OpsReport run_operator_tests(const Graph& model, const SignatureFormatter& format_signature,
                             const OpsOptions& options) {
  return ModelOperatorTester(model, format_signature, options).run_tests();
}

OpsReport run_operator_tests(std::span<const OperatorTableRow> rows, ModelDescription table,
                             std::span<const std::string> table_omissions, const OpsOptions& options) {
  OperatorTestRunner runner(options);
  for (const OperatorTableRow& row : rows) {
    const size_t entry_index = runner.add_signature(row.op_type, {.arguments = row.arguments});
    if (options.progress)
      options.progress(row.op_type, static_cast<double>(entry_index) / static_cast<double>(rows.size()));
    RandomEngine random(derive_row_seed(row, options.inputs.seed));
    OperatorTestCase test_case;
    try {
      test_case = row.create_test_case(random);
    } catch (const Error& error) {
      runner.get_signature(entry_index).accuracy.diagnostics.detail = {diagnostics::kTableRowNotRunnable(error.what())};
      continue;
    } catch (const std::bad_alloc&) {
      runner.get_signature(entry_index).accuracy.diagnostics.detail = {diagnostics::kTableRowOutOfMemory()};
      continue;
    }
    runner.run_test(entry_index, test_case);
  }
  OpsReport report{
      .source = std::move(table), .dtype = std::string(get_dtype_name(options.type.value())), .random_inputs = true};
  for (const std::string& omission : table_omissions)
    report.diagnostics.unchecked.push_back(diagnostics::kTableIncomplete(omission));
  runner.finalise_report(report);
  return report;
}

}  // namespace tensorblame

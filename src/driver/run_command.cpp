#include <algorithm>

#include "analysis/core/stage_progress.h"
#include "driver/commands.h"
#include "driver/fixed_inputs.h"
#include "driver/generation_analysis.h"
#include "driver/inputs.h"
#include "driver/model_loading.h"
#include "driver/model_validation.h"
#include "executor/executor.h"
#include "graph/dependence.h"
#include "io/npy.h"
#include "io/tensor_file.h"
#include "kernels/convert.h"
#include "report/text.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// One output array: a tensor value, or one element of a sequence value.
struct ArrayEntry {
  ValueId id;
  std::optional<size_t> sequence_index;
};

struct NonTensorValueError : std::exception {};

// Receives the array names, and a function that must be called with increasing indices to compute each array.
using TensorConsumer = std::function<void(const std::vector<std::string>& names, const TensorSource& compute_tensor)>;

// Intermediates are listed in execution order, so that each can be written and released as soon as it is computed.
std::vector<ValueId> list_requested_values(const Graph& graph, bool include_intermediates) {
  std::vector<ValueId> requested_values;
  std::vector<bool> is_listed(graph.values.size());
  const auto add_value = [&](ValueId id) {
    if (!is_listed[id]) requested_values.push_back(id);
    is_listed[id] = true;
  };
  if (include_intermediates) {
    const std::vector<ValueCategory> categories = categorise_values(graph);
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.outputs) {
        if (id != kNoValue && categories[id] > ValueCategory::weight) add_value(id);
      }
    }
  }
  std::ranges::for_each(graph.outputs, add_value);
  return requested_values;
}

class TensorExporter {
 public:
  TensorExporter(const Graph& graph, const Sample& sample, const CommandOptions& options,
                 const ProgressCallback& progress)
      : graph_(graph),
        inputs_(bind_inputs(graph, std::vector<Value>(sample.values.front().begin(), sample.values.front().end()))),
        requested_values_(list_requested_values(graph, options.include_intermediates)),
        is_exact_(options.exact),
        declared_precision_{.mode = PrecisionConfig::Mode::declared,
                            .accumulate_in_fp16 = options.is_fp16_accumulation()},
        progress_(progress) {}

  // Returns the number of arrays. Their names are needed before the run, but only a run shows which values are
  // sequences. The first attempt assumes that none is; if that fails, `consume` is called a second time.
  size_t export_tensors(const TensorConsumer& consume) const {
    std::vector<ArrayEntry> entries;
    entries.reserve(requested_values_.size());
    for (const ValueId id : requested_values_) entries.push_back({id});
    try {
      export_entries(entries, consume);
    } catch (const NonTensorValueError&) {
      entries = discover_entries();
      export_entries(entries, consume);
    }
    return entries.size();
  }

 private:
  GraphExecution start_run() const {
    const auto report_progress = [this, progress = StageProgress(progress_, "running"), executed_count = 0.0](
                                     NodeId id, std::span<const Value>, const NodeLog&) mutable {
      progress.report(graph_.nodes[id], ++executed_count / static_cast<double>(graph_.nodes.size()));
    };
    return {graph_,
            inputs_,
            requested_values_,
            {is_exact_ ? make_exact_policy(graph_) : [this](NodeId) { return declared_precision_; }, report_progress}};
  }

  std::vector<ArrayEntry> discover_entries() const {
    std::vector<ArrayEntry> entries;
    GraphExecution run = start_run();
    for (const ValueId id : requested_values_) {
      const Value value = run.take_value(id);
      if (value.tensor) entries.push_back({id});
      for (size_t index = 0; value.list && index < value.list->size(); ++index) entries.push_back({id, index});
    }
    return entries;
  }

  void export_entries(const std::vector<ArrayEntry>& entries, const TensorConsumer& consume) const {
    std::vector<std::string> names;
    for (const ArrayEntry& entry : entries) {
      const std::string& name = graph_.values[entry.id].name;
      names.push_back(entry.sequence_index ? fmt::format("{}.{}", name, *entry.sequence_index) : name);
    }
    GraphExecution run = start_run();
    Value sequence;
    consume(names, [&](size_t index) {
      const ArrayEntry& entry = entries[index];
      if (entry.sequence_index == 0U) sequence = run.take_value(entry.id);
      const Tensor tensor =
          entry.sequence_index ? (*sequence.list)[*entry.sequence_index] : run.take_value(entry.id).tensor;
      if (!tensor) throw NonTensorValueError();
      return is_exact_ && is_float(tensor.storage()) ? tensor.with_type(DType::f64) : tensor;
    });
  }

  const Graph& graph_;
  KnownValues inputs_;
  std::vector<ValueId> requested_values_;
  bool is_exact_;
  PrecisionConfig declared_precision_;
  const ProgressCallback& progress_;
};

std::vector<NamedTensor> collect_numpy_tensors(const std::vector<std::string>& names,
                                               const TensorSource& compute_tensor) {
  std::vector<NamedTensor> tensors;
  for (size_t index = 0; index < names.size(); ++index) {
    const Tensor tensor = compute_tensor(index);
    tensors.push_back({names[index], encode_tensor(tensor, to_npy_type(tensor.type()))});
  }
  return tensors;
}

std::string render_run_summary(const RunReport& report, const CommandOptions& options) {
  std::vector<TableRow> rows;
  rows.reserve(report.sample.inputs.size());
  for (const InputDescription& input : report.sample.inputs) {
    rows.push_back({input.name, input.dtype, to_string(input.shape), input.source});
  }
  std::string text = fmt::format(
      "Wrote {} to {}, simulated in {}{}\n{}", format_count(static_cast<int64_t>(report.tensor_count), "tensor"),
      options.output_path.empty() ? "memory" : escape_unprintable(options.output_path),
      options.exact ? "float64" : "the declared types", rows.empty() ? "." : ", from", format_table(rows, "llll"));
  if (report.user_sample_count > 1) {
    text += fmt::format("Only the first of {} samples was run. `diff` and `check` use all of them.\n",
                        report.user_sample_count);
  }
  return text;
}

}  // namespace

Result<RunReport> execute_run(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::run, options);
  const LoadedModels loaded_models = load_models(options);
  const Graph& graph = loaded_models.candidate;
  require_valid_model(graph);
  std::optional<OutputFile> file;
  if (!options.output_path.empty()) file.emplace(options.output_path, list_input_paths({&graph}, options));
  InputRequest request = make_input_request(options, graph);
  remove_unrolled_tokens(loaded_models, request);
  bind_fixed_inputs({&graph}, request);
  RunReport report{.user_sample_count = request.user_inputs.size()};
  request.user_inputs.resize(std::min<size_t>(report.user_sample_count, 1));
  const Graph* const models[] = {&graph};
  const Sample sample = create_samples(models, request).front();
  report.sample = sample.description;

  const TensorExporter exporter(graph, sample, options, environment.on_progress);
  try {
    report.tensor_count =
        exporter.export_tensors([&](const std::vector<std::string>& names, const TensorSource& compute_tensor) {
          if (file) return save_tensors(file->get_staging_path(), names, compute_tensor);
          report.tensors = collect_numpy_tensors(names, compute_tensor);
        });
  } catch (const Error& error) {
    rethrow_with_input_hint(error, sample);
  }
  if (file) file->commit();

  Output output{.text = render_run_summary(report, options)};
  environment.on_text(output.text);
  return {std::move(output), std::move(report)};
}

}  // namespace tensorblame::driver

#include <algorithm>
#include <chrono>
#include <new>
#include <set>

#include "analysis/triage/diagnostics.h"
#include "analysis/triage/model_analysis.h"
#include "driver/commands.h"
#include "driver/gguf_recorder.h"
#include "driver/model_analysis.h"
#include "driver/model_formats.h"
#include "driver/reproducer_writer.h"
#include "driver/saved_inputs.h"
#include "driver/suite_task.h"
#include "driver/trace_loader.h"
#include "report/messages/result_messages.h"
#include "suite/runner.h"
#include "support/digest.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

namespace fs = std::filesystem;

bool is_required_tensor(const ValueInfo& value) { return value.type && !value.is_optional; }

bool has_only_required_tensors(const Graph& model, const std::vector<ValueId>& ids) {
  return std::ranges::all_of(ids, [&](ValueId id) { return is_required_tensor(model.values[id]); });
}

// Analyses one model of a suite with the steps of `check` or `diff`, and writes its reproducers to the store.
class SuiteJob {
 public:
  explicit SuiteJob(const suite::Job& job) : job_(job), task_(job.task), options_(to_options(job.task)) {
    options_.timeout_seconds = job.limits.run_timeout;
  }

  // Every finished record, including that of a failed job, is returned from here.
  StoreRecord make_record() && {
    try {
      analyse_task();
    } catch (const Unsupported& error) {
      abort_with_failure(make_failure_record(FailureKind::unchecked, error, task_.model));
    } catch (const std::bad_alloc&) {
      abort_with_failure(
          {.kind = FailureKind::load_error, .diagnostics = {.message = {diagnostics::kAnalysisOutOfMemory()}}});
    } catch (const std::exception& error) {
      abort_with_failure(make_failure_record(FailureKind::load_error, error, task_.model));
    }
    record_.result.name = task_.name;
    render_messages(record_.result);
    for (const std::string& program : programs_) record_.programs.emplace(program, "");
    return std::move(record_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void analyse_task() {
    const Clock::time_point deadline = Clock::now() + get_minimisation_timeout();
    const RuntimePair runtimes = start_job_runtimes();
    const Clock::time_point start_time = Clock::now();
    const LoadedModels models = load_models(options_);
    record_weight_digests(models);
    ModelTask analysis_task = make_analysis_task(models, runtimes, deadline);
    const std::optional<Diagnostic> expected_outputs_note = load_expected_outputs(models.input_model(), analysis_task);

    ModelAnalysis analysis = analyse_model(analysis_task);
    record_.result = std::move(analysis.model_result);
    if (models.gguf_recorder && models.gguf_recorder->is_checked())
      record_.result.runtime = models.gguf_recorder->get_trace().source;
    if (expected_outputs_note) {
      Report& report = record_.result.report;
      const bool is_passing = get_pass_status(report) == PassStatus::passed;
      if (is_passing && has_only_required_tensors(models.candidate, models.candidate.outputs)) {
        return abort_with_failure(
            {.kind = FailureKind::unchecked, .diagnostics = {.message = {*expected_outputs_note}}});
      }
      report.diagnostics.notes.push_back(*expected_outputs_note);
    }
    store_reproducers(analysis.reproducers, runtimes);
    record_.result.analysis_seconds = Seconds(Clock::now() - start_time).count();
  }

  // Subgraph minimisation stops early enough for one more run of the runtime to finish within the model timeout.
  Clock::duration get_minimisation_timeout() const {
    constexpr double kMaxTimeoutFraction = 0.9;
    constexpr double kMinTimeoutFraction = 0.25;
    const suite::Limits& limits = job_.limits;
    return std::chrono::duration_cast<Clock::duration>(Seconds(std::max(
        kMaxTimeoutFraction * limits.model_timeout - limits.run_timeout, kMinTimeoutFraction * limits.model_timeout)));
  }

  // Waits until the runtimes are ready, so that `analysis_seconds` excludes their start-up.
  RuntimePair start_job_runtimes() {
    RuntimePair runtimes = start_runtimes(options_, [&](const std::string& runtime) {
      return SubprocessOptions{job_.fork_server_directories.at(runtime), job_.limits.memory_bytes, &programs_};
    });
    for (const RuntimeInstance* instance : {&runtimes.candidate, &runtimes.reference}) {
      if (instance->runtime) instance->runtime->get_description();
    }
    return runtimes;
  }

  void record_weight_digests(const LoadedModels& models) {
    for (const Graph* model : {&models.candidate, models.reference_or_null()}) {
      if (model == nullptr) continue;
      for (const std::string& path : model->weight_files) record_.weight_files[path] = compute_file_digest(path);
    }
  }

  ModelTask make_analysis_task(const LoadedModels& models, const RuntimePair& runtimes, Clock::time_point deadline) {
    validate_test_data_types(models.input_model());
    add_positional_shapes(models.input_model());
    CheckOptions check_options = make_check_options(models, options_);
    check_options.runtime = runtimes.candidate.runtime.get();
    return {.model = &models.candidate,
            .reference = models.reference_or_null(),
            .options = std::move(check_options),
            .reference_runtime = runtimes.reference.runtime.get(),
            .tolerance = task_.tolerance,
            .deadline = deadline,
            .run_pipeline = [this, &models](const CheckOptions& instrumented_options, Runtime* reference_runtime) {
              return analyse_loaded_models(models, options_, instrumented_options, reference_runtime, &samples_);
            }};
  }

  // The numbered file of a sequence or optional input would be misread as a tensor.
  void validate_test_data_types(const Graph& model) const {
    if (task_.inputs.empty() || has_only_required_tensors(model, model.inputs)) return;
    if (has_numbered_inputs(task_.inputs.front())) {
      fail<Unsupported>("the test data has a sequence, an optional or a type that tensorblame does not read");
    }
  }

  // Converts `task_.input_shapes`, which is ordered by input index, to named shapes.
  void add_positional_shapes(const Graph& model) {
    if (task_.input_shapes.size() != model.inputs.size() || !task_.shapes.empty()) return;
    for (size_t index = 0; index < model.inputs.size(); ++index) {
      const std::string& shape = task_.input_shapes[index];
      if (!shape.empty()) options_.shapes.push_back(model.values[model.inputs[index]].name + '=' + shape);
    }
  }

  // Expected outputs are only a cross-check, so an unreadable file is not an error. Returns a note if they are skipped.
  std::optional<Diagnostic> load_expected_outputs(const Graph& model, ModelTask& analysis_task) const {
    if (options_.expected.empty()) return std::nullopt;
    try {
      TraceWithInputs expected = load_trace(options_.expected, /*is_reference=*/true, model, options_);
      if (options_.trace.empty()) analysis_task.options.inputs = std::move(expected.inputs);
      if (analysis_task.options.inputs.user_inputs.empty() && !model.inputs.empty()) fail("their inputs are not known");
      analysis_task.expected = std::move(expected.trace);
      return std::nullopt;
    } catch (const Error& error) {
      return diagnostics::kStoredOutputsSkipped(error.what());
    }
  }

  // `reproducers` has one entry for each failure of the result.
  void store_reproducers(const std::vector<std::optional<Reproducer>>& reproducers, const RuntimePair& runtimes) {
    const NumberedDirectories directories(suite::StoreEntry::get_directory(job_.store_directory, task_.name),
                                          kReproducerPrefix);
    for (size_t index = 0; index < reproducers.size(); ++index) {
      if (!reproducers[index] || !is_serialisable(reproducers[index]->model)) continue;
      const Reproducer& reproducer = *reproducers[index];
      const auto write_files = [&](const fs::path& directory) {
        write_reproducer(reproducer, runtimes, directory);
        save_searched_inputs(record_.result.report, samples_, reproducer, directory);
      };
      try {
        record_reproducer(record_.result.failures[index], reproducer,
                          directories.add_directory(index + 1, write_files));
      } catch (const Error& error) {
        record_.result.report.diagnostics.notes.push_back(diagnostics::kReproducerNotWritten(error.what()));
      }
    }
  }

  static void record_reproducer(FailureRecord& failure, const Reproducer& reproducer, const fs::path& directory) {
    failure.reproducer_directory = directory.filename();
    failure.reproducer_node_count = std::ssize(reproducer.model.nodes);
    for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
      failure.reproducer_bytes += static_cast<int64_t>(file.file_size());
    }
  }

  void abort_with_failure(FailureRecord failure) {
    record_.result = make_aborted_result(task_.name, task_.model, std::move(failure));
  }

  const suite::Job& job_;
  const suite::Task& task_;
  CommandOptions options_;
  StoreRecord record_;
  std::vector<NamedSample> samples_;
  std::set<std::string> programs_;  // the executables that the adapters start
};

}  // namespace

Output execute_suite_job() {
  suite::serve_job([](const suite::Job& job) { return SuiteJob(job).make_record(); });
  return {};
}

}  // namespace tensorblame::driver

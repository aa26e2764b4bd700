#include <algorithm>
#include <fstream>
#include <set>

#include "analysis/triage/diagnostics.h"
#include "analysis/triage/message_normalisation.h"
#include "io/input_file.h"
#include "io/tensor_file.h"
#include "suite/sources.h"
#include "suite/store.h"
#include "support/fail.h"

namespace tensorblame::suite {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr std::string_view kComparisonLog = "inference_comparison.log";
constexpr std::string_view kStageFailurePrefix = "Failed test at stage ";

// Reads only the first 64 KiB, because a log can contain whole tensors or programs.
std::string read_file_prefix(const fs::path& file) {
  std::string text(size_t{1} << 16, '\0');
  text.resize(std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  return text;
}

Paths list_directory_entries(const fs::path& directory) {
  std::error_code error;
  Paths entries(fs::directory_iterator(directory, error), {});
  if (error) fail("{}: cannot open: {}", directory.string(), error.message());
  std::erase_if(entries, [](const fs::path& entry) { return entry.filename().native().starts_with('.'); });
  std::sort(entries.begin(), entries.end());
  return entries;
}

fs::path find_path_with_stem(const Paths& paths, std::string_view stem) {
  const auto match = std::ranges::find_if(paths, [&](const fs::path& path) { return path.stem() == stem; });
  return match == paths.end() ? fs::path() : *match;
}

// Parses the shapes from --input='1x3x224x224xf32=@.../input.0.bin' in the commands that SHARK ran.
std::vector<std::string> parse_command_shapes(const fs::path& directory) {
  constexpr std::string_view kOption = "--input=";
  std::vector<std::string> shapes;
  for (const fs::path& file :
       path_exists(directory / "commands") ? list_directory_entries(directory / "commands") : Paths()) {
    const std::string text = read_file_prefix(file);
    for (size_t offset = text.find(kOption); offset != std::string::npos; offset = text.find(kOption, offset + 1)) {
      const size_t start = std::min(text.find_first_not_of("'\"", offset + kOption.size()), text.size());
      const std::string sizes = text.substr(start, text.find_first_not_of("0123456789x", start) - start);
      shapes.push_back(sizes.substr(0, std::max<size_t>(sizes.size(), 1) - 1));
    }
    if (!shapes.empty()) break;
  }
  return shapes;
}

FailureRecord parse_stage_failure(const fs::path& log) {
  const std::string stage = log.stem();
  const std::string text = read_file_prefix(log);
  const std::string detail = read_file_prefix(log.parent_path() / "detail" / (stage + ".detail.log")) + '\n' + text;
  const auto log_contains = [&](std::string_view pattern) { return detail.find(pattern) != std::string::npos; };
  if (log_contains("timed out after") || log_contains("TimeoutExpired")) {
    return {.kind = FailureKind::timeout,
            .diagnostics = {.label = {diagnostics::kLabelLoggedStage(stage)},
                            .message = {diagnostics::kLoggedStageTimeout(stage)}}};
  }
  if (log_contains("Segmentation fault") || log_contains("Stack dump") || log_contains("core dumped")) {
    return {.kind = FailureKind::crash,
            .diagnostics = {.label = {diagnostics::kLabelLoggedStage(stage)},
                            .message = {diagnostics::kLoggedStageCrash(stage)}}};
  }
  constexpr std::string_view kErrorPrefix = "error: ";
  const size_t error = detail.find(kErrorPrefix);
  const std::string reason =
      error != std::string::npos ? detail.substr(error + kErrorPrefix.size()) : text.substr(text.find('\n') + 1);
  return {.kind = FailureKind::runtime_error, .message = stage + ": " + get_first_line(reason, 600)};
}

// Returns nullopt for a malformed log, which must not abort the whole suite.
std::optional<ElementMatchCounts> read_logged_matching(const fs::path& log) {
  try {
    const std::vector<LogEntry> entries = parse_log(read_file_prefix(log), log);
    return entries.empty() ? std::nullopt : std::optional(entries.front().matching);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// SHARK does not delete the files of earlier runs, so a failure log counts only if it is newer than `result_path`.
fs::path find_failed_stage_log(const Paths& logs, const fs::path& result_path) {
  const auto match = std::ranges::find_if(logs, [&](const fs::path& log) {
    return read_file_prefix(log).starts_with(kStageFailurePrefix) &&
           (!path_exists(result_path) || fs::last_write_time(result_path) < fs::last_write_time(log));
  });
  return match == logs.end() ? fs::path() : *match;
}

class DirectoryScanner {
 public:
  DirectoryScanner(const Task& defaults, PathPredicate is_model_path, Plan& plan)
      : defaults_(defaults), is_model_path_(is_model_path), plan_(plan) {}

  // `prefix` is empty, or ends with a slash.
  void scan_recursively(const fs::path& directory, const std::string& prefix) {
    const bool is_tensorblame_output =
        is_store(directory) || (path_exists(directory / "reproduce.py") && path_exists(directory / "case.json"));
    const fs::path canonical_path = fs::canonical(directory);
    if ((is_tensorblame_output && !visited_directories_.empty()) || !visited_directories_.insert(canonical_path).second)
      return;
    Paths models;
    Paths directories;
    Paths logs;
    for (const fs::path& entry : list_directory_entries(directory)) {
      std::error_code ignored;
      if (is_model_path_(entry)) {
        models.push_back(entry);
      } else if (fs::is_directory(entry, ignored)) {
        directories.push_back(entry);
      } else if (entry.extension() == ".log") {
        logs.push_back(entry);
      }
    }
    add_models(directory, prefix, models, logs);
    for (const fs::path& subdirectory : directories)
      scan_recursively(subdirectory, prefix + subdirectory.filename().string() + '/');
  }

 private:
  Task make_task(const fs::path& model, const std::string& name) const {
    Task task = defaults_;
    task.name = name;
    task.model = model;
    return task;
  }

  void add_models(const fs::path& directory, const std::string& prefix, const Paths& models, const Paths& logs) {
    const std::string name =
        prefix.empty() ? fs::canonical(directory).filename().string() : prefix.substr(0, prefix.size() - 1);
    const fs::path reference = find_path_with_stem(models, "reference");
    const fs::path candidate = find_path_with_stem(models, "candidate");
    const bool is_pair = models.size() == 2 && !reference.empty() && !candidate.empty();
    const bool has_data = path_exists(directory / "test_data_set_0") || path_exists(directory / kComparisonLog) ||
                          (models.size() == 1 && path_exists(directory / "inputs.npz")) ||
                          (!models.empty() && has_numbered_inputs(directory));
    // In a directory with model.onnx and test data, the other models are intermediate files of a conversion tool.
    fs::path model = is_pair                          ? candidate
                     : has_data || models.size() == 1 ? find_path_with_stem(models, "model")
                                                      : fs::path();
    if (model.empty() && models.size() == 1 && has_data) model = models.front();
    if (!model.empty() || models.empty()) {
      Task task = make_task(model, name);
      if (is_pair) task.reference = reference;
      return add_test_case(directory, std::move(task), logs);
    }
    std::multiset<fs::path> stems;
    for (const fs::path& model_path : models) stems.insert(model_path.stem());
    for (const fs::path& model_path : models) {
      const bool needs_extension = stems.count(model_path.stem()) > 1 || path_exists(directory / model_path.stem());
      const fs::path label = needs_extension ? model_path.filename() : model_path.stem();
      plan_.tasks.push_back(make_task(model_path, prefix + label.string()));
    }
  }

  // `directory` holds the test data of one model. The model file may have been deleted.
  void add_test_case(const fs::path& directory, Task task, const Paths& logs) {
    const fs::path log = directory / kComparisonLog;
    const std::optional<ElementMatchCounts> logged_matching =
        path_exists(log) ? read_logged_matching(log) : std::nullopt;
    // ONNX's output_N.pb files are expected outputs; SHARK's output.N.bin files are device outputs.
    const bool has_onnx_outputs =
        path_exists(directory / "test_data_set_0" / "output_0.pb") || path_exists(directory / "output_0.pb");
    const bool has_device_outputs = path_exists(directory / "output.0.bin");
    const bool has_golden = path_exists(directory / "golden_output.0.bin");
    const bool has_outputs = has_onnx_outputs || has_device_outputs;
    if (!path_exists(task.model) || task.runtime.empty()) {
      const fs::path stage = find_failed_stage_log(logs, has_device_outputs ? directory / "output.0.bin" : log);
      const bool can_verify = path_exists(task.model) && has_outputs;
      if (!stage.empty()) return add_failed_result(task, parse_stage_failure(stage));
      if (!can_verify && logged_matching)
        return plan_.recorded_results.push_back(make_result_from_log(task.name, *logged_matching));
      if (!can_verify && (has_golden || path_exists(log)))
        return add_failed_result(task, {.diagnostics = {.message = {diagnostics::kRunArtifactsMissing()}}});
    }
    if (task.model.empty()) return;
    if (logged_matching) task.tolerance = logged_matching->tolerance;
    if (has_numbered_inputs(directory)) {
      task.inputs = {directory};
      task.input_shapes = parse_command_shapes(directory);
    } else if (path_exists(directory / "inputs.npz")) {
      task.inputs = {directory / "inputs.npz"};
    }
    if (task.reference.empty() && task.runtime.empty() && has_outputs) task.trace = directory;
    if (task.reference.empty() && (has_golden || (has_onnx_outputs && task.trace.empty()))) task.expected = directory;
    plan_.tasks.push_back(std::move(task));
  }

  void add_failed_result(const Task& task, const FailureRecord& failure) {
    ModelResult& result = plan_.recorded_results.emplace_back(make_aborted_result(task.name, task.model, failure));
    if (failure.kind == FailureKind::crash || failure.kind == FailureKind::timeout)
      result.report.verdict = Verdict::defect;
  }

  const Task& defaults_;
  PathPredicate is_model_path_;
  Plan& plan_;
  std::set<fs::path> visited_directories_;  // guards against symbolic link cycles
};

}  // namespace

void scan_directory(const fs::path& directory, const std::string& prefix, const Task& defaults,
                    PathPredicate is_model_path, Plan& plan) {
  DirectoryScanner(defaults, is_model_path, plan).scan_recursively(fs::absolute(directory), prefix);
}

}  // namespace tensorblame::suite

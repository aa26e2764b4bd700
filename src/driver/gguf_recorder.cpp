#include "driver/gguf_recorder.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/pipelines/diagnostics.h"
#include "analysis/root_cause/constants/diagnostics.h"
#include "driver/format_registry.h"
#include "driver/new_directory.h"
#include "driver/prompt.h"
#include "formats/ggml/format.h"
#include "formats/ggml/node_sources.h"
#include "numerics/error_model.h"
#include "numerics/output_error.h"
#include "runtime/adapter.h"
#include "runtime/llama_cpp.h"
#include "support/fail.h"
#include "support/plain_text.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

constexpr std::string_view kFirstPartNumber = "00001";

bool has_gguf_signature(const std::filesystem::path& path) {
  std::error_code ignored;
  std::string signature(ggml::kGgufMagic.size(), '\0');
  return std::filesystem::is_regular_file(path, ignored) &&
         std::ifstream(path, std::ios::binary).read(signature.data(), std::ssize(signature)) &&
         signature == ggml::kGgufMagic;
}

AdapterSpec parse_llama_cpp_runtime(const std::string& runtime, const std::string& path,
                                    const CommandOptions& options) {
  AdapterSpec spec = parse_adapter(runtime.empty() ? std::string(kLlamaCppRuntime) : runtime, options.python);
  if (spec.name != kLlamaCppRuntime)
    fail("{}: a GGUF model runs only on {}, got {}", path, kLlamaCppRuntime, spec.name);
  return spec;
}

bool contains_diagnostic_code(const Diagnostics& entries, std::string_view code) {
  const auto has_nested_code = [&](const DiagnosticField& field) {
    const auto* nested_entries = std::get_if<Diagnostics>(&field.value);
    return nested_entries != nullptr && contains_diagnostic_code(*nested_entries, code);
  };
  return std::ranges::any_of(entries, [&](const Diagnostic& entry) {
    return entry.code == code || std::ranges::any_of(entry.fields, has_nested_code);
  });
}

// Returns the keys that would set the parameters in `summary`, and that `model` lacks.
std::vector<std::string> list_missing_keys(const Diagnostics& summary, const ggml::GgufModel& model) {
  const bool has_divisors = model.tensors.contains("rope_freqs.weight");
  const std::pair<bool, std::string_view> keys[] = {
      {contains_diagnostic_code(summary, diagnostics::kRotaryBase.code), ".rope.freq_base"},
      {contains_diagnostic_code(summary, diagnostics::kRotaryUnscaled.code) && !has_divisors, ".rope.scaling.factor"},
      {contains_diagnostic_code(summary, diagnostics::kWindowMismatch.code), ".attention.sliding_window"}};
  std::vector<std::string> descriptions;
  for (const auto& [is_relevant, key_suffix] : keys) {
    const std::optional<std::string> description = ggml::describe_missing_key(model, key_suffix);
    if (is_relevant && description) descriptions.push_back(*description);
  }
  return descriptions;
}

void add_gguf_sources(const Graph& graph, const ggml::GgufModel& model, Finding& finding) {
  std::vector<std::string> sources;
  for (const std::string& name : finding.place.nodes) {
    const auto node = std::ranges::find(graph.nodes, name, &Node::name);
    if (node == graph.nodes.end()) continue;
    for (std::string& source : ggml::list_node_sources(graph, *node, model)) {
      if (std::ranges::count(sources, source) == 0) sources.push_back(std::move(source));
    }
  }
  append(sources, list_missing_keys(finding.diagnostics.summary, model));
  if (!sources.empty()) finding.diagnostics.evidence.push_back(diagnostics::kGgufSources(sources));
}

Diagnostic describe_token_mismatch(const std::vector<int64_t>& tokens, const std::vector<int64_t>& expected_tokens) {
  constexpr int64_t kListedTokenCount = 4;
  const int64_t index = std::ranges::mismatch(tokens, expected_tokens).in1 - tokens.begin();
  const auto list_tokens = [&](const std::vector<int64_t>& ids) {
    return std::vector<int64_t>(ids.begin() + index,
                                ids.begin() + std::min(index + kListedTokenCount, std::ssize(ids)));
  };
  return diagnostics::kTokenizerMismatch(index, list_tokens(tokens), list_tokens(expected_tokens));
}

}  // namespace

bool is_gguf_model(const std::string& path) {
  return !path.empty() && (ggml::is_recording(path) || has_gguf_signature(resolve_model_path(path)));
}

bool is_later_gguf_part(const std::filesystem::path& path) {
  const std::string stem = path.stem();
  const std::vector<std::string_view> words = split(stem, '-');  // NAME-00002-of-00003
  const auto is_part_number = [](std::string_view word) {
    return word.size() == kFirstPartNumber.size() && word.find_first_not_of("0123456789") == std::string_view::npos;
  };
  if (path.extension() != ".gguf" || words.size() <= 3) return false;
  const std::string_view part_number = words[words.size() - 3];
  return is_part_number(part_number) && words[words.size() - 2] == "of" && is_part_number(words.back()) &&
         part_number > kFirstPartNumber;
}

CommandOptions redirect_gguf_reproducer(CommandOptions options) {
  if (options.reproducer_directory.empty() || !is_gguf_model(options.model_path)) return options;
  if (!options.recording_directory.empty())
    fail("{}: --repro saves the recording of a GGUF model, so remove --save-recording", options.model_path);
  options.recording_directory = std::exchange(options.reproducer_directory, {});
  return options;
}

GgufRecorder::GgufRecorder(const std::string& path, const CommandOptions& options, Role role)
    : path_(resolve_model_path(path)), options_(options), role_(role) {
  const std::string& runtime = role == Role::reference ? options.reference_runtime : options.runtime;
  if (ggml::is_recording(path_)) {
    if (!runtime.empty())
      fail("{}: a saved recording is not run again; remove the runtime, or pass the GGUF file", path);
    recording_directory_ = path_;
    recording_ = ggml::read_recording(path_);
    model_ = ggml::read_recorded_model(path_, recording_);
    return;
  }
  model_ = ggml::read_gguf_model(path_);
  const AdapterSpec spec = parse_llama_cpp_runtime(runtime, path_, options);
  process_.emplace(
      RecorderSpec{.label = path_,
                   .python_files = {"llama_cpp_recorder.py", "ggml_graph.py", "ggml_library.py"},
                   .packages = "numpy",
                   .python = spec.python,
                   .timeout = std::chrono::duration<double>(options.timeout_seconds)},
      nlohmann::json{{"model_path", std::filesystem::absolute(path_).string()}, {"options", spec.options}});
  recording_directory_ = process_->directory();
}

void GgufRecorder::request_recording(const std::optional<TokenSequence>& tokens, bool is_tokenised) {
  const TokenSequence sequence =
      tokens ? *tokens : TokenSequence{options_.inputs.empty() ? std::vector<int64_t>() : load_prompt_tokens(options_)};
  std::vector<std::vector<int64_t>> steps;
  if (!sequence.prompt.empty()) steps.push_back(sequence.prompt);
  for (const int64_t token : sequence.continuation) steps.push_back({token});
  std::vector<std::string> weight_names;
  weight_names.reserve(model_.tensors.size());
  for (const auto& entry : model_.tensors) weight_names.push_back(entry.first);
  const nlohmann::json response =
      process_->send_request({{"output_directory", recording_directory_.string()},
                              {"weight_names", weight_names},
                              {"records_results", is_checked()},
                              {"steps", steps},
                              {"is_complete", tokens.has_value()},
                              {"decode_step_count", options_.decode_step_count.value_or(kDefaultDecodeStepCount)},
                              {"prompt", is_tokenised || steps.empty() ? read_prompt(options_) : std::string()},
                              {"has_prompt", options_.has_prompt()},
                              {"seed", options_.seed}});
  response.at("libraries").get_to(library_paths_);
  process_->stop();
  recording_ = ggml::read_recording(recording_directory_);
}

Graph GgufRecorder::record_model(const std::optional<TokenSequence>& tokens, bool is_tokenised) {
  if (process_) request_recording(tokens, is_tokenised);
  ggml::LoweredRecording lowered = ggml::lower_recording(
      recording_, model_, path_, role_ == Role::reference ? ggml::WeightStorage::floats : ggml::WeightStorage::blocks);
  results_ = std::move(lowered.results);
  // The graph depends on llama.cpp's code as it does on the weights, so a suite must not reuse a result if that
  // changes.
  append(lowered.graph.weight_files, library_paths_);
  return std::move(lowered.graph);
}

void GgufRecorder::save_recording(const std::filesystem::path& path) const {
  write_new_directory(path, [&](const std::filesystem::path& directory) {
    for (const std::string_view name : {ggml::kRecordingFileName, ggml::kRecordingDataFileName})
      std::filesystem::copy_file(recording_directory_ / name, directory / name);
    for (const std::string& part : model_.paths)
      std::filesystem::copy_file(part, directory / std::filesystem::path(part).filename());
  });
}

Trace GgufRecorder::get_trace() const {
  if (!recording_.has_results)
    fail("{}: this recording has a graph and no results; save one with `tensorblame check --repro`", path_);
  return {.source = recording_.runtime, .samples = {results_}};
}

// Returns the maximum output error of the run without a callback, relative to the recorded run.
double GgufRecorder::measure_fusion_effect() const {
  double max_error = 0;
  for (int64_t step = 0; step < std::ssize(recording_.steps); ++step) {
    const auto logits = std::ranges::find(results_, get_step_name(kLogitsOutputName, step), &NamedTensor::name);
    const std::shared_ptr<Buffer>& fused_logits = recording_.steps[step].fused_logits;
    if (logits == results_.end() || !fused_logits) continue;
    const double error = compute_output_error(logits->tensor, Tensor(DType::f32, logits->tensor.shape(), fused_logits));
    if (std::isnan(error)) return error;
    max_error = std::max(max_error, error);
  }
  return max_error;
}

void GgufRecorder::complete_report(const Graph& graph, Report& report) const {
  for (Finding& finding : report.findings) add_gguf_sources(graph, model_, finding);
  Diagnostics& unchecked = report.diagnostics.unchecked;
  if (recording_.prompt_tokens && *recording_.prompt_tokens != recording_.steps.front().tokens)
    unchecked.push_back(describe_token_mismatch(*recording_.prompt_tokens, recording_.steps.front().tokens));
  if (is_checked() && report.findings.empty()) {
    // Quantised activations turn any change of rounding into an error as large as the run's own.
    double max_error = kMaxUndeclaredOutputError;
    for (const TensorComparison& output : report.outputs)
      max_error = std::max(max_error, kNoiseMargin * output.statistics.relative_error);
    if (const double error = measure_fusion_effect(); !(error <= max_error))
      unchecked.push_back(diagnostics::kUnverifiedFusion(error));
  }
  if (report.findings.empty() && !unchecked.empty()) report.verdict = Verdict::inconclusive;
}

}  // namespace tensorblame::driver

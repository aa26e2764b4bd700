#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/tensor_file.h"
#include "tensorblame/report.h"

// The values of all options. driver/option_table.cpp declares the name, help, default, constraints and commands of
// each. An empty string or list means that the option is not set.
namespace tensorblame::driver {

// A file or directory, or tensors in memory.
struct DataSource {
  std::string path;                   // for tensors in memory, the label that reports show, such as "<inputs>"
  std::vector<StoredSample> samples;  // empty for a file or directory

  bool empty() const { return path.empty(); }
  bool is_in_memory() const { return !samples.empty(); }
};

struct InputOptions {
  std::vector<DataSource> inputs;   // a path may have the form NAME=FILE
  std::vector<std::string> shapes;  // NAME=1x512
  uint64_t seed = 0;
};

// What a checkpoint or a language model runs on: see docs/llm.md.
struct RecordingOptions {
  std::string prompt;
  std::string prompt_path;
  std::optional<uint64_t> decode_step_count;
  std::string image_path;
  std::string audio_path;
  bool trust_remote_code = false;
  std::string recording_directory;

  bool has_prompt() const { return !prompt.empty() || !prompt_path.empty(); }
};

struct RuntimeOptions {
  std::string runtime;  // NAME[:KEY=VALUE,...]
  std::string reference_runtime;
  std::string python;
  double timeout_seconds = 0;
  std::string reproducer_directory;
};

// The tensors that `diff` reports or compares: see DiffOptions.
struct SelectionOptions {
  std::vector<std::string> tensor_pairs;
  std::vector<std::string> operator_types;
  std::vector<std::string> start_tensors;
  std::vector<std::string> end_tensors;
  std::string mask_tensor;
  std::string layer_range;  // A:B
};

// The destination of each report format. One path may be "-": that format then replaces the text in Output::text.
struct OutputOptions {
  std::string json_path;
  std::string html_path;
  std::string markdown_path;
  std::string junit_path;
  std::string csv_path;
  bool show_all = false;
  bool only_regressions = false;

  bool is_text_replaced() const {
    return json_path == "-" || html_path == "-" || markdown_path == "-" || junit_path == "-" || csv_path == "-";
  }
};

struct SuiteOptions {
  std::vector<std::string> sources;
  uint64_t job_count = 0;
  double model_timeout_seconds = 0;
  std::optional<double> memory_limit_gib;
  bool disable_fork = false;
  std::string scheduler_address;
  std::string store_directory;
  bool rerun = false;
  bool reuse = false;
  std::string baseline_path;
};

struct MixedPrecisionOptions {
  std::string precision;
  std::string original_model_path;
  std::optional<double> error_budget;
  double headroom = 0;
  bool disable_augmentation = false;
};

// Create it with `make_default_options`.
struct CommandOptions : InputOptions,
                        RecordingOptions,
                        RuntimeOptions,
                        SelectionOptions,
                        OutputOptions,
                        SuiteOptions,
                        MixedPrecisionOptions,
                        Gate {
  std::string model_path;  // for `diff`, the candidate; for `ops`, a model or an operator table
  DataSource reference;
  DataSource trace;
  DataSource expected;
  DataSource actual;
  std::string output_path;
  std::string accept_list_path;
  std::string accumulator_type;
  std::string dtype;
  uint64_t thread_count = 0;

  std::string saved_inputs_path;        // diff
  bool disable_search = false;          // diff, suite and rewrite
  std::string raw_shape;                // compare
  bool random_operands = false;         // ops
  bool exact = false;                   // run
  bool include_intermediates = false;   // run
  std::vector<std::string> rules;       // rewrite
  std::vector<std::string> rule_paths;  // rewrite
  bool list_operators = false;          // inspect
  std::string report_path;              // report
  std::string demo_directory;           // demo
  std::string task_name;                // suite manifests

  // For library callers; these have no entry in the option table.
  bool collect_profile = false;            // implied by `json_path` and `html_path`
  std::optional<std::string> report_json;  // the document for `report`; `report_path` is then only its label

  const Gate& gate() const { return *this; }
  bool is_fp16_accumulation() const { return accumulator_type == "fp16"; }
};

}  // namespace tensorblame::driver

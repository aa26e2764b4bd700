#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorblame/error.h"
#include "tensorblame/report.h"
#include "tensorblame/statistics.h"

// The C++ library. Invalid options and unreadable input throw Error; no verdict throws. Calls may run concurrently.
namespace tensorblame {

// A view of the caller's memory, in row-major order. It is not copied, so it must outlive the call.
struct Array {
  std::span<const std::byte> bytes;
  std::string dtype;  // the NumPy type name: "float32", "bfloat16", "int64"
  std::vector<int64_t> shape;
};

// Each field has the meaning of the command-line option of that name. An empty field selects the default.
struct Options {
  std::map<std::string, Array> inputs;
  std::vector<std::string> input_files;  // additional samples or inputs; all other inputs are generated
  std::vector<std::string> shapes;       // "input_ids=1x512"
  uint64_t seed = 0;
  std::string runtime;  // runs the candidate
  std::string python;
  std::string repro;
  Gate gate;

  std::optional<double> timeout;  // in seconds, for each run of a runtime
  unsigned threads = 0;           // 0 uses every core; applies to the whole process until the next call
  std::string accumulate;         // "fp32" or "fp16"
  std::string accept;             // path of a list of accepted differences
  bool profile = false;           // fills Report::profile and the error maps; implied by `json` and `html`

  // Paths of report files to write.
  std::string json;
  std::string html;
  std::string markdown;
  std::string junit;

  // For `diff` only; `check` throws Error if one is set.
  std::string reference_runtime;
  std::vector<std::string> pairs;  // "A" or "A=B", like `from` and `to`
  std::vector<std::string> at;     // operator types
  std::vector<std::string> from;
  std::vector<std::string> to;
  std::string mask;
  std::string layers;  // "A:B"
  bool no_search = false;
  std::string save_inputs;

  // For `check` only; `diff` throws Error if one is set.
  std::string trace_file;  // --trace: a tensor file or directory
  std::string precision;   // "fp16" or "bf16"

  // For checkpoints and language models.
  std::string prompt;
  std::string prompt_file;
  std::optional<uint64_t> decode_steps;
  std::string image;
  std::string audio;
  bool trust_remote_code = false;
  std::string save_recording;
};

Report diff(const std::filesystem::path& reference, const std::filesystem::path& candidate,
            const Options& options = {});
Report check(const std::filesystem::path& model, const Options& options = {});
// Checks the tensors in `trace`, which a device dumped, instead of running a runtime.
Report check(const std::filesystem::path& model, const std::map<std::string, Array>& trace, const Options& options);

// `expected` and `actual` must have the same shape.
Statistics statistics(const Array& expected, const Array& actual, const Tolerance& tolerance = {});

// Returns whether the command would exit with status 0 for `report`.
bool passes(const Report& report);
std::string to_text(const Report& report);
std::string to_json(const Report& report);

}  // namespace tensorblame

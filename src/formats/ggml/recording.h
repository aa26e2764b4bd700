#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

// The directory that python/adapters/ggml_graph.py writes: a JSON list of ggml's tensors, and a file with their bytes.
namespace tensorblame::ggml {

inline constexpr std::string_view kRecordingFileName = "ggml_recording.json";
inline constexpr std::string_view kRecordingDataFileName = "ggml_recording.bin";

inline constexpr int kRank = 4;  // of every ggml tensor
inline constexpr int kParameterCount = 16;
inline constexpr int kNoTensor = -1;

// A ggml_tensor. References to other tensors are smaller indices into Recording::tensors.
struct RecordedTensor {
  std::string name;
  std::string op_name;  // empty for a leaf
  std::string type_name;
  int64_t step = 0;
  Shape shape;         // slowest axis first, unlike ggml's `ne`
  Shape byte_strides;  // in the same order
  std::array<int32_t, kParameterCount> parameters{};
  std::vector<int> sources;
  int view_source = kNoTensor;  // the tensor that owns the memory, which is not itself a view
  int64_t view_offset = 0;      // in bytes
  bool is_weight = false;       // the GGUF file has its contents, under `name`
  // The contents of a leaf before its first use, or the result of a node. Null for a leaf of zeros, for a weight, and
  // for a node whose result was not recorded.
  std::shared_ptr<Buffer> data;
};

struct RecordedStep {
  std::vector<int64_t> tokens;
  std::shared_ptr<Buffer> fused_logits;  // float32, from a run with no callback; may be null
};

struct Recording {
  std::string model_file_name;  // of the GGUF file, which a saved recording contains
  std::string runtime;          // "llama.cpp, ggml 0.12.0, CPU"
  bool has_results = false;     // whether the results of the nodes were recorded
  // The prompt's text as the GGUF file's tokenizer encodes it, if there is a text and a tokenizer.
  std::optional<std::vector<int64_t>> prompt_tokens;
  std::vector<RecordedStep> steps;
  std::vector<RecordedTensor> tensors;  // in order of execution
};

bool is_recording(const std::filesystem::path& path);

// Error messages omit the file name.
Recording parse_recording(std::string_view json_text, const std::shared_ptr<Buffer>& data);

Recording read_recording(const std::filesystem::path& directory);

}  // namespace tensorblame::ggml

#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/stored_tensor.h"

// Tensor files: .npy, .npz, .safetensors, torch.save files, ONNX .pb, raw .bin and Polygraphy .json, and directories
// and sharded checkpoints of them.
namespace tensorblame {

// Selects which numbered files of a directory to load. `expected` prefers golden_output.N.bin to output.N.bin.
enum class TensorRole : uint8_t { inputs, outputs, expected };

// Loads a file or a directory. Returns at least one sample, each with a real or complex tensor. PATH#RUNNER selects a
// Polygraphy runner.
std::vector<StoredSample> load_samples(const std::filesystem::path& path, TensorRole role);

// Throws the `type_error` of `stored_tensor`, with its file and name.
[[noreturn]] void reject_element_kind(const StoredTensor& stored_tensor);

// Concatenates the sample lists that have the same tensor names, and merges the others sample by sample. A list with
// a single sample is broadcast.
std::vector<StoredSample> combine_samples(std::vector<std::vector<StoredSample>> sample_lists);

// Returns every file that `load_samples` may read for `path`.
std::vector<std::filesystem::path> list_tensor_files(const std::filesystem::path& path);
// Returns whether `path` has a tensor file extension or is a directory of such files. Models also use .pb and .bin, so
// those extensions count only on numbered files.
bool is_tensor_path(const std::filesystem::path& path);
// Returns whether `path` is a directory with input_N.pb or input.N.bin files.
bool has_numbered_inputs(const std::filesystem::path& path);

// Reinterprets the raw bytes of `stored_tensor` as `type` and `shape`. One dimension may be -1. `type_source` states,
// for error messages, the source of `type` and `shape`.
void interpret_raw_bytes(StoredTensor& stored_tensor, DType type, Shape shape, std::string_view type_source);

using TensorSource = std::function<Tensor(size_t index)>;

// Writes the format that the extension of `path` selects (default .npz). Calls `get_tensor` for one tensor at a time,
// so that only one tensor is in memory. Float types that the format lacks are written as float32, and 4-bit integers as
// 8-bit. A failure leaves a partial file, so pass a staging path.
void save_tensors(const std::filesystem::path& path, const std::vector<std::string>& names,
                  const TensorSource& get_tensor);

}  // namespace tensorblame

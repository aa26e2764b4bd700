#pragma once

#include <map>

#include "io/tensor_file.h"
#include "support/file_writer.h"

// File formats that contain several tensors. Read errors omit the file name, which the caller adds. The `names`
// passed to a writer must be distinct.
namespace tensorblame {

StoredSample read_npz(const std::shared_ptr<Buffer>& file);
void write_npz(FileWriter& file, const std::vector<std::string>& names, const TensorSource& get_tensor);

StoredSample read_safetensors(const std::shared_ptr<Buffer>& file);
void write_safetensors(FileWriter& file, const std::vector<std::string>& names, const TensorSource& get_tensor);

// Parses the index of a sharded checkpoint, and returns the file name of each tensor's shard, by tensor name.
std::map<std::string, std::string> read_shard_index(const Buffer& file);

// Returns one tensor list per iteration. `runner` is a prefix of a runner's name; it may be empty if the file has
// only one runner.
std::vector<StoredSample> read_polygraphy(const Buffer& file, std::string_view runner);
// Writes the tensors as one iteration of one runner.
void write_polygraphy(FileWriter& file, const std::vector<std::string>& names, const TensorSource& get_tensor);

}  // namespace tensorblame

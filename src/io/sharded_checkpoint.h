#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "io/stored_tensor.h"

// Checkpoints that Hugging Face's libraries split into several files, with an index such as
// model.safetensors.index.json.
namespace tensorblame {

// Returns `path` if it is an index, or the index in the directory `path`. Throws if the directory has several.
std::optional<std::filesystem::path> find_shard_index(const std::filesystem::path& path);

// Throws if a shard is missing or outside the directory of `index_path`.
std::vector<std::filesystem::path> list_shards(const std::filesystem::path& index_path);

using ShardLoader = std::function<StoredSample(const std::filesystem::path& shard_path)>;

// Returns the tensors of all shards. Throws if they disagree with the index.
StoredSample load_shards(const std::filesystem::path& index_path, const ShardLoader& load_shard);

// For a directory without an index. Throws if `files` has some, but not all, of NAME-00001-of-0000N.EXTENSION.
void require_complete_shard_series(std::span<const std::filesystem::path> files);

}  // namespace tensorblame

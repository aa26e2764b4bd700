#include "driver/unread_files.h"

#include <algorithm>
#include <filesystem>

#include "analysis/pipelines/diagnostics.h"
#include "io/input_file.h"
#include "io/sharded_checkpoint.h"
#include "io/tensor_file.h"

namespace tensorblame::driver {

Diagnostics describe_unread_files(const DataSource& source) {
  namespace fs = std::filesystem;
  if (source.empty() || source.is_in_memory() || !is_directory_path(source.path)) return {};
  const std::optional<fs::path> index_path = find_shard_index(source.path);
  if (!index_path) return {};
  const std::vector<fs::path> shards = list_shards(*index_path);
  std::vector<std::string> unread_names;
  for (const fs::path& file : list_directory(source.path)) {
    const auto is_same_file = [&](const fs::path& shard) {
      std::error_code ignored;
      return fs::equivalent(file, shard, ignored);
    };
    // In a directory, a JSON file holds settings, and a .bin file may hold tensors whatever its name.
    if (!is_directory_path(file) && file.extension() != ".json" &&
        (file.extension() == ".bin" || is_tensor_path(file)) && std::ranges::none_of(shards, is_same_file))
      unread_names.push_back(file.filename());
  }
  if (unread_names.empty()) return {};
  return {diagnostics::kFilesOutsideShardIndex(index_path->string(), unread_names)};
}

}  // namespace tensorblame::driver

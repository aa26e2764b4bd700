#include "io/sharded_checkpoint.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "io/containers.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

// The variant in a name such as model.safetensors.index.fp16.json follows ".index".
bool is_shard_index_name(const fs::path& path) {
  return path.extension() == ".json" &&
         (path.stem().extension() == ".index" || path.stem().stem().extension() == ".index");
}

bool is_safetensors_index_name(const fs::path& path) {
  return path.filename().native().find(".safetensors.") != std::string::npos;
}

struct Shard {
  fs::path path;
  std::vector<std::string> tensor_names;
};

// Returns the shards by their location in the index.
std::map<std::string, Shard> resolve_shards(const fs::path& index_path) {
  const std::shared_ptr<Buffer> file = map_input_file(index_path);
  std::map<std::string, Shard> shards;
  try {
    for (const auto& [tensor_name, location] : read_shard_index(*file))
      shards[location].tensor_names.push_back(tensor_name);
    if (shards.empty()) fail("this index lists no tensor; save the checkpoint again");
    for (auto& [location, shard] : shards) shard.path = resolve_external_data_path(index_path, location);
  } catch (const Error& error) {
    fail("{}: {}", index_path.string(), error.what());
  }
  return shards;
}

}  // namespace

std::optional<fs::path> find_shard_index(const fs::path& path) {
  if (!is_directory_path(path)) return is_shard_index_name(path) ? std::optional(path) : std::nullopt;
  std::vector<std::string> index_names;
  for (const fs::path& entry : list_directory(path)) {
    const bool is_checkpoint_index =
        is_safetensors_index_name(entry) || entry.filename().native().find(".bin.") != std::string::npos;
    if (is_shard_index_name(entry) && is_checkpoint_index) index_names.push_back(entry.filename());
  }
  // A repository often has the same weights in both formats, and safetensors is the one that its libraries load.
  if (std::ranges::any_of(index_names, is_safetensors_index_name))
    std::erase_if(index_names, std::not_fn(is_safetensors_index_name));
  if (index_names.size() > 1) {
    fail("{}: this directory contains {} sharded checkpoints; pass one of {}", path.string(), index_names.size(),
         fmt::join(index_names, ", "));
  }
  return index_names.empty() ? std::nullopt : std::optional(path / index_names.front());
}

std::vector<fs::path> list_shards(const fs::path& index_path) {
  std::vector<fs::path> shard_paths;
  for (const auto& [location, shard] : resolve_shards(index_path)) shard_paths.push_back(shard.path);
  return shard_paths;
}

StoredSample load_shards(const fs::path& index_path, const ShardLoader& load_shard) {
  StoredSample tensors;
  std::map<std::string, std::string> locations_by_name;
  for (const auto& [location, shard] : resolve_shards(index_path)) {
    for (StoredTensor& stored_tensor : load_shard(shard.path)) {
      const auto [entry, is_new] = locations_by_name.emplace(stored_tensor.name, location);
      if (!is_new) {
        fail("{}: \"{}\" is in both {} and {}; save the checkpoint again", index_path.string(), entry->first,
             entry->second, location);
      }
      tensors.push_back(std::move(stored_tensor));
    }
    for (const std::string& name : shard.tensor_names) {
      if (locations_by_name.contains(name)) continue;
      fail("{}: the shard {} does not contain \"{}\"; copy or download the checkpoint again", index_path.string(),
           location, name);
    }
  }
  return tensors;
}

void require_complete_shard_series(std::span<const fs::path> files) {
  constexpr std::string_view kSeparator = "-of-";
  constexpr size_t kDigitCount = 5;
  std::map<std::string, int> file_counts;  // by the file name without its shard number
  std::map<std::string, int> expected_counts;
  for (const fs::path& file : files) {
    std::string name = file.filename();
    const size_t separator_offset = name.rfind(kSeparator);
    int shard_count = 0;
    if (separator_offset == std::string::npos || separator_offset < kDigitCount ||
        !absl::SimpleAtoi(name.substr(separator_offset + kSeparator.size(), kDigitCount), &shard_count))
      continue;
    const std::string series = file.parent_path() / name.replace(separator_offset - kDigitCount, kDigitCount, "*");
    ++file_counts[series];
    expected_counts[series] = shard_count;
  }
  for (const auto& [series, file_count] : file_counts) {
    if (file_count >= expected_counts[series]) continue;
    fail("{}: {} of {} shards are missing; copy or download the checkpoint again", series,
         expected_counts[series] - file_count, expected_counts[series]);
  }
}

}  // namespace tensorblame

#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/temporary_directory.h"

// Outputs that are written atomically, even on a full disk or an interrupt. Construct these objects before long
// computations, because the constructors reject an unwritable path.
namespace tensorblame {

using Paths = std::vector<std::filesystem::path>;

class OutputFile {
 public:
  // Throws if `path` is one of `inputs`.
  explicit OutputFile(const std::filesystem::path& path, const Paths& inputs = {});

  // Write to this path, then call `commit`.
  std::filesystem::path get_staging_path() const { return staging_directory_->path() / target_.filename(); }
  void commit() const;
  // Writes `contents` to the staging path and commits it.
  void write(std::string_view contents) const;

 private:
  std::filesystem::path target_;
  std::optional<TemporaryDirectory> staging_directory_;  // in the target's directory, so that the rename is atomic
};

// Creates the directories PREFIX1, PREFIX2 and so on in one parent directory.
class NumberedDirectories {
 public:
  // Throws if `parent` already has an entry that starts with `prefix`.
  NumberedDirectories(std::filesystem::path parent, std::string_view prefix);

  // Calls `populate` on an empty staging directory, renames that directory, and returns its final path.
  std::filesystem::path add_directory(size_t number,
                                      const std::function<void(const std::filesystem::path&)>& populate) const;

 private:
  std::filesystem::path parent_;
  std::string prefix_;
  std::optional<TemporaryDirectory> staging_directory_;
};

}  // namespace tensorblame

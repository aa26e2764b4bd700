#include "io/link_target.h"

#include <algorithm>

#include "io/input_file.h"
#include "support/fail.h"

namespace tensorblame {

namespace fs = std::filesystem;

namespace {

// Returns REPOSITORY/blobs if `directory` is below REPOSITORY/snapshots, and otherwise an empty path. A downloaded
// archive can contain a link called "blobs", so only a real directory counts.
fs::path find_blob_directory(const fs::path& directory) {
  for (fs::path ancestor = fs::canonical(directory).parent_path(); ancestor.has_relative_path();
       ancestor = ancestor.parent_path()) {
    if (ancestor.filename() != "snapshots") continue;
    fs::path blobs = ancestor.parent_path() / "blobs";
    if (is_directory_path(blobs) && !fs::is_symlink(blobs)) return blobs;
  }
  return {};
}

}  // namespace

fs::path strip_directory_prefix(const fs::path& file, const fs::path& directory) {
  auto [directory_it, file_it] = std::mismatch(directory.begin(), directory.end(), file.begin(), file.end());
  fs::path remainder;
  for (; directory_it == directory.end() && file_it != file.end(); ++file_it) remainder /= *file_it;
  return remainder;
}

bool is_permitted_target(const fs::path& target, const fs::path& model_directory) {
  const fs::path directory = fs::canonical(model_directory);
  if (!strip_directory_prefix(target, directory).empty()) return true;
  // In a Hugging Face cache, the entries of CACHE/REPOSITORY/blobs may link to a store that all repositories share.
  // `shared_store` is not canonicalised, so that it cannot itself be a link to another directory.
  const fs::path shared_store = directory.parent_path().parent_path() / "blobs";
  return directory.filename() == "blobs" && path_exists(shared_store / ".huggingface-shared-blobs") &&
         !strip_directory_prefix(target, shared_store).empty();
}

void validate_directory_member(const fs::path& file, const fs::path& directory) {
  std::error_code error;
  const fs::path target = fs::canonical(file, error);
  if (error || is_permitted_target(target, directory)) return;
  const fs::path blobs = find_blob_directory(directory);
  if (blobs.empty() || !is_permitted_target(target, blobs))
    fail("{}: this file links outside the model's directory; copy the file there instead", file.string());
}

}  // namespace tensorblame

#include "support/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "support/fail.h"
#include "support/file_writer.h"

namespace tensorblame {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path, const Paths& inputs) {
  const auto throw_write_error = [&](std::string_view reason) { fail("cannot write {}: {}", path.string(), reason); };
  try {
    if (fs::exists(path)) {
      if (!fs::is_regular_file(path)) throw_write_error("it is not a regular file");
      for (const fs::path& input : inputs) {
        if (fs::exists(input) && fs::equivalent(path, input))
          throw_write_error("it is one of the inputs; choose another name");
      }
      if (access(path.c_str(), W_OK) != 0) throw_write_error(std::strerror(errno));
    }
    target_ = fs::weakly_canonical(fs::absolute(path));  // writes through a symbolic link
    if (!target_.has_filename()) throw_write_error("it names a directory");
    staging_directory_.emplace(target_.parent_path() / kStagingPrefix);
  } catch (const std::system_error& error) {
    throw_write_error(error.code().message());
  }
}

void OutputFile::commit() const {
  std::error_code error;
  if (const fs::file_status old_status = fs::status(target_, error); fs::exists(old_status)) {
    fs::permissions(get_staging_path(), old_status.permissions(), error);
  }
  fs::rename(get_staging_path(), target_, error);
  if (error) fail("cannot write {}: {}", target_.string(), error.message());
}

void OutputFile::write(std::string_view contents) const {
  write_file(get_staging_path(), contents);
  commit();
}

NumberedDirectories::NumberedDirectories(fs::path parent, std::string_view prefix)
    : parent_(std::move(parent)), prefix_(prefix) {
  try {
    fs::create_directories(parent_);
    for (const fs::path& entry : fs::directory_iterator(parent_)) {
      if (!entry.filename().native().starts_with(prefix_)) continue;
      fail("{} already exists; remove it, or pass another directory to --repro", entry.string());
    }
    staging_directory_.emplace(fs::absolute(parent_) / kStagingPrefix);
  } catch (const std::system_error& error) {
    fail("cannot write in {}: {}", parent_.string(), error.code().message());
  }
}

fs::path NumberedDirectories::add_directory(size_t number, const std::function<void(const fs::path&)>& populate) const {
  const std::string name = prefix_ + std::to_string(number);
  try {
    fs::create_directory(staging_directory_->path() / name);
    populate(staging_directory_->path() / name);
    fs::rename(staging_directory_->path() / name, parent_ / name);  // never replaces a file or a non-empty directory
  } catch (const fs::filesystem_error& error) {
    fail("cannot write {}: {}", (parent_ / name).string(), error.code().message());
  }
  return parent_ / name;
}

}  // namespace tensorblame

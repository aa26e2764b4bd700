#include "driver/new_directory.h"

#include <system_error>

#include "io/input_file.h"
#include "support/fail.h"
#include "support/file_writer.h"
#include "support/temporary_directory.h"

namespace tensorblame::driver {

void write_new_directory(const std::filesystem::path& path,
                         const std::function<void(const std::filesystem::path&)>& populate) {
  if (path_exists(path)) fail("{} already exists; remove it, or pass another directory", path.string());
  try {
    const std::filesystem::path parent = std::filesystem::absolute(path).parent_path();
    std::filesystem::create_directories(parent);
    const TemporaryDirectory staging_directory(parent / kStagingPrefix);
    const std::filesystem::path staging_path = staging_directory.path() / "recording";
    std::filesystem::create_directory(staging_path);
    populate(staging_path);
    std::filesystem::rename(staging_path, path);
  } catch (const std::system_error& error) {
    fail("cannot write {}: {}", path.string(), error.code().message());
  }
}

}  // namespace tensorblame::driver

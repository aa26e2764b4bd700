#include "io/external_data_path.h"

#include <algorithm>
#include <vector>

#include "io/link_target.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

// Returns the directory of `model` and, if it is a symbolic link, that of each link target in turn.
std::vector<fs::path> list_model_directories(const fs::path& model) {
  constexpr size_t kMaxLinkCount = 40;  // the limit of Linux
  fs::path file = fs::absolute(model);
  std::vector<fs::path> directories = {file.parent_path()};
  while (directories.size() <= kMaxLinkCount && fs::is_symlink(file)) {
    file = file.parent_path() / fs::read_symlink(file);
    directories.push_back(file.parent_path());
  }
  return directories;
}

// Returns the `location` for which `resolve_external_data_path` returned `data_file`.
fs::path get_external_data_location(const fs::path& model, const fs::path& data_file) {
  fs::path location = data_file;
  for (const fs::path& directory : list_model_directories(model)) {
    const fs::path remainder = strip_directory_prefix(data_file, directory);
    if (!remainder.empty() && remainder.native().size() < location.native().size()) location = remainder;
  }
  return location;
}

}  // namespace

fs::path resolve_external_data_path(const fs::path& model, std::string_view location) {
  const fs::path relative(location);
  if (relative.empty() || relative.is_absolute() || location.find('\0') != std::string_view::npos ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail("its data file \"{}\" is not inside the model's directory; save the data in that directory", location);
  }
  const std::vector<fs::path> directories = list_model_directories(model);
  for (const fs::path& directory : directories) {
    std::error_code error;
    const fs::path target = fs::canonical(directory / relative, error);
    if (error) continue;
    if (std::ranges::any_of(directories, [&](const fs::path& root) { return is_permitted_target(target, root); }))
      return directory / relative;
    fail("its data file \"{}\" links outside the model's directory; copy the file there instead", location);
  }
  fail("its data file {} is missing; copy or download it along with the model",
       (model.parent_path() / relative).string());
}

bool has_linked_external_data(const fs::path& model, std::span<const std::string> data_files) {
  return std::ranges::any_of(data_files, [&](const fs::path& data_file) {
    const fs::path unlinked_path =
        fs::canonical(fs::absolute(model).parent_path()) / get_external_data_location(model, data_file);
    return fs::is_symlink(model) || fs::hard_link_count(data_file) > 1 ||
           fs::canonical(data_file) != unlinked_path.lexically_normal();
  });
}

fs::path copy_model_files(const fs::path& model, std::span<const std::string> data_files,
                          const fs::path& output_directory) {
  const auto copy_to = [&](const fs::path& file, const fs::path& location) {
    fs::path destination = output_directory / location;
    fs::create_directories(destination.parent_path());
    fs::copy_file(file, destination, fs::copy_options::skip_existing);
    return destination;
  };
  for (const std::string& data_file : data_files) {
    const fs::path location = get_external_data_location(model, data_file);
    // A link may have changed since the model was read.
    copy_to(resolve_external_data_path(model, location.native()), location);
  }
  return copy_to(model, model.filename());
}

}  // namespace tensorblame

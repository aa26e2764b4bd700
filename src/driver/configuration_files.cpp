#include "driver/configuration_files.h"

#include <algorithm>
#include <string_view>

#include "io/input_file.h"
#include "io/link_target.h"

namespace tensorblame::driver {
namespace {

bool has_configuration_extension(const std::filesystem::path& path) {
  constexpr std::string_view kExtensions[] = {".json", ".jinja", ".txt",      ".model",     ".codes",
                                              ".spm",  ".py",    ".tiktoken", ".tokenizer", ".vocab"};
  return std::ranges::count(kExtensions, std::string_view(path.extension().native())) > 0;
}

// Matches "tokenizer.model.v3", and the subdirectories of a processor's components and of additional chat templates.
bool has_component_name(const std::filesystem::path& path) {
  constexpr std::string_view kNameParts[] = {"tokenizer", "processor", "feature_extractor", "chat_templates"};
  const std::string name = path.filename();
  return std::ranges::any_of(kNameParts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

}  // namespace

void validate_configuration_links(const std::filesystem::path& directory) {
  for (const std::filesystem::path& entry : list_directory(directory)) {
    if (!has_configuration_extension(entry) && !has_component_name(entry)) continue;
    validate_directory_member(entry, directory);
    if (!is_directory_path(entry)) continue;
    for (const std::filesystem::path& file : list_directory(entry)) validate_directory_member(file, directory);
  }
}

}  // namespace tensorblame::driver

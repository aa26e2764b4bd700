#pragma once

#include <filesystem>

namespace tensorblame::driver {

// Throws Error if a file of `directory` that transformers may read as a configuration, a tokenizer, a processor or code
// links outside it.
void validate_configuration_links(const std::filesystem::path& directory);

}  // namespace tensorblame::driver

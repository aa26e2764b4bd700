#include "support/digest.h"

#define XXH_INLINE_ALL
#include <fmt/core.h>
#include <xxhash.h>

#include <array>
#include <fstream>
#include <set>

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

std::string to_hex(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

std::string hash_file_contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (std::array<char, 1 << 16> block; file;) {
    file.read(block.data(), block.size());
    XXH3_128bits_update(&state, block.data(), static_cast<size_t>(file.gcount()));
  }
  return file.eof() ? to_hex(XXH3_128bits_digest(&state)) : "";
}

}  // namespace

std::string compute_text_digest(std::string_view text) { return to_hex(XXH3_128bits(text.data(), text.size())); }

std::string compute_file_digest(const fs::path& path) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) return hash_file_contents(path);
  std::set<fs::path> files;
  for (fs::recursive_directory_iterator entry(path, error); !error && entry != end(entry); entry.increment(error)) {
    if (std::error_code ignored; entry->is_regular_file(ignored)) files.insert(entry->path());
  }
  std::string listing;
  for (const fs::path& file : files)
    listing += file.lexically_relative(path).string() + '\0' + hash_file_contents(file);
  return error ? "" : compute_text_digest(listing);
}

}  // namespace tensorblame

#include "io/input_file.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>

#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame {
namespace {

std::shared_ptr<Buffer> read_to_end(std::streambuf* stream) {
  const auto bytes =
      std::make_shared<const std::string>(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
  return Buffer::borrow(std::as_bytes(std::span(*bytes)), bytes);
}

}  // namespace

bool path_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool is_directory_path(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory) {
  using Path = std::filesystem::path;
  std::error_code error;
  std::vector<Path> entries(std::filesystem::directory_iterator(directory, error), {});
  if (error) fail("{}: cannot open: {}", directory.string(), error.message());
  std::erase_if(entries, [](const Path& entry) { return entry.filename().native().starts_with("._"); });
  std::ranges::sort(entries, {}, [](const Path& entry) { return std::pair(entry.native().size(), entry.native()); });
  return entries;
}

std::shared_ptr<Buffer> map_input_file(const std::filesystem::path& path) {
  constexpr size_t kMaxLfsPointerBytes = 1024;  // checked first, so that no page of a weight file is read
  std::shared_ptr<Buffer> file = Buffer::map_file(path);
  if (file->size() <= kMaxLfsPointerBytes && as_string_view(*file).starts_with("version https://git-lfs")) {
    fail("{}: this is a Git LFS pointer, not the file itself; run `git lfs pull`", path.string());
  }
  return file;
}

TextFile open_text_file(const std::string& source) {
  TextFile file{source == "-" ? "standard input" : source};
  if (std::error_code ignored; source == "-") {
    file.bytes = read_to_end(std::cin.rdbuf());
  } else if (std::filesystem::is_fifo(source, ignored)) {
    file.bytes = read_to_end(std::ifstream(source, std::ios::binary).rdbuf());
  } else {
    file.bytes = map_input_file(source);
  }
  try {
    file.text = as_utf8(as_string_view(*file.bytes));
  } catch (const Error& error) {
    fail("{}: {}", file.name, error.what());
  }
  return file;
}

}  // namespace tensorblame

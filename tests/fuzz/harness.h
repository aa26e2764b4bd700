#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <string_view>

#include "driver/format_registry.h"
#include "tensor/tensor.h"

// Shared fuzzer support. The first byte of an input selects a parser, and the remaining bytes are the file to parse.
namespace tensorblame::fuzz {

enum class Syntax : uint8_t { bytes, text, protobuf };

struct Parser {
  Syntax syntax;
  // May throw Error. Any other exception is a bug, because its message would not name the file.
  std::function<void(std::string_view)> parse;
};

// Returns the parsers by selector byte. Each fuzzer defines this function, and seeds.py uses the same selectors.
std::map<char, Parser> get_parsers();

// The text and message mutators change one value or field and keep the rest well formed, unlike most byte mutations.
std::string mutate_text(std::string text, std::minstd_rand& random);
std::string mutate_message(std::string_view message, std::minstd_rand& random);
std::string mutate_bytes(std::string bytes, size_t max_size);

// Copies `bytes` to the heap, where AddressSanitizer detects out-of-bounds reads.
std::shared_ptr<Buffer> copy_to_buffer(std::string_view bytes);
const std::filesystem::path& get_scratch_directory();
// Creates or replaces the file `name` in the scratch directory, and returns its path.
std::filesystem::path write_scratch_file(const std::filesystem::path& name, std::string_view bytes);
// Returns a ZIP archive of `members` with valid checksums, which random mutation would not produce.
std::string create_zip_archive(const std::map<std::string, std::string>& members, bool use_deflate = false);

// Reads the first and last elements of `tensor`.
void read_boundary_elements(const Tensor& tensor);
// Performs the steps that a command applies to `model` before executing it.
void analyse_model(const Graph& model);

}  // namespace tensorblame::fuzz

#pragma once

#include <exception>
#include <initializer_list>
#include <string_view>
#include <vector>

// Utilities for text parsers. Error messages omit the file name, which the caller adds.
namespace tensorblame {

// The JSON library copies and compares recursively. A PyTorch archive uses 7 levels for each of up to 32 nested graphs.
inline constexpr int kMaxJsonDepth = 256;

// Empty parts are retained.
std::vector<std::string_view> split(std::string_view text, char separator);
bool is_name_in(std::string_view name, std::initializer_list<std::string_view> names);

bool is_utf16(std::string_view text);
// Returns `text` without its byte-order mark. Throws for UTF-16, which PowerShell's `>` writes.
std::string_view as_utf8(std::string_view text);

// Returns `text`. Throws if its nesting depth exceeds `kMaxJsonDepth`.
std::string_view validate_json_depth(std::string_view text);
// Returns the JSON library's message without its error id and last-read text, which can be an entire tensor.
std::string_view get_json_error_message(const std::exception& error);

}  // namespace tensorblame

#include "support/plain_text.h"

#include <algorithm>

#include "support/fail.h"

namespace tensorblame {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(separator, start);
    parts.push_back(text.substr(start, end - start));
  }
  return parts;
}

bool is_name_in(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_utf16(std::string_view text) { return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"); }

std::string_view as_utf8(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (is_utf16(text)) fail("this file is in UTF-16; save it as UTF-8");
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::string_view validate_json_depth(std::string_view text) {
  const char* const bytes = text.data();
  const size_t size = text.size();
  int64_t depth = 0;
  for (size_t position = 0; position < size; ++position) {
    const char byte = bytes[position];
    if (byte == '"') {
      for (++position; position < size && bytes[position] != '"'; ++position)
        position += bytes[position] == '\\' ? 1 : 0;
    } else if (byte == '/') {  // a comment
      position = text.substr(position).starts_with("/*") ? std::min(text.find("*/", position + 2), size) + 1
                                                         : std::min(text.find_first_of({"\n\r\0", 3}, position), size);
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > kMaxJsonDepth) {
      fail("its JSON is nested deeper than the limit of {}", kMaxJsonDepth);
    }
  }
  return text;
}

std::string_view get_json_error_message(const std::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find(' ') + 1);
  return reason.substr(0, reason.find("; last read"));
}

}  // namespace tensorblame

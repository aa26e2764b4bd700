#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "harness.h"
#include "io/protobuf_wire.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

namespace tensorblame::fuzz {
namespace {

using Random = std::minstd_rand;

constexpr int64_t kIntegers[] = {0,     1,         2,         3,         7,         33,        -1,        -2,       255,
                                 65536, INT32_MAX, INT32_MIN, 1LL << 32, 1LL << 36, 1LL << 62, INT64_MAX, INT64_MIN};
constexpr std::string_view kValues[] = {"",        "null",    "None", "true", "[]",    "{}",     "()",   "\"\"",
                                        "\"nan\"", "\"inf\"", "?",    "0.5",  "1e300", "-1e300", "[[0]]"};

const auto& choose_random(const auto& items, Random& random) { return items[random() % std::size(items)]; }

struct TextRange {
  size_t start;
  size_t size;
};

// Returns a random list item or key value, which ends at the next top-level comma, semicolon or closing bracket.
TextRange choose_item_range(std::string_view text, Random& random) {
  const size_t start = text.find_first_of(":=,;[({\n", random() % (text.size() + 1)) + 1;
  size_t end = start;
  for (int depth = 0; end < text.size(); ++end) {
    const char byte = text[end];
    if (byte == '[' || byte == '(' || byte == '{') ++depth;
    if (byte == ']' || byte == ')' || byte == '}') --depth;
    if (depth < 0 || (depth == 0 && (byte == ',' || byte == ';'))) break;
  }
  return {start, end - start};
}

TextRange choose_number_range(std::string_view text, Random& random) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t digit = std::min(text.find_first_of(kDigits, random() % (text.size() + 1)), text.size());
  const size_t start = text.substr(0, digit).find_last_not_of("0123456789-.") + 1;
  return {start, text.substr(start).find_first_not_of("0123456789-.e")};
}

std::string mutate_field(std::string_view encoded_field, Random& random) {
  FieldReader field(encoded_field);
  field.next();
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  if ((encoded_field.front() & 7) == static_cast<int>(protozero::pbf_wire_type::length_delimited)) {
    writer.add_bytes(field.tag(), mutate_message(field.get_bytes(), random));
  } else {
    writer.add_int64(field.tag(),
                     random() % 2 == 0 ? choose_random(kIntegers, random) : static_cast<int64_t>(random() % 48));
  }
  return bytes;
}

}  // namespace

std::string mutate_bytes(std::string bytes, size_t max_size) {
  const size_t size = std::min(bytes.size(), max_size);
  bytes.resize(max_size);
  bytes.resize(LLVMFuzzerMutate(bytes.data(), size, max_size));
  return bytes;
}

std::string mutate_text(std::string text, Random& random) {
  const TextRange item = choose_item_range(text, random);
  const TextRange other = choose_item_range(text, random);
  const TextRange number = choose_number_range(text, random);
  switch (random() % 6) {
    case 0:
      return text.replace(item.start, item.size, choose_random(kValues, random));
    case 1:
      return text.replace(item.start, item.size, text.substr(other.start, other.size));
    case 2:
      return text.insert(item.start, text.substr(item.start, item.size + 1));
    case 3:
      return text.erase(item.start, item.size + 1);
    default:
      return text.replace(number.start, number.size, std::to_string(choose_random(kIntegers, random)));
  }
}

std::string mutate_message(std::string_view message, Random& random) {
  constexpr size_t kMaxGrowthBytes = 16;
  std::vector<std::string_view> fields;
  try {
    for (FieldReader field(message); field.next();) fields.push_back(field.raw_field());
  } catch (const ProtobufParseError&) {
    fields.clear();  // the bytes are a string or packed elements, not a message
  }
  if (fields.empty()) return mutate_bytes(std::string(message), message.size() + kMaxGrowthBytes);
  // Choose the longer of two random fields, because one field contains most of a model.
  const std::string_view field = std::max(choose_random(fields, random), choose_random(fields, random),
                                          [](auto lhs, auto rhs) { return lhs.size() < rhs.size(); });
  const auto replace_field = [&](std::string_view replacement) {
    return std::string(message).replace(field.data() - message.data(), field.size(), replacement);
  };
  switch (random() % 16) {
    case 0:
      return replace_field("");
    case 1:
      return replace_field(std::string(field).append(choose_random(fields, random)));
    case 2:  // change the field number
      return replace_field(static_cast<char>((random() % 15 + 1) << 3 | (field.front() & 0x87)) +
                           std::string(field.substr(1)));
    default:
      return replace_field(mutate_field(field, random));
  }
}

}  // namespace tensorblame::fuzz

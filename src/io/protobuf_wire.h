#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorblame {

// Thrown for a malformed protobuf message. The caller that has the file path converts this exception to an Error.
struct ProtobufParseError {
  const char* position;
  std::string_view reason;
};

// Iterates over the fields of one protobuf message, and checks the wire type of each field that is read.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : remaining_(message) {}

  bool next();
  uint32_t tag() const { return tag_; }
  std::string_view raw_field() const { return {field_start_, remaining_.data()}; }  // includes the key and length

  std::string_view get_bytes() const;
  int64_t get_integer() const;
  // Repeated fields may be packed or unpacked.
  void append_integers(std::vector<int64_t>& values) const;
  std::string_view get_fixed_width_bytes(size_t width) const;  // the little-endian bytes of a float or double field

 private:
  enum class WireType : uint8_t { varint, fixed, delimited };

  void check_wire_type(bool condition) const;

  std::string_view remaining_;
  const char* field_start_ = nullptr;
  uint32_t tag_ = 0;
  WireType wire_type_ = WireType::varint;
  std::string_view payload_;
  int64_t integer_ = 0;
};

// Returns the payload of the first field `tag` of `message`, which must be length-delimited.
std::optional<std::string_view> find_bytes_field(std::string_view message, uint32_t tag);

// Returns the key and the value of an entry of a map from strings to strings.
std::pair<std::string_view, std::string_view> parse_string_map_entry(std::string_view message);

}  // namespace tensorblame

#include "io/protobuf_wire.h"

#include <protozero/pbf_reader.hpp>

namespace tensorblame {

bool FieldReader::next() {
  field_start_ = remaining_.data();
  protozero::pbf_reader reader(remaining_.data(), remaining_.size());
  try {
    if (!reader.next()) return false;
    tag_ = reader.tag();
    if (reader.has_wire_type(protozero::pbf_wire_type::varint)) {
      wire_type_ = WireType::varint;
      integer_ = reader.get_int64();
    } else if (reader.has_wire_type(protozero::pbf_wire_type::length_delimited)) {
      wire_type_ = WireType::delimited;
      const protozero::data_view view = reader.get_view();
      payload_ = {view.data(), view.size()};
    } else {
      wire_type_ = WireType::fixed;
      const char* first = reader.data().data();
      reader.skip();
      payload_ = {first, reader.data().data()};
    }
  } catch (const protozero::end_of_buffer_exception&) {
    throw ProtobufParseError{field_start_, "a field runs past the end"};
  } catch (const protozero::exception&) {
    throw ProtobufParseError{field_start_, "no protobuf field starts here"};
  }
  remaining_.remove_prefix(remaining_.size() - reader.length());
  return true;
}

void FieldReader::check_wire_type(bool condition) const {
  if (!condition) throw ProtobufParseError{field_start_, "a field has the wrong type"};
}

std::string_view FieldReader::get_bytes() const {
  check_wire_type(wire_type_ == WireType::delimited);
  return payload_;
}

int64_t FieldReader::get_integer() const {
  check_wire_type(wire_type_ == WireType::varint);
  return integer_;
}

void FieldReader::append_integers(std::vector<int64_t>& values) const {
  if (wire_type_ != WireType::delimited) return values.push_back(get_integer());
  const char* const end = payload_.data() + payload_.size();
  try {
    for (const char* cursor = payload_.data(); cursor != end;) {
      values.push_back(static_cast<int64_t>(protozero::decode_varint(&cursor, end)));
    }
  } catch (const protozero::exception&) {
    throw ProtobufParseError{field_start_, "a packed integer list is truncated"};
  }
}

std::string_view FieldReader::get_fixed_width_bytes(size_t width) const {
  check_wire_type(wire_type_ == WireType::delimited ? payload_.size() % width == 0
                                                    : wire_type_ == WireType::fixed && payload_.size() == width);
  return payload_;
}

std::optional<std::string_view> find_bytes_field(std::string_view message, uint32_t tag) {
  for (FieldReader field(message); field.next();) {
    if (field.tag() == tag) return field.get_bytes();
  }
  return std::nullopt;
}

std::pair<std::string_view, std::string_view> parse_string_map_entry(std::string_view message) {
  return {find_bytes_field(message, 1).value_or(""), find_bytes_field(message, 2).value_or("")};
}

}  // namespace tensorblame

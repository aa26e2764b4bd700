#include "formats/onnx/edit/message.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "io/protobuf_wire.h"

namespace tensorblame::onnx {
namespace {

FieldReader parse_encoded_field(std::string_view encoded) {
  FieldReader field(encoded);
  field.next();
  return field;
}

}  // namespace

Message::Message(std::string_view bytes) : original_bytes_(bytes) {
  for (FieldReader field(bytes); field.next();) fields_.push_back({field.tag(), field.raw_field()});
}

std::string Message::Field::encode_header(size_t payload_size) const {
  if (child && !encoded.empty() && payload_size == child->original_bytes().size()) {
    return std::string(encoded.substr(0, encoded.size() - payload_size));
  }
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, uint64_t{tag} << 3 | 2);
  protozero::add_varint_to_buffer(&bytes, payload_size);
  return bytes;
}

template <class Encode>
Message::Field Message::encode_field(uint32_t tag, const Encode& encode) {
  Field field{.tag = tag, .owned_bytes = std::make_unique<std::string>()};
  protozero::pbf_writer writer(*field.owned_bytes);
  encode(writer);
  field.encoded = *field.owned_bytes;
  return field;
}

Message& Message::get_or_parse_child(Field& field) {
  if (!field.child) field.child = std::make_unique<Message>(parse_encoded_field(field.encoded).get_bytes());
  return *field.child;
}

const Message::Field* Message::find_last_field(uint32_t tag) const {
  const auto field_it =
      std::find_if(fields_.rbegin(), fields_.rend(), [&](const Field& existing) { return existing.tag == tag; });
  return field_it == fields_.rend() ? nullptr : &*field_it;
}

bool Message::has_field(uint32_t tag) const { return find_last_field(tag) != nullptr; }

std::string Message::get_string(uint32_t tag) const {
  const Field* field = find_last_field(tag);
  return field == nullptr ? std::string() : std::string(parse_encoded_field(field->encoded).get_bytes());
}

std::vector<std::string> Message::get_strings(uint32_t tag) const {
  std::vector<std::string> values;
  for (const Field& field : fields_) {
    if (field.tag == tag) values.emplace_back(parse_encoded_field(field.encoded).get_bytes());
  }
  return values;
}

std::optional<int64_t> Message::get_integer(uint32_t tag) const {
  const Field* field = find_last_field(tag);
  return field == nullptr ? std::nullopt : std::optional(parse_encoded_field(field->encoded).get_integer());
}

Message* Message::find_child(uint32_t tag) {
  const Field* field = find_last_field(tag);
  return field == nullptr ? nullptr : &get_or_parse_child(fields_[field - fields_.data()]);
}

std::vector<Message*> Message::get_children(uint32_t tag) {
  std::vector<Message*> child_messages;
  for (Field& field : fields_) {
    if (field.tag == tag) child_messages.push_back(&get_or_parse_child(field));
  }
  return child_messages;
}

Message::Stream Message::get_stream(uint32_t tag) const {
  const Field* field = find_last_field(tag);
  if (field == nullptr) return {};
  if (field->stream) return *field->stream;
  const std::string_view bytes = parse_encoded_field(field->encoded).get_bytes();
  if (field->owned_bytes) return {bytes.size(), [copy = std::string(bytes)](FileWriter& file) { file.write(copy); }};
  return {bytes.size(), [bytes](FileWriter& file) { file.write(bytes); }};
}

bool Message::is_streamed(uint32_t tag) const { return has_field(tag) && find_last_field(tag)->stream; }

Message::Field& Message::insert_field(Field field) {
  const auto last_lower_field =
      std::find_if(fields_.rbegin(), fields_.rend(), [&](const Field& existing) { return existing.tag <= field.tag; });
  const Field* last_same_tag = find_last_field(field.tag);
  const auto position =
      last_same_tag == nullptr ? last_lower_field.base() : fields_.begin() + (last_same_tag - fields_.data()) + 1;
  return *fields_.insert(position, std::move(field));
}

void Message::replace_fields(uint32_t tag, std::vector<Field> fields) {
  if (!has_field(tag)) insert_field({tag});
  const auto position = std::ranges::find(fields_, tag, &Field::tag) - fields_.begin();
  erase_field(tag);
  fields_.insert(fields_.begin() + position, std::make_move_iterator(fields.begin()),
                 std::make_move_iterator(fields.end()));
}

void Message::set_field(uint32_t tag, std::string_view text) { set_field(tag, std::vector{std::string(text)}); }

void Message::set_field(uint32_t tag, const std::vector<std::string>& texts) {
  if (texts == this->get_strings(tag)) return;
  std::vector<Field> fields;
  fields.reserve(texts.size());
  for (const std::string& text : texts) {
    fields.push_back(encode_field(tag, [&](protozero::pbf_writer& writer) { writer.add_string(tag, text); }));
  }
  replace_fields(tag, std::move(fields));
}

void Message::set_field(uint32_t tag, int64_t integer) {
  if (integer == this->get_integer(tag)) return;
  std::vector<Field> fields;
  fields.push_back(encode_field(tag, [&](protozero::pbf_writer& writer) { writer.add_int64(tag, integer); }));
  replace_fields(tag, std::move(fields));
}

void Message::set_field(uint32_t tag, Stream stream) {
  std::vector<Field> fields;
  fields.push_back({.tag = tag, .stream = std::make_unique<Stream>(std::move(stream))});
  replace_fields(tag, std::move(fields));
}

void Message::erase_field(uint32_t tag) {
  std::erase_if(fields_, [&](const Field& field) { return field.tag == tag; });
}

void Message::reorder_children(uint32_t tag, const std::vector<Message*>& order) {
  if (order == get_children(tag)) return;
  absl::flat_hash_map<const Message*, Field*> fields_by_child;
  for (Field& field : fields_) {
    if (field.tag == tag) fields_by_child[field.child.get()] = &field;
  }
  std::vector<Field> fields;
  fields.reserve(order.size());
  for (const Message* child_message : order) fields.push_back(std::move(*fields_by_child.at(child_message)));
  replace_fields(tag, std::move(fields));
}

Message& Message::add_child(uint32_t tag, std::string_view borrowed_bytes) {
  return *insert_field({.tag = tag, .child = std::make_unique<Message>(borrowed_bytes)}).child;
}

void Message::append_field(uint32_t tag, int64_t integer) {
  insert_field(encode_field(tag, [&](protozero::pbf_writer& writer) { writer.add_int64(tag, integer); }));
}

void Message::append_field(uint32_t tag, float value) {
  insert_field(encode_field(tag, [&](protozero::pbf_writer& writer) { writer.add_float(tag, value); }));
}

size_t Message::compute_byte_size() const {
  size_t byte_size = 0;
  for (const Field& field : fields_) {
    if (!field.child && !field.stream) {
      byte_size += field.encoded.size();
      continue;
    }
    const size_t payload_size = field.get_payload_size();
    byte_size += field.encode_header(payload_size).size() + payload_size;
  }
  return byte_size;
}

std::string Message::serialise_scalar_fields() const {
  std::string serialised_bytes;
  for (const Field& field : fields_) serialised_bytes += field.encoded;
  return serialised_bytes;
}

void Message::write(FileWriter& file) const {
  for (const Field& field : fields_) {
    if (!field.child && !field.stream) {
      file.write(field.encoded);
      continue;
    }
    file.write(field.encode_header(field.get_payload_size()));
    field.child ? field.child->write(file) : field.stream->write(file);
  }
}

}  // namespace tensorblame::onnx

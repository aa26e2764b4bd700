#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/file_writer.h"

namespace tensorblame::onnx {

// A mutable protobuf message. Unmodified fields, including unknown fields, are written byte for byte in their original
// order. Reading a malformed field throws a protobuf parse error.
class Message {
 public:
  // Bytes that are generated lazily while the message is written.
  struct Stream {
    size_t size = 0;
    std::function<void(FileWriter&)> write;
  };

  Message() = default;
  // `bytes` must outlive the message.
  explicit Message(std::string_view bytes);

  std::string_view original_bytes() const { return original_bytes_; }

  // For a repeated field, the singular getters return the last occurrence, as protobuf does.
  bool has_field(uint32_t tag) const;
  std::string get_string(uint32_t tag) const;
  std::vector<std::string> get_strings(uint32_t tag) const;
  std::optional<int64_t> get_integer(uint32_t tag) const;
  // The returned pointers are valid until their field is removed.
  Message* find_child(uint32_t tag);
  std::vector<Message*> get_children(uint32_t tag);
  // Returns the payload of a bytes field. The stream remains valid after the field is removed.
  Stream get_stream(uint32_t tag) const;
  bool is_streamed(uint32_t tag) const;

  // These overloads replace every field with `tag`.
  void set_field(uint32_t tag, std::string_view text);
  void set_field(uint32_t tag, int64_t integer);
  void set_field(uint32_t tag, const std::vector<std::string>& texts);
  void set_field(uint32_t tag, Stream stream);
  void erase_field(uint32_t tag);
  // Retains only the children with `tag` that are in `order`, in that order.
  void reorder_children(uint32_t tag, const std::vector<Message*>& order);

  // These methods insert after the last field with `tag` or, if no field has `tag`, after the last field with a lower
  // tag.
  Message& add_child(uint32_t tag, std::string_view borrowed_bytes = {});
  void append_field(uint32_t tag, int64_t integer);
  void append_field(uint32_t tag, float value);

  size_t compute_byte_size() const;
  void write(FileWriter& file) const;
  // Returns the encoded message, which must have no children and no streams.
  std::string serialise_scalar_fields() const;

 private:
  struct Field {
    uint32_t tag = 0;
    std::string_view encoded;  // includes the field key
    std::unique_ptr<std::string> owned_bytes;
    // If `child` or `stream` is set, it supplies the payload, and `encoded` supplies at most the key and the length.
    std::unique_ptr<Message> child;
    std::unique_ptr<Stream> stream;

    size_t get_payload_size() const { return child ? child->compute_byte_size() : stream->size; }
    std::string encode_header(size_t payload_size) const;
  };

  template <class Encode>
  static Field encode_field(uint32_t tag, const Encode& encode);
  static Message& get_or_parse_child(Field& field);
  const Field* find_last_field(uint32_t tag) const;
  Field& insert_field(Field field);
  void replace_fields(uint32_t tag, std::vector<Field> fields);

  std::string_view original_bytes_;
  std::vector<Field> fields_;
};

}  // namespace tensorblame::onnx

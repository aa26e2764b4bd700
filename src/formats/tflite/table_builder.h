#pragma once

#include <flatbuffers/flatbuffers.h>

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/tflite/flatbuffer.h"

namespace tensorblame::tflite {

using ObjectOffset = flatbuffers::Offset<void>;

// Builds a FlatBuffer from lists of fields. Every listed field is written, even if it has its default value.
class TableBuilder {
 public:
  struct Field {
    int index;
    std::variant<uint8_t, int32_t, uint64_t, float, ObjectOffset> value;  // a null offset is omitted
  };

  ObjectOffset add_table(const std::vector<Field>& fields) {
    const flatbuffers::uoffset_t start = builder_.StartTable();
    for (const Field& field : fields)
      std::visit([&](auto value) { add_field(to_vtable_offset(field.index), value); }, field.value);
    return {builder_.EndTable(start)};
  }

  template <class T>
  ObjectOffset add_vector(const std::vector<T>& items) {
    return builder_.CreateVector(items).Union();
  }
  // Writes a vector of int32.
  ObjectOffset add_integers(std::span<const int64_t> values) {
    return add_vector(std::vector<int32_t>(values.begin(), values.end()));
  }
  ObjectOffset add_string(std::string_view text) { return builder_.CreateString(text.data(), text.size()).Union(); }
  ObjectOffset add_bytes(std::string_view bytes, size_t alignment) {
    builder_.ForceVectorAlignment(bytes.size(), 1, alignment);
    return builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()).Union();
  }

  // Returns a view of the whole FlatBuffer, which reflects later calls of `update_field`.
  std::string_view finish(ObjectOffset root, std::string_view identifier) {
    builder_.Finish(root, std::string(identifier).c_str());
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }
  void update_field(ObjectOffset table, int index, uint64_t value) {
    reinterpret_cast<flatbuffers::Table*>(builder_.GetBufferPointer() + builder_.GetSize() - table.o)
        ->SetField(to_vtable_offset(index), value);
  }

 private:
  void add_field(uint16_t vtable_offset, ObjectOffset value) { builder_.AddOffset(vtable_offset, value); }
  template <class T>
  void add_field(uint16_t vtable_offset, T value) {
    builder_.AddElement(vtable_offset, value);
  }

  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace tensorblame::tflite

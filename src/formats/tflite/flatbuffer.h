#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/buffer.h"

// Read access to an untrusted FlatBuffer. Each table, field and vector is verified before it is used.
namespace tensorblame::tflite {

class TableView;

// The fields for data that is either in a vector or, in a file of over 2 GB, after the FlatBuffer.
struct DataFields {
  int vector;
  int offset;
  int size;
};

class FlatBufferFile {
 public:
  // `source` is the path for error messages.
  FlatBufferFile(std::string source, std::shared_ptr<Buffer> bytes);
  FlatBufferFile(const FlatBufferFile&) = delete;
  FlatBufferFile& operator=(const FlatBufferFile&) = delete;

  const std::string& source() const { return source_; }
  const std::shared_ptr<Buffer>& bytes() const { return bytes_; }
  TableView get_root();
  // Throws an Error with the path, `reason` and a remedy.
  [[noreturn]] void fail_invalid(std::string_view reason) const;

 private:
  friend class TableView;

  void require_verified(bool is_verified, const void* address, std::string_view structure) const;
  TableView follow_table_offset(const uint8_t* address);
  // Tables may share a vector, so the size of the file does not limit the size of the copies.
  void count_copied_bytes(size_t byte_count);

  std::string source_;
  std::shared_ptr<Buffer> bytes_;
  flatbuffers::Verifier verifier_;
  size_t copied_byte_count_ = 0;
};

// A table whose fields are addressed by their index in the schema. In an absent table, every field is absent.
class TableView {
 public:
  TableView() = default;

  explicit operator bool() const { return table_ != nullptr; }
  // Returns an upper bound on the indices of the fields that are present.
  int field_count() const;
  bool has_field(int field) const;

  template <class T>
  T get_scalar(int field, T default_value = {}) const {
    if (const uint8_t* address = find_field(field, sizeof(T))) std::memcpy(&default_value, address, sizeof(T));
    return default_value;
  }
  // Returns a view of the file.
  std::span<const std::byte> get_bytes(int field, size_t element_size = 1) const;
  // Returns the bytes after the FlatBuffer whose offset and size are in `fields`, or else those of its vector.
  std::span<const std::byte> get_data(DataFields fields) const;
  std::string copy_data(DataFields fields) const;
  template <class T>
  std::vector<T> get_numbers(int field) const {
    const std::span<const std::byte> bytes = get_bytes_to_copy(field, sizeof(T));
    std::vector<T> numbers(bytes.size() / sizeof(T));
    if (!bytes.empty()) std::memcpy(numbers.data(), bytes.data(), bytes.size());
    return numbers;
  }
  // Reads a vector of int32.
  std::vector<int64_t> get_integers(int field) const;
  std::string get_string(int field) const;
  TableView get_table(int field) const;
  std::vector<TableView> get_tables(int field) const;

 private:
  friend class FlatBufferFile;

  TableView(FlatBufferFile* file, const flatbuffers::Table* table) : file_(file), table_(table) {}
  const uint8_t* find_field(int field, size_t size) const;
  std::span<const std::byte> get_bytes_to_copy(int field, size_t element_size) const;

  FlatBufferFile* file_ = nullptr;
  const flatbuffers::Table* table_ = nullptr;
};

// Returns the position of `field` in a vtable, which is how the FlatBuffers library identifies it.
constexpr uint16_t to_vtable_offset(int field) { return static_cast<uint16_t>(4 + 2 * field); }

}  // namespace tensorblame::tflite

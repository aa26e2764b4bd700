#include "formats/tflite/flatbuffer.h"

#include <algorithm>
#include <utility>

#include "support/fail.h"

namespace tensorblame::tflite {
namespace {

constexpr flatbuffers::uoffset_t kMaxTableCount = 1 << 24;
constexpr size_t kMaxCopiedByteRatio = 16;  // to the size of the file
constexpr size_t kMinCopiedByteLimit = size_t{1} << 20;

const uint8_t* get_start_address(const Buffer& file) { return reinterpret_cast<const uint8_t*>(file.data()); }

}  // namespace

// In a file of over 2 GB, the FlatBuffer is at the start and the weights follow it.
FlatBufferFile::FlatBufferFile(std::string source, std::shared_ptr<Buffer> bytes)
    : source_(std::move(source)),
      bytes_(std::move(bytes)),
      verifier_(get_start_address(*bytes_), std::min<size_t>(bytes_->size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                flatbuffers::Verifier::Options{.max_tables = kMaxTableCount}) {}

TableView FlatBufferFile::get_root() { return follow_table_offset(get_start_address(*bytes_)); }

void FlatBufferFile::fail_invalid(std::string_view reason) const {
  fail("{}: {}; download or convert the model again", source_, reason);
}

void FlatBufferFile::require_verified(bool is_verified, const void* address, std::string_view structure) const {
  if (is_verified) return;
  fail_invalid(fmt::format("the {} at byte {} is truncated or corrupt", structure,
                           static_cast<const uint8_t*>(address) - get_start_address(*bytes_)));
}

TableView FlatBufferFile::follow_table_offset(const uint8_t* address) {
  const size_t offset = verifier_.VerifyOffset(address, 0);
  require_verified(offset != 0, address, "offset");
  require_verified(verifier_.VerifyTableStart(address + offset), address + offset, "table");
  verifier_.EndTable();
  return {this, reinterpret_cast<const flatbuffers::Table*>(address + offset)};
}

void FlatBufferFile::count_copied_bytes(size_t byte_count) {
  copied_byte_count_ += byte_count;
  if (copied_byte_count_ > kMinCopiedByteLimit + kMaxCopiedByteRatio * bytes_->size())
    fail_invalid(fmt::format("its shared tables exceed the limit of {} times the file size", kMaxCopiedByteRatio));
}

int TableView::field_count() const {
  return table_ == nullptr ? 0 : flatbuffers::ReadScalar<flatbuffers::voffset_t>(table_->GetVTable()) / 2 - 2;
}

bool TableView::has_field(int field) const { return table_ != nullptr && table_->CheckField(to_vtable_offset(field)); }

const uint8_t* TableView::find_field(int field, size_t size) const {
  if (!has_field(field)) return nullptr;
  const auto* start = reinterpret_cast<const uint8_t*>(table_);
  const flatbuffers::voffset_t offset = table_->GetOptionalFieldOffset(to_vtable_offset(field));
  file_->require_verified(file_->verifier_.VerifyFieldStruct(start, offset, size, 1), start, "table");
  return start + offset;
}

std::span<const std::byte> TableView::get_bytes(int field, size_t element_size) const {
  const uint8_t* address = find_field(field, sizeof(flatbuffers::uoffset_t));
  if (address == nullptr) return {};
  const size_t offset = file_->verifier_.VerifyOffset(address, 0);
  file_->require_verified(offset != 0, address, "offset");
  const uint8_t* vector = address + offset;
  file_->require_verified(file_->verifier_.VerifyVectorOrString(vector, element_size), vector, "vector");
  return std::as_bytes(std::span(vector + sizeof(flatbuffers::uoffset_t),
                                 flatbuffers::ReadScalar<flatbuffers::uoffset_t>(vector) * element_size));
}

std::span<const std::byte> TableView::get_data(DataFields fields) const {
  const auto offset = get_scalar<uint64_t>(fields.offset);
  if (offset <= 1) return get_bytes(fields.vector);  // a writer uses 1 as a placeholder
  const auto size = get_scalar<uint64_t>(fields.size);
  const std::span<const std::byte> contents = file_->bytes_->bytes();
  if (offset > contents.size() || size > contents.size() - offset) {
    file_->fail_invalid(fmt::format("the table at byte {} has {} bytes at offset {}, but the file size is {}",
                                    reinterpret_cast<const std::byte*>(table_) - contents.data(), size, offset,
                                    contents.size()));
  }
  return contents.subspan(offset, size);
}

std::string TableView::copy_data(DataFields fields) const {
  const std::span<const std::byte> bytes = get_data(fields);
  if (bytes.empty()) return {};
  file_->count_copied_bytes(bytes.size());
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::span<const std::byte> TableView::get_bytes_to_copy(int field, size_t element_size) const {
  const std::span<const std::byte> bytes = get_bytes(field, element_size);
  if (!bytes.empty()) file_->count_copied_bytes(bytes.size());
  return bytes;
}

std::vector<int64_t> TableView::get_integers(int field) const {
  const std::vector<int32_t> numbers = get_numbers<int32_t>(field);
  return {numbers.begin(), numbers.end()};
}

std::string TableView::get_string(int field) const {
  const std::vector<char> characters = get_numbers<char>(field);
  return {characters.begin(), characters.end()};
}

TableView TableView::get_table(int field) const {
  const uint8_t* address = find_field(field, sizeof(flatbuffers::uoffset_t));
  return address == nullptr ? TableView() : file_->follow_table_offset(address);
}

std::vector<TableView> TableView::get_tables(int field) const {
  const std::span<const std::byte> offsets = get_bytes_to_copy(field, sizeof(flatbuffers::uoffset_t));
  std::vector<TableView> tables;
  for (size_t position = 0; position < offsets.size(); position += sizeof(flatbuffers::uoffset_t))
    tables.push_back(file_->follow_table_offset(reinterpret_cast<const uint8_t*>(&offsets[position])));
  return tables;
}

}  // namespace tensorblame::tflite

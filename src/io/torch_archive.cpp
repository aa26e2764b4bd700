#include "io/torch_archive.h"

#include <utility>

#include "support/fail.h"

namespace tensorblame {

// PyTorch may omit the checksums of uncompressed entries.
TorchArchive::TorchArchive(std::shared_ptr<Buffer> file) : zip_(std::move(file), ZipReader::ChecksumMode::skip) {
  for (size_t index = 0; index < zip_.names().size(); ++index) {
    const std::string& name = zip_.names()[index];
    indices_.emplace(name.substr(name.find('/') + 1), index);
  }
}

std::vector<std::string> TorchArchive::list_entries() const {
  std::vector<std::string> names;
  names.reserve(indices_.size());
  for (const auto& [name, index] : indices_) names.push_back(name);
  return names;
}

std::shared_ptr<Buffer> TorchArchive::read_entry(std::string_view name) {
  const auto it = indices_.find(name);
  if (it == indices_.end()) fail("the archive has no entry {}; export the model again", name);
  std::shared_ptr<Buffer>& bytes = entry_cache_[it->second];
  try {
    if (!bytes) bytes = zip_.read_member(it->second);
  } catch (const Error& error) {
    fail("the entry {}: {}", name, error.what());
  }
  return bytes;
}

Tensor create_storage_view(std::shared_ptr<Buffer> storage, DType type, const Shape& shape, const Shape& strides,
                           int64_t offset) {
  if (get_element_count(shape) == 0) return {type, shape, std::move(storage)};
  const auto storage_element_count = static_cast<int64_t>(storage->size()) * 8 / get_dtype_info(type).bits;
  bool is_valid = strides.size() == shape.size() && offset >= 0;
  int64_t last_offset = offset;
  for (size_t axis = 0; is_valid && axis < shape.size(); ++axis) {
    int64_t axis_extent = 0;
    is_valid = strides[axis] >= 0 && strides[axis] <= kMaxElements &&
               !__builtin_mul_overflow(shape[axis] - 1, strides[axis], &axis_extent) &&
               !__builtin_add_overflow(last_offset, axis_extent, &last_offset);
  }
  if (!is_valid || last_offset >= storage_element_count) {
    fail("view (shape={}, strides={}, offset={}) is out of bounds for a storage of {} elements; export the model again",
         to_string(shape), to_string(strides), offset, storage_element_count);
  }
  return Tensor(type, {storage_element_count}, std::move(storage)).as_strided(shape, strides, offset);
}

}  // namespace tensorblame

#include "io/external_data_file.h"

#include "io/element_stream.h"

namespace tensorblame {

size_t ExternalDataFile::store_weight(const Tensor& weight) {
  constexpr size_t kAlignment = 4096;  // so that a runtime can memory-map each weight
  WeightKey key(weight.buffer()->id(), weight.offset(), weight.type(), weight.shape(), weight.strides());
  if (const auto existing = offsets_.find(key); existing != offsets_.end()) return existing->second;
  if (!file_) file_.emplace(directory_ / kFileName);
  const size_t offset = (file_->position() + kAlignment - 1) / kAlignment * kAlignment;
  file_->seek(offset);
  write_encoded_elements(*file_, weight, weight.type());
  file_->flush();
  weight.buffer()->release_pages();
  return offsets_[std::move(key)] = offset;
}

}  // namespace tensorblame

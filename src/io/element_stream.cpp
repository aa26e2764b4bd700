#include "io/element_stream.h"

#include <algorithm>
#include <utility>

#include "io/input_file.h"
#include "kernels/convert.h"
#include "support/file_writer.h"

namespace tensorblame {

ElementStream::ElementStream(const Tensor& tensor, DType type)
    : flat_tensor_(reshape(tensor, {tensor.count()})), type_(type) {}

std::string_view ElementStream::next() {
  constexpr int64_t kChunkElementCount = int64_t{1} << 16;
  const int64_t count = std::min(kChunkElementCount, flat_tensor_.count() - next_index_);
  if (count == 0) return {};
  const int bits = get_dtype_info(type_).bits;
  chunk_ = flat_tensor_.slice(0, std::exchange(next_index_, next_index_ + count), count);
  if (chunk_.storage() != type_ || !chunk_.is_row_major() || bits < 8) chunk_ = encode_tensor(chunk_, type_);
  return as_string_view(*chunk_.buffer()).substr(chunk_.offset() * bits / 8, (count * bits + 7) / 8);
}

void write_encoded_elements(FileWriter& file, const Tensor& tensor, DType type) {
  ElementStream elements(tensor, type);
  for (std::string_view chunk; !(chunk = elements.next()).empty();) file.write(chunk);
}

}  // namespace tensorblame

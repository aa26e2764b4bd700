#include "kernels/convert.h"

#include <bit>
#include <cstring>

#include "kernels/deferred.h"
#include "kernels/reader.h"
#include "kernels/simd/round.h"
#include "kernels/streaming.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

template <class T>
void read_range(const Tensor& tensor, int64_t first, std::span<T> out) {
  const int64_t count = std::ssize(out);
  if (first < 0 || count > tensor.count() - first) {
    fail("element range (first={}, count={}) is out of bounds for shape {}", first, count, to_string(tensor.shape()));
  }
  if (count == 0) return;
  const Reader<T> reader(tensor, first + count);
  // A transposed view is read efficiently only in chunks of many rows.
  const StridedLayout layout(tensor);
  const int64_t chunk_size = layout.is_transposed() ? 16 * layout.row_length() : kBlockSize;
  parallel_for(ceil_divide(count, chunk_size), ceil_divide(kGrainSize, chunk_size), [&](int64_t begin, int64_t end) {
    reader.copy(first + begin * chunk_size, std::min(end * chunk_size, count) - begin * chunk_size,
                out.data() + begin * chunk_size);
  });
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  std::vector<T> values(tensor.count());
  read_range<T>(tensor, 0, values);
  return values;
}

template <class T>
T to_scalar(const Tensor& tensor) {
  if (tensor.count() != 1) fail("expected a tensor with one element, got shape {}", to_string(tensor.shape()));
  T value{};
  widen_tile(ElementBuffer(tensor), {tensor.offset()}, &value, 1);
  return value;
}

template <class T>
Tensor as_array(const Tensor& tensor) {
  if (should_stream({&tensor})) {
    if (tensor.is_row_major() && is_float(tensor.storage()) == std::is_floating_point_v<T>) return tensor;
    return stream_function({tensor}, [](auto blocks) { return as_array<T>(blocks[0]); });
  }
  if (is_array_of<T>(tensor) && tensor.is_row_major()) return tensor;
  Tensor result = allocate_as<T>(tensor.type(), tensor.shape());
  read_range<T>(tensor, 0, {result.mutable_data<T>(), static_cast<size_t>(result.count())});
  return result;
}

template <class T>
void scatter_tile(const T* values, const StridedTile& tile, T* array) {
  for (int64_t row = 0; row < tile.rows; ++row, values += tile.columns) {
    T* out = array + tile.offset + row * tile.row_stride;
    if (tile.column_stride == 1) {
      std::copy_n(values, tile.columns, out);
    } else {
      for (int64_t column = 0; column < tile.columns; ++column) out[column * tile.column_stride] = values[column];
    }
  }
}

template <class T>
void copy_as(const Tensor& destination, const Tensor& source) {
  if (destination.is_row_major()) {
    return read_range<T>(source, 0, {destination.mutable_data<T>(), static_cast<size_t>(source.count())});
  }
  const StridedLayout layout(destination);
  auto* array = reinterpret_cast<T*>(destination.buffer()->data());
  parallel_for_blocks(source.count(), [&](int64_t begin, int64_t end) {
    Reader<T> reader(source, end);
    for (int64_t first = begin; first < end;) {
      const StridedTile tile = layout.get_tile_at(first, std::min(kBlockSize, end - first));
      scatter_tile(reader.view(first, tile.rows * tile.columns), tile, array);
      first += tile.rows * tile.columns;
    }
  });
}

template <class StorageType, class CodeFunction>
void store_elements(int64_t count, std::byte* out, CodeFunction get_code) {
  for (int64_t i = 0; i < count; ++i) {
    const auto stored_value = static_cast<StorageType>(get_code(i));
    std::memcpy(out + i * sizeof stored_value, &stored_value, sizeof stored_value);
  }
}

// Stores the low `bits` bits of each code.
template <class CodeFunction>
void store_codes(int bits, int64_t count, std::byte* out, CodeFunction get_code) {
  if (bits == 64) return store_elements<uint64_t>(count, out, get_code);
  if (bits == 32) return store_elements<uint32_t>(count, out, get_code);
  if (bits == 16) return store_elements<uint16_t>(count, out, get_code);
  if (bits == 8) return store_elements<uint8_t>(count, out, get_code);
  const int64_t codes_per_byte = 8 / bits;
  store_elements<uint8_t>(ceil_divide(count, codes_per_byte), out, [&](int64_t byte) {
    int64_t packed_bits = 0;
    for (int64_t i = std::min((byte + 1) * codes_per_byte, count) - 1; i >= byte * codes_per_byte; --i) {
      packed_bits = packed_bits << bits | (get_code(i) & ((1 << bits) - 1));
    }
    return packed_bits;
  });
}

void encode_block(const double* values, int64_t count, DType type, std::byte* out) {
  if (type == DType::boolean) return store_elements<uint8_t>(count, out, [&](int64_t i) { return values[i] != 0; });
  if (type == DType::f64) return store_elements<double>(count, out, [&](int64_t i) { return values[i]; });
  if (type == DType::f32)
    return widen_tile(ElementBuffer(values), {.columns = count}, reinterpret_cast<float*>(out), 0);
  std::array<double, kBlockSize> rounded_values;
  simd::round_block(values, count, type, {}, rounded_values.data());
  store_codes(get_dtype_info(type).bits, count, out,
              [&](int64_t i) { return encode_small_float(rounded_values[i], type); });
}

void encode_block(const int64_t* values, int64_t count, DType type, std::byte* out) {
  store_codes(get_dtype_info(type).bits, count, out, [&](int64_t i) { return values[i]; });
}

template <class T>
void encode_from(const Tensor& tensor, DType type, std::byte* out) {
  parallel_for_blocks(tensor.count(), [&](int64_t begin, int64_t end) {
    Reader<T> reader(tensor, end);
    for_each_block(begin, end, [&](int64_t first, int64_t count) {
      encode_block(reader.view(first, count), count, type, out + first * get_dtype_info(type).bits / 8);
    });
  });
}

}  // namespace

void read_elements(const Tensor& tensor, int64_t first, std::span<double> out) { read_range(tensor, first, out); }
void read_elements(const Tensor& tensor, int64_t first, std::span<int64_t> out) { read_range(tensor, first, out); }

std::vector<double> read_elements_at(const Tensor& tensor, std::span<const int64_t> positions) {
  const StridedLayout layout(tensor);
  std::vector<int64_t> offsets(positions.begin(), positions.end());
  for (int64_t& offset : offsets) {
    if (offset < 0 || offset >= tensor.count())
      fail("element index {} is out of bounds for shape {}", offset, to_string(tensor.shape()));
    offset = layout.is_dense() ? tensor.offset() + offset : layout.get_offset(offset);
  }
  std::vector<double> values(offsets.size());
  if (is_streamed(tensor)) {
    std::ranges::transform(offsets, values.begin(),
                           [&](int64_t offset) { return to_float(expand_view(tensor.as_strided({}, {}, offset))); });
    return values;
  }
  // In a large mapped weight, nearly every position costs a page fault.
  constexpr int64_t kPageFaultsPerTask = 4;
  const bool has_page_faults = tensor.buffer()->is_mapped() && tensor.count() >= 4 * kGrainSize;
  const ElementBuffer elements(tensor);
  parallel_for(std::ssize(offsets), has_page_faults ? kPageFaultsPerTask : std::ssize(offsets),
               [&](int64_t begin, int64_t end) {
                 gather_as_doubles(elements, std::span(offsets).subspan(begin, end - begin), &values[begin]);
               });
  return values;
}

std::vector<double> to_floats(const Tensor& tensor) { return to_vector<double>(tensor); }
std::vector<int64_t> to_ints(const Tensor& tensor) { return to_vector<int64_t>(tensor); }
double to_float(const Tensor& tensor) { return to_scalar<double>(tensor); }
int64_t to_int(const Tensor& tensor) { return to_scalar<int64_t>(tensor); }

Tensor as_floats(const Tensor& tensor) { return as_array<double>(tensor); }
Tensor as_ints(const Tensor& tensor) { return as_array<int64_t>(tensor); }
Tensor as_wide(const Tensor& tensor) { return is_float(tensor.storage()) ? as_floats(tensor) : as_ints(tensor); }

Tensor reshape(const Tensor& tensor, const Shape& shape) {
  Tensor view = tensor.view_as(shape);
  return view ? view : as_wide(tensor).view_as(shape);
}

void copy_into(const Tensor& destination, const Tensor& source) {
  const Tensor broadcast_source = source.broadcast_to(destination.shape());
  is_float(destination.storage()) ? copy_as<double>(destination, broadcast_source)
                                  : copy_as<int64_t>(destination, broadcast_source);
}

Tensor encode_tensor(const Tensor& tensor, DType type) {
  if (tensor.storage() == type && tensor.is_row_major() && tensor.offset() == 0 && get_dtype_info(type).bits >= 8) {
    return tensor.with_type(type);
  }
  auto buffer = Buffer::allocate(ceil_divide(tensor.count() * get_dtype_info(type).bits, 8));
  if (is_float(type) || type == DType::boolean) {
    encode_from<double>(tensor, type, buffer->data());
  } else {
    encode_from<int64_t>(tensor.with_type(type), type, buffer->data());
  }
  return {type, tensor.shape(), std::move(buffer)};
}

}  // namespace tensorblame

#include "kernels/unpack.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/reader.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// Returns `x` flattened, with storage type `storage` and buffer offset 0.
Tensor flatten_to_storage(const Tensor& x, DType storage) {
  const bool is_ready = x.storage() == storage && x.is_row_major() && x.offset() == 0;
  return (is_ready ? x : encode_tensor(x, storage)).view_as({x.count()});
}

// Returns `values` flattened, in a storage type of at least one byte.
Tensor flatten_to_byte_storage(const Tensor& values) {
  if (values.storage() == DType::f4e2m1) fail<Unsupported>("values of 4-bit floats are not supported");
  return flatten_to_storage(values, get_dtype_info(values.storage()).bits < 8 ? DType::i8 : values.storage());
}

// The bytes of an expanded element range of a flat tensor.
class ByteView {
 public:
  ByteView(const Tensor& flat, int64_t first, int64_t count) : expanded_tensor_(expand_rows(flat, first, count)) {}

  const uint8_t* data() const {
    return reinterpret_cast<const uint8_t*>(expanded_tensor_.buffer()->data()) +
           expanded_tensor_.offset() * (get_dtype_info(expanded_tensor_.storage()).bits / 8);
  }

 private:
  Tensor expanded_tensor_;
};

class BitStream {
 public:
  BitStream(const PackedCodes& codes, int64_t count) : bits_(codes.bits) {
    if (is_float(codes.stream.type())) fail("codes must be integers, but are {}", get_dtype_name(codes.stream.type()));
    const Tensor expanded_range =
        flatten_to_storage(codes.stream, codes.stream.storage() == DType::u4 ? DType::u4 : DType::u8);
    const int64_t bit_count = expanded_range.count() * get_dtype_info(expanded_range.storage()).bits;
    if (bit_count < count * bits_ || bit_count >= count * bits_ + 8) {
      fail("bit stream has {} bits, expected {} codes of {} bits each", bit_count, count, bits_);
    }
    bytes_ = Tensor(DType::u8, {ceil_divide(bit_count, 8)}, expanded_range.buffer());
  }

  int bits() const { return bits_; }
  // `first` must be a multiple of 8, so that the range is byte-aligned.
  ByteView expand_range(int64_t first, int64_t count) const {
    return {bytes_, first / 8 * bits_, ceil_divide(count * bits_, 8)};
  }

 private:
  Tensor bytes_;
  int bits_;
};

int64_t read_code(const uint8_t* bytes, int bits, int64_t index) {
  const int64_t first = index * bits;
  const int64_t byte_pair = bytes[first >> 3] | bytes[(first + bits - 1) >> 3] << 8;
  return byte_pair >> (first & 7) & ((1 << bits) - 1);
}

uint64_t load_word(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Calls `body` with `size` (a power of two from 1 to 64) as a compile-time constant, so copies compile to single moves.
template <int64_t candidate = 1, class Function>
void dispatch_size(int64_t size, const Function& body) {
  if constexpr (candidate < 64) {
    if (size > candidate) return dispatch_size<candidate * 2>(size, body);
  }
  body(std::integral_constant<int64_t, candidate>());
}

struct Palette {
  // Writes the palette entries for the codes [index, end) of `codes`. `out` is the output address of code 0.
  void decode_range(const uint8_t* codes, int64_t index, int64_t end, std::byte* out) const {
    constexpr int64_t kMinCodeCountForTable = 4096;
    const int64_t aligned_index = std::min(ceil_divide(index, 8) * 8, end);
    decode_scalar(codes, index, aligned_index, out);
    const bool use_table = 8 % bits == 0 && entry_count == 1 << bits && end - aligned_index >= kMinCodeCountForTable;
    decode_scalar(
        codes,
        use_table ? decode_by_bytes(codes, aligned_index, end, out) : decode_by_words(codes, aligned_index, end, out),
        end, out);
  }

  void decode_scalar(const uint8_t* codes, int64_t index, int64_t end, std::byte* out) const {
    for (; index < end; ++index) {
      const int64_t code = read_code(codes, bits, index);
      if (code >= entry_count) throw_invalid_code(code);
      std::memcpy(out + index * entry_size, values + code * entry_size, entry_size);
    }
  }

  // Decodes 8 codes per 64-bit word. Stops before a load would exceed `end`, and returns the next code index.
  int64_t decode_by_words(const uint8_t* codes, int64_t index, int64_t end, std::byte* out) const {
    dispatch_size(entry_size, [&, palette = *this](auto bytes) {
      int64_t next = index;
      for (; (end - next) * palette.bits >= 64; next += 8) {
        uint64_t word = load_word(codes + next / 8 * palette.bits);
        for (int64_t code_index = next; code_index < next + 8; ++code_index, word >>= palette.bits) {
          const auto code = static_cast<int64_t>(word & ((1U << palette.bits) - 1));
          if (code >= palette.entry_count) palette.throw_invalid_code(code);
          std::memcpy(out + code_index * bytes, palette.values + code * bytes, bytes);
        }
      }
      index = next;
    });
    return index;
  }

  // Decodes all codes of a byte with one table copy; `bits` must divide 8. Returns the next code index.
  int64_t decode_by_bytes(const uint8_t* codes, int64_t index, int64_t end, std::byte* out) const {
    const int64_t codes_per_byte = 8 / bits;
    std::array<uint8_t, 256> byte_values{};
    std::iota(byte_values.begin(), byte_values.end(), 0);
    std::vector<std::byte> table(256 * codes_per_byte * entry_size);
    decode_scalar(byte_values.data(), decode_by_words(byte_values.data(), 0, 256 * codes_per_byte, table.data()),
                  256 * codes_per_byte, table.data());
    dispatch_size(entry_size * codes_per_byte, [=, rows = table.data()](auto bytes) {
      for (int64_t byte = index / codes_per_byte, stop = end / codes_per_byte; byte < stop; ++byte) {
        std::memcpy(out + byte * bytes, rows + codes[byte] * bytes, bytes);
      }
    });
    return end / codes_per_byte * codes_per_byte;
  }

  [[noreturn]] void throw_invalid_code(int64_t code) const {
    fail("palette index {} is out of bounds for {} entries", code, entry_count);
  }

  const std::byte* values;
  int64_t entry_count;
  int64_t entry_size;  // bytes
  int bits;
};

// A bit mask with prefix counts of its nonzero elements at each segment boundary.
class SparseMask {
 public:
  static constexpr int64_t kSegmentSize = 1024;

  SparseMask(const PackedCodes& codes, int64_t count)
      : stream_(codes, count), count_(count), prefix_counts_(ceil_divide(count, kSegmentSize) + 1) {
    constexpr int64_t kSegmentsPerChunk = 256;
    const int64_t segment_count = std::ssize(prefix_counts_) - 1;
    parallel_for(ceil_divide(segment_count, kSegmentsPerChunk), 1, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * kSegmentsPerChunk * kSegmentSize; begin < end;
           ++begin, first += kSegmentsPerChunk * kSegmentSize) {
        for_each_word(first, std::min(kSegmentsPerChunk * kSegmentSize, count - first),
                      [&](int64_t index, uint64_t word) {
                        prefix_counts_[(first + index) / kSegmentSize + 1] += std::popcount(word);
                      });
      }
    });
    std::partial_sum(prefix_counts_.begin(), prefix_counts_.end(), prefix_counts_.begin());
  }

  int64_t count() const { return count_; }
  int64_t nonzero_count() const { return prefix_counts_.back(); }
  // `position` must be a segment start or the end of the mask.
  int64_t count_nonzero_before(int64_t position) const { return prefix_counts_[ceil_divide(position, kSegmentSize)]; }
  // Returns the start of the segment that contains nonzero element number `nonzero_index`.
  int64_t find_segment_start(int64_t nonzero_index) const {
    return (std::ranges::upper_bound(prefix_counts_, nonzero_index) - prefix_counts_.begin() - 1) * kSegmentSize;
  }

  // Calls `visit` with the offset of each nonzero element from `first`, which must be a segment start.
  template <class Visitor>
  void for_each_nonzero(int64_t first, int64_t count, Visitor visit) const {
    for_each_word(first, count, [&](int64_t index, uint64_t word) {
      for (; word != 0; word &= word - 1) visit(index + std::countr_zero(word));
    });
  }

 private:
  // Each 64-bit word has one mask bit for each of 64 elements.
  template <class Visitor>
  void for_each_word(int64_t first, int64_t count, Visitor visit) const {
    const ByteView expanded_range = stream_.expand_range(first, count);
    const uint8_t* bytes = expanded_range.data();
    const int bits = stream_.bits();
    for (int64_t index = 0; index < count; index += 64) {
      const int64_t length = std::min<int64_t>(count - index, 64);
      uint64_t word = 0;
      if (length == 64 && bits == 1) {
        word = load_word(bytes + index / 8);
      } else if (length == 64 && bits == 8) {
        for (int shift = 0; shift < 64; shift += 8)
          word |= get_nonzero_byte_mask(load_word(bytes + index + shift)) << shift;
      } else {
        for (int64_t bit_index = 0; bit_index < length; ++bit_index) {
          word |= static_cast<uint64_t>(read_code(bytes, bits, index + bit_index) != 0) << bit_index;
        }
      }
      visit(index, word);
    }
  }

  // Returns one bit per byte. The addition carries into the top bit of each nonzero byte; the multiplication packs
  // those bits.
  static uint64_t get_nonzero_byte_mask(uint64_t bytes) {
    constexpr uint64_t kLowBits = 0x7F7F7F7F7F7F7F7F;
    return ((((bytes & kLowBits) + kLowBits) | bytes) & ~kLowBits) * 0x0002040810204081 >> 56;
  }

  BitStream stream_;
  int64_t count_;
  std::vector<int64_t> prefix_counts_;
};

}  // namespace

Tensor decode_palettised(const PackedCodes& indices, const Tensor& palettes, const Shape& shape) {
  const BitStream codes(indices, get_element_count(shape));
  const Tensor values = expand_view(flatten_to_byte_storage(palettes));
  const int64_t entry_count = palettes.size(1);
  const int64_t codes_per_palette = divide_evenly(get_element_count(shape), palettes.size(0));
  const auto fill = [=](int64_t first, int64_t count, std::byte* out) {
    const int64_t entry_size = get_dtype_info(values.storage()).bits / 8;
    const ByteView expanded_range = codes.expand_range(first, count);
    for (int64_t group = first / codes_per_palette; group * codes_per_palette < first + count; ++group) {
      const Palette palette{values.buffer()->data() + group * entry_count * entry_size, entry_count, entry_size,
                            codes.bits()};
      palette.decode_range(expanded_range.data(), std::max<int64_t>(group * codes_per_palette - first, 0),
                           std::min((group + 1) * codes_per_palette - first, count), out);
    }
  };
  return make_deferred_tensor(fill, values.storage(), shape, 8, {indices.stream}).with_type(palettes.type());
}

Tensor expand_sparse(const PackedCodes& mask, const Tensor& values, const Shape& shape) {
  const auto sparse_mask = std::make_shared<const SparseMask>(mask, get_element_count(shape));
  if (sparse_mask->nonzero_count() != values.count()) {
    fail("sparse mask has {} nonzero elements, but there are {} values", sparse_mask->nonzero_count(), values.count());
  }
  const Tensor flat = flatten_to_byte_storage(values);
  const auto fill = [=](int64_t first, int64_t count, std::byte* out) {
    const int64_t value_offset = sparse_mask->count_nonzero_before(first);
    const ByteView expanded_range(flat, value_offset, sparse_mask->count_nonzero_before(first + count) - value_offset);
    dispatch_size(get_dtype_info(flat.storage()).bits / 8, [&](auto size) {
      std::fill_n(out, count * size, std::byte{0});
      sparse_mask->for_each_nonzero(first, count, [out, size, next = expanded_range.data()](int64_t index) mutable {
        std::memcpy(out + index * size, next, size);
        next += size;
      });
    });
  };
  return make_deferred_tensor(fill, flat.storage(), shape, SparseMask::kSegmentSize, {mask.stream, values})
      .with_type(values.type());
}

Tensor extract_masked_values(const PackedCodes& mask, const Tensor& dense) {
  const auto sparse_mask = std::make_shared<const SparseMask>(mask, dense.count());
  const Tensor flat = flatten_to_byte_storage(dense);
  const auto fill = [=](int64_t first, int64_t count, std::byte* out) {
    constexpr int64_t kMaxChunkSize = 64 * SparseMask::kSegmentSize;
    const int64_t end =
        std::min(sparse_mask->find_segment_start(first + count - 1) + SparseMask::kSegmentSize, sparse_mask->count());
    for (int64_t start = sparse_mask->find_segment_start(first); start < end; start += kMaxChunkSize) {
      const int64_t length = std::min(kMaxChunkSize, end - start);
      const ByteView expanded_range(flat, start, length);
      dispatch_size(get_dtype_info(flat.storage()).bits / 8, [&](auto size) {
        int64_t next = sparse_mask->count_nonzero_before(start) - first;
        sparse_mask->for_each_nonzero(start, length, [&, source = expanded_range.data()](int64_t index) {
          if (next >= 0 && next < count) std::memcpy(out + next * size, source + index * size, size);
          ++next;
        });
      });
    }
  };
  return make_deferred_tensor(fill, flat.storage(), {sparse_mask->nonzero_count()}, 1, {mask.stream})
      .with_type(dense.type());
}

}  // namespace tensorblame

#include "io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <numeric>
#include <utility>

#include "io/input_file.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

struct NpyTypeCode {
  std::string_view code;
  DType type;
};

constexpr std::array<NpyTypeCode, 12> kTypeCodes = {{
    {"f8", DType::f64},
    {"f4", DType::f32},
    {"f2", DType::f16},
    {"i8", DType::i64},
    {"i4", DType::i32},
    {"i2", DType::i16},
    {"i1", DType::i8},
    {"u8", DType::u64},
    {"u4", DType::u32},
    {"u2", DType::u16},
    {"u1", DType::u8},
    {"b1", DType::boolean},
}};

struct Header {
  DType type = DType::u8;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;  // of a complex array, without the axis of the two parts
  ElementKind element_kind = ElementKind::real;
  std::string type_error;
};

[[noreturn]] void throw_invalid_header() { fail("the array's header is corrupt; save it again with numpy.save"); }

std::string_view skip_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

// Returns the suffix of `header`, a Python dictionary literal, that starts at the value of `key`.
std::string_view find_header_value(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) throw_invalid_header();
  return skip_spaces(header.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) throw_invalid_header();
  Shape shape;
  for (text = skip_spaces(text.substr(1)); !text.starts_with(')');) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) throw_invalid_header();
    text.remove_prefix(end - text.data());
    text.remove_prefix(std::min(text.find_first_not_of("L, "), text.size()));  // Python 2 wrote 3L
  }
  return shape;
}

Header parse_header(std::string_view text) {
  std::string_view descr = find_header_value(text, "descr");
  if (descr.starts_with('[')) {
    return {.element_kind = ElementKind::opaque,
            .type_error = "the array has a structured dtype (records); save each field as a separate array"};
  }
  if (descr.empty()) throw_invalid_header();
  descr = descr.substr(1, descr.find(descr.front(), 1) - 1);
  std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  if (code.starts_with('O')) {
    return {.element_kind = ElementKind::opaque,
            .type_error = "the array contains pickled Python objects, which are never loaded; save numeric arrays"};
  }
  const bool is_complex = code == "c8" || code == "c16";
  if (is_complex) code = code == "c8" ? "f4" : "f8";
  const auto* type_entry = std::ranges::find(kTypeCodes, code, &NpyTypeCode::code);
  Header header{.big_endian = descr.starts_with('>'),
                .fortran_order = find_header_value(text, "fortran_order").starts_with("True"),
                .shape = parse_shape(find_header_value(text, "shape"))};
  if (type_entry == kTypeCodes.end()) {
    header.element_kind = code.starts_with('U') || code.starts_with('S') ? ElementKind::text : ElementKind::opaque;
  } else {
    header.type = type_entry->type;
    header.element_kind = is_complex ? ElementKind::complex : ElementKind::real;
  }
  if (header.element_kind != ElementKind::real)
    header.type_error =
        fmt::format("the array's type \"{}\" is not supported; save it as float32 or as integers", descr);
  // NumPy saves bfloat16 and float8 as raw bytes. Skipping such an array would leave numbers unchecked.
  if (code.starts_with('V')) fail("{}", header.type_error);
  return header;
}

std::shared_ptr<Buffer> swap_byte_order(const Buffer& bytes, size_t element_size) {
  auto swapped_buffer = Buffer::allocate(bytes.size());
  for (size_t offset = 0; offset < bytes.size(); offset += element_size) {
    std::reverse_copy(bytes.data() + offset, bytes.data() + offset + element_size, swapped_buffer->data() + offset);
  }
  return swapped_buffer;
}

// The two parts of a complex element are adjacent in either memory order.
Tensor view_elements(const Header& header, std::shared_ptr<Buffer> bytes) {
  Shape shape = header.shape;
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (header.fortran_order) {
    std::ranges::reverse(shape);
    std::ranges::reverse(axes);
  }
  if (header.element_kind == ElementKind::complex) {
    axes.push_back(std::ssize(shape));
    shape.push_back(2);
  }
  return Tensor(header.type, std::move(shape), std::move(bytes)).permute(axes);
}

}  // namespace

StoredTensor read_npy(const std::shared_ptr<Buffer>& file) {
  constexpr size_t kMaxHeaderBytes = size_t{1} << 16;
  size_t remaining_bytes = file->size();
  const auto consume_bytes = [&](size_t size) {
    if (size > remaining_bytes)
      fail("the array is truncated by {} bytes or more; copy or save it again", size - remaining_bytes);
    return Buffer::make_subbuffer(
        file, file->bytes().last(std::exchange(remaining_bytes, remaining_bytes - size)).first(size));
  };
  const auto magic = consume_bytes(std::min(remaining_bytes, kNpyMagic.size()));
  if (as_string_view(*magic) != kNpyMagic) fail("this is not a NumPy array; save it with numpy.save or numpy.savez");
  const int version = std::to_integer<int>(*consume_bytes(2)->data());
  if (version < 1 || version > 3) fail("version {} of the .npy format is not supported", version);
  const auto length_bytes = consume_bytes(version == 1 ? 2 : 4);
  size_t length = 0;
  std::memcpy(&length, length_bytes->data(), length_bytes->size());
  if (length > kMaxHeaderBytes) throw_invalid_header();
  const Header header = parse_header(as_string_view(*consume_bytes(length)));
  StoredTensor array{.element_kind = header.element_kind, .type_error = header.type_error};
  if (header.element_kind == ElementKind::text || header.element_kind == ElementKind::opaque) return array;

  const size_t part_count = header.element_kind == ElementKind::complex ? 2 : 1;
  const auto element_size = static_cast<size_t>(get_dtype_info(header.type).bits / 8);
  std::shared_ptr<Buffer> bytes =
      consume_bytes(static_cast<size_t>(get_element_count(header.shape)) * part_count * element_size);
  if (remaining_bytes > 0)
    fail("{} bytes follow the array {}; save it again", remaining_bytes, to_string(header.shape));
  if (header.big_endian) bytes = swap_byte_order(*bytes, element_size);
  array.tensor = view_elements(header, std::move(bytes));
  return array;
}

DType to_npy_type(DType type) {
  if (std::ranges::find(kTypeCodes, type, &NpyTypeCode::type) != kTypeCodes.end()) return type;
  if (is_float(type)) return DType::f32;
  return get_dtype_info(type).lowest < 0 ? DType::i8 : DType::u8;
}

std::string format_npy_header(DType type, const Shape& shape) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreambleBytes = kNpyMagic.size() + 4;
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (", get_dtype_info(type).bits == 8 ? '|' : '<',
                  std::ranges::find(kTypeCodes, type, &NpyTypeCode::type)->code);
  for (const int64_t size : shape) text += fmt::format("{}, ", size);
  text += "), }";
  text.append(kAlignment - 1 - (kPreambleBytes + text.size()) % kAlignment, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() % 256),
                                          static_cast<char>(text.size() / 256)};
  return std::string(kNpyMagic) + version_and_length + text;
}

}  // namespace tensorblame

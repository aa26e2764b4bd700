// Defines the MIL element types, and creates tensors from literals and weight files.
#include <algorithm>
#include <cstring>
#include <utility>

#include "formats/coreml/blobs.h"
#include "formats/coreml/program.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/unpack.h"
#include "support/fail.h"

namespace tensorblame::coreml {
namespace {

constexpr ElementType kElementTypes[] = {
    {"bool", 1, 0, 8, DType::boolean},
    {"string", 2, 0, 0, std::nullopt},
    {"fp16", 10, 1, 16, DType::f16},
    {"fp32", 11, 2, 32, DType::f32},
    {"fp64", 12, 0, 64, DType::f64},
    {"bf16", 13, 5, 16, DType::bf16},
    {"int8", 21, 4, 8, DType::i8},
    {"int16", 22, 6, 16, DType::i16},
    {"int32", 23, 14, 32, DType::i32},
    {"int64", 24, 0, 64, DType::i64},
    {"int4", 25, 8, 4, DType::i4},
    {"uint8", 31, 3, 8, DType::u8},
    {"uint16", 32, 7, 16, DType::u16},
    {"uint32", 33, 15, 32, DType::u32},
    {"uint64", 34, 0, 64, DType::u64},
    {"uint4", 35, 11, 4, DType::u4},
    {"uint2", 36, 10, 2, DType::u8},
    {"uint1", 37, 9, 1, DType::u8},
    {"uint6", 38, 13, 6, DType::u8},
    {"uint3", 39, 12, 3, DType::u8},
    {"fp8e4m3fn", 40, 16, 8, DType::f8e4m3fn},
    {"fp8e5m2", 41, 17, 8, DType::f8e5m2},
};

const Shape& get_static_shape(const Type& type) {
  if (!type.shape || std::ranges::count(*type.shape, -1) > 0) fail("a constant must have a static shape");
  return *type.shape;
}

DType get_storage_dtype(const Type& type) {
  if (type.element_type == nullptr || !type.element_type->storage_dtype)
    fail("a numeric constant has a non-numeric element type");
  return *type.element_type->storage_dtype;
}

void validate_byte_count(const Type& type, size_t size) {
  get_storage_dtype(type);
  if (std::cmp_equal(size, get_stored_byte_count(type))) return;
  fail("{} {} takes {} bytes, but has {}", type.element_type->name, to_string(get_static_shape(type)),
       get_stored_byte_count(type), size);
}

void validate_element_count(const Type& type, size_t count) {
  if (std::cmp_equal(count, get_element_count(get_static_shape(type)))) return;
  fail("a constant of shape {} has {} values", to_string(get_static_shape(type)), count);
}

Tensor make_placeholder_tensor(const Type& type) {
  return Tensor::scalar(0, get_storage_dtype(type)).broadcast_to(get_static_shape(type));
}

// Returns the bytes that the blob record at `offset` describes.
std::shared_ptr<Buffer> read_blob(const std::shared_ptr<Buffer>& file, uint64_t offset, const Type& type) {
  constexpr uint32_t kSentinel = 0xDEADBEEF;
  struct {
    uint32_t sentinel;
    uint32_t type_code;
    uint64_t size;
    uint64_t start;
  } record{};
  const auto validate_byte_range = [&](uint64_t start, uint64_t size) {
    if (start <= file->size() && size <= file->size() - start) return;
    fail("byte range (offset={}, size={}) is out of bounds for a weight file of {} bytes", start, size, file->size());
  };
  validate_byte_range(offset, sizeof(record));
  std::memcpy(&record, file->data() + offset, sizeof(record));
  file->release_pages();  // the OS also maps the pages around each record
  if (record.sentinel != kSentinel) fail("no blob record at offset {} of the weight file", offset);
  validate_byte_range(record.start, record.size);
  validate_byte_count(type, record.size);
  if (record.type_code == 0 || std::cmp_not_equal(record.type_code, type.element_type->blob_code)) {
    fail("the blob at offset {} of the weight file is not of type {}", offset, type.element_type->name);
  }
  return Buffer::make_subbuffer(file, file->bytes().subspan(record.start, record.size));
}

}  // namespace

const ElementType* find_element_type_by_name(std::string_view name) {
  const auto* type_it = std::ranges::find(kElementTypes, name, &ElementType::name);
  return type_it == std::end(kElementTypes) ? nullptr : type_it;
}

const ElementType* find_element_type_by_code(int64_t protobuf_code) {
  const auto* type_it = std::ranges::find(kElementTypes, protobuf_code, &ElementType::protobuf_code);
  return type_it == std::end(kElementTypes) ? nullptr : type_it;
}

int64_t get_stored_byte_count(const Type& type) {
  return (get_element_count(get_static_shape(type)) * type.element_type->bit_width + 7) / 8;
}

Tensor make_constant_tensor(const Type& type, std::shared_ptr<Buffer> bytes) {
  validate_byte_count(type, bytes->size());
  const int bits = type.element_type->bit_width;
  if (bits == get_dtype_info(get_storage_dtype(type)).bits)
    return {get_storage_dtype(type), get_static_shape(type), std::move(bytes)};
  const Tensor identity_palette = encode_tensor(unsqueeze(iota(int64_t{1} << bits), 0), DType::u8);
  return decode_palettised({Tensor(DType::u8, {get_stored_byte_count(type)}, std::move(bytes)), bits}, identity_palette,
                           get_static_shape(type));
}

Tensor make_constant_tensor(const Type& type, const std::vector<int64_t>& values) {
  validate_element_count(type, values.size());
  const DType dtype = get_storage_dtype(type);
  if (is_float(dtype)) fail("a constant of type {} has integer values", type.element_type->name);
  const double max_value = type.element_type->bit_width < get_dtype_info(dtype).bits
                               ? (1 << type.element_type->bit_width) - 1
                               : get_dtype_info(dtype).highest;
  for (const int64_t value : values) {
    const auto value_as_double = static_cast<double>(value);
    if (value_as_double < get_dtype_info(dtype).lowest || value_as_double > max_value)
      fail("{} is out of range for {}", value, type.element_type->name);
  }
  return encode_tensor(Tensor::from_ints(values, get_static_shape(type), dtype), dtype);
}

Tensor make_constant_tensor(const Type& type, const std::vector<double>& values) {
  validate_element_count(type, values.size());
  if (!is_float(get_storage_dtype(type)))
    fail("a constant of type {} has floating-point values", type.element_type->name);
  return encode_tensor(Tensor::from_floats(values, get_static_shape(type)), get_storage_dtype(type));
}

BlobReader::BlobReader(std::filesystem::path program_file, bool needs_values)
    : program_file_(std::move(program_file)), needs_values_(needs_values) {}

Tensor BlobReader::read_tensor(const Type& type, const BlobLocation& location) {
  const std::shared_ptr<Buffer> file = open_weight_file(location.path);
  try {
    const std::shared_ptr<Buffer> bytes = file ? read_blob(file, location.offset, type) : nullptr;
    if (!needs_values_) return make_placeholder_tensor(type);
    Tensor& flat_tensor = flat_tensor_cache_[{file->id(), location.offset, type.element_type}];
    if (!flat_tensor || flat_tensor.count() != get_element_count(get_static_shape(type)))
      flat_tensor = make_constant_tensor(type, bytes);
    return reshape(flat_tensor, get_static_shape(type));
  } catch (const Error& error) {
    const std::string message = fmt::format("{}; copy or download the whole model again", error.what());
    if (needs_values_) fail("{}", message);
    if (load_error_.empty()) load_error_ = "corrupt weight data: " + message;
    return make_placeholder_tensor(type);
  }
}

std::vector<std::string> BlobReader::list_files() const {
  std::vector<std::string> files;
  files.reserve(buffers_by_path_.size());
  for (const auto& entry : buffers_by_path_) files.push_back(entry.first.string());
  return files;
}

std::shared_ptr<Buffer> BlobReader::open_weight_file(const std::string& path) {
  constexpr std::string_view kModelPathPrefix = "@model_path/";
  const auto [entry, is_new] = buffers_by_name_.try_emplace(path);
  if (!is_new) return entry->second;
  try {
    if (!path.starts_with(kModelPathPrefix)) fail("weight file \"{}\" is not inside the model directory", path);
    const std::filesystem::path file = resolve_external_data_path(program_file_, path.substr(kModelPathPrefix.size()));
    std::shared_ptr<Buffer>& mapped_file = buffers_by_path_[file];
    if (!mapped_file) mapped_file = map_input_file(file);
    entry->second = mapped_file;
  } catch (const Error& error) {
    if (needs_values_) throw;
    load_error_ = error.what();
  }
  return entry->second;
}

}  // namespace tensorblame::coreml

#include "io/tensor_proto_loader.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <utility>

#include "io/external_data_path.h"
#include "io/input_file.h"
#include "io/onnx_element_type.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "weights are used in the file's little-endian byte order");

constexpr int64_t kMaxSparseElements = int64_t{1} << 28;  // per model, after conversion to dense

size_t parse_external_data_size(const TensorProto& proto, std::string_view key, size_t default_value) {
  const auto entry_it = proto.external_data.find(key);
  if (entry_it == proto.external_data.end()) return default_value;
  const std::string_view text = entry_it->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the {} of its external data, \"{}\", is not a byte count; export the model again", key, text);
  }
  return number;
}

std::shared_ptr<Buffer> concatenate_chunks(const std::vector<std::string_view>& chunks) {
  size_t size = 0;
  for (const std::string_view chunk : chunks) size += chunk.size();
  auto buffer = Buffer::allocate(size);
  std::byte* destination = buffer->data();
  for (const std::string_view chunk : chunks)
    destination = std::ranges::copy(std::as_bytes(std::span(chunk)), destination).out;
  return buffer;
}

// Each of `integers` contains the bits of one element, or one byte of packed sub-byte elements.
std::shared_ptr<Buffer> pack_integers(const std::vector<int64_t>& integers, DType type) {
  const auto element_size = static_cast<size_t>(std::max(get_dtype_info(type).bits / 8, 1));
  auto buffer = Buffer::allocate(integers.size() * element_size);
  for (size_t index = 0; index < integers.size(); ++index) {
    std::memcpy(buffer->data() + index * element_size, &integers[index], element_size);
  }
  return buffer;
}

// Sparse indices are either flat, or one row of coordinates for each value.
std::vector<int64_t> compute_flat_indices(const Tensor& indices, int64_t count, const Shape& shape) {
  const Shape extents = indices.rank() == 1 ? Shape{get_element_count(shape)} : shape;
  if (indices.count() != count * std::ssize(extents)) {
    fail("has {} values, but sparse indices of shape {}", count, to_string(indices.shape()));
  }
  const std::vector<int64_t> coordinates = to_ints(indices);
  std::vector<int64_t> flat_indices(count);
  for (size_t index = 0; index < coordinates.size(); ++index) {
    const int64_t extent = extents[index % extents.size()];
    if (coordinates[index] < 0 || coordinates[index] >= extent) {
      fail("has the sparse index {}, outside its shape {}", coordinates[index], to_string(shape));
    }
    int64_t& flat_index = flat_indices[index / extents.size()];
    flat_index = flat_index * extent + coordinates[index];
  }
  return flat_indices;
}

// Returns the dense form of a sparse tensor. A large result is lazy and uses no memory until it is read.
template <class T>
Tensor scatter_to_dense(const Tensor& values, const std::vector<int64_t>& flat_indices, const Shape& shape) {
  using Entry = std::pair<int64_t, T>;
  std::vector<Entry> entries(flat_indices.size());
  for (size_t index = 0; index < entries.size(); ++index)
    entries[index] = {flat_indices[index], values.data<T>()[index]};
  std::ranges::stable_sort(entries, {}, &Entry::first);
  auto fill = [entries = std::move(entries)](int64_t first, int64_t count, std::byte* bytes) {
    T* const out = reinterpret_cast<T*>(bytes);
    std::fill_n(out, count, T{0});
    auto entry = std::ranges::lower_bound(entries, first, {}, &Entry::first);
    for (; entry != entries.end() && entry->first < first + count; ++entry) out[entry->first - first] = entry->second;
  };
  return make_deferred_tensor(std::move(fill), values.storage(), shape, 1, {}).with_type(values.type());
}

}  // namespace

TensorProtoLoader::TensorProtoLoader(fs::path model_path, std::shared_ptr<Buffer> model_file)
    : model_path_(std::move(model_path)), model_file_(std::move(model_file)) {}

Tensor TensorProtoLoader::load_dense(const TensorProto& proto) {
  const DType type = decode_onnx_element_type(proto.data_type);
  if (proto.is_segment) fail<Unsupported>("tensors stored in segments are not supported");
  const auto expected_bytes = static_cast<size_t>((get_element_count(proto.dims) * get_dtype_info(type).bits + 7) / 8);
  std::shared_ptr<Buffer> bytes =
      proto.is_external ? get_external_bytes(proto, expected_bytes) : get_inline_bytes(proto, type);
  if (bytes->size() != expected_bytes) {
    fail("{} {} takes {} bytes, but has {}; export the model again", get_dtype_name(type), to_string(proto.dims),
         expected_bytes, bytes->size());
  }
  return {type, proto.dims, std::move(bytes)};
}

Tensor TensorProtoLoader::load_sparse(const SparseTensorProto& proto) {
  sparse_element_count_ += get_element_count(proto.dims);
  if (sparse_element_count_ > kMaxSparseElements) {
    fail("the sparse tensors are past the limit of {} elements; store them dense", kMaxSparseElements);
  }
  const Tensor values = as_wide(load_dense(proto.values));
  std::vector<int64_t> flat_indices;
  if (values.count() > 0) flat_indices = compute_flat_indices(load_dense(proto.indices), values.count(), proto.dims);
  return is_float(values.type()) ? scatter_to_dense<double>(values, flat_indices, proto.dims)
                                 : scatter_to_dense<int64_t>(values, flat_indices, proto.dims);
}

std::shared_ptr<Buffer> TensorProtoLoader::get_inline_bytes(const TensorProto& proto, DType type) const {
  const auto make_view = [&](std::string_view bytes) {
    return Buffer::make_subbuffer(model_file_, std::as_bytes(std::span(bytes)));
  };
  if (proto.raw_data) return make_view(*proto.raw_data);
  if (type != DType::f32 && type != DType::f64) return pack_integers(proto.integer_data, type);
  const std::vector<std::string_view>& chunks = type == DType::f32 ? proto.float_data : proto.double_data;
  return chunks.size() == 1 ? make_view(chunks.front()) : concatenate_chunks(chunks);
}

std::shared_ptr<Buffer> TensorProtoLoader::get_external_bytes(const TensorProto& proto, size_t expected_bytes) {
  const auto entry = proto.external_data.find("location");
  const std::string_view location = entry == proto.external_data.end() ? "" : entry->second;
  const std::shared_ptr<Buffer>& file = map_external_file(location);
  const size_t offset = parse_external_data_size(proto, "offset", 0);
  size_t length = parse_external_data_size(proto, "length", 0);
  if (length == 0) length = expected_bytes;  // some writers use zero for an unspecified length
  if (offset > file->size() || length > file->size() - offset) {
    fail("needs {} bytes from byte {} of \"{}\", which has only {}; copy or download that file again", length, offset,
         location, file->size());
  }
  return Buffer::make_subbuffer(file, file->bytes().subspan(offset, length));
}

const std::shared_ptr<Buffer>& TensorProtoLoader::map_external_file(std::string_view location) {
  std::shared_ptr<Buffer>& file = files_by_location_[location];
  if (file) return file;
  const fs::path path = resolve_external_data_path(model_path_, location);
  external_files_.push_back(path);
  std::shared_ptr<Buffer>& mapped_file = files_by_path_[fs::canonical(path)];
  if (!mapped_file) mapped_file = map_input_file(path);
  return file = mapped_file;
}

}  // namespace tensorblame

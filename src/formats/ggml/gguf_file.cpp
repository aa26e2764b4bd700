#include "formats/ggml/gguf_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "io/external_data_path.h"
#include "io/input_file.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame::ggml {
namespace {

constexpr uint64_t kMaxGgufEntryCount = 1 << 20;  // of keys, and of tensors
constexpr uint64_t kMaxGgufNameLength = 65535;
constexpr uint32_t kMaxGgufRank = 4;
constexpr uint64_t kMaxListedArrayLength = 8;
constexpr double kDefaultGgufAlignment = 32;
constexpr double kMaxGgufAlignment = 1 << 30;
constexpr double kMaxSplitCount = 65535;

enum class MetadataType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

class GgufParser {
 public:
  explicit GgufParser(std::shared_ptr<Buffer> file) : file_(std::move(file)), contents_(as_string_view(*file_)) {}

  GgufModel parse() {
    read_version();
    const uint64_t tensor_count = read_count("tensor count", kMaxGgufEntryCount);
    const uint64_t key_count = read_count("key count", kMaxGgufEntryCount);
    for (uint64_t index = 0; index < key_count; ++index) {
      const std::string key = read_name();
      MetadataValue value = read_metadata_value(read_number<MetadataType>());
      if (!model_.metadata.emplace(key, std::move(value)).second) fail("the key \"{}\" occurs twice", key);
    }
    std::vector<std::pair<std::string, uint64_t>> data_offsets;
    for (uint64_t index = 0; index < tensor_count; ++index) {
      std::string name = read_name();
      if (!model_.tensors.emplace(name, read_tensor_header(name)).second) fail("the tensor \"{}\" occurs twice", name);
      data_offsets.emplace_back(std::move(name), read_number<uint64_t>());
    }
    const size_t alignment = get_alignment();
    position_ = std::min((position_ + alignment - 1) / alignment * alignment, contents_.size());
    for (const auto& [name, offset] : data_offsets) map_tensor_data(name, offset);
    return std::move(model_);
  }

 private:
  std::string_view read_bytes(uint64_t count) {
    if (count > contents_.size() - position_) {
      fail("the field of {} bytes at byte {} exceeds the file's size, {} bytes; download or convert the file again",
           count, position_, contents_.size());
    }
    return contents_.substr(std::exchange(position_, position_ + count), count);
  }

  template <class Number>
  Number read_number() {
    Number value{};
    std::memcpy(&value, read_bytes(sizeof(value)).data(), sizeof(value));
    return value;
  }

  uint64_t read_count(std::string_view field_name, uint64_t max_count) {
    const auto count = read_number<uint64_t>();
    if (count > max_count) {
      fail("the {} at byte {} is {}, which exceeds the limit of {}; download or convert the file again", field_name,
           position_ - sizeof(count), count, max_count);
    }
    return count;
  }

  std::string read_name() { return std::string(read_bytes(read_count("name length", kMaxGgufNameLength))); }

  void read_version() {
    if (read_bytes(kGgufMagic.size()) != kGgufMagic) fail("the file does not start with \"{}\"", kGgufMagic);
    model_.version = read_number<uint32_t>();
    if (model_.version != 0 && (model_.version & 0xFFFF) == 0)
      fail("the file is big-endian; convert it with gguf-convert-endian");
    if (model_.version != 2 && model_.version != 3)
      fail("GGUF version {} is not supported, only 2 and 3; convert the model again", model_.version);
  }

  template <class Number>
  MetadataValue read_scalar() {
    const auto value = read_number<Number>();
    return {fmt::format("{}", +value), static_cast<double>(value)};
  }

  MetadataValue read_array() {
    const auto type = read_number<MetadataType>();
    if (type == MetadataType::array) fail("the array at byte {} is nested, which llama.cpp does not allow", position_);
    const uint64_t length = read_count("array length", contents_.size() - position_);
    std::vector<std::string> items;
    for (uint64_t index = 0; index < length; ++index) {
      MetadataValue item = read_metadata_value(type);
      if (length <= kMaxListedArrayLength) items.push_back(std::move(item.text));
    }
    return {length <= kMaxListedArrayLength ? fmt::format("[{}]", fmt::join(items, ", "))
                                            : fmt::format("{} values", length)};
  }

  MetadataValue read_metadata_value(MetadataType type) {
    switch (type) {
      case MetadataType::u8:
      case MetadataType::boolean:
        return read_scalar<uint8_t>();
      case MetadataType::i8:
        return read_scalar<int8_t>();
      case MetadataType::u16:
        return read_scalar<uint16_t>();
      case MetadataType::i16:
        return read_scalar<int16_t>();
      case MetadataType::u32:
        return read_scalar<uint32_t>();
      case MetadataType::i32:
        return read_scalar<int32_t>();
      case MetadataType::f32:
        return read_scalar<float>();
      case MetadataType::u64:
        return read_scalar<uint64_t>();
      case MetadataType::i64:
        return read_scalar<int64_t>();
      case MetadataType::f64:
        return read_scalar<double>();
      case MetadataType::string:
        return {std::string(read_bytes(read_number<uint64_t>()))};
      case MetadataType::array:
        return read_array();
    }
    fail("the value type {} before byte {} is unknown; download or convert the file again", static_cast<uint32_t>(type),
         position_);
  }

  GgufTensor read_tensor_header(const std::string& name) {
    const auto rank = read_number<uint32_t>();
    if (rank > kMaxGgufRank) fail("the tensor \"{}\" has {} axes, but the limit is {}", name, rank, kMaxGgufRank);
    GgufTensor tensor;
    for (uint32_t axis = 0; axis < rank; ++axis)
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(read_count("axis size", kMaxElements)));
    if (rank == 0) tensor.shape = {1};
    get_element_count(tensor.shape);
    tensor.type_id = read_number<uint32_t>();
    tensor.type = find_element_type(tensor.type_id);
    if (tensor.type != nullptr && tensor.shape.back() % tensor.type->block_size != 0) {
      fail("the row length of the tensor \"{}\", {}, is not a multiple of the block size of {}, {}", name,
           tensor.shape.back(), tensor.type->name, tensor.type->block_size);
    }
    return tensor;
  }

  size_t get_alignment() const {
    const auto entry = model_.metadata.find("general.alignment");
    const double alignment = entry == model_.metadata.end() ? kDefaultGgufAlignment : entry->second.number.value_or(0);
    if (!(alignment >= 1 && alignment <= kMaxGgufAlignment) || !std::has_single_bit(static_cast<size_t>(alignment)))
      fail("general.alignment must be a power of two, got {}", entry->second.text);
    return static_cast<size_t>(alignment);
  }

  // `offset` is relative to `position_`, which is at the start of the data.
  void map_tensor_data(const std::string& name, uint64_t offset) {
    GgufTensor& tensor = model_.tensors.at(name);
    if (tensor.type == nullptr) return;
    const auto byte_count = static_cast<uint64_t>(get_element_count(tensor.shape) / tensor.type->block_size *
                                                  tensor.type->block_byte_count);
    const std::span<const std::byte> data = file_->bytes().subspan(position_);
    if (offset > data.size() || byte_count > data.size() - offset) {
      fail(
          "the tensor \"{}\" has {} bytes at offset {}, but the file has {} bytes of data; download or convert it "
          "again",
          name, byte_count, offset, data.size());
    }
    tensor.data = Buffer::make_subbuffer(file_, data.subspan(offset, byte_count));
  }

  std::shared_ptr<Buffer> file_;
  std::string_view contents_;
  size_t position_ = 0;
  GgufModel model_;
};

GgufModel read_gguf_part(const std::filesystem::path& path) {
  const std::shared_ptr<Buffer> file = map_input_file(path);
  try {
    GgufModel model = parse_gguf_file(file);
    model.paths = {path.string()};
    return model;
  } catch (const Error& error) {
    fail_with_context(path.string(), error.what());
  }
}

double get_split_number(const GgufModel& model, const std::string& key) {
  const auto entry = model.metadata.find(key);
  return entry == model.metadata.end() ? 0 : entry->second.number.value_or(0);
}

// Returns the paths of the parts after `first_path`.
std::vector<std::filesystem::path> list_other_parts(const GgufModel& first_part,
                                                    const std::filesystem::path& first_path) {
  const double part_count = get_split_number(first_part, "split.count");
  if (!(part_count > 1)) return {};
  if (part_count > kMaxSplitCount) fail("split.count is {}, but the limit is {}", part_count, kMaxSplitCount);
  const auto format_suffix = [&](int number) {
    return fmt::format("-{:05}-of-{:05}.gguf", number, static_cast<int>(part_count));
  };
  std::string prefix = first_path.filename();
  if (get_split_number(first_part, "split.no") != 0 || !prefix.ends_with(format_suffix(1)))
    fail("this is a part of a split model; pass the first part, whose name must end in {}", format_suffix(1));
  prefix.resize(prefix.size() - format_suffix(1).size());
  std::vector<std::filesystem::path> paths;
  for (int number = 2; number <= part_count; ++number)
    paths.push_back(resolve_external_data_path(first_path, prefix + format_suffix(number)));
  return paths;
}

}  // namespace

std::string GgufModel::get_text(const std::string& key) const {
  const auto entry = metadata.find(key);
  return entry == metadata.end() ? "" : entry->second.text;
}

GgufModel parse_gguf_file(const std::shared_ptr<Buffer>& file) { return GgufParser(file).parse(); }

GgufModel read_gguf_model(const std::filesystem::path& path) {
  GgufModel model = read_gguf_part(path);
  std::vector<std::filesystem::path> part_paths;
  try {
    part_paths = list_other_parts(model, path);
  } catch (const Error& error) {
    fail_with_context(path.string(), error.what());
  }
  for (const std::filesystem::path& part_path : part_paths) {
    GgufModel part = read_gguf_part(part_path);
    if (get_split_number(part, "split.no") != static_cast<double>(model.paths.size()))
      fail("{}: split.no must be {}; download or split the model again", part_path.string(), model.paths.size());
    model.tensors.merge(part.tensors);
    if (!part.tensors.empty())
      fail("{}: the tensor \"{}\" is also in an earlier part", part_path.string(), part.tensors.begin()->first);
    model.paths.push_back(part_path.string());
  }
  return model;
}

std::string describe_gguf_model(const GgufModel& model) {
  const std::string architecture = model.get_text("general.architecture");
  return fmt::format("GGUF version {}", model.version) +
         (architecture.empty() ? "" : fmt::format(", {} architecture", architecture));
}

}  // namespace tensorblame::ggml

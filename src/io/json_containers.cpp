// Readers and writers for safetensors, shard index and Polygraphy files. They share a translation unit because the JSON
// library compiles slowly.
#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "io/containers.h"
#include "io/element_stream.h"
#include "io/input_file.h"
#include "io/npy.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame {
namespace {

using Json = nlohmann::json;

std::string to_json_string(const std::string& name) {
  return Json(name).dump(-1, ' ', true, Json::error_handler_t::replace);
}

struct SafetensorsDType {
  std::string_view code;
  DType type;
};

constexpr std::array<SafetensorsDType, 18> kSafetensorsTypes = {{
    {"F64", DType::f64},
    {"F32", DType::f32},
    {"F16", DType::f16},
    {"BF16", DType::bf16},
    {"F8_E4M3", DType::f8e4m3fn},
    {"F8_E5M2", DType::f8e5m2},
    {"F8_E4M3FNUZ", DType::f8e4m3fnuz},
    {"F8_E5M2FNUZ", DType::f8e5m2fnuz},
    {"F8_E8M0", DType::f8e8m0},
    {"I64", DType::i64},
    {"I32", DType::i32},
    {"I16", DType::i16},
    {"I8", DType::i8},
    {"U64", DType::u64},
    {"U32", DType::u32},
    {"U16", DType::u16},
    {"U8", DType::u8},
    {"BOOL", DType::boolean},
}};

Shape parse_unsigned_list(const Json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_unsigned)) {
    fail("a shape or an offset is not a list of non-negative integers; save the file again");
  }
  return list.get<Shape>();
}

Tensor read_safetensors_entry(const Json& entry, const std::shared_ptr<Buffer>& data) {
  const auto code = entry.at("dtype").get<std::string>();
  const auto* type_entry = std::ranges::find(kSafetensorsTypes, code, &SafetensorsDType::code);
  if (type_entry == kSafetensorsTypes.end())
    fail("the type {} is not supported; save it as float32 or as integers", code);
  const Shape shape = parse_unsigned_list(entry.at("shape"));
  const Shape offsets = parse_unsigned_list(entry.at("data_offsets"));
  const int64_t size = get_element_count(shape) * get_dtype_info(type_entry->type).bits / 8;
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < 0 || offsets[1] - offsets[0] != size) {
    fail("{} {} takes {} bytes, but has the offsets {}; save the file again", get_dtype_name(type_entry->type),
         to_string(shape), size, to_string(offsets));
  }
  if (std::cmp_greater(offsets[1], data->size())) {
    fail("the file is truncated by {} bytes or more; copy or save it again", offsets[1] - data->size());
  }
  return {type_entry->type, shape, Buffer::make_subbuffer(data, data->bytes().subspan(offsets[0], size))};
}

struct Runner {
  std::string name;
  std::vector<StoredSample> iterations;
};

// Decodes each array during parsing, so that only one array's text is in memory. Arrays are at these JSON paths:
//   inputs   [iteration][name]["array"], or [name]["array"] in the file of one iteration
//   results  ["lst"][runner][1][iteration]["outputs"][name]["values"]["array"], the runner's name at ["lst"][runner][0]
class PolygraphyReader : public nlohmann::json_sax<Json> {
 public:
  std::vector<Runner> runners;

  bool null() override { return end_value(); }
  bool boolean(bool) override { return end_value(); }
  bool number_integer(int64_t) override { return end_value(); }
  bool number_unsigned(uint64_t) override { return end_value(); }
  bool number_float(double, const std::string&) override { return end_value(); }
  bool binary(binary_t&) override { return end_value(); }
  bool start_object(size_t) override { return enter_container(); }
  bool start_array(size_t) override { return enter_container(); }
  bool end_object() override { return leave_container(); }
  bool end_array() override { return leave_container(); }
  bool key(std::string& key) override {
    path_.back().key = key;
    return true;
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    fail("this is not valid JSON: {}; copy or save it again", get_json_error_message(error));
  }

  bool string(std::string& text) override {
    const bool is_result = !path_.empty() && path_[0].key == "lst";
    if (is_result && path_.size() == 3 && path_[2].index == 0) runners.push_back({text});
    if (is_result && path_.size() == 8 && !runners.empty()) add_array(path_[3].index, path_[5].key, text);
    if (!is_result && path_.size() == 3 && path_[0].key.empty()) add_array(path_[0].index, path_[1].key, text);
    if (!is_result && path_.size() == 2 && !path_[0].key.empty()) add_array(0, path_[0].key, text);
    return end_value();
  }

 private:
  struct PathComponent {
    std::string key;
    size_t index = 0;
  };

  bool enter_container() {
    if (path_.size() == kMaxJsonDepth) fail("its JSON is nested deeper than the limit of {}", kMaxJsonDepth);
    path_.emplace_back();
    return true;
  }
  bool leave_container() {
    path_.pop_back();
    return end_value();
  }
  bool end_value() {
    if (!path_.empty()) ++path_.back().index;
    return true;
  }

  void add_array(size_t iteration, const std::string& name, const std::string& text) {
    if (path_.back().key == "tensor") {
      fail("\"{}\" is a pickled PyTorch tensor, which is never loaded; save NumPy arrays", name);
    }
    if (path_.back().key != "array") return;
    std::string bytes;
    if (!absl::Base64Unescape(text, &bytes)) fail("\"{}\": the array is not in base64; copy or save it again", name);
    const auto buffer = Buffer::allocate(bytes.size());
    std::memcpy(buffer->data(), bytes.data(), bytes.size());
    if (runners.empty()) runners.emplace_back();
    auto& iterations = runners.back().iterations;
    if (iteration > iterations.size()) fail("iteration {} contains no array; save the file again", iterations.size());
    if (iteration == iterations.size()) iterations.emplace_back();
    try {
      iterations[iteration].emplace_back(read_npy(buffer)).name = name;
    } catch (const Error& error) {
      fail("\"{}\": {}", name, error.what());
    }
  }

  std::vector<PathComponent> path_;
};

}  // namespace

StoredSample read_safetensors(const std::shared_ptr<Buffer>& file) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the limit in the safetensors specification
  uint64_t header_size = UINT64_MAX;
  if (file->size() >= sizeof(header_size)) std::memcpy(&header_size, file->data(), sizeof(header_size));
  if (header_size > kMaxHeaderBytes && as_string_view(*file).find('{') == sizeof(header_size)) {
    fail("its header exceeds the limit of 100 MB; save the tensors in several files");
  }
  if (header_size > kMaxHeaderBytes || header_size > file->size() - sizeof(header_size)) {
    fail("this is not a safetensors file, or it is truncated; copy or save it again");
  }
  const auto data = Buffer::make_subbuffer(file, file->bytes().subspan(sizeof(header_size) + header_size));
  StoredSample tensors;
  std::string location = "the header";
  try {
    const Json header =
        Json::parse(validate_json_depth(as_string_view(*file).substr(sizeof(header_size), header_size)));
    for (const auto& entry : header.get_ref<const Json::object_t&>()) {
      location = fmt::format("\"{}\"", entry.first);
      if (entry.first != "__metadata__") tensors.push_back({entry.first, read_safetensors_entry(entry.second, data)});
    }
  } catch (const Json::exception& error) {
    fail("{} is corrupt: {}; copy or save the file again", location, get_json_error_message(error));
  } catch (const Error& error) {
    fail("{}: {}", location, error.what());
  }
  std::ranges::stable_sort(tensors, {},
                           [](const StoredTensor& stored_tensor) { return stored_tensor.tensor.buffer()->data(); });
  return tensors;
}

void write_safetensors(FileWriter& file, const std::vector<std::string>& names, const TensorSource& get_tensor) {
  // Shapes are known only after the data is written, so space is reserved for the header and padded with spaces.
  constexpr size_t kReservedEntryBytes = 256;
  uint64_t header_size = 0;
  for (const std::string& name : names) header_size += (to_json_string(name).size() + kReservedEntryBytes) / 8 * 8;
  const size_t data_offset = sizeof(header_size) + header_size;
  file.seek(data_offset);
  std::vector<std::string> entries;
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] == "__metadata__") fail("a safetensors file cannot store a tensor named __metadata__");
    const Tensor tensor = get_tensor(index);
    const DType type = get_dtype_info(tensor.type()).bits < 8 ? to_npy_type(tensor.type()) : tensor.type();
    const size_t begin = file.position() - data_offset;
    write_encoded_elements(file, tensor, type);
    entries.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  to_json_string(names[index]),
                                  std::ranges::find(kSafetensorsTypes, type, &SafetensorsDType::type)->code,
                                  fmt::join(tensor.shape(), ","), begin, file.position() - data_offset));
  }
  std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  if (header.size() > header_size) fail("these shapes are too long for a safetensors header; write a .npz file");
  header.resize(header_size, ' ');
  file.seek(0);
  file.write({reinterpret_cast<const char*>(&header_size), sizeof(header_size)});
  file.write(header);
}

std::map<std::string, std::string> read_shard_index(const Buffer& file) {
  try {
    return Json::parse(validate_json_depth(as_utf8(as_string_view(file))))
        .at("weight_map")
        .get<std::map<std::string, std::string>>();
  } catch (const Json::exception& error) {
    fail("this is not the index of a sharded checkpoint: {}; copy or save it again", get_json_error_message(error));
  }
}

std::vector<StoredSample> read_polygraphy(const Buffer& file, std::string_view runner) {
  PolygraphyReader reader;
  Json::sax_parse(as_utf8(as_string_view(file)), &reader);
  std::vector<std::string> names;
  names.reserve(reader.runners.size());
  for (const Runner& candidate : reader.runners) names.push_back(candidate.name);
  const auto matches_prefix = [&](const Runner& candidate) { return candidate.name.starts_with(runner); };
  if (names.empty()) fail("this JSON contains no array in the format of Polygraphy's --save-inputs or --save-outputs");
  auto selected_runner = std::ranges::find(reader.runners, runner, &Runner::name);
  if (selected_runner == reader.runners.end() && std::ranges::count_if(reader.runners, matches_prefix) == 1) {
    selected_runner = std::ranges::find_if(reader.runners, matches_prefix);
  }
  if (selected_runner == reader.runners.end()) {
    fail("choose one of the runners \"{}\": append # and a prefix of the runner name to the file name",
         fmt::join(names, "\", \""));
  }
  return std::move(selected_runner->iterations);
}

void write_polygraphy(FileWriter& file, const std::vector<std::string>& names, const TensorSource& get_tensor) {
  file.write(R"({"lst": [["tensorblame", [{"outputs": {)");
  for (size_t index = 0; index < names.size(); ++index) {
    const Tensor tensor = get_tensor(index);
    file.write(fmt::format(R"({}{}: {{"values": {{"array": ")", index == 0 ? "" : ", ", to_json_string(names[index])));
    std::string bytes = format_npy_header(to_npy_type(tensor.type()), tensor.shape());
    ElementStream elements(tensor, to_npy_type(tensor.type()));
    for (std::string_view chunk; !(chunk = elements.next()).empty();) {
      bytes += chunk;
      const size_t aligned_size = bytes.size() / 3 * 3;  // avoids base64 padding in the middle of the text
      file.write(absl::Base64Escape({bytes.data(), aligned_size}));
      bytes.erase(0, aligned_size);
    }
    file.write(absl::Base64Escape(bytes));
    file.write(R"(", "polygraphy_class": "ndarray"}, "polygraphy_class": "LazyArray"})");
  }
  file.write(R"(}, "runtime": null, "runner_name": "tensorblame", "polygraphy_class": "IterationResult"}]]], )"
             R"("polygraphy_class": "RunResults"})");
}

}  // namespace tensorblame

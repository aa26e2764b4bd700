#include "io/tensor_file.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <set>
#include <utility>

#include "io/containers.h"
#include "io/element_stream.h"
#include "io/foreign_format.h"
#include "io/input_file.h"
#include "io/npy.h"
#include "io/onnx_element_type.h"
#include "io/protobuf_wire.h"
#include "io/sharded_checkpoint.h"
#include "io/tensor_proto_loader.h"
#include "io/torch_archive.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

enum class TensorFileFormat : uint8_t { numpy, safetensors, proto, raw, polygraphy };

std::string get_lowercase_extension(const fs::path& file) { return absl::AsciiStrToLower(file.extension().native()); }

std::optional<TensorFileFormat> detect_file_format(const fs::path& file) {
  const std::string extension = get_lowercase_extension(file);
  if (extension == ".npy" || extension == ".npz") return TensorFileFormat::numpy;
  if (extension == ".safetensors") return TensorFileFormat::safetensors;
  if (extension == ".pb") return TensorFileFormat::proto;
  if (extension == ".bin" || extension == ".raw") return TensorFileFormat::raw;
  if (extension == ".json") return TensorFileFormat::polygraphy;
  return std::nullopt;
}

// Returns N if `name` is STEM_N or STEM.N.
std::optional<size_t> parse_index_suffix(std::string_view stem, std::string_view name) {
  if (!name.starts_with(stem) || name.find_first_of("._", stem.size()) != stem.size()) return std::nullopt;
  size_t number = 0;
  const auto [end, error] = std::from_chars(name.data() + stem.size() + 1, name.data() + name.size(), number);
  return error == std::errc() && end == name.data() + name.size() ? std::optional(number) : std::nullopt;
}

struct NumberedFileName {
  TensorRole role;
  size_t index;
};

// Excludes .npy files, because PyTorch names intermediate tensors input.1, input.3 and so on.
std::optional<NumberedFileName> parse_numbered_file_name(const fs::path& file) {
  constexpr std::array<std::pair<std::string_view, TensorRole>, 3> kStems = {
      {{"input", TensorRole::inputs}, {"output", TensorRole::outputs}, {"golden_output", TensorRole::expected}}};
  if (detect_file_format(file) != TensorFileFormat::proto && detect_file_format(file) != TensorFileFormat::raw)
    return std::nullopt;
  for (const auto& [stem, role] : kStems) {
    if (const auto number = parse_index_suffix(stem, file.stem().native())) return NumberedFileName{role, *number};
  }
  return std::nullopt;
}

// Returns the files that Polygraphy writes to a directory, one for each iteration: 0000000000.json and so on.
std::vector<fs::path> list_iteration_files(const fs::path& directory) {
  constexpr size_t kIndexDigitCount = 10;
  std::vector<fs::path> files = list_directory(directory);
  std::erase_if(files, [](const fs::path& file) {
    const std::string stem = file.stem();
    return file.extension() != ".json" || stem.size() != kIndexDigitCount ||
           !std::ranges::all_of(stem, absl::ascii_isdigit);
  });
  return files;
}

// Models have these extensions too, so the contents decide.
bool is_torch_save_path(const fs::path& file) {
  const std::string extension = get_lowercase_extension(file);
  std::error_code ignored;
  return (extension == ".pt" || extension == ".pth") && fs::is_regular_file(file, ignored) &&
         is_torch_save_file(as_string_view(*Buffer::map_file(file)));
}

// Splits PATH#RUNNER, where PATH is a Polygraphy file or directory.
std::pair<fs::path, std::string> split_runner_suffix(const fs::path& path) {
  const std::string& text = path.native();
  if (path_exists(path)) return {path, ""};
  for (size_t offset = text.find('#'); offset != std::string::npos; offset = text.find('#', offset + 1)) {
    const fs::path prefix = text.substr(0, offset);
    const bool is_results_path =
        prefix.extension() == ".json" || (is_directory_path(prefix) && !list_iteration_files(prefix).empty());
    if (is_results_path) return {prefix, text.substr(offset + 1)};
  }
  return {path, ""};
}

StoredTensor read_proto(const fs::path& path, const std::shared_ptr<Buffer>& file) {
  try {
    const TensorProto proto = parse_tensor_proto(as_string_view(*file));
    if (proto.data_type == 0) fail("this is not an ONNX tensor, since it has no element type");
    return {std::string(proto.name), TensorProtoLoader(path, file).load_dense(proto)};
  } catch (const ProtobufParseError& parse_error) {
    fail("this is not an ONNX tensor: at byte {}, {}; sequences and maps are not read",
         parse_error.position - as_string_view(*file).data(), parse_error.reason);
  }
}

// Reads a NumPy file, whatever its extension.
StoredSample read_numpy_file(const fs::path& path, const std::shared_ptr<Buffer>& file) {
  constexpr std::string_view kRemedy = "pass a .npy, .npz, .safetensors, .pt, .pb, .bin or Polygraphy .json file";
  const std::string_view contents = as_string_view(*file);
  if (contents.starts_with(kNpyMagic)) return {read_npy(file)};
  if (const std::optional<ForeignFormat> format = identify_foreign_format(path, contents))
    fail("this is {}, not a tensor file that tensorblame reads; {}", format->description, kRemedy);
  if (contents.starts_with(kZipMagic)) return read_npz(file);
  if (!detect_file_format(path)) fail("this is not a tensor file; {}", kRemedy);
  return {read_npy(file)};
}

std::vector<StoredSample> read_file_samples(const fs::path& path, const std::shared_ptr<Buffer>& file,
                                            std::string_view runner) {
  if (is_torch_save_file(as_string_view(*file))) return {parse_saved_tensors(file)};  // also pytorch_model.bin
  switch (detect_file_format(path).value_or(TensorFileFormat::numpy)) {
    case TensorFileFormat::safetensors:
      return {read_safetensors(file)};
    case TensorFileFormat::proto:
      return {StoredSample{read_proto(path, file)}};
    case TensorFileFormat::raw:
      return {StoredSample{{.tensor = Tensor(DType::u8, {static_cast<int64_t>(file->size())}, file), .is_raw = true}}};
    case TensorFileFormat::polygraphy:
      return read_polygraphy(*file, runner);
    default:
      return {read_numpy_file(path, file)};
  }
}

std::vector<StoredSample> load_tensor_file(const fs::path& path, std::string_view runner = {}) {
  const std::shared_ptr<Buffer> file = map_input_file(path);
  std::vector<StoredSample> samples;
  try {
    samples = read_file_samples(path, file, runner);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  if (samples.empty() || samples.front().empty()) fail("{}: this file contains no tensor", path.string());
  const std::optional<NumberedFileName> numbered_name = parse_numbered_file_name(path);
  for (StoredSample& sample : samples) {
    for (StoredTensor& stored_tensor : sample) {
      stored_tensor.index = numbered_name ? numbered_name->index : parse_index_suffix("arr", stored_tensor.name);
      stored_tensor.file = path.string();
      if (stored_tensor.name.empty()) stored_tensor.name = path.stem();
    }
  }
  return samples;
}

// Skips JSON files, which in a directory are more often settings or reports than tensors. Beside other tensor files, a
// torch.save file is more often a checkpoint, so it is skipped too.
std::vector<fs::path> list_directory_tensor_files(const fs::path& directory) {
  std::vector<fs::path> files;
  const std::vector<fs::path> entries = list_directory(directory);
  std::ranges::copy_if(entries, std::back_inserter(files), [](const fs::path& file) {
    return detect_file_format(file).value_or(TensorFileFormat::polygraphy) != TensorFileFormat::polygraphy &&
           !is_directory_path(file);
  });
  if (files.empty()) std::ranges::copy_if(entries, std::back_inserter(files), is_torch_save_path);
  return files;
}

// Returns the test_data_set_N subdirectories of `directory`, or `directory` itself if it has none.
std::vector<fs::path> list_test_data_sets(const fs::path& directory) {
  std::vector<fs::path> data_sets = list_directory(directory);
  std::erase_if(data_sets, [](const fs::path& data_set) {
    return !parse_index_suffix("test_data_set", data_set.filename().native()) || !is_directory_path(data_set);
  });
  return data_sets.empty() ? std::vector{directory} : data_sets;
}

std::vector<StoredSample> load_test_data_set(const fs::path& directory, TensorRole role) {
  std::vector<fs::path> files = list_directory_tensor_files(directory);
  std::map<TensorRole, std::vector<fs::path>> files_by_role;
  for (const fs::path& file : files) {
    if (const auto numbered_name = parse_numbered_file_name(file)) files_by_role[numbered_name->role].push_back(file);
  }
  // Golden outputs are never a fallback for device outputs: a failed run would compare the golden outputs with
  // themselves.
  if (role == TensorRole::expected && !files_by_role.contains(role)) role = TensorRole::outputs;
  if (files_by_role.contains(role)) {
    files = files_by_role[role];
  } else {
    std::erase_if(files, parse_numbered_file_name);
  }
  if (files.empty() && !files_by_role.empty()) {
    fail("{0}: this directory contains no {1}_N.pb or {1}.N.bin file", directory.string(),
         role == TensorRole::inputs ? "input" : "output");
  }
  if (files.empty())
    fail("{}: this directory contains no .npy, .npz, .safetensors, .pt, .pb or .bin file", directory.string());
  require_complete_shard_series(files);
  std::vector<std::vector<StoredSample>> sample_lists;
  sample_lists.reserve(files.size());
  for (const fs::path& file : files) sample_lists.push_back(load_tensor_file(file));
  return combine_samples(std::move(sample_lists));
}

// Returns the tensor files of `path` without reading a shard index.
std::vector<fs::path> list_unindexed_files(const fs::path& path) {
  if (!is_directory_path(path)) return {path};
  std::vector<fs::path> files = list_iteration_files(path);
  for (const fs::path& data_set : list_test_data_sets(path)) append(files, list_directory_tensor_files(data_set));
  return files;
}

std::vector<StoredSample> load_path_samples(const fs::path& path, std::string_view runner, TensorRole role) {
  if (const std::optional<fs::path> index_path = find_shard_index(path))
    return {load_shards(*index_path, [](const fs::path& shard_path) { return load_tensor_file(shard_path).front(); })};
  if (!is_directory_path(path)) return load_tensor_file(path, runner);
  std::vector<StoredSample> samples;
  for (const fs::path& file : list_iteration_files(path)) append(samples, load_tensor_file(file, runner));
  if (!samples.empty()) return samples;
  for (const fs::path& data_set : list_test_data_sets(path)) append(samples, load_test_data_set(data_set, role));
  return samples;
}

void write_proto(FileWriter& file, const std::string& name, const Tensor& tensor) {
  constexpr uint32_t kDims = 1;
  constexpr uint32_t kDataType = 2;
  constexpr uint32_t kName = 8;
  constexpr char kRawDataKey = 9 << 3 | 2;
  if (get_encoded_size(tensor) >= size_t{1} << 31)
    fail("a .pb file is limited to 2 GiB; write a .npz or .safetensors file");
  std::string header;
  protozero::pbf_writer message(header);
  for (const int64_t size : tensor.shape()) message.add_int64(kDims, size);
  message.add_int64(kDataType, encode_onnx_element_type(tensor.type()));
  message.add_string(kName, name);
  header += kRawDataKey;  // protozero would require the whole payload in memory
  protozero::add_varint_to_buffer(&header, get_encoded_size(tensor));
  file.write(header);
  write_encoded_elements(file, tensor, tensor.type());
}

void write_single_tensor(FileWriter& file, TensorFileFormat format, const std::string& name, const Tensor& tensor) {
  if (format == TensorFileFormat::proto) return write_proto(file, name, tensor);
  const DType type = format == TensorFileFormat::numpy ? to_npy_type(tensor.type()) : tensor.type();
  if (format == TensorFileFormat::numpy) file.write(format_npy_header(type, tensor.shape()));
  write_encoded_elements(file, tensor, type);
}

}  // namespace

std::vector<StoredSample> load_samples(const fs::path& path, TensorRole role) {
  const auto [source_path, runner] = split_runner_suffix(path);
  std::vector<StoredSample> samples = load_path_samples(source_path, runner, role);
  for (const StoredSample& sample : samples) {
    const auto has_tensor = [](const StoredTensor& stored_tensor) { return static_cast<bool>(stored_tensor.tensor); };
    if (std::ranges::none_of(sample, has_tensor)) reject_element_kind(sample.front());
  }
  return samples;
}

void reject_element_kind(const StoredTensor& stored_tensor) {
  fail("{}: \"{}\": {}", stored_tensor.file, stored_tensor.name, stored_tensor.type_error);
}

std::vector<StoredSample> combine_samples(std::vector<std::vector<StoredSample>> sample_lists) {
  std::map<std::set<std::string>, size_t> series_by_names;
  std::vector<std::vector<StoredSample>> series;
  size_t sample_count = 0;
  for (std::vector<StoredSample>& sample_list : sample_lists) {
    std::set<std::string> names;
    for (const StoredTensor& stored_tensor : sample_list.front()) names.insert(stored_tensor.name);
    const auto [entry, is_new] = series_by_names.emplace(std::move(names), series.size());
    if (is_new) series.emplace_back();
    std::ranges::move(sample_list, std::back_inserter(series[entry->second]));
    sample_count = std::max(sample_count, series[entry->second].size());
  }
  std::vector<StoredSample> samples(sample_count);
  for (const std::vector<StoredSample>& series_samples : series) {
    if (series_samples.size() != 1 && series_samples.size() != sample_count) {
      fail("{}: \"{}\" has {} samples, and other tensors have {}; give each the same number, or one",
           series_samples[0][0].file, series_samples[0][0].name, series_samples.size(), sample_count);
    }
    for (size_t index = 0; index < sample_count; ++index) {
      std::ranges::copy(series_samples[index % series_samples.size()], std::back_inserter(samples[index]));
    }
  }
  return samples;
}

std::vector<fs::path> list_tensor_files(const fs::path& path) {
  const fs::path source_path = split_runner_suffix(path).first;
  if (const std::optional<fs::path> index_path = find_shard_index(source_path)) {
    std::vector<fs::path> files = list_shards(*index_path);
    files.push_back(*index_path);
    return files;
  }
  return list_unindexed_files(source_path);
}

bool is_tensor_path(const fs::path& path) {
  if (find_shard_index(split_runner_suffix(path).first)) return true;
  return std::ranges::any_of(list_unindexed_files(split_runner_suffix(path).first), [](const fs::path& file) {
    const bool may_be_model =
        detect_file_format(file) == TensorFileFormat::proto || detect_file_format(file) == TensorFileFormat::raw;
    if (may_be_model) return parse_numbered_file_name(file).has_value();
    return detect_file_format(file).has_value() || is_torch_save_path(file);
  });
}

bool has_numbered_inputs(const fs::path& path) {
  return is_directory_path(path) && std::ranges::any_of(list_unindexed_files(path), [](const fs::path& file) {
           const std::optional<NumberedFileName> numbered_name = parse_numbered_file_name(file);
           return numbered_name && numbered_name->role == TensorRole::inputs;
         });
}

void interpret_raw_bytes(StoredTensor& stored_tensor, DType type, Shape shape, std::string_view type_source) {
  const int64_t byte_count = stored_tensor.tensor.count();
  const int bits = get_dtype_info(type).bits;
  std::string type_description = fmt::format("{} {}", get_dtype_name(type), to_string(shape));
  const auto dynamic_dimension = std::ranges::find(shape, -1);
  if (dynamic_dimension != shape.end()) {
    const size_t minus_offset = type_description.find("-1");
    type_description.erase(minus_offset, 1)[minus_offset] = '?';
    *dynamic_dimension = 1;
    const int64_t slice_bits = get_element_count(shape) * bits;
    if (slice_bits == 0 ? byte_count != 0 : byte_count * 8 % slice_bits != 0) {
      fail("{}: has {} bytes, but {} ({}) takes a multiple of {}; check the type and the shape", stored_tensor.file,
           byte_count, type_description, type_source, (slice_bits + 7) / 8);
    }
    *dynamic_dimension = slice_bits == 0 ? 0 : byte_count * 8 / slice_bits;
  }
  const int64_t count = get_element_count(shape);
  if (const int64_t expected_bytes = (count * bits + 7) / 8; expected_bytes != byte_count) {
    const bool suggests_other_type = byte_count > 0 && count > 0 && byte_count % count == 0 && byte_count / count <= 8;
    fail("{}: has {} bytes, but {} ({}) takes {}; {}", stored_tensor.file, byte_count, type_description, type_source,
         expected_bytes,
         suggests_other_type ? fmt::format("it may hold a {}-bit type", byte_count / count * 8)
                             : "check the shape, and that the file is complete and has no header");
  }
  stored_tensor.tensor = Tensor(type, std::move(shape), stored_tensor.tensor.buffer());
  stored_tensor.is_raw = false;
}

void save_tensors(const fs::path& path, const std::vector<std::string>& names, const TensorSource& get_tensor) {
  if (names.empty()) fail("{}: cannot write an empty tensor list", path.filename().string());
  std::set<std::string_view> seen_names;  // a graph may list an output twice
  std::vector<std::string> distinct_names;
  std::vector<size_t> indices;
  for (size_t index = 0; index < names.size(); ++index) {
    if (!seen_names.insert(names[index]).second) continue;
    distinct_names.push_back(names[index]);
    indices.push_back(index);
  }
  const auto get_distinct_tensor = [&](size_t index) { return get_tensor(indices[index]); };
  const TensorFileFormat format = detect_file_format(path).value_or(TensorFileFormat::numpy);
  const bool is_single_tensor_format =
      format == TensorFileFormat::proto || format == TensorFileFormat::raw || get_lowercase_extension(path) == ".npy";
  if (is_single_tensor_format && distinct_names.size() > 1) {
    fail("a {} file stores one tensor, but there are {}; write a .npz, .safetensors or .json file",
         path.extension().string(), distinct_names.size());
  }
  FileWriter file(path);
  if (is_single_tensor_format) {
    write_single_tensor(file, format, names.front(), get_tensor(0));
  } else if (format == TensorFileFormat::safetensors) {
    write_safetensors(file, distinct_names, get_distinct_tensor);
  } else if (format == TensorFileFormat::polygraphy) {
    write_polygraphy(file, distinct_names, get_distinct_tensor);
  } else {
    write_npz(file, distinct_names, get_distinct_tensor);
  }
  file.close();
}

}  // namespace tensorblame

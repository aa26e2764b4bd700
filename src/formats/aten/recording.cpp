#include "formats/aten/recording.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "formats/aten/format.h"
#include "formats/aten/lowering.h"
#include "graph/dependence.h"
#include "io/containers.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "io/torch_archive.h"
#include "kernels/deferred.h"
#include "support/error_context.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

constexpr std::string_view kManifestFile = "pytorch_recording.json";
constexpr std::string_view kProgramFile = "program.json";
constexpr std::string_view kConstantsFile = "constants.bin";
constexpr int kRecordingVersion = 1;

int64_t get_byte_count(DType type, int64_t element_count) { return element_count * get_dtype_info(type).bits / 8; }

// The JSON library would cast a float, which is undefined if the value is out of range.
int64_t parse_manifest_integer(const nlohmann::json& json) {
  if (json.is_number_float()) fail("{}: expected an integer, got {}", kManifestFile, json.dump());
  return json.get<int64_t>();
}

nlohmann::json parse_recording_manifest(const std::filesystem::path& path) {
  return nlohmann::json::parse(validate_json_depth(as_string_view(*map_input_file(path))));
}

[[noreturn]] void reject_recording_manifest(const std::string& source, const nlohmann::json::exception& error) {
  fail_with_context(source,
                    fmt::format("{}: {}; record the model again", kManifestFile, get_json_error_message(error)));
}

std::shared_ptr<Buffer> slice_buffer(const std::shared_ptr<Buffer>& buffer, int64_t offset, int64_t byte_count) {
  const auto buffer_size = static_cast<int64_t>(buffer->size());
  if (offset < 0 || offset > buffer_size || byte_count > buffer_size - offset)
    fail("{} bytes at offset {} are out of bounds for {} bytes", byte_count, offset, buffer_size);
  return Buffer::make_subbuffer(buffer, buffer->bytes().subspan(offset, byte_count));
}

// `parts` are vectors of one type. A large result is deferred, so that its elements stay in their files.
Tensor concatenate_stored_vectors(const std::vector<Tensor>& parts) {
  if (parts.size() == 1) return parts.front();
  std::vector<int64_t> ends;
  ends.reserve(parts.size());
  for (const Tensor& part : parts)
    ends.push_back(get_element_count(Shape{(ends.empty() ? 0 : ends.back()) + part.count()}));
  const DType type = parts.front().type();
  const auto fill = [parts, ends, type](int64_t first, int64_t count, std::byte* out) {
    const int64_t end = first + count;
    for (auto index = std::ranges::upper_bound(ends, first) - ends.begin(); first < end; ++index) {
      const int64_t part_start = ends[index] - parts[index].count();
      const int64_t byte_count = get_byte_count(type, std::min(ends[index], end) - first);
      std::memcpy(out, parts[index].buffer()->data() + get_byte_count(type, first - part_start), byte_count);
      out += byte_count;
      first = ends[index];
    }
  };
  return make_deferred_tensor(fill, type, {ends.back()}, 1, parts);
}

// A recording has every operator that ran, including the checks whose results only Python read.
void remove_dead_nodes(Graph& graph) {
  graph.link_nodes();
  const std::vector<bool> is_required =
      find_required_nodes(graph, graph.outputs, std::vector<bool>(graph.values.size()));
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (is_required[id]) graph.nodes.push_back(std::move(nodes[id]));
  }
  finalise_graph(graph);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].consumers.empty() && std::ranges::count(graph.outputs, id) == 0)
      graph.values[id].constant = {};
  }
}

class RecordingReader {
 public:
  RecordingReader(const std::filesystem::path& directory, std::span<const std::string> weight_files,
                  const std::string& source)
      : manifest_path_(directory / kManifestFile),
        graph_{.model_format = &get_model_format(),
               .source = source,
               .weight_files = {weight_files.begin(), weight_files.end()}},
        lowering_(graph_, names_) {}

  Graph read_graph() && {
    const nlohmann::json manifest = parse_recording_manifest(manifest_path_);
    if (manifest.at("version") != kRecordingVersion)
      fail("recording version {} is not supported, expected {}", manifest.at("version").dump(), kRecordingVersion);
    graph_.format = manifest.at("description").get<std::string>();
    const Program program = parse_program(as_string_view(*map_recording_file(kProgramFile)));
    constants_ = map_recording_file(kConstantsFile);
    for (const std::string& path : graph_.weight_files) {
      for (StoredTensor& stored : read_safetensors(map_input_file(path))) weights_[stored.name] = stored.tensor;
    }
    std::vector<ValueId> inputs;
    for (size_t index = 0; index < program.inputs.size(); ++index) {
      const std::string& name = program.fx_graph.inputs[index].name;
      const auto meta = program.fx_graph.value_metas.find(name);
      if (meta == program.fx_graph.value_metas.end()) fail("the tensor \"{}\" has no type", name);
      inputs.push_back(add_external_tensor(name, meta->second, manifest.at("tensors").at(name),
                                           program.inputs[index].kind == "user_input"));
    }
    const std::vector<ValueId> outputs = lowering_.lower_graph(program.fx_graph, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (outputs[index] != kNoValue) lowering_.add_graph_output(outputs[index], program.outputs[index].path);
    }
    remove_dead_nodes(graph_);
    return std::move(graph_);
  }

 private:
  std::shared_ptr<Buffer> map_recording_file(std::string_view name) const {
    return map_input_file(resolve_external_data_path(manifest_path_, name));
  }

  ValueId add_external_tensor(const std::string& name, const TensorMeta& meta, const nlohmann::json& location,
                              bool is_input) {
    ValueInfo value = make_value_info(name, &meta);
    if (location.contains("is_missing"))
      return lowering_.add_unsupported_value(value, "the checkpoint does not contain this weight");
    if (!meta.type) return lowering_.add_unsupported_value(value, "the tensor's dtype is not supported");
    Tensor tensor;
    try {
      tensor = location.contains("segments")
                   ? load_weight(location["segments"], meta, *meta.type)
                   : Tensor(*meta.type, meta.sizes,
                            slice_buffer(constants_, parse_manifest_integer(location.at("offset")),
                                         get_byte_count(*meta.type, get_element_count(meta.sizes))));
    } catch (const Error& error) {
      fail("the tensor \"{}\": {}", name, error.what());
    }
    if (is_input) {
      value.constraints =
          std::make_shared<const InputConstraints>(InputConstraints{.example = tensor, .is_fixed = true});
    } else {
      value.constant = tensor;
    }
    const ValueId id = lowering_.functionaliser().add_value(std::move(value));
    if (is_input) graph_.inputs.push_back(id);
    return id;
  }

  // Each segment is [tensor name, first element, element count]. Their concatenation is the storage that `meta` views.
  Tensor load_weight(const nlohmann::json& segments, const TensorMeta& meta, DType type) const {
    std::vector<Tensor> parts;
    for (const nlohmann::json& segment : segments) {
      const auto stored = weights_.find(segment.at(0).get<std::string>());
      if (stored == weights_.end()) fail("no safetensors file contains {}", segment.at(0).dump());
      const DType stored_type = stored->second.type();
      const int64_t start = get_element_count(Shape{parse_manifest_integer(segment.at(1))});
      const int64_t count = get_element_count(Shape{parse_manifest_integer(segment.at(2))});
      parts.emplace_back(stored_type, Shape{count},
                         slice_buffer(stored->second.buffer(), get_byte_count(stored_type, start),
                                      get_byte_count(stored_type, count)));
      const bool is_widened = is_float(stored_type) && is_float(type) && can_represent_all(type, stored_type);
      if (stored_type != parts.front().type() || (stored_type != type && !is_widened))
        fail("expected {} in {}, got {}", get_dtype_name(type), segment.at(0).dump(), get_dtype_name(stored_type));
    }
    if (parts.empty()) fail("the list of segments is empty");
    const Tensor storage = concatenate_stored_vectors(parts);
    return create_storage_view(storage.buffer(), storage.type(), meta.sizes, meta.strides, meta.offset).with_type(type);
  }

  std::filesystem::path manifest_path_;
  Graph graph_;
  GraphNames names_;
  Lowering lowering_;
  std::shared_ptr<Buffer> constants_;
  std::map<std::string, Tensor> weights_;
};

}  // namespace

bool is_recording(const std::filesystem::path& path) { return path_exists(path / kManifestFile); }

Graph read_recording(const std::filesystem::path& directory, std::span<const std::string> weight_files,
                     const std::string& source) {
  try {
    return RecordingReader(directory, weight_files, source).read_graph();
  } catch (const nlohmann::json::exception& error) {
    reject_recording_manifest(source, error);
  } catch (const Error& error) {
    fail_with_context(source, fmt::format("{}; record the model again", error.what()));
  }
}

Graph read_saved_recording(const std::filesystem::path& directory) {
  std::vector<std::string> weight_files;
  try {
    for (const std::filesystem::path& entry : list_directory(directory)) {
      if (entry.extension() == ".safetensors")
        weight_files.push_back(resolve_external_data_path(directory / kManifestFile, entry.filename().native()));
    }
  } catch (const Error& error) {
    fail_with_context(directory.string(), error.what());
  }
  Graph graph = read_recording(directory, weight_files, directory.string());
  for (const std::string_view name : {kManifestFile, kProgramFile, kConstantsFile})
    graph.weight_files.push_back(directory / name);
  return graph;
}

std::vector<std::string> read_unloaded_tensor_names(const std::filesystem::path& directory) {
  try {
    return parse_recording_manifest(directory / kManifestFile).value("unloaded_tensors", std::vector<std::string>());
  } catch (const nlohmann::json::exception& error) {
    reject_recording_manifest(directory.string(), error);
  }
}

void copy_recording(const std::filesystem::path& directory, std::span<const std::string> weight_files,
                    const std::filesystem::path& output_directory) {
  for (const std::string_view name : {kManifestFile, kProgramFile, kConstantsFile})
    std::filesystem::copy_file(directory / name, output_directory / name);
  for (size_t index = 0; index < weight_files.size(); ++index)
    std::filesystem::copy_file(weight_files[index],
                               output_directory / fmt::format("weights-{}.safetensors", index + 1));
}

}  // namespace tensorblame::aten

#include "formats/ggml/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "formats/ggml/lowering.h"
#include "formats/ggml/operators.h"
#include "io/external_data_path.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame::ggml {
namespace {

std::vector<WeightEncoding> list_weight_encodings(const GgufModel& model) {
  std::map<uint32_t, WeightEncoding> totals;
  for (const auto& [name, tensor] : model.tensors) {
    WeightEncoding& total = totals[tensor.type_id];
    total.name =
        tensor.type == nullptr ? fmt::format("unknown type {}", tensor.type_id) : std::string(tensor.type->name);
    ++total.tensor_count;
    total.element_count += get_element_count(tensor.shape);
    total.byte_count += tensor.data ? static_cast<int64_t>(tensor.data->size()) : 0;
  }
  std::vector<WeightEncoding> encodings;
  encodings.reserve(totals.size());
  for (const auto& [id, total] : totals) encodings.push_back(total);
  std::ranges::stable_sort(encodings, std::greater(), &WeightEncoding::byte_count);
  return encodings;
}

std::vector<std::string> list_hyperparameters(const GgufModel& model) {
  const std::string prefix = model.get_text("general.architecture") + '.';
  std::vector<std::string> lines;
  for (const auto& [key, value] : model.metadata) {
    if (key.starts_with(prefix) || key == "tokenizer.ggml.model" || key == "tokenizer.ggml.pre")
      lines.push_back(fmt::format("{} = {}", key, value.text));
  }
  return lines;
}

class GgmlFormat final : public ModelFormat {
 public:
  GgmlFormat() : ModelFormat({.name = "GGUF", .file_extensions = {".gguf"}, .supports_bfloat16 = true}) {}

  bool matches_path(const std::filesystem::path& path) const override { return is_recording(path); }

  bool matches_contents(std::string_view contents) const override { return contents.starts_with(kGgufMagic); }

  Graph read_model(const std::filesystem::path& path) const override {
    if (!is_recording(path))
      fail("{}: a GGUF file has no graph, and this command does not record one; use diff or check", path.string());
    const Recording recording = read_recording(path);
    return lower_recording(recording, read_recorded_model(path, recording), path, WeightStorage::blocks).graph;
  }

  ModelMetadata read_metadata(const std::filesystem::path& path) const override {
    const bool has_graph = is_recording(path);
    const GgufModel model = has_graph ? read_recorded_model(path, read_recording(path)) : read_gguf_model(path);
    return {has_graph ? read_model(path)
                      : Graph{.model_format = this,
                              .source = path,
                              .format = describe_gguf_model(model),
                              .weight_files = model.paths},
            list_hyperparameters(model), list_weight_encodings(model)};
  }

  std::vector<OperatorVersion> list_operators() const override {
    std::vector<OperatorVersion> versions;
    for (const OperatorDefinition* definition : get_all_operators()) versions.push_back({"ggml", definition->op.name});
    return versions;
  }
};

}  // namespace

const ModelFormat& get_model_format() {
  static const auto* const format = new GgmlFormat;  // never destroyed: other threads may use it during exit
  return *format;
}

GgufModel read_recorded_model(const std::filesystem::path& directory, const Recording& recording) {
  std::filesystem::path path;
  try {
    path = resolve_external_data_path(directory / kRecordingFileName, recording.model_file_name);
  } catch (const Error& error) {
    fail_with_context(directory.string(), error.what());
  }
  return read_gguf_model(path);
}

}  // namespace tensorblame::ggml

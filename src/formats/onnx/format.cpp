#include "formats/onnx/format.h"

#include "formats/onnx/edit/type_rules.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/nchwc.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/schemas.h"
#include "formats/onnx/writer.h"
#include "io/input_file.h"

namespace tensorblame::onnx {
namespace {

FormatProperties make_format_properties() {
  return {.name = "ONNX",
          .file_extensions = {".onnx"},
          .runtime_support = RuntimeSupport{.file_extension = ".onnx",
                                            .accepts_source_file = true,
                                            .default_adapter = "onnxruntime",
                                            .declared_precision_adapter = "onnx_reference",
                                            .adapter_suggestion = "another runtime, such as onnxruntime"},
          .supports_bfloat16 = true,
          .has_decomposed_linear_layers = true};
}

class OnnxFormat final : public ModelFormat {
 public:
  OnnxFormat() : ModelFormat(make_format_properties()) {}

  Graph read_model(const std::filesystem::path& path) const override {
    return onnx::read_model(path, map_input_file(path));
  }

  std::unique_ptr<ModelWriter> create_writer(const std::filesystem::path& output_directory,
                                             size_t max_inline_weight_bytes) const override {
    return std::make_unique<Writer>(output_directory, max_inline_weight_bytes);
  }

  std::optional<Graph> reinterpret_model(const Graph& model) const override { return switch_channel_block_size(model); }

  std::vector<OperatorVersion> list_operators() const override { return list_operator_versions(); }

  SchemaProvider make_schema_provider(const Graph& model) const override { return onnx::make_schema_provider(model); }

  TypeRules get_converter_rules() const override { return make_common_type_rules(); }
};

}  // namespace

const ModelFormat& get_model_format() {
  static const auto* const format = new OnnxFormat;  // never destroyed: other threads may use it during exit
  return *format;
}

}  // namespace tensorblame::onnx

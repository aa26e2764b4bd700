#include "formats/tflite/format.h"

#include <algorithm>

#include "formats/operand_validation.h"
#include "formats/signature.h"
#include "formats/tflite/expansion.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/reader.h"
#include "formats/tflite/schema.h"
#include "formats/tflite/writer.h"
#include "io/input_file.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::tflite {
namespace {

constexpr std::string_view kFileExtension = ".tflite";

FormatProperties make_format_properties() {
  return {.name = "TFLite",
          .file_extensions = {kFileExtension},
          .runtime_support = RuntimeSupport{.file_extension = kFileExtension,
                                            .accepts_source_file = true,
                                            .default_adapter = "litert",
                                            .declared_precision_adapter = "litert",
                                            .adapter_suggestion = "litert"},
          .supports_bfloat16 = true,
          .has_decomposed_linear_layers = true,
          .is_channels_last = true};
}

// Splits "FILE.tflite:KEY" into the file and the signature key. The key is empty if `path` has no such suffix.
std::pair<std::string, std::string> split_signature_key(const std::filesystem::path& path) {
  const std::string& text = path.native();
  const size_t position = text.rfind(std::string(kFileExtension) + ':');
  if (position == std::string::npos || path_exists(path)) return {text, ""};
  return {text.substr(0, position + kFileExtension.size()), text.substr(position + kFileExtension.size() + 1)};
}

// LiteRT does not promote types.
std::optional<OperatorSchema> find_operator_schema(const Node& node) {
  const bool is_binary = is_name_in(node.op_type, {"ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM"});
  return is_binary ? std::optional(parse_operator_schema("T T; R;")) : std::nullopt;
}

class TfliteFormat final : public ModelFormat {
 public:
  TfliteFormat() : ModelFormat(make_format_properties()) {}

  bool matches_path(const std::filesystem::path& path) const override {
    return split_signature_key(path).first.ends_with(kFileExtension);
  }

  // The identifier follows a small root offset, whose high byte distinguishes it from an ONNX model's producer name.
  bool matches_contents(std::string_view contents) const override {
    return contents.size() >= 8 && contents[3] == '\0' && contents.substr(4, 4) == kFileIdentifier;
  }

  Graph read_model(const std::filesystem::path& path) const override { return read_metadata(path).graph; }

  ModelMetadata read_metadata(const std::filesystem::path& path) const override {
    const auto [file, signature_key] = split_signature_key(path);
    return tflite::read_model(file, map_input_file(file), signature_key);
  }

  std::unique_ptr<ModelWriter> create_writer(const std::filesystem::path& output_directory,
                                             size_t max_inline_weight_bytes) const override {
    return create_model_writer(output_directory, max_inline_weight_bytes);
  }

  std::optional<Graph> expand_operators(const Graph& model, const Graph& other) const override {
    return tflite::expand_operators(model, other);
  }

  std::vector<OperatorVersion> list_operators() const override {
    std::vector<OperatorVersion> versions;
    for (const OperatorDefinition* definition : get_all_operators())
      versions.push_back({"tflite", definition->op.name});
    return versions;
  }

  SchemaProvider make_schema_provider(const Graph& /*model*/) const override {
    return {.find_schema = find_operator_schema};
  }

  // Scales differ from node to node, as weights do, so they are no part of a signature.
  std::vector<std::string> format_signature(const OperatorTestCase& test_case, DType default_dtype) const override {
    OperatorTestCase unscaled_case = test_case;
    std::erase_if(unscaled_case.graph.nodes.front().attributes, is_quantisation_attribute);
    return format_generic_signature(unscaled_case, default_dtype, {});
  }
};

}  // namespace

const ModelFormat& get_model_format() {
  static const auto* const format = new TfliteFormat;  // never destroyed: other threads may use it during exit
  return *format;
}

}  // namespace tensorblame::tflite

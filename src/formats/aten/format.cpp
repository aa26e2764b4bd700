#include "formats/aten/format.h"

#include <algorithm>
#include "formats/aten/decomposition.h"
#include "formats/aten/operators.h"
#include "formats/aten/reader.h"
#include "formats/aten/recording.h"
#include "formats/aten/signature.h"
#include "formats/aten/writer.h"
#include "io/input_file.h"

namespace tensorblame::aten {
namespace {

FormatProperties make_format_properties() {
  return {.name = "PyTorch",
          .file_extensions = {".pt2"},
          .runtime_support = RuntimeSupport{.file_extension = ".json",
                                            .default_adapter = "torch",
                                            .declared_precision_adapter = "torch",
                                            .adapter_suggestion = "--runtime torch"},
          .precision_script_package = "torch",
          .supports_bfloat16 = true,
          .supports_operand_type_override = true};
}

class AtenFormat final : public ModelFormat {
 public:
  AtenFormat() : ModelFormat(make_format_properties()) {}

  bool matches_path(const std::filesystem::path& path) const override { return is_recording(path); }
  bool matches_contents(std::string_view contents) const override { return contents.starts_with(kZipMagic); }

  Graph read_model(const std::filesystem::path& path) const override {
    return is_recording(path) ? read_saved_recording(path) : aten::read_model(path, map_input_file(path));
  }

  std::unique_ptr<ModelWriter> create_writer(const std::filesystem::path& output_directory,
                                             size_t /*max_inline_weight_bytes*/) const override {
    return std::make_unique<Writer>(output_directory);
  }

  std::optional<Graph> decompose_operators(const Graph& model, const Graph& other) const override {
    return aten::decompose_operators(model, other);
  }

  std::vector<OperatorVersion> list_operators() const override {
    std::vector<OperatorVersion> versions;
    for (const OperatorOverload* overload : list_targets()) versions.push_back({"aten", overload->name});
    for (const Operator& op : get_control_operators()) versions.push_back({"aten", op.name});
    return versions;
  }

  std::vector<std::string> format_signature(const OperatorTestCase& test_case, DType default_dtype) const override {
    const bool has_subgraph = std::ranges::any_of(test_case.node().attributes, [](const Attribute& attribute) {
      return std::holds_alternative<std::shared_ptr<const Graph>>(attribute.value);
    });
    return has_subgraph ? ModelFormat::format_signature(test_case, default_dtype)
                        : format_call_signature(test_case, default_dtype);
  }
};

}  // namespace

const ModelFormat& get_model_format() {
  static const auto* const format = new AtenFormat;  // never destroyed: other threads may use it during exit
  return *format;
}

}  // namespace tensorblame::aten

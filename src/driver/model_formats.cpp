#include "driver/model_formats.h"

#include "driver/checkpoint_recorder.h"
#include "driver/decoder_files.h"
#include "driver/format_registry.h"
#include "formats/model_format.h"
#include "formats/model_writer.h"
#include "io/tensor_file.h"
#include "report/messages/result_messages.h"
#include "report/repair_renderers.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

const FormatProperties& get_format_properties(const Graph& model) { return model.model_format->properties(); }

}  // namespace

// A model bundle or a checkpoint may contain tensor files, as a dump directory does.
bool is_tensor_dump(const std::string& path) {
  return !is_checkpoint(path) && !is_export_directory(path) && find_format_by_path(path) == nullptr &&
         is_tensor_path(path);
}

bool is_serialisable(const std::string& model_path) {
  const ModelFormat* format = find_format_by_path(resolve_model_path(model_path));
  return format == nullptr || format->properties().runtime_support.has_value();
}

bool is_serialisable(const Graph& model) { return get_format_properties(model).runtime_support.has_value(); }

bool is_float_type_configurable(const Graph& model) {
  return get_format_properties(model).supports_operand_type_override;
}

void validate_float_type(const Graph& model, DType type) {
  const FormatProperties& properties = get_format_properties(model);
  if (type == DType::bf16 && !properties.supports_bfloat16)
    fail("{}: {} has no bfloat16", model.source, properties.name);
}

std::optional<Graph> decompose_reference(const Graph& reference, const Graph& candidate) {
  return reference.model_format->decompose_operators(reference, candidate);
}

std::string get_default_adapter_name(const Reproducer& reproducer) {
  const RuntimeSupport& support = get_format_properties(reproducer.model).runtime_support.value();
  const bool needs_declared_types = reproducer.runner == Reproducer::Runner::declared;
  return std::string(needs_declared_types ? support.declared_precision_adapter : support.default_adapter);
}

SerialisedModel serialise_model(const Graph& model, const std::filesystem::path& directory) {
  // A single file is easier to attach to a bug report, but a protobuf message is limited to 2 GB.
  constexpr size_t kMaxInlineWeightBytes = size_t{1} << 30;
  const std::string file_name =
      "model" + std::string(get_format_properties(model).runtime_support.value().file_extension);
  ModelIoNames names =
      model.model_format->create_writer(directory, kMaxInlineWeightBytes)->write_model(model, file_name);
  return {file_name, std::move(names.inputs), std::move(names.outputs)};
}

std::string render_node_list_module(FixReport report, const Graph& model) {
  render_messages(report);
  const bool uses_torch = get_format_properties(model).precision_script_package == "torch";
  return render_python(report, uses_torch ? ScriptTarget::torch : ScriptTarget::coremltools);
}

}  // namespace tensorblame::driver

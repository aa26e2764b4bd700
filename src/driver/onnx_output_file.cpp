#include "driver/onnx_output_file.h"

#include "driver/format_registry.h"
#include "driver/model_validation.h"
#include "support/fail.h"

namespace tensorblame::driver {

std::filesystem::path to_canonical_path(const std::filesystem::path& path) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
}

Graph OnnxOutputFile::stage_model(onnx::ModelEditor& editor) {
  editor.save(get_staging_path());
  if (std::filesystem::exists(get_staged_data_path()))
    data_file_.emplace(onnx::ModelEditor::get_data_file_path(to_canonical_path(path_)), input_paths_);
  Graph model = load_model(get_staging_path());
  model.source = path_;
  if (const std::vector<std::string> messages = describe_invalid_nodes(model); !messages.empty())
    fail("cannot write an invalid model to {}", messages.front());
  return model;
}

void OnnxOutputFile::commit() const {
  const InterruptGuard interrupt_guard;  // an interrupt could otherwise leave the old model with the new weights
  if (data_file_) {
    std::filesystem::rename(get_staged_data_path(), data_file_->get_staging_path());
    data_file_->commit();
  }
  model_file_.commit();
}

}  // namespace tensorblame::driver

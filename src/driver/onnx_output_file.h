#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "formats/onnx/edit/model_editor.h"
#include "graph/graph.h"
#include "support/output_file.h"

namespace tensorblame::driver {

std::filesystem::path to_canonical_path(const std::filesystem::path& path);

// An ONNX file and, if it needs one, its external data file. Neither is visible before `commit`.
class OnnxOutputFile {
 public:
  OnnxOutputFile(std::string path, const Paths& input_paths)
      : path_(std::move(path)), input_paths_(input_paths), model_file_(path_, input_paths) {}

  // Saves the model to the staging path, and returns it as loaded from there. Throws Error if it has an invalid node.
  Graph stage_model(onnx::ModelEditor& editor);
  std::filesystem::path get_staging_path() const { return model_file_.get_staging_path(); }
  void commit() const;

 private:
  std::filesystem::path get_staged_data_path() const {
    return onnx::ModelEditor::get_data_file_path(get_staging_path());
  }

  std::string path_;
  Paths input_paths_;
  OutputFile model_file_;
  std::optional<OutputFile> data_file_;
};

}  // namespace tensorblame::driver

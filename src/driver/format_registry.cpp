#include "driver/format_registry.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "driver/checkpoint_recorder.h"
#include "formats/aten/format.h"
#include "formats/aten/table.h"
#include "formats/coreml/format.h"
#include "formats/ggml/format.h"
#include "formats/onnx/format.h"
#include "formats/tflite/format.h"
#include "io/foreign_format.h"
#include "io/input_file.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// To register a format, add it here. The order is that of detection and of `inspect --operators`.
std::span<const ModelFormat* const> get_registered_formats() {
  static const std::array formats = {&onnx::get_model_format(), &coreml::get_model_format(), &aten::get_model_format(),
                                     &tflite::get_model_format(), &ggml::get_model_format()};
  return formats;
}

// Throws if `contents` starts with the signature of another file type. ONNX files have no signature of their own.
void reject_non_model_file(const std::filesystem::path& path, std::string_view contents) {
  const auto reject_file = [&](std::string_view kind, std::string_view remedy) {
    fail("{}: this is {}, not an ONNX model; {}", path.string(), kind, remedy);
  };
  if (contents.empty()) reject_file("an empty file", "download or export it again");
  if (contents.starts_with(kNpyMagic) || (contents.starts_with(kZipMagic) && path.extension() == ".npz")) {
    reject_file("a file of NumPy arrays", "pass it with --inputs or --trace");
  }
  if (const std::optional<ForeignFormat> format = identify_foreign_format(path, contents))
    reject_file(format->description, format->model_remedy);
}

// Returns the models directly inside `path`, if it is a directory and not itself a model.
std::vector<std::filesystem::path> list_contained_models(const std::filesystem::path& path) {
  if (!is_directory_path(path) || find_format_by_path(path) != nullptr || driver::is_checkpoint(path)) return {};
  std::vector<std::filesystem::path> models = list_directory(path);
  std::erase_if(models, [](const std::filesystem::path& entry) { return !is_model_path(entry); });
  return models;
}

[[noreturn]] void reject_model_directory(const std::filesystem::path& directory) {
  std::vector<std::string> model_names;
  for (const std::filesystem::path& model : list_contained_models(directory)) model_names.push_back(model.filename());
  if (!model_names.empty()) {
    fail("{}: this is a directory with {} models; pass one of {}", directory.string(), model_names.size(),
         fmt::join(model_names, ", "));
  }
  fail(
      "{}: this is a directory with no .onnx, .pt2, .tflite, .gguf, .mlpackage or .mlmodelc directly inside it; "
      "pass the "
      "model's path",
      directory.string());
}

const ModelFormat& detect_model_format(const std::filesystem::path& path) {
  if (const ModelFormat* format = find_format_by_path(path)) return *format;
  if (driver::is_checkpoint(path))
    fail("{}: this command does not accept a checkpoint; pass an exported model", path.string());
  if (is_directory_path(path)) reject_model_directory(path);
  const std::shared_ptr<Buffer> file = map_input_file(path);
  if (ggml::get_model_format().matches_contents(as_string_view(*file))) return ggml::get_model_format();
  reject_non_model_file(path, as_string_view(*file));
  for (const ModelFormat* format : get_registered_formats()) {
    if (format->matches_contents(as_string_view(*file))) return *format;
  }
  return onnx::get_model_format();  // the only format without a signature
}

}  // namespace

std::filesystem::path resolve_model_path(const std::filesystem::path& path) {
  const std::vector<std::filesystem::path> models = list_contained_models(path);
  return models.size() == 1 ? models.front() : path;
}

Graph load_model(const std::filesystem::path& path) {
  const std::filesystem::path model_path = resolve_model_path(path);
  return detect_model_format(model_path).read_model(model_path);
}

ModelMetadata load_model_metadata(const std::filesystem::path& path) {
  const std::filesystem::path model_path = resolve_model_path(path);
  return detect_model_format(model_path).read_metadata(model_path);
}

Graph load_optimised_graph(const std::filesystem::path& path) { return onnx::get_model_format().read_model(path); }

bool is_model_path(const std::filesystem::path& path) {
  const std::string extension =
      absl::AsciiStrToLower((path.has_filename() ? path : path.parent_path()).extension().native());
  return std::ranges::any_of(get_registered_formats(), [&](const ModelFormat* format) {
    return std::ranges::count(format->properties().file_extensions, std::string_view(extension)) > 0;
  });
}

const ModelFormat* find_format_by_path(const std::filesystem::path& path) {
  for (const ModelFormat* format : get_registered_formats()) {
    if (format->matches_path(path)) return format;
  }
  return nullptr;
}

std::vector<SupportedOperator> list_supported_operators() {
  std::vector<SupportedOperator> operators;
  for (const ModelFormat* format : get_registered_formats()) {
    for (const auto& [domain, op_type, since_version] : format->list_operators()) {
      if (!operators.empty() && operators.back().domain == domain && operators.back().op_type == op_type) continue;
      operators.push_back({std::string(domain), std::string(op_type), since_version});
    }
  }
  return operators;
}

bool is_operator_table(const std::string& path) {
  return path == "-" || (find_format_by_path(path) == nullptr && aten::is_table(path));
}

OperatorTable load_operator_table(const std::string& path, std::optional<DType> float_type) {
  const TextFile file = open_text_file(path);
  const aten::Table parsed = aten::parse_table(file.text, file.name);
  OperatorTable table{.missing_row_messages = parsed.missing_row_messages};
  table.float_type = float_type.value_or(parsed.type.value_or(table.float_type));
  for (const aten::OperatorTableRow& row : parsed.rows) {
    const auto create_test_case = [row, type = table.float_type](RandomEngine& random) {
      return aten::make_test_case(row, type, random);
    };
    table.rows.push_back({.op_type = row.target, .create_test_case = create_test_case});
    for (const aten::TableArgument& argument : row.arguments) {
      table.rows.back().arguments.push_back(fmt::format("{} {} = {}", argument.type, argument.name, argument.value));
    }
  }
  return table;
}

}  // namespace tensorblame

#include "formats/onnx/names.h"

#include "support/plain_text.h"

namespace tensorblame::onnx {
namespace {

// Parses "['', 'layers.0', 'layers.0.self_attn', 'softmax']": full paths, outermost first, then the operator's name.
std::string parse_name_scopes(std::string_view list) {
  const std::vector<std::string_view> parts = split(list, '\'');
  const std::string_view path = parts.size() < 5 ? "" : parts[parts.size() - 4];
  return std::string(path.starts_with("_empty_nn_module_stack") ? ""
                                                                : path);  // the exporter's placeholder for no module
}

// Parses "/layer1/layer1.0/conv1/Conv", in which a numbered submodule repeats the name of its container.
std::string parse_slashed_name(std::string_view name) {
  const std::vector<std::string_view> parts = split(name, '/');
  std::string path;
  for (size_t index = 1; index + 1 < parts.size(); ++index) {
    const std::string_view parent = parts[index - 1];
    const std::string_view part = parts[index];
    const bool repeats_parent = part.starts_with(parent) && part.substr(parent.size()).starts_with('.');
    if (!repeats_parent && !path.empty()) path += '.';
    path += part.substr(repeats_parent ? parent.size() : 0);
  }
  return path;
}

}  // namespace

std::string get_module_path(const NodeProto& node) {
  if (!node.name_scopes.empty()) return parse_name_scopes(node.name_scopes);
  return node.name.starts_with('/') ? parse_slashed_name(node.name) : "";
}

}  // namespace tensorblame::onnx

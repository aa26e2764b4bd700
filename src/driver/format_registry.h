#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "analysis/operator_tests/ops.h"
#include "analysis/pipelines/inspect.h"
#include "formats/model_format.h"
#include "graph/graph.h"

// The list of model formats, and the operations that select a format from it.
namespace tensorblame {

// Returns the model inside `path` if that is a directory with exactly one, and otherwise `path`. The functions that
// load a model apply it.
std::filesystem::path resolve_model_path(const std::filesystem::path& path);

// Returns a linked graph whose weights are views of the mapped file. An unsupported node has a null `op`.
Graph load_model(const std::filesystem::path& path);

// Loads a model for `inspect`. Its weights may be missing.
ModelMetadata load_model_metadata(const std::filesystem::path& path);

// Loads the optimised graph that an adapter reports, which the protocol requires to be an ONNX model.
Graph load_optimised_graph(const std::filesystem::path& path);

// Returns whether the extension of `path` belongs to a registered format.
bool is_model_path(const std::filesystem::path& path);

// Returns the format that `path` identifies without a file signature, such as a Core ML bundle's, or null.
const ModelFormat* find_format_by_path(const std::filesystem::path& path);

// Returns the operators of all formats, each with its first supported version.
std::vector<SupportedOperator> list_supported_operators();

// A table of ATen signatures, which `ops` accepts instead of a model.
struct OperatorTable {
  DType float_type = DType::bf16;
  std::vector<OperatorTableRow> rows;
  std::vector<std::string> missing_row_messages;
};

// Returns whether `path` is an operator table, and not a model. "-" is a table on standard input.
bool is_operator_table(const std::string& path);

// `float_type`, if set, overrides the type that the table declares.
OperatorTable load_operator_table(const std::string& path, std::optional<DType> float_type);

}  // namespace tensorblame

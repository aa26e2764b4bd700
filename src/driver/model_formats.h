#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "analysis/core/reproducer.h"
#include "graph/graph.h"
#include "tensorblame/repair.h"

// The driver's decisions that depend on the properties of a ModelFormat.
namespace tensorblame::driver {

// Whether `path` is a tensor file or a directory of them, and not a model.
bool is_tensor_dump(const std::string& path);

// Whether subgraphs of the model can be written to a file, which runtimes and reproducers require.
bool is_serialisable(const std::string& model_path);
bool is_serialisable(const Graph& model);
// Whether `ops --dtype` can change the float type of the model.
bool is_float_type_configurable(const Graph& model);
// Throws Error if the format of `model` has no such `type`.
void validate_float_type(const Graph& model, DType type);

// See DiffOptions::decompose_operators.
std::optional<Graph> decompose_reference(const Graph& reference, const Graph& candidate);

// The built-in adapter for a reproducer that does not depend on the runtime under test.
std::string get_default_adapter_name(const Reproducer& reproducer);

struct SerialisedModel {
  std::string file_name;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
};

SerialisedModel serialise_model(const Graph& model, const std::filesystem::path& directory);

// The Python module that `fix` writes for a model that is not editable.
std::string render_node_list_module(FixReport report, const Graph& model);

}  // namespace tensorblame::driver

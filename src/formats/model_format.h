#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/encoding.h"
#include "graph/graph.h"

namespace tensorblame {

class ModelWriter;
struct OperatorTestCase;
struct SchemaProvider;
struct TypeRules;

// The properties for passing models of a format to runtimes and reproducers: see docs/runtimes.md.
struct RuntimeSupport {
  std::string_view file_extension;   // of the files that `ModelFormat::create_writer` writes
  bool accepts_source_file = false;  // whether a runtime may load the user's original file
  // The built-in adapters for a reproducer without a runtime under test: the default adapter, and the adapter that
  // computes in the declared types.
  std::string_view default_adapter;
  std::string_view declared_precision_adapter;
  std::string_view adapter_suggestion;  // completes "use ..." in the error for an adapter of another format
};

// The format properties that the commands read.
struct FormatProperties {
  std::string_view name;                          // in messages and in the table of built-in adapters: "ONNX"
  std::vector<std::string_view> file_extensions;  // in lower case, with the dot
  std::optional<RuntimeSupport> runtime_support;  // empty if no runtime accepts the format
  // The Python package that applies the module that `fix` writes. Empty if `fix` does not write a module.
  std::string_view precision_script_package;
  bool supports_bfloat16 = false;
  bool supports_operand_type_override = false;  // whether `ops --dtype` may convert the operands of a model
  bool has_decomposed_linear_layers = false;    // whether converters write a batched linear layer as matmul and add
  bool is_channels_last = false;                // whether converters move the channel axis of an output to the end
};

// A model that is loaded for inspection, not for execution. Its weights may be missing.
struct ModelMetadata {
  Graph graph;
  std::vector<std::string> notes;
  // Set when the weight encodings cannot be derived from the graph's constants.
  std::optional<std::vector<WeightEncoding>> encodings;
};

// One implemented version of an operator.
struct OperatorVersion {
  std::string_view domain;
  std::string_view op_type;
  int since_version = 0;  // zero in a format without versions
};

// A model file format and its operator set. Each format has one instance, which driver/format_registry.cpp registers
// and Graph::model_format points to.
class ModelFormat {
 public:
  explicit ModelFormat(FormatProperties properties);
  ModelFormat(const ModelFormat&) = delete;
  ModelFormat& operator=(const ModelFormat&) = delete;
  virtual ~ModelFormat();

  const FormatProperties& properties() const { return properties_; }

  // Returns whether `path`, which may be a directory or have a suffix, identifies this format. Default: false.
  virtual bool matches_path(const std::filesystem::path& path) const;
  // Returns whether the `contents` of a regular file have this format's signature. Default: false.
  virtual bool matches_contents(std::string_view contents) const;

  // Returns a linked graph whose weights are views of the mapped file. An unsupported node has a null `op`.
  virtual Graph read_model(const std::filesystem::path& path) const = 0;
  // Reads a model for `inspect`. Default: `read_model`.
  virtual ModelMetadata read_metadata(const std::filesystem::path& path) const;

  // Returns a writer for `output_directory`. If the format supports inline weights, they are stored inline when their
  // total size is at most `max_inline_weight_bytes`. Default, for a format without `runtime_support`: throws
  // Unsupported.
  virtual std::unique_ptr<ModelWriter> create_writer(const std::filesystem::path& output_directory,
                                                     size_t max_inline_weight_bytes) const;

  // Returns `model` with its fused operators decomposed as they are in `other`, so that their intermediate tensors can
  // be matched. The result is equivalent in exact mode and preserves all value ids. Default: nullopt, for no change.
  virtual std::optional<Graph> decompose_operators(const Graph& model, const Graph& other) const;

  // Returns `model` in the form in which `diff` and `fix` compare it with `other`, for a format whose operators contain
  // their activations and quantisers. The result has those as nodes, preserves all value ids, and may have real values
  // as its inputs and outputs. Default: nullopt, for no change.
  virtual std::optional<Graph> expand_operators(const Graph& model, const Graph& other) const;

  // Returns `model` under its other interpretation, if the file omits a parameter that its meaning depends on. The
  // result has the same nodes and values. Default: nullopt.
  virtual std::optional<Graph> reinterpret_model(const Graph& model) const;

  // Returns the implemented operators. The versions of one operator are adjacent, in ascending order.
  virtual std::vector<OperatorVersion> list_operators() const = 0;

  // Returns the operator schemas for `model`, which must outlive the result: see formats/operand_validation.h. Default,
  // for a format that promotes operand types: no operator has a schema.
  virtual SchemaProvider make_schema_provider(const Graph& model) const;

  // Formats a node's arguments: see formats/signature.h. Default: the inputs are named by index.
  virtual std::vector<std::string> format_signature(const OperatorTestCase& test_case, DType default_dtype) const;

  // Returns the rules that select the nodes that the format's standard converter retains in float32. Default: the nodes
  // with a "result_type" attribute or a string "dtype" attribute.
  virtual TypeRules get_converter_rules() const;

 private:
  FormatProperties properties_;
};

}  // namespace tensorblame

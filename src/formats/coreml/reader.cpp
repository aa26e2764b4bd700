#include "formats/coreml/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <nlohmann/json.hpp>

#include "formats/coreml/format.h"
#include "formats/coreml/interface.h"
#include "formats/coreml/lowering.h"
#include "graph/dependence.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "support/error_context.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::coreml {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

struct ModelSelector {
  fs::path model_path;
  std::string function_name;
};

ModelSelector parse_model_selector(const fs::path& path) {
  const std::string text = path.string();
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || path_exists(path)) return {path};
  return {text.substr(0, colon), text.substr(colon + 1)};
}

// Allows a header before the program, because text that is copied from a diff starts with a header.
bool is_mil_text(const Buffer& file) {
  constexpr size_t kMaxHeaderSize = 4096;
  const std::string_view prefix = as_string_view(file).substr(0, kMaxHeaderSize);
  const size_t program_offset = prefix.find("program(");
  const auto is_binary = [](unsigned char byte) { return byte < '\t'; };
  return program_offset != std::string_view::npos && std::ranges::none_of(prefix.substr(0, program_offset), is_binary);
}

bool has_bundle_name(const fs::path& path) {
  const fs::path extension = (path.has_filename() ? path : path.parent_path()).extension();
  return extension == ".mlpackage" || extension == ".mlmodelc";
}

// Returns whether `path` is a program file, or a directory that is expected to contain one.
bool is_bundle_or_program(const fs::path& path) {
  if (is_directory_path(path)) {
    return has_bundle_name(path) || path_exists(path / "model.mil") || path_exists(path / "Manifest.json") ||
           path_exists(path / "model.espresso.net");
  }
  return is_file(path) &&
         (path.extension() == ".mlmodel" || path.extension() == ".mil" || is_mil_text(*Buffer::map_file(path)));
}

// Returns the bundle directory that contains `path`, or an empty path.
fs::path find_enclosing_bundle(const fs::path& path) {
  fs::path directory = path.lexically_normal().parent_path();
  while (directory.has_filename() && !has_bundle_name(directory)) directory = directory.parent_path();
  return directory.has_filename() && path_exists(path) ? directory : fs::path();
}

// Bundles are directories, so they are often distributed as ZIP archives.
bool is_zipped_bundle(const fs::path& path) {
  constexpr size_t kMaxFirstEntrySize = 512;  // bytes, including the entry name
  if (!is_file(path)) return false;
  const std::shared_ptr<Buffer> file = Buffer::map_file(path);
  const std::string_view prefix = as_string_view(*file).substr(0, kMaxFirstEntrySize);
  const auto prefix_contains = [&](std::string_view text) { return prefix.find(text) != std::string_view::npos; };
  return prefix.starts_with(kZipMagic) && (prefix_contains(".mlpackage/") || prefix_contains(".mlmodelc/"));
}

template <class ReadFunction>
auto read_json_file(const fs::path& path, const ReadFunction& read) {
  const std::shared_ptr<Buffer> file = map_input_file(path);
  try {
    return read(Json::parse(validate_json_depth(as_utf8(as_string_view(*file)))));
  } catch (const Error& error) {
    fail_with_context(path.string(), error.what());
  } catch (const Json::exception& error) {
    fail("{}: this is not the JSON that Core ML writes: {}; copy or download the model again", path.string(),
         get_json_error_message(error));
  }
}

fs::path find_program_file(const fs::path& directory) {
  if (path_exists(directory / "model.mil")) return directory / "model.mil";
  if (path_exists(directory / "model0")) {
    fail("{}: this is a Core ML pipeline, and only an ML Program can be read; give one stage, such as {}",
         directory.string(), (directory / "model0").string());
  }
  if (path_exists(directory / "model.espresso.net")) {
    fail(
        "{}: this is a legacy Core ML neural network, and only an ML Program can be read; convert the model with "
        "convert_to=\"mlprogram\"",
        directory.string());
  }
  const fs::path manifest = directory / "Manifest.json";
  if (!path_exists(manifest)) {
    fail("{}: has neither model.mil nor Manifest.json; copy or download the whole model again", directory.string());
  }
  const std::string location = "Data/" + read_json_file(manifest, [](const Json& json) {
                                 const auto root = json.at("rootModelIdentifier").get<std::string>();
                                 return json.at("itemInfoEntries").at(root).at("path").get<std::string>();
                               });
  try {
    resolve_external_data_path(manifest, location);
  } catch (const Error& error) {
    fail_with_context(manifest.string(), error.what());
  }
  return directory / location;
}

void apply_input_schema(const Json& description, Function& function) {
  std::map<std::string, size_t> input_indices;
  for (const Json& input : description.value("inputSchema", Json::array())) {
    input_indices.emplace(input.value("name", ""), input_indices.size());
    InputConstraints& constraints = function.input_constraints[input.value("name", "")];
    if (input.value("type", "") == "Image") {
      const std::string colour_space = input.value("colorspace", "");
      constraints.colour_space = colour_space == "RGB" || colour_space == "BGR" ? colour_space : "grey";
    } else if (input.value("isOptional", Json()) == "1" && !constraints.default_value) {
      constraints.default_value = Tensor::scalar(0);
    }
  }
  // The compiler sorts inputs by name. Restore the source order, by which inputs are matched with another model's
  // inputs.
  std::ranges::stable_sort(function.body.inputs, {}, [&](const Variable& input) {
    return input_indices.contains(input.name) ? input_indices.at(input.name) : input_indices.size();
  });
}

// Adds to `program` the properties that a compiled model stores only in metadata.json.
void apply_metadata(const fs::path& path, Program& program) {
  read_json_file(path, [&](const Json& json) {
    const Json& model = json.at(0);
    program.default_function = model.value("defaultFunctionName", "");
    for (Function& function : program.functions) {
      if (program.functions.size() == 1) apply_input_schema(model, function);
      for (const Json& function_description : model.value("functions", Json::array())) {
        if (function_description.value("name", "") == function.name) apply_input_schema(function_description, function);
      }
    }
  });
}

std::string format_function_names(const Program& program) {
  std::vector<std::string_view> names;
  names.reserve(program.functions.size());
  for (const Function& function : program.functions) names.push_back(function.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

const Function& select_function(const Program& program, const ModelSelector& selector) {
  const std::string& requested_name =
      selector.function_name.empty() ? program.default_function : selector.function_name;
  const auto entry_it =
      std::ranges::find(program.functions, requested_name.empty() ? "main" : requested_name, &Function::name);
  if (entry_it != program.functions.end()) return *entry_it;
  if (requested_name.empty()) return program.functions.front();
  fail("{0}: has no function \"{1}\"; give {0}:NAME with one of: {2}", selector.model_path.string(), requested_name,
       format_function_names(program));
}

std::string describe_model_format(const Program& program, const Function& function) {
  std::string format = "Core ML program";
  if (function.version > 0) format += fmt::format(", iOS {}", function.version);
  if (program.functions.size() > 1) format += fmt::format(", function \"{}\"", function.name);
  return format;
}

bool is_static_tensor_type(const Type& type) {
  return type.element_type != nullptr && type.shape && std::ranges::count(*type.shape, -1) == 0;
}

// Returns the type of argument `name` if it is one literal, inline or defined by a `const`; otherwise null.
const Type* find_literal_type(const Statement& statement, std::string_view name,
                              const std::map<std::string_view, const Type*>& constants) {
  const auto entry_it = statement.arguments.find(name);
  if (entry_it == statement.arguments.end() || entry_it->second.size() != 1) return nullptr;
  const Operand& operand = entry_it->second.front();
  const auto constant = constants.find(operand.variable);
  const Type* type = operand.literal               ? &operand.literal->type
                     : constant == constants.end() ? nullptr
                                                   : constant->second;
  return type != nullptr && is_static_tensor_type(*type) && type->element_type->storage_dtype ? type : nullptr;
}

// Sums weight sizes by encoding. A chain of constexpr operators counts as one weight.
class WeightEncodingCounter {
 public:
  void add_block(const Block& block) {
    for (const Statement& statement : block.statements) {
      for (const Block& nested_block : statement.blocks) add_block(nested_block);
      if (statement.results.empty()) continue;
      if (statement.op_type.starts_with("constexpr_")) add_compressed_weight(statement);
      const Type* type = statement.op_type == "const" ? find_literal_type(statement, "val", constants_) : nullptr;
      if (type == nullptr) continue;
      const std::string& name = statement.results.front().name;
      constants_[name] = type;
      const int64_t count = get_element_count(*type->shape);
      if (count > kMaxLiteralElementCount)
        weights_[name] = {std::string(type->element_type->name), 1, count, get_stored_byte_count(*type)};
    }
  }

  std::vector<WeightEncoding> compute_totals() const {
    std::map<std::string, WeightEncoding> totals_by_encoding;
    for (const auto& [variable, weight] : weights_) {
      WeightEncoding& total = totals_by_encoding[weight.name];
      total = {weight.name, total.tensor_count + 1, total.element_count + weight.element_count,
               total.byte_count + weight.byte_count, total.pruned_count + weight.pruned_count};
    }
    std::vector<WeightEncoding> result;
    result.reserve(totals_by_encoding.size());
    for (const auto& entry : totals_by_encoding) result.push_back(entry.second);
    std::ranges::stable_sort(result, std::greater(), &WeightEncoding::byte_count);
    return result;
  }

 private:
  std::string describe_encoding(const Statement& statement) const {
    const auto find_argument_type = [&](std::string_view name) {
      return find_literal_type(statement, name, constants_);
    };
    if (const Type* table = find_argument_type("lut")) {
      const Shape& shape = *table->shape;
      const int64_t entry_count = shape.size() > 1 ? shape[shape.size() - 2] : get_element_count(shape);
      return fmt::format("{}-bit palette", std::countr_zero(static_cast<uint64_t>(entry_count)));
    }
    if (!statement.arguments.contains("scale")) return statement.arguments.contains("mask") ? "sparse" : "cast";
    for (const std::string_view name : {"quantized_data", "data", "nonzero_data"}) {
      if (find_argument_type(name) != nullptr)
        return fmt::format("scaled {}", find_argument_type(name)->element_type->name);
    }
    return "scaled";
  }

  void add_compressed_weight(const Statement& statement) {
    WeightEncoding weight{describe_encoding(statement), 1};
    const Type& result = statement.results.back().type;
    if (!is_static_tensor_type(result)) return;
    weight.element_count = get_element_count(*result.shape);
    for (const auto& [name, operands] : statement.arguments) {
      if (operands.size() != 1) continue;
      const Type* type = find_literal_type(statement, name, constants_);
      const auto source_weight = weights_.extract(operands.front().variable);
      int64_t count = 0;
      if (source_weight) {
        weight.byte_count += source_weight.mapped().byte_count;
        count = source_weight.mapped().element_count;
        if (type == nullptr && weight.name.size() < kMaxEncodingNameLength)
          weight.name += ", " + source_weight.mapped().name;
      } else if (type != nullptr) {
        count = get_element_count(*type->shape);
        if (operands.front().literal && name != "shape" && name != "axis")
          weight.byte_count += get_stored_byte_count(*type);
      }
      if (name == "nonzero_data" && statement.results.size() == 1) weight.pruned_count = weight.element_count - count;
    }
    weights_[statement.results.back().name] = std::move(weight);
  }

  static constexpr size_t kMaxEncodingNameLength = 60;
  std::map<std::string_view, const Type*> constants_;
  std::map<std::string_view, WeightEncoding> weights_;  // keyed by variable name
};

}  // namespace

bool is_model(const fs::path& path) {
  const fs::path model = parse_model_selector(path).model_path;
  return is_bundle_or_program(model) || is_zipped_bundle(model) || !find_enclosing_bundle(model).empty();
}

ModelMetadata read_model(const fs::path& path, bool needs_values) {
  constexpr std::string_view kMissingTypesMessage =
      "The text has lost its types and shapes, as happens when a web page takes each <...> for a tag";
  const ModelSelector selector = parse_model_selector(path);
  if (is_zipped_bundle(selector.model_path))
    fail("{}: this is a Core ML model in a ZIP archive; unpack it, and pass the directory", path.string());
  if (!is_bundle_or_program(selector.model_path)) {
    fail("{}: this is only a part of a Core ML model; give {}", path.string(),
         find_enclosing_bundle(selector.model_path).string());
  }
  const fs::path program_file =
      is_directory_path(selector.model_path) ? find_program_file(selector.model_path) : selector.model_path;
  const std::shared_ptr<Buffer> file = map_input_file(program_file);
  const bool is_text_format = program_file.extension() == ".mil" || is_mil_text(*file);
  Program program =
      is_text_format ? parse_text(program_file, as_string_view(*file)) : parse_protobuf(program_file, file);
  if (program.has_missing_types && needs_values) {
    fail("{}: only `inspect` can read this. {}. Download the raw model.mil and its weights directory", path.string(),
         kMissingTypesMessage);
  }
  const fs::path metadata = program_file.parent_path() / "metadata.json";
  if (program_file.filename() == "model.mil" && path_exists(metadata)) apply_metadata(metadata, program);

  const Function& function = select_function(program, selector);
  BlobReader blob_reader(program_file, needs_values);
  ModelMetadata model{.graph = lower_function(function, program_file.string(), blob_reader, program.has_missing_types)};
  model.notes = attach_input_constraints(function, model.graph);
  if (program.functions.size() > 1) {
    model.notes.push_back(
        fmt::format("Its functions are {}. Choose one with MODEL:NAME.", format_function_names(program)));
  }
  if (program.has_missing_types)
    model.notes.push_back(fmt::format("{}, so the model cannot run.", kMissingTypesMessage));
  if (!blob_reader.load_error().empty())
    model.notes.push_back(fmt::format("The model cannot run: {}.", blob_reader.load_error()));
  if (!needs_values) {
    WeightEncodingCounter encoding_counter;
    encoding_counter.add_block(function.body);
    model.encodings = encoding_counter.compute_totals();
  }
  Graph& graph = model.graph;
  graph.source = path.string();
  graph.model_format = &get_model_format();
  graph.format = describe_model_format(program, function);
  graph.weight_files = blob_reader.list_files();
  for (const fs::path& source_file : {program_file, metadata, selector.model_path / "Manifest.json"}) {
    if (path_exists(source_file))
      graph.weight_files.push_back(source_file.string());  // prevents an output from overwriting `source_file`
  }
  return model;
}

}  // namespace tensorblame::coreml

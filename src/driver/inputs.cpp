#include "driver/inputs.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "io/input_file.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

struct NamedSource {
  std::string name;  // empty unless the path had the form NAME=FILE
  DataSource source;
};

// An existing path is never split, because directory names such as "lr=0.1" are common.
NamedSource split_input_name(const DataSource& input) {
  const size_t separator = input.path.find('=');
  std::error_code ignored;
  if (separator == std::string::npos || input.is_in_memory() || std::filesystem::exists(input.path, ignored)) {
    return {.source = input};
  }
  return {.name = input.path.substr(0, separator), .source = {.path = input.path.substr(separator + 1)}};
}

std::pair<std::string, Shape> parse_named_shape(const std::string& argument) {
  const size_t separator = argument.rfind('=');
  const std::optional<Shape> shape = parse_dimensions(std::string_view(argument).substr(separator + 1));
  if (separator == std::string::npos || separator == 0 || !shape) {
    fail("--shape must be NAME=SIZES, such as input_ids=1x512, got \"{}\"", argument);
  }
  return {argument.substr(0, separator), *shape};
}

// A numbered raw file is matched by index, even if the model has an input named "input.1".
bool is_matched_by_name(const StoredTensor& stored) { return !(stored.is_raw && stored.index); }

const ValueInfo* find_model_input(const Graph& model, const StoredTensor& stored) {
  for (const ValueId id : model.inputs) {
    if (is_matched_by_name(stored) && model.values[id].name == stored.name) return &model.values[id];
  }
  if (stored.index && *stored.index < model.inputs.size()) return &model.values[model.inputs[*stored.index]];
  return stored.is_raw && !stored.index && model.inputs.size() == 1 ? &model.values[model.inputs[0]] : nullptr;
}

void interpret_raw_input(StoredTensor& stored, const Graph& model, const ValueInfo* input,
                         const InputRequest& request) {
  if (input == nullptr || !input->type) {
    fail("{}: cannot infer the type of this raw file: {} has no input with that name or index; give NAME=FILE",
         stored.file, model.source);
  }
  const auto requested = request.shapes.find(input->name);
  const Shape shape = requested != request.shapes.end() ? requested->second
                      : input->shape                    ? resolve_declared_shape(*input, request.shapes)
                                                        : Shape{-1, -1};
  if (std::ranges::count(shape, -1) > 1) {
    fail(
        "{0}: cannot infer the shape of this raw file: input \"{1}\" has a dynamic shape; set it, as in --shape "
        "{1}=1x16",
        stored.file, input->name);
  }
  interpret_raw_bytes(stored, *input->type, shape, fmt::format("the input \"{}\"", input->name));
}

std::vector<StoredSample> load_input_samples(const NamedSource& named, const Graph& model,
                                             const InputRequest& request) {
  std::vector<StoredSample> samples = read_samples(named.source, TensorRole::inputs);
  for (StoredSample& sample : samples) {
    if (!named.name.empty() && sample.size() != 1) {
      fail("--inputs {}={}: NAME=FILE requires a file with one tensor, got {}", named.name, named.source.path,
           sample.size());
    }
    for (StoredTensor& stored : sample) {
      if (!named.name.empty()) {
        stored.name = named.name;
        stored.index.reset();
      }
      accept_complex_pairs(stored, find_model_input(model, stored));
    }
    remove_unused_non_real_tensors(
        sample, [&](const StoredTensor& stored) { return find_model_input(model, stored) != nullptr; });
    for (StoredTensor& stored : sample) {
      if (stored.name.starts_with("arr_") && !stored.is_raw) continue;  // matched later, by shape
      const ValueInfo* input = find_model_input(model, stored);
      if (stored.is_raw) interpret_raw_input(stored, model, input, request);
      if (input != nullptr && named.name.empty()) stored.name = input->name;
    }
  }
  return samples;
}

// Returns the configuration, tokenizer and index files of a checkpoint or an export, if `source` is its directory.
Paths list_configuration_files(const std::filesystem::path& source) {
  constexpr std::string_view kNameParts[] = {"config", "token", "vocab", "merges", "spiece", ".index."};
  Paths paths = is_directory_path(source) ? list_directory(source) : Paths();
  std::erase_if(paths, [&](const std::filesystem::path& path) {
    const std::string name = path.filename();
    return std::ranges::none_of(kNameParts,
                                [&](std::string_view part) { return name.find(part) != std::string::npos; });
  });
  return paths;
}

}  // namespace

std::vector<StoredSample> read_samples(const DataSource& source, TensorRole contents) {
  return source.is_in_memory() ? source.samples : load_samples(source.path, contents);
}

void accept_complex_pairs(StoredTensor& stored, const ValueInfo* value) {
  if (stored.element_kind != ElementKind::complex || value == nullptr || !value->shape) return;
  if (value->shape->size() == stored.tensor.shape().size() && value->shape->back().size == 2)
    stored.element_kind = ElementKind::real;
}

void remove_unused_non_real_tensors(StoredSample& sample, const std::function<bool(const StoredTensor&)>& is_used) {
  const auto is_non_real = [](const StoredTensor& stored) { return stored.element_kind != ElementKind::real; };
  const bool has_real_tensor = !std::ranges::all_of(sample, is_non_real);
  for (const StoredTensor& stored : sample) {
    if (is_non_real(stored) && (!has_real_tensor || is_used(stored))) reject_element_kind(stored);
  }
  std::erase_if(sample, is_non_real);
}

std::optional<Shape> parse_dimensions(std::string_view text) {
  Shape shape;
  for (size_t start = 0; start <= text.size();) {
    const size_t stop = std::min(text.find('x', start), text.size());
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data() + start, text.data() + stop, size);
    if (error != std::errc() || end != text.data() + stop || size < 0) return std::nullopt;
    shape.push_back(size);
    start = stop + 1;
  }
  return shape;
}

Shape resolve_declared_shape(const ValueInfo& value, const std::map<std::string, Shape>& axis_sizes) {
  Shape shape;
  for (const Dimension& axis : *value.shape) {
    const auto entry = axis_sizes.find(axis.symbol);
    shape.push_back(axis.size < 0 && entry != axis_sizes.end() ? entry->second.front() : axis.size);
  }
  return shape;
}

ValueId find_model_value(const Graph& model, const StoredTensor& stored, bool is_only_tensor) {
  const ValueId id = is_matched_by_name(stored) ? model.find_value(stored.name) : kNoValue;
  if (id != kNoValue) return id;
  if (stored.index) return *stored.index < model.outputs.size() ? model.outputs[*stored.index] : kNoValue;
  return stored.is_raw && is_only_tensor && model.outputs.size() == 1 ? model.outputs.front() : kNoValue;
}

InputRequest make_input_request(const InputOptions& options, const Graph& model) {
  InputRequest request{.seed = options.seed};
  for (const std::string& argument : options.shapes) {
    const auto [entry, is_inserted] = request.shapes.insert(parse_named_shape(argument));
    if (!is_inserted) fail("--shape is specified twice for \"{}\"", entry->first);
  }
  std::vector<std::vector<StoredSample>> samples_by_source;
  std::set<std::string> explicit_names;
  for (const DataSource& input : options.inputs) {
    const NamedSource named = split_input_name(input);
    samples_by_source.push_back(load_input_samples(named, model, request));
    explicit_names.insert(named.name);
  }
  for (const StoredSample& sample : combine_samples(std::move(samples_by_source))) {
    std::vector<UserInputTensor>& user_inputs = request.user_inputs.emplace_back();
    for (const StoredTensor& stored : sample) {
      user_inputs.push_back({stored.name, stored.tensor, stored.file, explicit_names.contains(stored.name)});
    }
  }
  return request;
}

Paths list_input_paths(std::initializer_list<const Graph*> models, std::span<const DataSource> inputs) {
  Paths paths;
  for (const Graph* model : models) {
    if (model == nullptr) continue;
    paths.emplace_back(model->source);
    paths.insert(paths.end(), model->weight_files.begin(), model->weight_files.end());
    append(paths, list_configuration_files(model->source));
  }
  for (const DataSource& input : inputs) append(paths, list_source_paths(split_input_name(input).source));
  return paths;
}

Paths list_input_paths(std::initializer_list<const Graph*> models, const CommandOptions& options) {
  Paths paths = list_input_paths(models, options.inputs);
  paths.insert(paths.end(), {options.prompt_path, options.image_path, options.audio_path});
  return paths;
}

Paths list_source_paths(const DataSource& source) {
  return source.empty() || source.is_in_memory() ? Paths() : list_tensor_files(source.path);
}

}  // namespace tensorblame::driver

#include "formats/aten/reader.h"

#include <algorithm>

#include "formats/aten/format.h"
#include "formats/aten/lowering.h"
#include "formats/distributions.h"
#include "graph/state.h"
#include "io/input_file.h"
#include "io/torch_archive.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame::aten {
namespace {

constexpr std::string_view kModelsDirectory = "models/";
constexpr std::string_view kJsonExtension = ".json";

// Returns the name of the exported program in `archive`.
std::string find_program_name(const TorchArchive& archive) {
  constexpr std::string_view kLegacyArchiveMessage =
      "this archive is from PyTorch 2.8 or earlier, which pickles the weights; in PyTorch 2.9 or later, run "
      "torch.export.save(torch.export.load(OLD), NEW) if you trust it, or export the model again";
  const std::vector<std::string> entries = archive.list_entries();
  const auto has_entry_prefix = [&](std::string_view prefix) {
    return std::ranges::any_of(entries, [&](const std::string& entry) { return entry.starts_with(prefix); });
  };
  std::vector<std::string> programs;
  for (const std::string& entry : entries) {
    if (entry.starts_with(kModelsDirectory) && entry.ends_with(kJsonExtension))
      programs.push_back(
          entry.substr(kModelsDirectory.size(), entry.size() - kModelsDirectory.size() - kJsonExtension.size()));
  }
  if (archive.has_entry("serialized_exported_program.json")) fail("{}", kLegacyArchiveMessage);
  if (programs.empty()) {
    fail("this is {}, not an exported model; write one with torch.export.save or torch.onnx.export",
         has_entry_prefix("data/aotinductor/") ? "an AOTInductor package, with machine code and no graph"
         : has_entry_prefix("code/")           ? "a TorchScript archive"
                                               : "a ZIP archive, such as a PyTorch checkpoint");
  }
  if (programs.size() > 1 && !archive.has_entry("models/model.json")) {
    fail("the archive holds {} programs, and none is named \"model\"; save the one to check with torch.export.save",
         programs.size());
  }
  std::string name = programs.size() > 1 ? "model" : programs.front();
  if (archive.has_entry("data/weights/" + name + ".pt")) fail("{}", kLegacyArchiveMessage);
  return name;
}

// Programs overwrite other user inputs only to save memory, so their callers do not read them again.
bool may_be_state(const SignatureSpec& signature_spec, const ValueInfo& input) {
  const auto has_name_part = [&](std::string_view part) { return input.name.find(part) != std::string::npos; };
  return signature_spec.kind == "buffer" ||
         (signature_spec.kind == "user_input" && (has_name_part("cache") || has_name_part("past")));
}

class ArchiveReader {
 public:
  ArchiveReader(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file)
      : archive_(file),
        program_name_(find_program_name(archive_)),
        graph_{.model_format = &get_model_format(), .source = path.string()},
        lowering_(graph_, names_) {}

  Graph read_graph() && {
    if (archive_.has_entry("byteorder") && as_string_view(*archive_.read_entry("byteorder")) != "little") {
      fail("the archive is big-endian, which is not supported; export the model on a little-endian machine");
    }
    program_ = parse_entry(fmt::format("{}{}{}", kModelsDirectory, program_name_, kJsonExtension), parse_program);
    graph_.format = "torch.export" + (program_.version.empty() ? "" : ", written by PyTorch " + program_.version);
    for (const std::string_view kind : {"weights", "constants"}) load_weight_config(kind);
    std::vector<ValueId> inputs;
    inputs.reserve(program_.inputs.size());
    for (size_t index = 0; index < program_.inputs.size(); ++index)
      inputs.push_back(add_input(program_.inputs[index], program_.fx_graph.inputs[index]));
    set_input_constraints();
    // The value that an input has after the last node reveals an in-place update.
    std::vector<size_t> state_indices;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index] == kNoValue || !may_be_state(program_.inputs[index], graph_.values[inputs[index]])) continue;
      state_indices.push_back(index);
      program_.fx_graph.outputs.push_back(program_.fx_graph.inputs[index]);
    }
    const std::vector<ValueId> outputs = lowering_.lower_graph(program_.fx_graph, inputs);
    for (size_t index = 0; index < program_.outputs.size(); ++index)
      add_output(program_.outputs[index], outputs[index]);
    for (size_t index = 0; index < state_indices.size(); ++index)
      add_state_update(inputs[state_indices[index]], outputs[program_.outputs.size() + index], outputs);
    return std::move(graph_);
  }

 private:
  template <class Result>
  Result parse_entry(const std::string& entry, Result (*parse)(std::string_view)) {
    const std::string_view text = as_string_view(*archive_.read_entry(entry));
    try {
      return parse(text);
    } catch (const Error& error) {
      fail("{}: {}; export the model again", entry, error.what());
    }
  }

  void load_weight_config(std::string_view kind) {
    const std::string directory = fmt::format("data/{}/", kind);
    const std::string config_entry = fmt::format("{}{}_{}_config.json", directory, program_name_, kind);
    if (!archive_.has_entry(config_entry)) return;
    for (auto& [path, weight] : parse_entry(config_entry, parse_weights)) {
      weight.entry.insert(0, directory);
      weights_[path] = std::move(weight);
    }
  }

  const TensorMeta* find_meta(const Operand& input) const {
    const auto it = program_.fx_graph.value_metas.find(input.name);
    return it == program_.fx_graph.value_metas.end() ? nullptr : &it->second;
  }

  ValueId add_weight(ValueInfo value) {
    const auto it = weights_.find(value.name);
    if (it == weights_.end())
      fail("the archive does not contain the weight \"{}\"; export the model again", value.name);
    const TensorMeta& meta = it->second.meta;
    if (it->second.is_pickled)
      return lowering_.add_unsupported_value(
          value, "the weight is pickled, as tensor subclasses are; export with plain tensors");
    if (!meta.type) return lowering_.add_unsupported_value(value, "the weight's dtype is not supported");
    try {
      const std::shared_ptr<Buffer> storage = archive_.read_entry(it->second.entry);
      if (storage->size() == 0 && get_element_count(meta.sizes) > 0)
        return lowering_.add_unsupported_value(value,
                                               "the archive has no values for the weight; export with real weights");
      value.constant = create_storage_view(storage, *meta.type, meta.sizes, meta.strides, meta.offset);
    } catch (const Error& error) {
      fail("the weight \"{}\": {}", value.name, error.what());
    }
    return lowering_.functionaliser().add_value(std::move(value));
  }

  ValueId add_input(const SignatureSpec& signature_spec, const Operand& input) {
    if (input.name.empty()) return kNoValue;  // a Python constant that is inlined in the graph
    if (signature_spec.kind == "token")
      return lowering_.add_unsupported_value({input.name}, "operators with side effects are not supported");
    if (signature_spec.kind != "user_input") return add_weight(make_value_info(signature_spec.path, find_meta(input)));
    if (find_meta(input) == nullptr) fail("the input \"{}\" has no type; export the model again", input.name);
    input_metas_.push_back(find_meta(input));
    is_tensor_.push_back(std::holds_alternative<TensorId>(input.item));
    return graph_.inputs.emplace_back(
        lowering_.functionaliser().add_value(make_value_info(input.name, find_meta(input))));
  }

  // Returns the saved example of each tensor input, or an empty list if any example differs from its input in type or
  // shape, because examples are matched to inputs by position.
  std::vector<Tensor> load_example_inputs() {
    std::vector<Tensor> example_inputs;
    try {
      const std::string entry = fmt::format("data/sample_inputs/{}.pt", program_name_);
      for (const StoredTensor& saved : parse_saved_tensors(archive_.read_entry(entry)))
        example_inputs.push_back(saved.tensor);
    } catch (const Error&) {
      return {};  // inputs are generated instead
    }
    if (std::ssize(example_inputs) != std::ranges::count(is_tensor_, true)) return {};
    for (size_t index = 0; index < input_metas_.size(); ++index) {
      if (!is_tensor_[index]) {
        example_inputs.emplace(example_inputs.begin() + static_cast<ptrdiff_t>(index));
      } else if (example_inputs[index].type() != input_metas_[index]->type ||
                 example_inputs[index].shape() != input_metas_[index]->sizes) {
        return {};
      }
    }
    return example_inputs;
  }

  void set_input_constraints() {
    const std::vector<Tensor> example_inputs = load_example_inputs();
    for (size_t index = 0; index < input_metas_.size(); ++index) {
      const TensorMeta& meta = *input_metas_[index];
      InputConstraints constraints{.example = example_inputs.empty() ? Tensor() : example_inputs[index]};
      const bool is_dynamic = std::ranges::count(meta.dimensions, -1, &Dimension::size) > 0;
      if (is_dynamic && std::ranges::min(meta.sizes) >= 0) constraints.default_shape = meta.sizes;
      for (size_t axis = 0; is_dynamic && axis < meta.dimensions.size(); ++axis) {
        std::string symbol = meta.dimensions[axis].symbol;
        std::erase(symbol, ' ');
        constraints.bounds.push_back(program_.symbol_ranges[symbol]);
      }
      graph_.values[graph_.inputs[index]].constraints =
          std::make_shared<const InputConstraints>(std::move(constraints));
    }
  }

  void add_output(const SignatureSpec& signature_spec, ValueId id) {
    const bool is_gradient = signature_spec.kind.starts_with("gradient_to_");
    if (id == kNoValue ||
        (signature_spec.kind != "user_output" && signature_spec.kind != "loss_output" && !is_gradient))
      return;
    lowering_.add_graph_output(id, is_gradient ? signature_spec.path + ".grad" : signature_spec.path);
  }

  // A functionalised program returns the update of `state`; any other leaves it in `final_value`.
  void add_state_update(ValueId state, ValueId final_value, const std::vector<ValueId>& outputs) {
    const std::string name = graph_.values[state].name;
    for (size_t index = 0; index < program_.outputs.size(); ++index) {
      if (program_.outputs[index].kind.ends_with("_mutation") && program_.outputs[index].path == name)
        final_value = outputs[index];
    }
    if (final_value == state || final_value == kNoValue) return;
    // The new value may also be an input or another output, which keeps its name.
    const Node metadata{.name = get_state_update_name(name)};
    graph_.outputs.push_back(lowering_.functionaliser().add_call(
        "aten.alias.default", std::vector{Argument{"self", {TensorId{final_value}}}}, metadata,
        {metadata.name, graph_.values[state].type, graph_.values[state].shape}));
  }

  TorchArchive archive_;
  std::string program_name_;
  Graph graph_;
  GraphNames names_;
  Lowering lowering_;
  Program program_;
  std::map<std::string, StoredWeight> weights_;
  std::vector<const TensorMeta*> input_metas_;  // for each of Graph::inputs
  std::vector<bool> is_tensor_;
};

}  // namespace

Graph read_model(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file) {
  Graph graph;
  try {
    graph = ArchiveReader(path, file).read_graph();
  } catch (const Error& error) {
    fail_with_context(path.string(), error.what());
  }
  finalise_graph(graph);
  assign_random_streams(graph);
  return graph;
}

}  // namespace tensorblame::aten

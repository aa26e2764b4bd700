#include <algorithm>
#include <set>

#include "analysis/pipelines/compare.h"
#include "analysis/pipelines/diagnostics.h"
#include "driver/commands.h"
#include "driver/format_registry.h"
#include "driver/inputs.h"
#include "driver/result_writer.h"
#include "driver/unread_files.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

DType parse_raw_dtype(const std::string& name) {
  if (const std::optional<DType> type = find_dtype_by_name(name)) return *type;
  fail("--dtype must be a NumPy type name, such as float32, bfloat16, int64 or bool, got \"{}\"", name);
}

Shape parse_raw_shape(const std::string& text) {
  if (const std::optional<Shape> shape = parse_dimensions(text)) return *shape;
  fail("--shape must be a list of sizes, such as 1x1000, got \"{}\"", text);
}

// Returns the tensor of `other_sample` that corresponds to `stored`, or null if there is none or it is raw.
const StoredTensor* find_typed_counterpart(const StoredTensor& stored, const StoredSample& other_sample) {
  const auto end = other_sample.end();
  auto match = std::ranges::find(other_sample, stored.name, &StoredTensor::name);
  if (match == end && stored.index) match = std::ranges::find(other_sample, stored.index, &StoredTensor::index);
  if (match == end && stored.index && *stored.index < other_sample.size() && !other_sample.front().index) {
    match = other_sample.begin() + static_cast<ptrdiff_t>(*stored.index);
  }
  if (match == end && other_sample.size() == 1) match = other_sample.begin();
  return match == end || match->is_raw ? nullptr : &*match;
}

// The options take precedence. Otherwise the type comes from `declared`, then `counterpart`, and the shape from
// `counterpart`, then `declared`.
void interpret_raw_operand(StoredTensor& stored, const StoredTensor* counterpart, const ValueInfo* declared,
                           const CommandOptions& options) {
  std::optional<DType> type;
  if (declared != nullptr) type = declared->type;
  Shape shape = declared != nullptr && declared->shape ? resolve_declared_shape(*declared, {}) : Shape{-1};
  if (std::ranges::count(shape, -1) > 1) shape = {-1};
  std::string origin = "as the model declares";
  if (counterpart != nullptr) {
    if (!type) origin = "as in " + counterpart->file;
    type = type.value_or(counterpart->tensor.type());
    shape = counterpart->tensor.shape();
    stored.name = counterpart->name;
  }
  if (!options.dtype.empty()) type = parse_raw_dtype(options.dtype);
  if (!options.raw_shape.empty()) shape = parse_raw_shape(options.raw_shape);
  if (!options.dtype.empty() || !options.raw_shape.empty()) origin = "from --dtype and --shape";
  if (!type) {
    fail("{}: cannot infer the type of this raw file: {}--dtype TYPE", stored.file,
         options.model_path.empty() ? "the other operand has no typed counterpart; give --model MODEL or "
                                    : "the model does not declare this tensor; give ");
  }
  interpret_raw_bytes(stored, *type, shape, origin);
}

TensorSet make_tensor_set(const std::string& source, const std::vector<StoredSample>& samples,
                          const std::vector<StoredSample>& other_samples, const Graph* model,
                          const CommandOptions& options) {
  TensorSet set{source};
  for (size_t index = 0; index < samples.size(); ++index) {
    const StoredSample& other_sample = other_samples[index % other_samples.size()];
    std::vector<NamedTensor>& tensors = set.samples.emplace_back();
    for (StoredTensor stored : samples[index]) {
      const ValueId id = model != nullptr ? find_model_value(*model, stored, samples[index].size() == 1) : kNoValue;
      const ValueInfo* declared = id == kNoValue ? nullptr : &model->values[id];
      const StoredTensor* counterpart = stored.is_raw ? find_typed_counterpart(stored, other_sample) : nullptr;
      if (declared != nullptr) {
        stored.name = declared->name;
      } else if (stored.is_raw && stored.name.starts_with("golden_")) {
        stored.name.erase(0, stored.name.find('_') + 1);  // matches output.N by name, even if the sizes differ
      }
      if (stored.is_raw) interpret_raw_operand(stored, counterpart, declared, options);
      tensors.push_back({stored.name, stored.tensor});
    }
  }
  return set;
}

bool has_raw_tensor(const StoredSample& sample) { return std::ranges::any_of(sample, &StoredTensor::is_raw); }

// Removes the text arrays from `samples`, with a note for each name. Throws for an opaque array, which may hold
// numbers.
void remove_text_arrays(std::vector<StoredSample>& samples, const std::string& source, Diagnostics& notes) {
  std::set<std::string> text_names;
  for (StoredSample& sample : samples) {
    for (const StoredTensor& stored : sample) {
      if (stored.element_kind == ElementKind::opaque) reject_element_kind(stored);
      if (stored.element_kind == ElementKind::text) text_names.insert(stored.name);
    }
    std::erase_if(sample, [](const StoredTensor& stored) { return stored.element_kind == ElementKind::text; });
  }
  for (const std::string& name : text_names) notes.push_back(diagnostics::kTextArraySkipped(name, source));
}

}  // namespace

Result<Report> execute_compare(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::compare, options);
  const std::optional<Graph> loaded_model =
      options.model_path.empty() ? std::nullopt : std::optional(load_model(options.model_path));
  const Graph* model = loaded_model ? &*loaded_model : nullptr;
  std::vector<StoredSample> expected = read_samples(options.expected, TensorRole::expected);
  std::vector<StoredSample> actual = read_samples(options.actual, TensorRole::outputs);
  Diagnostics notes;
  remove_text_arrays(expected, options.expected.path, notes);
  remove_text_arrays(actual, options.actual.path, notes);
  if (!(options.dtype + options.raw_shape).empty() && !has_raw_tensor(expected.front()) &&
      !has_raw_tensor(actual.front())) {
    fail("--dtype and --shape apply to raw .bin files, but neither EXPECTED nor ACTUAL has one");
  }
  const DataSource sources[] = {options.expected, options.actual};
  const ResultWriter writer(options, environment, list_input_paths({model}, sources));

  const TensorSet expected_set = make_tensor_set(options.expected.path, expected, actual, model, options);
  const TensorSet actual_set = make_tensor_set(options.actual.path, actual, expected, model, options);
  SetComparison comparison = compare_tensor_sets(expected_set, actual_set, options.gate());
  append(comparison.report.diagnostics.notes, std::move(notes));
  for (const DataSource& source : sources) append(comparison.report.diagnostics.notes, describe_unread_files(source));
  PassStatus status = get_pass_status(comparison.report);
  if (status == PassStatus::inconclusive && comparison.is_decided_by_gate) status = PassStatus::passed;
  return writer.publish_report(std::move(comparison.report), status);
}

}  // namespace tensorblame::driver

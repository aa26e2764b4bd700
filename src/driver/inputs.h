#pragma once

#include <functional>
#include <initializer_list>
#include <span>

#include "analysis/inputs/inputs.h"
#include "driver/options.h"
#include "support/output_file.h"

// Loads user-supplied tensors and matches them to the values of a model.
namespace tensorblame::driver {

std::vector<StoredSample> read_samples(const DataSource& source, TensorRole contents);

// Marks `stored` as real if it is complex and `value`, which may be null, declares a last axis for its two parts.
void accept_complex_pairs(StoredTensor& stored, const ValueInfo* value);

// Removes the complex, text and opaque arrays from `sample`. Throws if one of them `is_used`, or if nothing would
// remain.
void remove_unused_non_real_tensors(StoredSample& sample, const std::function<bool(const StoredTensor&)>& is_used);

// Parses "1x512".
std::optional<Shape> parse_dimensions(std::string_view text);

// `value` must declare a shape. A dynamic axis whose symbol is not in `axis_sizes` has size -1.
Shape resolve_declared_shape(const ValueInfo& value, const std::map<std::string, Shape>& axis_sizes);

// Returns the value that `stored` corresponds to, by name or else by output index, or kNoValue.
ValueId find_model_value(const Graph& model, const StoredTensor& stored, bool is_only_tensor);

// Loads `options.inputs` and parses `options.shapes`. `model` supplies the names of numbered files, and the types and
// shapes of raw files.
InputRequest make_input_request(const InputOptions& options, const Graph& model);

// Returns the files of `models` (null entries are skipped) and of `inputs`, so that no output overwrites them.
Paths list_input_paths(std::initializer_list<const Graph*> models, std::span<const DataSource> inputs = {});
// Likewise for the inputs, the prompt, the image and the audio of `options`.
Paths list_input_paths(std::initializer_list<const Graph*> models, const CommandOptions& options);
// Likewise for one source, whose path is never read as NAME=FILE.
Paths list_source_paths(const DataSource& source);

}  // namespace tensorblame::driver

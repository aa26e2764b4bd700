#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "formats/ggml/recording.h"
#include "graph/graph.h"

// ggml's operators. Tensors have NumPy's axis order, and no leading axes of size 1.
namespace tensorblame::ggml {

// The attributes that describe a node's tensors, and not its parameter words.
inline constexpr std::string_view kShapeAttribute = "shape";
inline constexpr std::string_view kTypeAttribute = "type";

// The value of OperatorDefinition::typed_source that selects the result.
inline constexpr int kTypedResult = -2;

struct OperatorDefinition {
  Operator op;  // named as by ggml_op_desc
  int max_source_count = 1;
  // One item for each leading parameter word: "NAME:i" for an integer, "NAME:f" for a float, "NAME:0=a|1=b" for an
  // enum, or "_" for a word that does not affect the exact result. All later words must be zero.
  std::string_view parameters;
  bool needs_shape = false;      // kShapeAttribute is the shape of the result
  int typed_source = kNoTensor;  // kTypeAttribute is the element type of this source
  // If true, the first two sources are exchanged, so that a weight is input 1 as in the other formats.
  bool swaps_sources = false;
};

// Returns null if the operator is not supported.
const OperatorDefinition* find_operator(std::string_view name);

std::vector<const OperatorDefinition*> get_all_operators();

// Returns the attributes for `words`. Throws Unsupported for a value that `definition` does not describe.
std::vector<Attribute> parse_parameters(const OperatorDefinition& definition, std::span<const int32_t> words);

// Returns a node without a name or outputs. `op_name` must be supported.
Node make_node(std::string_view op_name, std::vector<ValueId> inputs, std::vector<Attribute> attributes);

// Both leave at least one axis.
Shape remove_leading_unit_axes(Shape shape);
Tensor remove_leading_unit_axes(const Tensor& x);

// Returns the leading elements of each axis of `x`, as many as `shape` has.
Tensor crop_to_shape(const Tensor& x, const Shape& shape);

}  // namespace tensorblame::ggml

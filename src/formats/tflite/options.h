#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "formats/tflite/flatbuffer.h"
#include "graph/graph.h"

// The options tables of the builtin operators. Each field is an attribute with the field's name.
namespace tensorblame::tflite {

// The type codes in the options union. `none` also stands for a table without fields.
enum class OptionsType : uint8_t {
  none = 0,
  conv_2d = 1,
  depthwise_conv_2d = 2,
  pool_2d = 5,
  fully_connected = 8,
  softmax = 9,
  concatenation = 10,
  add = 11,
  l2_norm = 12,
  local_response_norm = 13,
  resize_bilinear = 15,
  reshape = 17,
  space_to_depth = 19,
  mul = 21,
  gather = 23,
  reducer = 27,
  sub = 28,
  div = 29,
  squeeze = 30,
  strided_slice = 32,
  split = 35,
  cast = 37,
  arg_max = 40,
  transpose_conv = 49,
  shape = 55,
  arg_min = 57,
  pack = 59,
  one_hot = 61,
  unpack = 64,
  resize_nearest = 74,
  leaky_relu = 75,
  mirror_pad = 77,
  split_v = 79,
  conditional = 92,
  loop = 93,
  depth_to_space = 94,
  batch_matmul = 101,
  cumsum = 102,
  conv_3d = 106,
  gelu = 116,
};

inline constexpr std::string_view kActivationAttribute = "fused_activation_function";

struct OptionField {
  enum class Kind : uint8_t {
    int32,
    byte,  // also a bool
    float32,
    int_list,
    enumeration,  // a byte in the file, and one of `value_names` in the node
    subgraph,
    // The result does not depend on these fields, or the tensors repeat them. They go to Node::verbatim_attributes.
    verbatim_int32,
    verbatim_byte,
  };

  std::string_view name;
  Kind kind = Kind::int32;
  int32_t default_value = 0;
  std::span<const std::string_view> value_names;
};

// Returns the fields of the table `type`, in the order of their indices.
std::span<const OptionField> get_option_fields(OptionsType type);

using SubgraphLoader = std::function<std::shared_ptr<const Graph>(int64_t subgraph_index)>;

// Adds the fields of `table`, which may be absent, to `node`. A field that `type` does not list becomes an attribute
// that no operator reads, so that the node is unsupported.
void read_options(const TableView& table, OptionsType type, const SubgraphLoader& load_subgraph, Node& node);

}  // namespace tensorblame::tflite

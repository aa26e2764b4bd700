#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "io/tensor_proto.h"

// The required subset of the messages in onnx.proto. Every view points into the mapped file. Graphs, which can nest
// without limit, and tensors stay serialised; the caller parses them on demand.
namespace tensorblame::onnx {

using Bytes = std::string_view;
using Opsets = std::map<std::string_view, int64_t>;  // keyed by domain; the key of ai.onnx is empty

struct AttributeProto {
  enum class Type : uint8_t {
    real = 1,
    integer = 2,
    string = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    strings = 8,
    sparse_tensor = 11,
    type = 13,
  };
  std::string_view name;
  std::string_view ref_attr_name;
  Type type{};
  Bytes message;  // the complete serialised message
  int64_t integer = 0;
  double real = 0;
  Bytes bytes;  // a string, tensor or graph
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> strings;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::string_view name_scopes;  // from the metadata of PyTorch's dynamo exporter
  std::string_view stack_trace;  // from the same metadata
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
  size_t encoded_size = 0;  // in bytes
};

struct ValueInfoProto {
  std::string_view name;
  std::optional<DType> type;  // empty for a sequence or an unsupported element type
  std::optional<std::vector<Dimension>> shape;
  bool is_optional = false;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<Bytes> initializers;
  std::vector<Bytes> sparse_initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<ValueInfoProto> value_infos;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> default_attributes;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  std::string_view producer_name;
  std::string_view producer_version;
  std::optional<Bytes> graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
};

// These functions throw ProtobufParseError.
ModelProto parse_model(Bytes message);
GraphProto parse_graph(Bytes message);
NodeProto parse_node(Bytes message);
AttributeProto parse_attribute(Bytes message);

}  // namespace tensorblame::onnx

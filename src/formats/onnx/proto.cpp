#include "formats/onnx/proto.h"

#include <algorithm>
#include <cstring>

#include "io/onnx_element_type.h"
#include "io/protobuf_wire.h"
#include "tensorblame/error.h"

// The numeric literals are field numbers from onnx.proto.
namespace tensorblame::onnx {
namespace {

std::string_view normalise_domain(std::string_view name) { return name == "ai.onnx" ? "" : name; }

void add_opset(Opsets& opsets, Bytes message) {
  std::string_view domain;
  int64_t version = 0;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) domain = normalise_domain(field.get_bytes());
    if (field.tag() == 2) version = field.get_integer();
  }
  opsets[domain] = version;
}

void append_floats(std::vector<double>& values, Bytes bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, bytes.data() + offset, sizeof(float));
    values.push_back(value);
  }
}

Dimension parse_dimension(Bytes message) {
  Dimension dimension;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) dimension.size = std::max<int64_t>(field.get_integer(), -1);
    if (field.tag() == 2) dimension.symbol = field.get_bytes();
  }
  return dimension;
}

std::vector<Dimension> parse_shape(Bytes message) {
  std::vector<Dimension> shape;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) shape.push_back(parse_dimension(field.get_bytes()));
  }
  return shape;
}

std::optional<DType> try_convert_element_type(int64_t code) {
  try {
    return decode_onnx_element_type(code);
  } catch (const Error&) {
    return std::nullopt;
  }
}

ValueInfoProto parse_value_info(Bytes info) {
  ValueInfoProto value{.name = find_bytes_field(info, 1).value_or("")};
  Bytes type = find_bytes_field(info, 2).value_or("");
  const std::optional<Bytes> optional = find_bytes_field(type, 9);
  value.is_optional = optional.has_value();
  if (optional) type = find_bytes_field(*optional, 1).value_or("");
  const Bytes message = find_bytes_field(type, 1).value_or("");
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) value.type = try_convert_element_type(field.get_integer());
    if (field.tag() == 2) value.shape = parse_shape(field.get_bytes());
  }
  return value;
}

FunctionProto parse_function(Bytes message) {
  FunctionProto function;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) function.name = field.get_bytes();
    if (field.tag() == 4) function.inputs.push_back(field.get_bytes());
    if (field.tag() == 5) function.outputs.push_back(field.get_bytes());
    if (field.tag() == 7) function.nodes.push_back(parse_node(field.get_bytes()));
    if (field.tag() == 9) add_opset(function.opsets, field.get_bytes());
    if (field.tag() == 10) function.domain = normalise_domain(field.get_bytes());
    if (field.tag() == 11) function.default_attributes.push_back(parse_attribute(field.get_bytes()));
    if (field.tag() == 13) function.overload = field.get_bytes();
  }
  return function;
}

}  // namespace

NodeProto parse_node(Bytes message) {
  NodeProto node{.encoded_size = message.size()};
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) node.inputs.push_back(field.get_bytes());
    if (field.tag() == 2) node.outputs.push_back(field.get_bytes());
    if (field.tag() == 3) node.name = field.get_bytes();
    if (field.tag() == 4) node.op_type = field.get_bytes();
    if (field.tag() == 5) node.attributes.push_back(parse_attribute(field.get_bytes()));
    if (field.tag() == 7) node.domain = normalise_domain(field.get_bytes());
    if (field.tag() == 8) node.overload = field.get_bytes();
    if (field.tag() == 9) {
      const auto metadata = parse_string_map_entry(field.get_bytes());
      if (metadata.first == "pkg.torch.onnx.name_scopes") node.name_scopes = metadata.second;
      if (metadata.first == "pkg.torch.onnx.stack_trace") node.stack_trace = metadata.second;
    }
  }
  return node;
}

AttributeProto parse_attribute(Bytes message) {
  AttributeProto attribute{.message = message};
  std::vector<double> real;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) attribute.name = field.get_bytes();
    if (field.tag() == 2) append_floats(real, field.get_fixed_width_bytes(sizeof(float)));
    if (field.tag() == 3) attribute.integer = field.get_integer();
    if (field.tag() == 4 || field.tag() == 5 || field.tag() == 6 || field.tag() == 22)
      attribute.bytes = field.get_bytes();
    if (field.tag() == 7) append_floats(attribute.reals, field.get_fixed_width_bytes(sizeof(float)));
    if (field.tag() == 8) field.append_integers(attribute.integers);
    if (field.tag() == 9) attribute.strings.push_back(field.get_bytes());
    if (field.tag() == 20) attribute.type = static_cast<AttributeProto::Type>(field.get_integer());
    if (field.tag() == 21) attribute.ref_attr_name = field.get_bytes();
  }
  if (!real.empty()) attribute.real = real.back();
  return attribute;
}

ModelProto parse_model(Bytes message) {
  ModelProto model;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 2) model.producer_name = field.get_bytes();
    if (field.tag() == 3) model.producer_version = field.get_bytes();
    if (field.tag() == 7) model.graph = field.get_bytes();
    if (field.tag() == 8) add_opset(model.opsets, field.get_bytes());
    if (field.tag() == 25) model.functions.push_back(parse_function(field.get_bytes()));
  }
  return model;
}

GraphProto parse_graph(Bytes message) {
  GraphProto graph;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == 1) graph.nodes.push_back(parse_node(field.get_bytes()));
    if (field.tag() == 5) graph.initializers.push_back(field.get_bytes());
    if (field.tag() == 11) graph.inputs.push_back(parse_value_info(field.get_bytes()));
    if (field.tag() == 12) graph.outputs.push_back(parse_value_info(field.get_bytes()));
    if (field.tag() == 13) graph.value_infos.push_back(parse_value_info(field.get_bytes()));
    if (field.tag() == 15) graph.sparse_initializers.push_back(field.get_bytes());
  }
  return graph;
}

}  // namespace tensorblame::onnx

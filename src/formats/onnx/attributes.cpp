#include "formats/onnx/attributes.h"

#include <algorithm>

#include "formats/onnx/operators.h"
#include "io/onnx_element_type.h"
#include "support/fail.h"

namespace tensorblame::onnx {
namespace {

constexpr int64_t kMinFullySupportedOpset = 7;  // older opsets are supported except for a few early forms
constexpr int64_t kMaxSupportedOpset = 29;

uint32_t derive_attribute_traits(const Node& node) {
  const auto find_int_attribute = [&](std::string_view name) {
    const auto attribute_it = std::ranges::find(node.attributes, name, &Attribute::name);
    return attribute_it == node.attributes.end() ? nullptr : std::get_if<int64_t>(&attribute_it->value);
  };
  if (const int64_t* to = find_int_attribute("to");
      node.op_type == "Cast" && to != nullptr && !is_float(decode_onnx_element_type(*to)))
    return kDiscontinuous;
  const int64_t* sorted_attribute = find_int_attribute("sorted");
  return node.op_type == "TopK" && sorted_attribute != nullptr && *sorted_attribute == 0 ? uint32_t{kUnorderedOutput}
                                                                                         : 0;
}

}  // namespace

Attribute read_attribute(std::string_view name, const AttributeProto& proto, TensorProtoLoader& weights) {
  const auto make_attribute = [&](auto value) { return Attribute{std::string(name), std::move(value)}; };
  using Type = AttributeProto::Type;
  switch (proto.type) {
    case Type::real:
      return make_attribute(proto.real);
    case Type::integer:
      return make_attribute(proto.integer);
    case Type::string:
      return make_attribute(std::string(proto.bytes));
    case Type::tensor:
      return make_attribute(weights.load_dense(parse_tensor_proto(proto.bytes)));
    case Type::sparse_tensor:
      return make_attribute(weights.load_sparse(parse_sparse_tensor_proto(proto.bytes)));
    case Type::reals:
      return make_attribute(proto.reals);
    case Type::integers:
      return make_attribute(proto.integers);
    case Type::strings:
      return make_attribute(std::vector<std::string>(proto.strings.begin(), proto.strings.end()));
    case Type::type:  // the type of an absent optional; no value depends on it
      return make_attribute(std::string("a type"));
    default:
      fail<Unsupported>("the attribute \"{}\" is of a kind that is not supported", name);
  }
}

Tensor get_constant_node_value(const Node& node) {
  if (node.attributes.size() != 1 || node.outputs.size() != 1)
    fail("needs one attribute and one output, but has {} and {}", node.attributes.size(), node.outputs.size());
  const auto& value = node.attributes.front().value;
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* real = std::get_if<double>(&value)) return Tensor::scalar(*real, DType::f32);
  if (const auto* integer = std::get_if<int64_t>(&value)) return Tensor::from_ints({integer, 1}, {});
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value))
    return Tensor::from_ints(*list, {std::ssize(*list)});
  if (const auto* list = std::get_if<std::vector<double>>(&value)) {
    return Tensor::from_floats(*list, {std::ssize(*list)}, DType::f32);
  }
  fail<Unsupported>("the attribute \"{}\" is not supported", node.attributes.front().name);
}

void resolve_operator(Node& node, std::string_view domain, const Opsets& opsets) {
  const std::string_view domain_name = domain.empty() ? "ai.onnx" : domain;
  const auto opset_it = opsets.find(domain);
  // ONNX Runtime's tools may omit the import of com.microsoft, which has only one version.
  if (opset_it == opsets.end() && domain != "com.microsoft") {
    fail<Unsupported>("the model imports no opset of the domain {}", domain_name);
  }
  const int64_t opset = opset_it == opsets.end() ? 1 : opset_it->second;
  const Operator* op = find_operator(domain, node.op_type, opset);
  if (domain.empty() && (opset > kMaxSupportedOpset || (opset < kMinFullySupportedOpset && op == nullptr))) {
    fail<Unsupported>("opset {} is not supported; convert the model to an opset from {} to {}", opset,
                      kMinFullySupportedOpset, kMaxSupportedOpset);
  }
  node.is_operator_missing = op == nullptr;
  if (op == nullptr) fail<Unsupported>("this operator ({}, opset {}) is not supported", domain_name, opset);
  node.traits = op->traits | (domain.empty() ? derive_attribute_traits(node) : 0);
  node.op = op;
}

}  // namespace tensorblame::onnx

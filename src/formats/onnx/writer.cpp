#include "formats/onnx/writer.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_writer.hpp>
#include <unordered_set>
#include <utility>

#include "formats/onnx/proto.h"
#include "io/element_stream.h"
#include "io/input_file.h"
#include "io/onnx_element_type.h"
#include "kernels/convert.h"
#include "support/fail.h"
#include "support/file_writer.h"

// The numeric literals are field numbers from onnx.proto.
namespace tensorblame::onnx {
namespace {

using Message = protozero::pbf_writer;
using Names = std::vector<std::string>;  // by ValueId

constexpr size_t kMinExternalWeightBytes = 4096;  // shape inference reads only inline constants

// Returns the lowest IR version that allows `opsets` and initializers that are not graph inputs.
int64_t select_ir_version(const std::map<std::string, int64_t>& opsets) {
  // The first opset that needs IR version 5, 6, and so on.
  const std::map<std::string, std::vector<int64_t>> first_opsets = {{"", {10, 11, 12, 15, 19, 21, 23, 24, 25}},
                                                                    {"ai.onnx.ml", {2, 2, 3, 3, 4, 5}}};
  int64_t version_offset = 0;
  for (const auto& [domain, versions] : first_opsets) {
    const auto opset_it = opsets.find(domain);
    if (opset_it == opsets.end()) continue;
    version_offset =
        std::max<int64_t>(version_offset, std::ranges::upper_bound(versions, opset_it->second) - versions.begin());
  }
  return 4 + version_offset;
}

size_t count_weight_bytes(const Graph& graph) {
  size_t total = 0;
  for (const ValueInfo& value : graph.values) total += value.constant ? get_encoded_size(value.constant) : 0;
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
        total += count_weight_bytes(**body);
    }
  }
  return total;
}

// Adds a submessage. Unlike a nested Message, this also writes an empty submessage, such as a scalar's shape.
template <class FillFunction>
void add_message(Message& parent, uint32_t tag, const FillFunction& fill) {
  std::string bytes;
  Message message(bytes);
  fill(message);
  parent.add_message(tag, bytes);
}

void add_shape(Message& shape, const std::vector<Dimension>& dimensions) {
  for (const Dimension& source_dimension : dimensions) {
    add_message(shape, 1, [&](Message& dimension) {
      if (source_dimension.size >= 0) dimension.add_int64(1, source_dimension.size);
      if (source_dimension.size < 0 && !source_dimension.symbol.empty())
        dimension.add_string(2, source_dimension.symbol);
    });
  }
}

void add_value_info(Message info, const std::string& name, const ValueInfo& value) {
  info.add_string(1, name);
  if (!value.type) return;
  const auto add_tensor_type = [&](Message& type) {
    Message tensor(type, 1);
    tensor.add_int64(1, encode_onnx_element_type(*value.type));
    if (value.shape) add_message(tensor, 2, [&](Message& shape) { add_shape(shape, *value.shape); });
  };
  Message type(info, 2);
  if (!value.is_optional) return add_tensor_type(type);
  Message optional(type, 9);
  add_message(optional, 1, add_tensor_type);
}

void add_entry(Message entry, const std::string& key, const std::string& value) {
  entry.add_string(1, key);
  entry.add_string(2, value);
}

}  // namespace

// Encodes one model.
class Writer::Encoder {
 public:
  Encoder(Writer& writer, bool uses_external_data) : writer_(writer), uses_external_data_(uses_external_data) {}

  // `captured_names` lists the outer-scope names of the graph's trailing inputs.
  ModelIoNames add_graph(Message message, const Graph& graph, std::span<const std::string> captured_names) {
    const std::span<const ValueId> inputs = std::span(graph.inputs).first(graph.inputs.size() - captured_names.size());
    Names names(graph.values.size());
    for (size_t index = 0; index < captured_names.size(); ++index)
      names[graph.inputs[inputs.size() + index]] = captured_names[index];
    for (size_t id = 0; id < names.size(); ++id) {
      if (names[id].empty()) names[id] = reserve_unique_name(graph.values[id].name);
    }
    for (const Node& node : graph.nodes) add_node({message, 1}, node, names);
    message.add_string(2, reserve_unique_name("graph"));
    for (size_t id = 0; id < names.size(); ++id) {
      if (graph.values[id].constant)
        add_tensor({message, 5}, names[id], graph.values[id].constant, uses_external_data_);
    }
    ModelIoNames io_names;
    for (const ValueId id : inputs)
      add_value_info({message, 11}, io_names.inputs.emplace_back(names[id]), graph.values[id]);
    for (const ValueId id : graph.outputs) {
      const bool is_captured = std::ranges::find(captured_names, names[id]) != captured_names.end();
      io_names.outputs.push_back(is_captured ? add_identity_node({message, 1}, names[id]) : names[id]);
      add_value_info({message, 12}, io_names.outputs.back(), graph.values[id]);
    }
    return io_names;
  }

 private:
  // Returns a name that is unique in the model, because ONNX forbids shadowing a name of an outer graph.
  std::string reserve_unique_name(const std::string& preferred_name) {
    std::string name = preferred_name;
    while (name.empty() || !used_names_.insert(name).second)
      name = fmt::format("{}#{}", preferred_name, ++rename_count_);
    return name;
  }

  // Adds an Identity node, because a subgraph may not return an outer-scope value directly.
  std::string add_identity_node(Message node, const std::string& source) {
    std::string copy = reserve_unique_name(source);
    node.add_string(1, source);
    node.add_string(2, copy);
    node.add_string(4, "Identity");
    return copy;
  }

  void add_node(Message message, const Node& node, const Names& names) {
    std::vector<std::string> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back(id == kNoValue ? "" : names[id]);
    for (const std::string& name : std::span(inputs).first(inputs.size() - node.capture_count))
      message.add_string(1, name);
    for (const ValueId id : node.outputs) message.add_string(2, id == kNoValue ? "" : names[id]);
    message.add_string(3, node.name);
    message.add_string(4, node.op_type);
    for (const Attribute& attribute : node.attributes) {
      if (node.verbatim_attributes.contains(attribute.name)) continue;
      Message field(message, 5);
      field.add_string(1, attribute.name);
      const auto add_value = [&](const auto& value) {
        return add_attribute_value(field, value, std::span(inputs).last(node.capture_count));
      };
      field.add_int64(20, static_cast<int64_t>(std::visit(add_value, attribute.value)));
    }
    for (const auto& [name, original_bytes] : node.verbatim_attributes) {
      std::string bytes = original_bytes;
      Message(bytes).add_string(
          1, name);  // the last name field wins; a function may have forwarded the attribute under another name
      message.add_message(5, bytes);
    }
    if (!node.domain.empty()) message.add_string(7, node.domain);
  }

  template <class T>
  AttributeProto::Type add_attribute_value(Message& attribute, const T& value,
                                           std::span<const std::string> captured_names) {
    using Type = AttributeProto::Type;
    if constexpr (std::is_same_v<T, double>) {
      attribute.add_float(2, static_cast<float>(value));
      return Type::real;
    } else if constexpr (std::is_same_v<T, int64_t>) {
      attribute.add_int64(3, value);
      return Type::integer;
    } else if constexpr (std::is_same_v<T, std::string>) {
      attribute.add_string(4, value);
      return Type::string;
    } else if constexpr (std::is_same_v<T, Tensor>) {
      add_tensor({attribute, 5}, "", value, false);
      return Type::tensor;
    } else if constexpr (std::is_same_v<T, std::shared_ptr<const Graph>>) {
      add_graph({attribute, 6}, *value, captured_names);
      return Type::graph;
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      for (const double element : value) attribute.add_float(7, static_cast<float>(element));
      return Type::reals;
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      for (const int64_t element : value) attribute.add_int64(8, element);
      return Type::integers;
    } else {
      for (const std::string& element : value) attribute.add_string(9, element);
      return Type::strings;
    }
  }

  void add_tensor(Message message, const std::string& name, const Tensor& tensor, bool may_be_external) {
    for (const int64_t size : tensor.shape()) message.add_int64(1, size);
    message.add_int64(2, encode_onnx_element_type(tensor.type()));
    message.add_string(8, name);
    if (!may_be_external || get_encoded_size(tensor) < kMinExternalWeightBytes) {
      return message.add_bytes(9, as_string_view(*encode_tensor(tensor, tensor.type()).buffer()).data(),
                               get_encoded_size(tensor));
    }
    add_entry({message, 13}, "location", std::string(ExternalDataFile::kFileName));
    add_entry({message, 13}, "offset", std::to_string(writer_.external_data_file_.store_weight(tensor)));
    add_entry({message, 13}, "length", std::to_string(get_encoded_size(tensor)));
    message.add_enum(14, 1);
  }

  Writer& writer_;
  bool uses_external_data_;
  std::unordered_set<std::string> used_names_;
  int64_t rename_count_ = 0;
};

Writer::Writer(std::filesystem::path output_directory, size_t inline_limit)
    : output_directory_(std::move(output_directory)),
      inline_limit_(inline_limit),
      external_data_file_(output_directory_) {}

ModelIoNames Writer::write_model(const Graph& graph, const std::string& file_name) {
  if (graph.opsets.empty()) fail<Unsupported>("{}: only an ONNX model can be written as ONNX", graph.source);
  std::string bytes;
  Message model(bytes);
  model.add_int64(1, select_ir_version(graph.opsets));
  model.add_string(2, "tensorblame");
  ModelIoNames io_names = Encoder(*this, count_weight_bytes(graph) > inline_limit_).add_graph({model, 7}, graph, {});
  for (const auto& [domain, version] : graph.opsets) {
    Message opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  write_file(output_directory_ / file_name, bytes);
  return io_names;
}

}  // namespace tensorblame::onnx

#include "formats/tflite/writer.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "formats/tflite/composites.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/schema.h"
#include "formats/tflite/tensor_writer.h"
#include "support/fail.h"

namespace tensorblame::tflite {
namespace {

using Fields = std::vector<TableBuilder::Field>;

int32_t get_verbatim_number(const Node& node, const std::string& key, int32_t default_value) {
  const auto entry = node.verbatim_attributes.find(key);
  return entry == node.verbatim_attributes.end() ? default_value : std::stoi(entry->second);
}

template <class T>
const T& get_attribute_value(const Node& node, std::string_view name) {
  return std::get<T>(std::ranges::find(node.attributes, name, &Attribute::name)->value);
}

// The GPU accelerator merges a padding into its consumer, and then does not write it even if it is an output. A second
// consumer prevents that.
Graph copy_consumed_padding_outputs(Graph graph) {
  for (ValueId& id : graph.outputs) {
    const ValueInfo value = graph.values[id];
    if (value.producer == kNoNode || value.consumers.empty() || value.type != DType::f32) continue;
    const Node& producer = graph.nodes[value.producer];
    if (producer.op_type != "PAD" && producer.op_type != "PADV2") continue;
    graph.values[id].name += "/internal";
    const ValueId copy_id = graph.add_value({.name = value.name, .type = value.type, .shape = value.shape});
    graph.nodes.push_back(make_copy_node(graph, producer, std::exchange(id, copy_id), copy_id));
  }
  return graph;
}

class ModelSerialiser {
 public:
  explicit ModelSerialiser(size_t max_inline_weight_bytes) : buffers_(builder_, max_inline_weight_bytes) {}

  void write_file(const Graph& graph, const std::filesystem::path& path) {
    ObjectOffset signature;
    add_subgraph(graph, &signature);
    const ObjectOffset root =
        builder_.add_table({{ModelField::version, int32_t{kSchemaVersion}},
                            {ModelField::operator_codes, builder_.add_vector(operator_codes_)},
                            {ModelField::subgraphs, builder_.add_vector(subgraphs_)},
                            {ModelField::description, builder_.add_string("tensorblame")},
                            {ModelField::buffers, builder_.add_vector(buffers_.tables())},
                            {ModelField::signatures, builder_.add_vector(std::vector{signature})}});
    buffers_.write_file(builder_.finish(root, kFileIdentifier), path);
  }

 private:
  // Returns the index of the subgraph. If `signature` is not null, it receives a signature for the subgraph.
  int32_t add_subgraph(const Graph& graph, ObjectOffset* signature = nullptr) {
    const auto index = static_cast<int32_t>(subgraphs_.size());
    subgraphs_.emplace_back();
    TensorListWriter tensors(graph, builder_, buffers_);
    std::vector<ObjectOffset> operators;
    for (const Node& node : graph.nodes) {
      if (!tensors.fold_dequantiser(node)) operators.push_back(add_operator(graph, node, tensors));
    }
    const ObjectOffset inputs = tensors.add_indices(graph.inputs);
    const ObjectOffset outputs = tensors.add_indices(graph.outputs);
    if (signature != nullptr) {
      *signature = builder_.add_table({{SignatureField::inputs, add_ports(graph, graph.inputs, tensors)},
                                       {SignatureField::outputs, add_ports(graph, graph.outputs, tensors)},
                                       {SignatureField::key, builder_.add_string(kDefaultSignatureKey)}});
    }
    subgraphs_[index] = builder_.add_table({{SubgraphField::tensors, builder_.add_vector(tensors.tables())},
                                            {SubgraphField::inputs, inputs},
                                            {SubgraphField::outputs, outputs},
                                            {SubgraphField::operators, builder_.add_vector(operators)}});
    return index;
  }

  ObjectOffset add_ports(const Graph& graph, const std::vector<ValueId>& ids, TensorListWriter& tensors) {
    std::vector<ObjectOffset> ports;
    ports.reserve(ids.size());
    for (const ValueId id : ids) {
      ports.push_back(builder_.add_table(
          {{PortField::name, builder_.add_string(graph.values[id].name)}, {PortField::tensor, tensors.get_index(id)}}));
    }
    return builder_.add_vector(ports);
  }

  int32_t get_code_index(const Node& node, int32_t code) {
    constexpr int32_t kMaxByteCode = 127;
    const int32_t version = get_verbatim_number(node, kVersionKey, 1);
    const std::string custom_code = code == kCustomOperatorCode ? node.op_type : "";
    const auto [entry, is_new] =
        code_indices_.try_emplace({code, version, custom_code}, static_cast<int32_t>(operator_codes_.size()));
    if (!is_new) return entry->second;
    operator_codes_.push_back(builder_.add_table(
        {{OperatorCodeField::byte_code, static_cast<uint8_t>(std::min(code, kMaxByteCode))},
         {OperatorCodeField::custom_code, custom_code.empty() ? ObjectOffset() : builder_.add_string(custom_code)},
         {OperatorCodeField::version, version},
         {OperatorCodeField::code, code}}));
    return entry->second;
  }

  TableBuilder::Field encode_option(const Node& node, int index, const OptionField& field) {
    using Kind = OptionField::Kind;
    switch (field.kind) {
      case Kind::int32:
        return {index, static_cast<int32_t>(get_attribute_value<int64_t>(node, field.name))};
      case Kind::byte:
        return {index, static_cast<uint8_t>(get_attribute_value<int64_t>(node, field.name))};
      case Kind::float32:
        return {index, static_cast<float>(get_attribute_value<double>(node, field.name))};
      case Kind::int_list:
        return {index, builder_.add_integers(get_attribute_value<Shape>(node, field.name))};
      case Kind::subgraph:
        return {index, add_subgraph(*get_attribute_value<std::shared_ptr<const Graph>>(node, field.name))};
      case Kind::enumeration: {
        const auto name = std::ranges::find(field.value_names, get_attribute_value<std::string>(node, field.name));
        return {index, static_cast<uint8_t>(name - field.value_names.begin())};
      }
      case Kind::verbatim_int32:
      case Kind::verbatim_byte:
        break;
    }
    const int32_t number = get_verbatim_number(node, std::string(field.name), field.default_value);
    if (field.kind == Kind::verbatim_byte) return {index, static_cast<uint8_t>(number)};
    return {index, number};
  }

  ObjectOffset add_verbatim_bytes(const Node& node, const char* key) {
    const auto entry = node.verbatim_attributes.find(key);
    const bool is_absent = entry == node.verbatim_attributes.end();
    return is_absent ? ObjectOffset() : builder_.add_bytes(entry->second, sizeof(uint64_t));
  }

  Fields encode_options(const Node& node, const OperatorDefinition& definition) {
    if (definition.op.name == kCompositeName) {
      const auto& decomposition = get_attribute_value<std::shared_ptr<const Graph>>(node, kDecompositionAttribute);
      const ObjectOffset options = builder_.add_table(
          {{CompositeField::name, builder_.add_string(get_attribute_value<std::string>(node, "name"))},
           {CompositeField::decomposition, add_subgraph(*decomposition)},
           {CompositeField::attributes, add_verbatim_bytes(node, kCompositeAttributesKey)},
           {CompositeField::version, get_verbatim_number(node, kCompositeVersionKey, 0)}});
      return {{OperatorField::options_2_type, kCompositeOptionsType}, {OperatorField::options_2, options}};
    }
    Fields fields;
    for (const OptionField& field : get_option_fields(definition.options_type))
      fields.push_back(encode_option(node, static_cast<int>(fields.size()), field));
    if (fields.empty()) return {};
    return {{OperatorField::options_type, static_cast<uint8_t>(definition.options_type)},
            {OperatorField::options, builder_.add_table(fields)}};
  }

  ObjectOffset add_operator(const Graph& graph, const Node& node, TensorListWriter& tensors) {
    const OperatorDefinition* definition = node.op == nullptr ? nullptr : find_operator(node.op->name);
    const int32_t code = definition != nullptr ? definition->code : get_verbatim_number(node, kCodeKey, -1);
    if (code < 0) {
      fail<Unsupported>("{}: {}, and cannot be written for a runtime", format_node_label(graph, node),
                        node.unsupported_reason);
    }
    std::vector<ValueId> inputs = node.inputs;
    if (node.op == &kQuantiser || node.op == &kDequantiser) inputs.resize(1);
    if (definition != nullptr) std::swap(inputs.front(), inputs[definition->data_index]);
    Fields fields = definition != nullptr ? encode_options(node, *definition) : Fields();
    fields.push_back({OperatorField::code_index, get_code_index(node, code)});
    fields.push_back({OperatorField::inputs, tensors.add_indices(inputs)});
    fields.push_back({OperatorField::outputs, tensors.add_indices(node.outputs)});
    const auto options = node.verbatim_attributes.find(kCustomOptionsKey);
    if (options == node.verbatim_attributes.end() || options->second.empty()) return builder_.add_table(fields);
    const Tensor bytes(DType::u8, {std::ssize(options->second)},
                       Buffer::borrow(std::as_bytes(std::span(options->second)), nullptr));
    return buffers_.add_table_with_data(std::move(fields), kCustomOptionsFields, bytes);
  }

  TableBuilder builder_;
  BufferListWriter buffers_;
  std::vector<ObjectOffset> subgraphs_;
  std::vector<ObjectOffset> operator_codes_;
  std::map<std::tuple<int32_t, int32_t, std::string>, int32_t> code_indices_;
};

class TfliteWriter final : public ModelWriter {
 public:
  TfliteWriter(std::filesystem::path output_directory, size_t max_inline_weight_bytes)
      : output_directory_(std::move(output_directory)), max_inline_weight_bytes_(max_inline_weight_bytes) {}

  ModelIoNames write_model(const Graph& graph, const std::string& file_name) override {
    ModelSerialiser(max_inline_weight_bytes_)
        .write_file(copy_consumed_padding_outputs(graph), output_directory_ / file_name);
    ModelIoNames names;
    for (const ValueId id : graph.inputs) names.inputs.push_back(graph.values[id].name);
    for (const ValueId id : graph.outputs) names.outputs.push_back(graph.values[id].name);
    return names;
  }

 private:
  std::filesystem::path output_directory_;
  size_t max_inline_weight_bytes_;
};

}  // namespace

std::unique_ptr<ModelWriter> create_model_writer(const std::filesystem::path& output_directory,
                                                 size_t max_inline_weight_bytes) {
  return std::make_unique<TfliteWriter>(output_directory, max_inline_weight_bytes);
}

}  // namespace tensorblame::tflite

#include "formats/aten/writer.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "formats/aten/node.h"
#include "support/fail.h"
#include "support/file_writer.h"

namespace tensorblame::aten {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int kSchemaVersion = 1;

// Unique names of the values of a graph, and of the temporary values that the writer adds.
class ValueNames {
 public:
  explicit ValueNames(const Graph& graph) {
    for (const ValueInfo& value : graph.values) add_value(value.name);
  }

  const std::string& operator[](size_t id) const { return names_[id]; }

  ValueId add_value(std::string name) {
    while (!used_names_.insert(name).second) name += fmt::format("#{}", names_.size());
    names_.push_back(std::move(name));
    return static_cast<ValueId>(names_.size() - 1);
  }

 private:
  std::unordered_set<std::string> used_names_;
  std::vector<std::string> names_;
};

OrderedJson encode_item(const ArgumentValue& item, const ValueNames& names) {
  const auto encode = [&]<class T>(const T& value) -> OrderedJson {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return nullptr;
    } else if constexpr (std::is_same_v<T, TensorId>) {
      return OrderedJson::object({{"tensor", names[value.id]}});
    } else if constexpr (std::is_same_v<T, NumberId>) {
      return OrderedJson::object({{"number", names[value.id]}});
    } else if constexpr (std::is_same_v<T, double>) {
      return std::isfinite(value) ? OrderedJson(value) : OrderedJson::object({{"float", fmt::format("{}", value)}});
    } else {
      return value;
    }
  };
  return std::visit(encode, item);
}

OrderedJson encode_call(const std::string& name, std::string_view target, const std::vector<Argument>& call_arguments,
                        const std::vector<ValueId>& output_ids, const ValueNames& names) {
  OrderedJson arguments = OrderedJson::object();
  for (const Argument& argument : call_arguments) {
    OrderedJson items = OrderedJson::array();
    for (const ArgumentValue& item : argument.items) items.push_back(encode_item(item, names));
    arguments[argument.name] = argument.is_list ? items : items.at(0);
  }
  OrderedJson outputs = OrderedJson::array();
  for (const ValueId id : output_ids) outputs.push_back(id == kNoValue ? OrderedJson() : OrderedJson(names[id]));
  return {{"name", name}, {"target", target}, {"arguments", arguments}, {"outputs", outputs}};
}

// Appends `node` to `nodes`, between the calls that convert its complex operands and results. Every value of the graph
// is therefore real, and a runtime exchanges no complex tensors.
void append_node(const Graph& graph, const Node& node, ValueNames& names, OrderedJson& nodes) {
  std::vector<Argument> arguments;
  try {
    arguments = get_arguments(node);
  } catch (const Unsupported&) {
    fail<Unsupported>("{}: control flow cannot be serialised for a runtime", format_node_label(graph, node));
  }
  const auto add_temporary = [&] { return names.add_value(node.name + "/complex"); };
  const auto append_conversion = [&](std::string_view target, ValueId input, ValueId output,
                                     std::vector<Argument> conversion_arguments = {}) {
    conversion_arguments.push_back({"self", {TensorId{input}}});
    nodes.push_back(encode_call(names[output] + "/conversion", target, conversion_arguments, {output}, names));
    return output;
  };
  for (Argument& argument : arguments) {
    for (ArgumentValue& item : argument.items) {
      if (!is_complex_tensor(item)) continue;
      ValueId& id = std::get<TensorId>(item).id;
      id = append_conversion("aten.clone.default", id, add_temporary(),
                             {{"memory_format", {"torch.contiguous_format"}}});
      id = append_conversion("aten.view_as_complex.default", id, add_temporary());
    }
  }
  std::vector<ValueId> outputs = node.outputs;
  if (has_complex_results(node)) {
    for (ValueId& id : outputs) id = id == kNoValue ? id : add_temporary();
  }
  nodes.push_back(encode_call(node.name, node.op_type, arguments, outputs, names));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index] == node.outputs[index]) continue;
    const ValueId resolved_id = append_conversion("aten.resolve_conj.default", outputs[index], add_temporary());
    append_conversion("aten.view_as_real.default", resolved_id, node.outputs[index]);
  }
}

}  // namespace

ModelIoNames Writer::write_model(const Graph& graph, const std::string& file_name) {
  ValueNames names(graph);
  ModelIoNames interface;
  OrderedJson inputs = OrderedJson::array();
  for (const ValueId id : graph.inputs) {
    const DType type = graph.values[id].type.value_or(DType::f32);
    inputs.push_back({{"name", interface.inputs.emplace_back(names[id])}, {"dtype", get_dtype_name(type)}});
  }
  for (const ValueId id : graph.outputs) interface.outputs.push_back(names[id]);
  OrderedJson nodes = OrderedJson::array();
  for (const Node& node : graph.nodes) {
    if (!node.outputs.empty()) append_node(graph, node, names, nodes);
  }
  OrderedJson constants = OrderedJson::array();
  for (size_t id = 0; id < graph.values.size(); ++id) {
    const Tensor& constant = graph.values[id].constant;
    if (!constant) continue;
    constants.push_back({{"name", names[id]},
                         {"dtype", get_dtype_name(constant.type())},
                         {"shape", constant.shape()},
                         {"offset", external_data_file_.store_weight(constant)}});
  }
  const OrderedJson program = {{"schema_version", kSchemaVersion},
                               {"inputs", inputs},
                               {"constants", constants},
                               {"nodes", nodes},
                               {"outputs", interface.outputs}};
  write_file(output_directory_ / file_name, program.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + '\n');
  return interface;
}

}  // namespace tensorblame::aten

#include "formats/onnx/reader.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <tuple>
#include <utility>

#include "formats/distributions.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/cache_shapes.h"
#include "formats/onnx/format.h"
#include "formats/onnx/names.h"
#include "formats/onnx/ops/random.h"
#include "formats/python_trace.h"
#include "formats/unique_names.h"
#include "io/input_file.h"
#include "io/protobuf_wire.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame::onnx {
namespace {

constexpr int kMaxNestingDepth = 100;  // subgraphs and function calls combined
// Inlining grows exponentially when functions call other functions twice, so the approximate inlined size in bytes is
// limited.
constexpr size_t kMaxInlinedBytes = size_t{1} << 29;
constexpr size_t kBytesPerValue = 256;

struct ModelContext {
  std::string source;
  TensorProtoLoader weights;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions;
  size_t inlined_bytes = 0;
  std::map<const FunctionProto*, size_t> min_inlined_bytes;
  Opsets opsets;  // the model's own imports, plus those of the functions that it calls
};

const FunctionProto* find_local_function(const NodeProto& node, const ModelContext& model) {
  const auto entry_it = model.functions.find({node.domain, node.op_type, node.overload});
  return entry_it == model.functions.end() ? nullptr : entry_it->second;
}

// Returns a lower bound on the inlined size of one call, so that an oversized call is rejected before it is expanded.
size_t compute_min_inlined_bytes(const FunctionProto& function, ModelContext& model, int depth) {
  const auto [cache_entry, is_new] = model.min_inlined_bytes.try_emplace(&function, 0);
  if (!is_new || depth > kMaxNestingDepth) return cache_entry->second;
  size_t bytes = 0;
  for (const NodeProto& node : function.nodes) {
    const FunctionProto* callee = find_local_function(node, model);
    bytes += node.encoded_size + kBytesPerValue +
             (callee == nullptr ? 0 : compute_min_inlined_bytes(*callee, model, depth + 1));
  }
  return cache_entry->second = std::min(bytes, kMaxInlinedBytes + 1);
}

class GraphBuilder;
struct Scope;

// A graph attribute resolves names in the scope that defines it, even after a function forwards it.
struct Argument {
  const AttributeProto* proto;
  const Scope* defining_scope;
};
using Arguments = std::vector<std::pair<std::string_view, Argument>>;

// One call of a local function, or the model itself.
struct Frame {
  const FunctionProto* function = nullptr;
  const Frame* caller = nullptr;
  Opsets opsets;
  std::map<std::string_view, Argument> arguments;
  std::string prefix;  // prepended to the names inside the function
  std::string module;
};

// The symbol table of one graph or function body.
struct Scope {
  GraphBuilder* builder;
  const Frame* frame;
  const Scope* outer;  // null for a function body, which has no access to outer names
  int depth;
  absl::flat_hash_map<std::string_view, ValueId> values;
};

Arguments resolve_attribute_arguments(const NodeProto& node, const Scope& scope) {
  Arguments arguments;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.ref_attr_name.empty()) {
      arguments.emplace_back(attribute.name, Argument{&attribute, &scope});
    } else if (const auto forwarded_argument = scope.frame->arguments.find(attribute.ref_attr_name);
               forwarded_argument != scope.frame->arguments.end()) {
      arguments.emplace_back(attribute.name, forwarded_argument->second);
    }
  }
  return arguments;
}

// Returns a serialised AttributeProto, without a name, that contains the TensorProto `tensor`.
std::string encode_tensor_attribute(Bytes tensor) {
  std::string bytes;
  protozero::pbf_writer attribute(bytes);
  attribute.add_message(5, tensor.data(), tensor.size());
  attribute.add_enum(20, static_cast<int>(AttributeProto::Type::tensor));
  return bytes;
}

// Builds one graph, with the functions that it calls inlined.
class GraphBuilder {
 public:
  GraphBuilder(ModelContext& model, GraphBuilder* parent, std::string source) : model_(model), parent_(parent) {
    graph_.source = std::move(source);
  }

  void read_graph(Bytes message, const Frame& frame, const Scope* outer, int depth) {
    const GraphProto proto = parse_graph(message);
    Scope scope{this, &frame, outer, depth};
    for (const Bytes bytes : proto.initializers) {
      const TensorProto tensor = parse_tensor_proto(bytes);
      add_initializer(scope, tensor.name, bytes, [&] { return model_.weights.load_dense(tensor); });
    }
    for (const Bytes bytes : proto.sparse_initializers) {
      const SparseTensorProto tensor = parse_sparse_tensor_proto(bytes);
      add_initializer(scope, tensor.values.name, {}, [&] { return model_.weights.load_sparse(tensor); });
    }
    const auto initializer_count = static_cast<ValueId>(graph_.values.size());
    for (const ValueInfoProto& input : proto.inputs) {
      const ValueId id = declare_value(scope, input.name);
      if (id >= initializer_count) graph_.inputs.push_back(id);
    }
    add_nodes(proto.nodes, scope);
    for (const ValueInfoProto& output : proto.outputs) {
      if (output.name.empty()) fail("{}: an output has no name; export the model again", graph_.source);
      graph_.outputs.push_back(resolve_name(scope, output.name));
    }
    for (const auto* infos : {&proto.value_infos, &proto.outputs, &proto.inputs}) apply_value_infos(scope, *infos);
  }

  Graph finalise_graph() {
    std::vector<std::string*> names;
    names.reserve(graph_.values.size());
    for (ValueInfo& value : graph_.values) names.push_back(&value.name);
    deduplicate_names(names);
    names.clear();
    for (const bool has_explicit_name : {true, false}) {
      for (size_t id = 0; id < graph_.nodes.size(); ++id) {
        if (has_explicit_name_[id] == has_explicit_name) names.push_back(&graph_.nodes[id].name);
      }
    }
    deduplicate_names(names);
    graph_.link_nodes();
    return std::move(graph_);
  }

 private:
  void add_inlined_bytes(const Scope& scope, size_t bytes) {
    if (scope.frame->function == nullptr) return;
    model_.inlined_bytes += bytes + kBytesPerValue + scope.frame->prefix.size() + scope.frame->module.size();
    check_inlining_limit(0);
  }

  void check_inlining_limit(size_t additional_bytes) const {
    if (model_.inlined_bytes + additional_bytes > kMaxInlinedBytes) {
      fail("{}: its functions inline to more than the limit of {} MiB, which is about a million nodes", model_.source,
           kMaxInlinedBytes >> 20);
    }
  }

  ValueId declare_value(Scope& scope, std::string_view name) {
    const auto [entry, is_new] = scope.values.try_emplace(name, static_cast<ValueId>(graph_.values.size()));
    if (is_new) {
      add_inlined_bytes(scope, name.size());
      graph_.add_value({.name = scope.frame->prefix + std::string(name)});
    }
    return entry->second;
  }

  ValueId resolve_name(const Scope& innermost, std::string_view name) {
    if (name.empty()) return kNoValue;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto entry_it = scope->values.find(name);
      if (entry_it != scope->values.end())
        return entry_it->second == kNoValue ? kNoValue : resolve_outer_value(*scope->builder, entry_it->second);
    }
    return graph_.add_value({.name = std::string(name)});  // `link_nodes` rejects this value and names its consumer
  }

  // Returns this graph's value for value `id` of `owner`, capturing it in each intermediate graph.
  ValueId resolve_outer_value(const GraphBuilder& owner, ValueId id) {
    return &owner == this ? id : capture_value(parent_->resolve_outer_value(owner, id));
  }

  ValueId capture_value(ValueId outer_id) {
    const auto [entry, is_new] = captures_.try_emplace(outer_id, static_cast<ValueId>(graph_.values.size()));
    if (is_new) graph_.add_value({.name = parent_->graph_.values[outer_id].name});
    return entry->second;
  }

  void apply_value_infos(const Scope& scope, const std::vector<ValueInfoProto>& infos) {
    for (const ValueInfoProto& info : infos) {
      const auto entry_it = scope.values.find(info.name);
      if (entry_it == scope.values.end() || graph_.values[entry_it->second].constant) continue;
      graph_.values[entry_it->second].type = info.type;
      graph_.values[entry_it->second].shape = info.shape;
      graph_.values[entry_it->second].is_optional = info.is_optional;
    }
  }

  void set_constant(ValueId id, Tensor tensor) {
    ValueInfo& value = graph_.values[id];
    if (value.constant) fail("\"{}\" already has a value; give each tensor its own name", value.name);
    value.type = tensor.type();
    value.shape.emplace();
    for (const int64_t size : tensor.shape()) value.shape->push_back({.size = size});
    value.constant = std::move(tensor);
  }

  template <class LoadFunction>
  void add_initializer(Scope& scope, std::string_view name, Bytes dense_message, const LoadFunction& load) {
    const ValueId id = declare_value(scope, name);
    try {
      set_constant(id, load());
    } catch (const Unsupported& reason) {
      append_node(
          {.name = std::string(name), .op_type = "Constant", .unsupported_reason = reason.what(), .outputs = {id}},
          false);
      if (!dense_message.empty())
        graph_.nodes.back().verbatim_attributes["value"] = encode_tensor_attribute(dense_message);
    } catch (const Error& error) {
      fail("{}: the tensor \"{}\": {}", graph_.source, name, error.what());
    }
  }

  void append_node(Node node, bool has_explicit_name) {
    graph_.nodes.push_back(std::move(node));
    has_explicit_name_.push_back(has_explicit_name);
  }

  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
    if (scope.depth > kMaxNestingDepth) {
      fail("{}: subgraphs and function calls nest deeper than the limit of {}", model_.source, kMaxNestingDepth);
    }
    // Declare all outputs first, because the nodes may be in any order.
    for (const NodeProto& node : nodes) {
      for (const std::string_view output : node.outputs) {
        if (!output.empty()) declare_value(scope, output);
      }
    }
    for (const NodeProto& node : nodes) add_node(node, scope);
  }

  void add_node(const NodeProto& proto, const Scope& scope) {
    const Frame& frame = *scope.frame;
    const auto first_output = std::ranges::find_if_not(proto.outputs, &std::string_view::empty);
    std::string_view name = proto.name;
    if (name.empty()) name = first_output == proto.outputs.end() ? proto.op_type : *first_output;
    Node node{.name = frame.prefix + std::string(name), .op_type = std::string(proto.op_type)};
    node.domain = proto.domain;
    node.source_line = find_source_line(proto.stack_trace);
    node.scope = get_module_path(proto);
    if (node.scope.empty()) node.scope = frame.module;
    for (const std::string_view input : proto.inputs) node.inputs.push_back(resolve_name(scope, input));
    for (const std::string_view output : proto.outputs) node.outputs.push_back(resolve_name(scope, output));
    const Arguments arguments = resolve_attribute_arguments(proto, scope);
    add_inlined_bytes(scope, proto.encoded_size);

    if (const FunctionProto* function = find_local_function(proto, model_))
      return inline_call(node, *function, arguments, scope);
    add_subgraphs(node, arguments, scope);
    try {
      add_attributes(node, arguments, scope);
      if (proto.domain.empty() && proto.op_type == "Constant") {
        Tensor value = get_constant_node_value(node);
        if (node.outputs.front() != kNoValue) set_constant(node.outputs.front(), std::move(value));
        return;
      }
      resolve_operator(node, proto.domain, frame.opsets);
    } catch (const Unsupported& reason) {
      node.unsupported_reason = reason.what();
    } catch (const Error& error) {
      fail_with_context(format_node_label(graph_, node), error.what());
    }
    append_node(std::move(node), !proto.name.empty() && frame.prefix.empty());
  }

  void add_attributes(Node& node, const Arguments& arguments, const Scope& scope) {
    for (const auto& [name, argument] : arguments) {
      if (argument.proto->type == AttributeProto::Type::graph) continue;
      if (argument.defining_scope != &scope) add_inlined_bytes(scope, argument.proto->message.size());
      bool is_representable = argument.proto->type != AttributeProto::Type::type;
      try {
        node.attributes.push_back(read_attribute(name, *argument.proto, model_.weights));
      } catch (const Unsupported& reason) {
        node.unsupported_reason = reason.what();
        is_representable = false;
      }
      if (!is_representable) node.verbatim_attributes.emplace(name, argument.proto->message);
    }
    if (!node.unsupported_reason.empty()) throw Unsupported(node.unsupported_reason);
  }

  void add_subgraphs(Node& node, const Arguments& arguments, const Scope& scope) {
    constexpr size_t kMaxSubgraphs = 16;  // each subgraph takes the captures of all other subgraphs
    std::vector<std::pair<std::string_view, std::unique_ptr<GraphBuilder>>> children;
    std::vector<ValueId> captured_values;
    for (const auto& [name, argument] : arguments) {
      if (argument.proto->type != AttributeProto::Type::graph) continue;
      if (children.size() == kMaxSubgraphs)
        fail("{}: has over {} subgraphs", format_node_label(graph_, node), kMaxSubgraphs);
      if (argument.defining_scope != &scope) add_inlined_bytes(scope, argument.proto->message.size());
      // At run time, errors propagate through the outer node, which adds the file name.
      auto child =
          std::make_unique<GraphBuilder>(model_, this, fmt::format("{}: {}", format_node_label(graph_, node), name));
      child->read_graph(argument.proto->bytes, *argument.defining_scope->frame, argument.defining_scope,
                        scope.depth + 1);
      for (const auto& capture : child->captures_) captured_values.push_back(capture.first);
      children.emplace_back(name, std::move(child));
    }
    std::ranges::sort(captured_values);
    captured_values.erase(std::unique(captured_values.begin(), captured_values.end()), captured_values.end());
    node.inputs.insert(node.inputs.end(), captured_values.begin(), captured_values.end());
    node.capture_count = static_cast<int>(captured_values.size());
    for (const auto& [name, child] : children) {
      for (const ValueId id : captured_values) child->graph_.inputs.push_back(child->capture_value(id));
      auto subgraph = std::make_shared<Graph>(child->finalise_graph());
      subgraph->source = name;
      node.attributes.push_back({std::string(name), std::move(subgraph)});
    }
  }

  void inline_call(const Node& call_node, const FunctionProto& function, const Arguments& arguments,
                   const Scope& outer) {
    for (const Frame* frame = outer.frame; frame != nullptr; frame = frame->caller) {
      if (frame->function == &function)
        fail("{}: a function may not call itself", format_node_label(graph_, call_node));
    }
    if (call_node.inputs.size() > function.inputs.size() || call_node.outputs.size() > function.outputs.size()) {
      fail("{}: has more inputs or outputs than its function; export the model again",
           format_node_label(graph_, call_node));
    }
    check_inlining_limit(compute_min_inlined_bytes(function, model_, outer.depth));
    Frame frame{
        &function,      outer.frame, function.opsets, {arguments.begin(), arguments.end()}, call_node.name + '/',
        call_node.scope};
    frame.opsets.insert(outer.frame->opsets.begin(), outer.frame->opsets.end());
    model_.opsets.insert(function.opsets.begin(), function.opsets.end());
    Scope scope{this, &frame, nullptr, outer.depth + 1};
    add_inlined_bytes(
        scope, sizeof(Argument) * (frame.opsets.size() + function.default_attributes.size() + function.inputs.size()));
    for (const AttributeProto& default_attribute : function.default_attributes)
      frame.arguments.insert({default_attribute.name, {&default_attribute, &scope}});
    for (size_t index = 0; index < function.inputs.size(); ++index) {
      scope.values[function.inputs[index]] = index < call_node.inputs.size() ? call_node.inputs[index] : kNoValue;
    }
    for (size_t index = 0; index < call_node.outputs.size(); ++index) {
      if (call_node.outputs[index] == kNoValue) continue;
      const auto [entry, is_new] = scope.values.emplace(function.outputs[index], call_node.outputs[index]);
      if (!is_new) add_identity_node(frame, entry->second, call_node.outputs[index]);
    }
    add_nodes(function.nodes, scope);
  }

  // Adds an Identity node, for a function that returns one of its inputs or returns one value twice.
  void add_identity_node(const Frame& frame, ValueId from, ValueId to) {
    Node copy{.name = frame.prefix + "Identity", .op_type = "Identity", .scope = frame.module};
    copy.inputs = {from};
    copy.outputs = {to};
    resolve_operator(copy, "", {{"", 16}});
    append_node(std::move(copy), false);
  }

  ModelContext& model_;
  GraphBuilder* parent_;
  Graph graph_;
  std::vector<bool> has_explicit_name_;             // indexed by node
  absl::flat_hash_map<ValueId, ValueId> captures_;  // maps the parent graph's ValueId to this graph's
};

std::string describe_model_format(const ModelProto& model) {
  std::string format = "ONNX";
  if (model.opsets.contains("")) format += fmt::format(", opset {}", model.opsets.at(""));
  if (!model.producer_name.empty()) format += fmt::format(", written by {}", model.producer_name);
  if (!model.producer_name.empty() && !model.producer_version.empty())
    format += fmt::format(" {}", model.producer_version);
  return format;
}

Graph build_graph(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file) {
  const ModelProto proto = parse_model(as_string_view(*file));
  if (!proto.graph || proto.opsets.empty()) {
    fail("{}: has no {}, so it is truncated or is not an ONNX model; download or export it again", path.string(),
         proto.graph ? "opset" : "graph");
  }
  ModelContext model{path.string(), TensorProtoLoader(path, file)};
  model.opsets = proto.opsets;
  for (const FunctionProto& function : proto.functions) {
    model.functions[{function.domain, function.name, function.overload}] = &function;
  }
  GraphBuilder builder(model, nullptr, model.source);
  builder.read_graph(*proto.graph, Frame{.opsets = proto.opsets}, nullptr, 0);
  Graph graph = builder.finalise_graph();
  mark_active_dropouts(graph);
  assign_random_streams(graph);
  resolve_cache_head_sizes(graph);
  for (const auto& [domain, version] : model.opsets) graph.opsets.emplace(domain, version);
  graph.model_format = &get_model_format();
  graph.format = describe_model_format(proto);
  graph.weight_files = model.weights.list_external_files();
  return graph;
}

}  // namespace

Graph read_model(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file) {
  try {
    Graph graph = build_graph(path, file);
    file->release_pages();  // reading each header also faults in the adjacent weight pages
    return graph;
  } catch (const ProtobufParseError& parse_error) {
    const size_t offset = parse_error.position - as_string_view(*file).data();
    fail_with_context(fmt::format("{}: at byte {} of {}, {}", path.string(), offset, file->size(), parse_error.reason),
                      "the file is truncated, corrupt or not an ONNX model; download or export it again");
  }
}

}  // namespace tensorblame::onnx

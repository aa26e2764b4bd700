#include "formats/aten/program.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "formats/python_trace.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNestingDepth = 32;
constexpr int64_t kSchemaMajorVersion = 8;

const std::string& as_json_string(const Json& json) { return json.get_ref<const std::string&>(); }

const Json::array_t& as_json_array(const Json& json) { return json.get_ref<const Json::array_t&>(); }

int64_t as_json_int(const Json& json) {
  if (!json.is_number_integer()) fail("expected an integer, got a JSON {}", json.type_name());
  return json.get<int64_t>();
}

// Returns JSON null if `object` has no field `name`.
const Json& get_field(const Json& object, const char* name) {
  static const Json null_json;
  const auto it = object.find(name);
  return it == object.end() ? null_json : *it;
}

std::string_view get_string_or_empty(const Json& json) {
  return json.is_string() ? as_json_string(json) : std::string_view();
}

// A union is an object with one key.
std::pair<std::string_view, const Json&> parse_union(const Json& json) {
  const auto& object = json.get_ref<const Json::object_t&>();
  if (object.size() != 1) fail("a union must have exactly one key, got {}", object.size());
  return {object.begin()->first, object.begin()->second};
}

std::string get_scalar_type_name(int64_t code) {
  constexpr std::pair<int64_t, std::string_view> kNames[] = {{1, "uint8"},
                                                             {2, "int8"},
                                                             {3, "int16"},
                                                             {4, "int32"},
                                                             {5, "int64"},
                                                             {6, "float16"},
                                                             {7, "float32"},
                                                             {8, "float64"},
                                                             {9, "complex32"},
                                                             {10, "complex64"},
                                                             {11, "complex128"},
                                                             {12, "bool"},
                                                             {13, "bfloat16"},
                                                             {28, "uint16"},
                                                             {29, "float8_e4m3fn"},
                                                             {30, "float8_e5m2"},
                                                             {31, "float8_e4m3fnuz"},
                                                             {32, "float8_e5m2fnuz"},
                                                             {34, "uint32"},
                                                             {35, "uint64"}};
  for (const auto& [number, name] : kNames) {
    if (number == code) return std::string(name);
  }
  return fmt::format("dtype{}", code);
}

std::string get_memory_format_name(int64_t code) {
  constexpr std::string_view kNames[] = {"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"};
  return code >= 1 && code <= std::ssize(kNames) ? std::string(kNames[code - 1]) : fmt::format("memory_format{}", code);
}

// Formats "Add(Mul(Integer(2), Symbol('s7', ...)), Integer(-1))" as "2*s7 - 1". Input sizes are always affine.
std::string format_size_expression(std::string_view sympy_repr) {
  const auto extract_between = [](std::string_view text, std::string_view prefix, char terminator) {
    const size_t position = text.find(prefix);
    if (position == std::string_view::npos) return std::string();
    text.remove_prefix(position + prefix.size());
    return std::string(text.substr(0, text.find(terminator)));
  };
  std::string expression = extract_between(sympy_repr, "Symbol('", '\'');
  const std::string factor = extract_between(sympy_repr, "Mul(Integer(", ')');
  const std::string addend = sympy_repr.starts_with("Add(") ? extract_between(sympy_repr, "), Integer(", ')') : "";
  if (std::ranges::count(sympy_repr, '(') != 1 + (factor.empty() ? 0 : 2) + (addend.empty() ? 0 : 2)) return {};
  if (!factor.empty()) expression = factor + '*' + expression;
  if (!addend.empty()) expression += addend.starts_with('-') ? " - " + addend.substr(1) : " + " + addend;
  return expression;
}

std::string format_device(const Json& device) {
  const Json& index = get_field(device, "index");
  return as_json_string(device.at("type")) + (index.is_null() ? "" : fmt::format(":{}", as_json_int(index)));
}

int64_t get_size_hint(const Json& size) {
  const auto [kind, value] = parse_union(size);
  if (kind == "as_int") return as_json_int(value);
  const Json& hint = get_field(get_field(value, "hint"), "as_int");
  return hint.is_null() ? -1 : as_json_int(hint);
}

void append_component_axis(TensorMeta& meta) {
  const auto count_components = [](int64_t count) { return count >= 0 && count <= kMaxElements ? 2 * count : -1; };
  std::ranges::transform(meta.strides, meta.strides.begin(), count_components);
  meta.offset = count_components(meta.offset);
  meta.strides.push_back(1);
  meta.sizes.push_back(2);
  meta.dimensions.push_back({2});
}

TensorMeta parse_meta(const Json& json) {
  constexpr int64_t kStrided = 7;
  TensorMeta meta{.offset = get_size_hint(json.at("storage_offset"))};
  if (const Json& layout = get_field(json, "layout"); layout.is_null() || layout == kStrided) {
    const std::string type_name = get_scalar_type_name(as_json_int(json.at("dtype")));
    meta.type = find_component_dtype("torch." + type_name);
    meta.is_complex = meta.type.has_value();
    if (!meta.is_complex) meta.type = find_dtype_by_name(type_name);
  }
  if (const Json& device = get_field(json, "device"); !device.is_null()) meta.device = format_device(device);
  for (const Json& size : as_json_array(json.at("sizes"))) {
    meta.sizes.push_back(get_size_hint(size));
    const Json& expression = get_field(size, "as_expr");
    meta.dimensions.push_back(
        expression.is_null() ? Dimension{meta.sizes.back()}
                             : Dimension{.symbol = format_size_expression(as_json_string(expression.at("expr_str")))});
  }
  for (const Json& stride : as_json_array(json.at("strides"))) meta.strides.push_back(get_size_hint(stride));
  if (meta.is_complex) append_component_axis(meta);
  return meta;
}

double as_json_float(const Json& json) {
  if (json == "Infinity" || json == "-Infinity") return json == "Infinity" ? HUGE_VAL : -HUGE_VAL;
  return json == "NaN" ? NAN : json.get<double>();
}

// Returns nullopt if `kind` is unsupported.
std::optional<Operand> parse_operand(std::string_view kind, const Json& value) {
  const auto make_torch_operand = [](const std::string& name) { return Operand{"torch." + name}; };
  if (kind == "as_optional_tensor" || kind.starts_with("as_sym_")) {
    const auto [inner_kind, inner] = parse_union(value);
    if (inner_kind == "as_optional_tensor" || inner_kind.starts_with("as_sym_")) return std::nullopt;
    return parse_operand(inner_kind, inner);
  }
  if (kind == "as_tensor") return Operand{TensorId(), as_json_string(value.at("name"))};
  if (kind == "as_name") return Operand{NumberId(), as_json_string(value)};
  if (kind == "as_none") return Operand();
  if (kind == "as_int") return Operand{as_json_int(value)};
  if (kind == "as_float") return Operand{as_json_float(value)};
  if (kind == "as_complex")
    return Operand{.complex_literal = std::array{as_json_float(value.at("real")), as_json_float(value.at("imag"))}};
  if (kind == "as_bool") return Operand{value.get<bool>()};
  if (kind == "as_string") return Operand{as_json_string(value)};
  if (kind == "as_scalar_type") return make_torch_operand(get_scalar_type_name(as_json_int(value)));
  if (kind == "as_memory_format") return make_torch_operand(get_memory_format_name(as_json_int(value)));
  if (kind == "as_layout")
    return make_torch_operand(value == 7 ? "strided" : fmt::format("layout{}", as_json_int(value)));
  if (kind != "as_device") return std::nullopt;
  return Operand{format_device(value)};
}

FxGraph parse_fx_graph(const Json& json, int depth);

FxArgument parse_argument(const Json& json, int depth) {
  auto [kind, value] = parse_union(json);
  if (kind == "as_graph")
    return {.graph = std::make_shared<const FxGraph>(parse_fx_graph(value.at("graph"), depth + 1))};
  FxArgument fx_argument{.is_list = value.is_array()};
  const std::string_view item_kind = kind.substr(0, kind.size() - (fx_argument.is_list ? 1 : 0));
  for (const Json& item : fx_argument.is_list ? std::span<const Json>(as_json_array(value)) : std::span(&value, 1)) {
    const std::optional<Operand> operand = parse_operand(item_kind, item);
    if (!operand) fx_argument.unknown_kind = kind;
    fx_argument.operands.push_back(operand.value_or(Operand()));
  }
  return fx_argument;
}

std::vector<Operand> parse_flat_operands(const Json& list, int depth) {
  std::vector<Operand> operands;
  for (const Json& element : as_json_array(list))
    std::ranges::move(parse_argument(element, depth).operands, std::back_inserter(operands));
  return operands;
}

// Returns the path of the innermost module. `stack` has one "key,path,class" entry per module, outermost first.
std::string parse_module_path(std::string_view stack) {
  const std::string_view last_frame = stack.substr(stack.rfind(';') + 1);
  const size_t start = last_frame.find(',') + 1;
  if (start == 0 || last_frame.starts_with("_empty_nn_module_stack")) return {};
  return std::string(last_frame.substr(start, last_frame.find(',', start) - start));
}

FxNode parse_fx_node(const Json& json, int depth) {
  constexpr std::string_view kPrefix = "torch.ops.";
  const Json& metadata = get_field(json, "metadata");
  FxNode fx_node{.name = std::string(get_string_or_empty(get_field(json, "name"))),
                 .target = as_json_string(json.at("target")),
                 .outputs = parse_flat_operands(json.at("outputs"), depth),
                 .scope = parse_module_path(get_string_or_empty(get_field(metadata, "nn_module_stack"))),
                 .line = find_source_line(get_string_or_empty(get_field(metadata, "stack_trace")))};
  if (fx_node.target.starts_with(kPrefix)) fx_node.target.erase(0, kPrefix.size());
  if (fx_node.name.empty())
    fx_node.name =
        fx_node.outputs.empty() || fx_node.outputs.front().name.empty() ? fx_node.target : fx_node.outputs.front().name;
  for (const Json& input : as_json_array(json.at("inputs"))) {
    fx_node.inputs.push_back(parse_argument(input.at("arg"), depth));
    fx_node.inputs.back().name = as_json_string(input.at("name"));
  }
  return fx_node;
}

FxGraph parse_fx_graph(const Json& json, int depth) {
  if (depth > kMaxNestingDepth) fail("graphs are nested deeper than the limit of {}", kMaxNestingDepth);
  FxGraph fx_graph{parse_flat_operands(json.at("inputs"), depth), parse_flat_operands(json.at("outputs"), depth)};
  for (const Json& node : as_json_array(json.at("nodes"))) fx_graph.nodes.push_back(parse_fx_node(node, depth));
  for (const auto& entry : json.at("tensor_values").items())
    fx_graph.value_metas.emplace(entry.key(), parse_meta(entry.value()));
  for (const auto& [name, type] : {std::pair("sym_int_values", DType::i64),
                                   {"sym_float_values", DType::f64},
                                   {"sym_bool_values", DType::boolean}}) {
    for (const auto& entry : get_field(json, name).items()) fx_graph.value_metas.emplace(entry.key(), TensorMeta{type});
  }
  return fx_graph;
}

std::vector<SignatureSpec> parse_signature_specs(const Json& specs, size_t count) {
  std::vector<SignatureSpec> signature_specs;
  for (const Json& spec : as_json_array(specs)) {
    const auto [kind, details] = parse_union(spec);
    SignatureSpec& signature_spec = signature_specs.emplace_back(SignatureSpec{std::string(kind)});
    for (const char* key : {"parameter_name", "buffer_name", "tensor_constant_name", "user_input_name"})
      signature_spec.path += get_string_or_empty(get_field(details, key));
  }
  if (signature_specs.size() != count)
    fail("the signature lists {} values where the graph has {}", signature_specs.size(), count);
  return signature_specs;
}

// Parses JSON embedded in a string. It only supplies names, so invalid JSON is ignored.
Json parse_embedded_json(const Json& text) {
  return Json::parse(validate_json_depth(get_string_or_empty(text)), nullptr, false);
}

// Appends the path of each pytree leaf to `paths`, or an empty string for a leaf that is not inside a dict.
void collect_leaf_paths(const Json& tree, const std::string& path, bool is_named, int depth,
                        std::vector<std::string>& paths) {
  if (get_field(tree, "type").is_null() || depth > kMaxNestingDepth) return paths.push_back(is_named ? path : "");
  const Json keys = parse_embedded_json(get_field(tree, "context"));
  const Json::array_t& children = as_json_array(tree.at("children_spec"));
  for (size_t index = 0; index < children.size(); ++index) {
    const bool has_key = keys.is_array() && keys.size() == children.size() && keys[index].is_string();
    const std::string key = has_key ? as_json_string(keys[index]) : std::to_string(index);
    collect_leaf_paths(children[index], path.empty() ? key : fmt::format("{}.{}", path, key), is_named || has_key,
                       depth + 1, paths);
  }
}

void assign_output_paths(const Json& module_call_graph, std::vector<SignatureSpec>& signature_specs) {
  if (!module_call_graph.is_array() || module_call_graph.empty()) return;
  const Json spec = parse_embedded_json(get_field(get_field(module_call_graph.front(), "signature"), "out_spec"));
  std::vector<std::string> paths;
  if (spec.is_array() && spec.size() == 2) collect_leaf_paths(spec[1], "", false, 0, paths);
  if (std::ranges::count(signature_specs, "user_output", &SignatureSpec::kind) != std::ssize(paths)) return;
  for (auto path = paths.begin(); SignatureSpec & signature_spec : signature_specs) {
    if (signature_spec.kind == "user_output") signature_spec.path = *path++;
  }
}

// Counts nodes in the raw text, because parsing an oversized graph takes gigabytes of memory.
void check_node_count(std::string_view json) {
  constexpr int64_t kMaxNodeCount = 500'000;
  constexpr std::string_view kKey = R"("target":)";
  int64_t count = 0;
  for (size_t position = json.find(kKey); position != std::string_view::npos;
       position = json.find(kKey, position + kKey.size()))
    ++count;
  if (count > kMaxNodeCount)
    fail("the graph has more than the limit of {} nodes; export the model in parts", kMaxNodeCount);
}

template <class Visitor>
auto parse_json_document(std::string_view text, Visitor visit) {
  try {
    return visit(Json::parse(validate_json_depth(text)));
  } catch (const Json::exception& error) {
    fail("{}", get_json_error_message(error));
  }
}

}  // namespace

Program parse_program(std::string_view json) {
  check_node_count(json);
  return parse_json_document(json, [](const Json& root) {
    const int64_t major = as_json_int(root.at("schema_version").at("major"));
    if (major != kSchemaMajorVersion)
      fail("schema version {} is not supported, expected {}", major, kSchemaMajorVersion);
    const Json& module = root.at("graph_module");
    Program program{.fx_graph = parse_fx_graph(module.at("graph"), 0),
                    .version = std::string(get_string_or_empty(get_field(root, "torch_version")))};
    program.inputs = parse_signature_specs(module.at("signature").at("input_specs"), program.fx_graph.inputs.size());
    program.outputs = parse_signature_specs(module.at("signature").at("output_specs"), program.fx_graph.outputs.size());
    assign_output_paths(get_field(module, "module_call_graph"), program.outputs);
    for (const auto& entry : get_field(root, "range_constraints").items()) {
      std::string symbol = entry.key();
      std::erase(symbol, ' ');
      InputConstraints::Bounds& bounds = program.symbol_ranges[symbol];
      if (const Json& min_value = get_field(entry.value(), "min_val"); min_value.is_number_integer())
        bounds.minimum = as_json_int(min_value);
      if (const Json& max_value = get_field(entry.value(), "max_val"); max_value.is_number_integer())
        bounds.maximum = as_json_int(max_value);
    }
    return program;
  });
}

std::map<std::string, StoredWeight> parse_weights(std::string_view json) {
  return parse_json_document(json, [](const Json& root) {
    std::map<std::string, StoredWeight> weights;
    for (const auto& entry : root.at("config").items()) {
      StoredWeight& weight = weights[entry.key()] = {as_json_string(entry.value().at("path_name")),
                                                     entry.value().at("use_pickle").get<bool>()};
      if (!weight.is_pickled) weight.meta = parse_meta(entry.value().at("tensor_meta"));
    }
    return weights;
  });
}

}  // namespace tensorblame::aten

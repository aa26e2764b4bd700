// Parses model.mlmodel. Field numbers are from coremltools' Model.proto, FeatureTypes.proto and MIL.proto.
#include <algorithm>
#include <cstring>
#include <utility>

#include "formats/coreml/program.h"
#include "io/input_file.h"
#include "io/protobuf_wire.h"
#include "support/error_context.h"
#include "support/fail.h"

namespace tensorblame::coreml {
namespace {

using Bytes = std::string_view;

std::vector<Bytes> get_repeated_field(Bytes message, uint32_t tag) {
  std::vector<Bytes> values;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == tag) values.push_back(field.get_bytes());
  }
  return values;
}

std::optional<Bytes> find_field(Bytes message, uint32_t tag) {
  const std::vector<Bytes> values = get_repeated_field(message, tag);
  return values.empty() ? std::nullopt : std::optional(values.back());
}

// Returns the bytes of field `tag`. Protobuf omits a field that is empty or zero.
Bytes get_field_or_empty(Bytes message, uint32_t tag) { return find_field(message, tag).value_or(""); }

std::vector<int64_t> read_integer_fields(Bytes message, uint32_t tag) {
  std::vector<int64_t> values;
  for (FieldReader field(message); field.next();) {
    if (field.tag() == tag) field.append_integers(values);
  }
  return values;
}

int64_t read_integer_field(Bytes message, uint32_t tag) {
  const std::vector<int64_t> values = read_integer_fields(message, tag);
  return values.empty() ? 0 : values.back();
}

template <class Float>
std::vector<double> read_float_fields(Bytes message, uint32_t tag = 1) {
  std::vector<double> values;
  for (FieldReader field(message); field.next();) {
    if (field.tag() != tag) continue;
    for (Bytes remaining = field.get_fixed_width_bytes(sizeof(Float)); !remaining.empty();
         remaining.remove_prefix(sizeof(Float))) {
      Float value = 0;
      std::memcpy(&value, remaining.data(), sizeof(Float));
      values.push_back(value);
    }
  }
  return values;
}

Type parse_type(Bytes message) {
  const std::optional<Bytes> state = find_field(message, 5);
  Type type{.is_state = state.has_value()};
  const std::optional<Bytes> tensor = find_field(state ? get_field_or_empty(*state, 1) : message, 1);
  if (!tensor) return type;
  type.element_type = find_element_type_by_code(read_integer_field(*tensor, 1));
  if (type.element_type == nullptr) fail("unknown element type code {}", read_integer_field(*tensor, 1));
  if (read_integer_field(*tensor, 2) < 0) return type;
  Shape shape;
  for (const Bytes dimension : get_repeated_field(*tensor, 3)) {
    if (read_integer_field(get_field_or_empty(dimension, 2), 1) != 0)
      return type;  // variadic dimension: the rank is unknown
    const std::optional<Bytes> constant = find_field(dimension, 1);
    if (constant && read_integer_field(*constant, 1) < 0)
      fail("dimension size {} is negative", read_integer_field(*constant, 1));
    shape.push_back(constant ? read_integer_field(*constant, 1) : -1);
  }
  type.shape = std::move(shape);
  return type;
}

std::vector<Variable> parse_variables(Bytes message, uint32_t tag) {
  std::vector<Variable> variables;
  for (const Bytes named_type : get_repeated_field(message, tag)) {
    variables.push_back(
        {std::string(get_field_or_empty(named_type, 1)), parse_type(get_field_or_empty(named_type, 2))});
  }
  return variables;
}

class ProtobufParser {
 public:
  explicit ProtobufParser(std::shared_ptr<Buffer> file) : file_(std::move(file)) {}

  Function parse_function(Bytes entry) const {
    const Bytes message = get_field_or_empty(entry, 2);
    const Bytes opset = get_field_or_empty(message, 2);
    Function result{.name = std::string(get_field_or_empty(entry, 1)), .version = get_ios_version(opset)};
    for (const Bytes specialisation : get_repeated_field(message, 3)) {
      if (get_field_or_empty(specialisation, 1) == opset)
        result.body = parse_block(get_field_or_empty(specialisation, 2), 0);
    }
    result.body.inputs = parse_variables(message, 1);
    return result;
  }

 private:
  static int get_ios_version(Bytes opset) {
    constexpr std::pair<Bytes, int> kVersions[] = {
        {"CoreML5", 15}, {"CoreML6", 16}, {"CoreML7", 17}, {"CoreML8", 18}, {"CoreML9", 26}};
    for (const auto& [name, version] : kVersions) {
      if (name == opset) return version;
    }
    fail("unknown operator set \"{}\"", opset);
  }

  Operand parse_value(Bytes message) const {
    auto literal = std::make_shared<Literal>(Literal{.type = parse_type(get_field_or_empty(message, 2))});
    if (const std::optional<Bytes> blob = find_field(message, 5)) {
      literal->blob = {std::string(get_field_or_empty(*blob, 1)), static_cast<uint64_t>(read_integer_field(*blob, 2))};
    } else if (literal->type.element_type != nullptr) {
      read_immediate(get_field_or_empty(get_field_or_empty(message, 3), 1), *literal);
    }
    return {.literal = std::move(literal)};
  }

  void read_immediate(Bytes message, Literal& literal) const {
    const Type& type = literal.type;
    if (!type.element_type->storage_dtype) {
      const std::vector<Bytes> strings = get_repeated_field(get_field_or_empty(message, 4), 1);
      literal.strings.emplace(strings.begin(), strings.end());
    } else if (const Bytes raw = get_field_or_empty(get_field_or_empty(message, 7), 1); !raw.empty()) {
      literal.tensor = make_constant_tensor(type, Buffer::make_subbuffer(file_, std::as_bytes(std::span(raw))));
    } else if (is_float(*type.element_type->storage_dtype)) {
      literal.tensor =
          make_constant_tensor(type, find_field(message, 6) ? read_float_fields<double>(get_field_or_empty(message, 6))
                                                            : read_float_fields<float>(get_field_or_empty(message, 1)));
    } else {
      literal.tensor = make_constant_tensor(
          type,
          read_integer_fields(
              find_field(message, 2).value_or(find_field(message, 3).value_or(get_field_or_empty(message, 5))), 1));
    }
  }

  Statement parse_statement(Bytes message, int depth) const {
    Statement result{.op_type = std::string(get_field_or_empty(message, 1)), .results = parse_variables(message, 3)};
    for (const Bytes entry : get_repeated_field(message, 2)) {
      std::vector<Operand>& operands = result.arguments[std::string(get_field_or_empty(entry, 1))];
      for (const Bytes binding : get_repeated_field(get_field_or_empty(entry, 2), 1)) {
        const std::optional<Bytes> literal = find_field(binding, 2);
        operands.push_back(literal ? parse_value(*literal)
                                   : Operand{.variable = std::string(get_field_or_empty(binding, 1))});
      }
    }
    for (const Bytes entry : get_repeated_field(message, 5)) {
      if (get_field_or_empty(entry, 1) != "name")
        result.arguments[std::string(get_field_or_empty(entry, 1))].push_back(
            parse_value(get_field_or_empty(entry, 2)));
    }
    for (const Bytes nested_block : get_repeated_field(message, 4))
      result.blocks.push_back(parse_block(nested_block, depth + 1));
    return result;
  }

  Block parse_block(Bytes message, int depth) const {
    if (depth > kMaxNestingDepth) fail("blocks nest deeper than the limit of {}", kMaxNestingDepth);
    Block result{.inputs = parse_variables(message, 1)};
    for (const Bytes name : get_repeated_field(message, 2)) result.outputs.emplace_back(name);
    for (const Bytes operation : get_repeated_field(message, 3))
      result.statements.push_back(parse_statement(operation, depth));
    return result;
  }

  std::shared_ptr<Buffer> file_;
};

InputConstraints::Bounds parse_bounds(Bytes range) {
  return {read_integer_field(range, 1), read_integer_field(range, 2)};
}

InputConstraints parse_array_constraints(Bytes array, bool is_optional) {
  InputConstraints constraints;
  if (find_field(array, 21) || find_field(array, 31)) constraints.default_shape = read_integer_fields(array, 1);
  for (const Bytes shape : get_repeated_field(get_field_or_empty(array, 21), 1))
    constraints.enumerated_shapes.push_back(read_integer_fields(shape, 1));
  for (const Bytes range : get_repeated_field(get_field_or_empty(array, 31), 1))
    constraints.bounds.push_back(parse_bounds(range));
  if (!is_optional) return constraints;
  auto value = static_cast<double>(read_integer_field(array, 41));
  for (const double field_value : read_float_fields<float>(array, 51)) value = field_value;
  for (const double field_value : read_float_fields<double>(array, 61)) value = field_value;
  constraints.default_value = Tensor::scalar(value);
  return constraints;
}

// `image` specifies only the last two dimensions, with the width before the height.
InputConstraints parse_image_constraints(Bytes image, const std::optional<Shape>& declared_shape) {
  const int64_t colour_space = read_integer_field(image, 3);
  InputConstraints constraints{.colour_space = colour_space == 20 ? "RGB" : colour_space == 30 ? "BGR" : "grey"};
  if (!declared_shape || declared_shape->size() < 2 || (!find_field(image, 21) && !find_field(image, 31)))
    return constraints;
  const auto make_image_shape = [&](Bytes size) {
    Shape shape(declared_shape->begin(), declared_shape->end() - 2);
    std::ranges::replace(shape, -1, 1);
    shape.insert(shape.end(), {read_integer_field(size, 2), read_integer_field(size, 1)});
    return shape;
  };
  constraints.default_shape = make_image_shape(image);
  for (const Bytes size : get_repeated_field(get_field_or_empty(image, 21), 1))
    constraints.enumerated_shapes.push_back(make_image_shape(size));
  if (const std::optional<Bytes> ranges = find_field(image, 31)) {
    for (const int64_t size : constraints.default_shape) constraints.bounds.push_back({size, size});
    constraints.bounds.end()[-1] = parse_bounds(get_field_or_empty(*ranges, 1));
    constraints.bounds.end()[-2] = parse_bounds(get_field_or_empty(*ranges, 2));
  }
  return constraints;
}

void parse_input_descriptions(const std::vector<Bytes>& features, Function& function) {
  std::map<Bytes, Bytes> types;
  for (const Bytes feature : features) types[get_field_or_empty(feature, 1)] = get_field_or_empty(feature, 3);
  for (const Variable& input : function.body.inputs) {
    const auto type_it = types.find(input.name);
    if (type_it == types.end()) continue;
    const Bytes type = type_it->second;
    const std::optional<Bytes> image = find_field(type, 4);
    function.input_constraints[input.name] =
        image ? parse_image_constraints(*image, input.type.shape)
              : parse_array_constraints(get_field_or_empty(type, 5), read_integer_field(type, 1000) != 0);
  }
}

void validate_is_ml_program(const std::filesystem::path& path, Bytes model) {
  if (find_field(model, 502)) return;
  if (find_field(model, 200) || find_field(model, 201) || find_field(model, 202)) {
    fail(
        "{}: this is a Core ML pipeline, and only an ML Program can be read; save the stage that you want as an "
        ".mlpackage of its own",
        path.string());
  }
  const bool is_network = find_field(model, 303) || find_field(model, 403) || find_field(model, 500);
  fail("{}: this is {}, and only an ML Program can be read; convert the model with convert_to=\"mlprogram\"",
       path.string(), is_network ? "a legacy Core ML neural network" : "truncated or another kind of model");
}

Program parse_model(const std::shared_ptr<Buffer>& file) {
  const Bytes model = as_string_view(*file);
  const Bytes description = get_field_or_empty(model, 2);
  std::map<Bytes, Bytes> function_descriptions;
  for (const Bytes function : get_repeated_field(description, 20))
    function_descriptions[get_field_or_empty(function, 1)] = function;
  const std::vector<Bytes> common_inputs = get_repeated_field(description, 1);
  Program program{.default_function = std::string(get_field_or_empty(description, 21))};
  for (const Bytes entry : get_repeated_field(get_field_or_empty(model, 502), 2)) {
    Function& function = program.functions.emplace_back(ProtobufParser(file).parse_function(entry));
    const auto function_description = function_descriptions.extract(function.name);
    if (function_description) parse_input_descriptions(get_repeated_field(function_description.mapped(), 2), function);
    if (program.functions.size() == 1 && !function_description) parse_input_descriptions(common_inputs, function);
  }
  if (program.functions.empty()) fail("the program has no function");
  // Protobuf map entries are unordered, and the Core ML compiler also sorts functions by name.
  std::ranges::sort(program.functions, {}, &Function::name);
  return program;
}

}  // namespace

Program parse_protobuf(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file) {
  try {
    validate_is_ml_program(path, as_string_view(*file));
    try {
      return parse_model(file);
    } catch (const Error& error) {
      fail_with_context(path.string(), fmt::format("{}; download or convert the model again", error.what()));
    }
  } catch (const ProtobufParseError& parse_error) {
    const size_t offset = parse_error.position - as_string_view(*file).data();
    fail_with_context(fmt::format("{}: at byte {} of {}, {}", path.string(), offset, file->size(), parse_error.reason),
                      "the file is truncated, corrupt or not a Core ML model; download or convert it again");
  }
}

}  // namespace tensorblame::coreml

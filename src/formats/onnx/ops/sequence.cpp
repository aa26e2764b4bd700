#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

using TensorList = std::vector<Tensor>;

void validate_sequence_length(int64_t length) {
  constexpr int64_t kMaxSequenceLength = 100'000;
  if (length > kMaxSequenceLength)
    fail<Unsupported>("a list of {} tensors exceeds the limit of {}", length, kMaxSequenceLength);
}

const TensorList& get_sequence_input(const OperatorContext& context) {
  const Value& value = context.input_value(0);
  if (!value.list) fail("the first input must be a list of tensors");
  return *value.list;
}

// Returns the position in input `index`, or `max_position` if it is absent. A negative position counts from the end.
int64_t read_sequence_position(const OperatorContext& context, int index, int64_t length, int64_t max_position) {
  const int64_t position = context.has_input(index) ? to_int(context.input(index)) : max_position;
  if (position < -length || position > max_position)
    fail("position {} is outside a list of {} tensors", position, length);
  return position < 0 ? position + length : position;
}

void sequence_empty(OperatorContext& context) {
  context.ignore_attribute("dtype", "an empty list holds no value");
  context.set_output(Value(TensorList()));
}

void sequence_construct(OperatorContext& context) { context.set_output(Value(get_all_inputs(context))); }

void sequence_length(OperatorContext& context) {
  context.set_output(Tensor::scalar(static_cast<double>(get_sequence_input(context).size()), DType::i64));
}

void sequence_at(OperatorContext& context) {
  const TensorList& items = get_sequence_input(context);
  context.set_output(items[read_sequence_position(context, 1, std::ssize(items), std::ssize(items) - 1)]);
}

void sequence_insert(OperatorContext& context) {
  TensorList items = get_sequence_input(context);
  validate_sequence_length(std::ssize(items) + 1);
  items.insert(items.begin() + read_sequence_position(context, 2, std::ssize(items), std::ssize(items)),
               context.input(1));
  context.set_output(Value(std::move(items)));
}

void sequence_erase(OperatorContext& context) {
  TensorList items = get_sequence_input(context);
  items.erase(items.begin() + read_sequence_position(context, 1, std::ssize(items), std::ssize(items) - 1));
  context.set_output(Value(std::move(items)));
}

std::vector<int64_t> compute_split_lengths(const Tensor& split_input, int64_t length) {
  if (split_input && split_input.rank() > 0) {
    validate_sequence_length(split_input.count());
    return to_ints(split_input);
  }
  const int64_t chunk_length = split_input ? to_int(split_input) : 1;
  if (chunk_length < 1) fail("split must be at least 1, got {}", chunk_length);
  validate_sequence_length(length / chunk_length);
  std::vector<int64_t> lengths(length / chunk_length, chunk_length);
  if (length % chunk_length != 0) lengths.push_back(length % chunk_length);
  return lengths;
}

void split_to_sequence(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const int64_t axis = read_int_attribute(context, "axis", 0);
  TensorList chunks = split(x, axis, compute_split_lengths(context.optional_input(1), x.size(axis)));
  if (!context.get_bool_attribute("keepdims", true) && !context.has_input(1)) {
    for (Tensor& chunk : chunks) chunk = select(chunk, axis, 0);
  }
  context.set_output(Value(std::move(chunks)));
}

void concat_from_sequence(OperatorContext& context) {
  const TensorList& items = get_sequence_input(context);
  const auto axis = context.get_attribute<int64_t>("axis");
  context.set_output(context.get_bool_attribute("new_axis") ? stack(items, axis) : concatenate(items, axis));
}

void optional(OperatorContext& context) {
  context.ignore_attribute("type", "an absent optional holds no value");
  context.set_output(context.has_input(0) ? context.input_value(0) : Value());
}

void optional_has_element(OperatorContext& context) {
  context.set_output(Tensor::scalar(context.has_input(0) ? 1 : 0, DType::boolean));
}

void optional_get_element(OperatorContext& context) {
  if (!context.has_input(0)) fail("the optional is empty");
  context.set_output(context.input_value(0));
}

constexpr OperatorDefinition kSequenceOperators[] = {
    {11, {"SequenceEmpty", sequence_empty, kDataMovement}},
    {11, {"SequenceConstruct", sequence_construct, kDataMovement}},
    {11, {"SequenceLength", sequence_length, kReadsShape}},
    {11, {"SequenceAt", sequence_at, kDataMovement}},
    {11, {"SequenceInsert", sequence_insert, kDataMovement}},
    {11, {"SequenceErase", sequence_erase, kDataMovement}},
    {11, {"SplitToSequence", split_to_sequence, kDataMovement}},
    {11, {"ConcatFromSequence", concat_from_sequence, kDataMovement}},
    {15, {"Optional", optional, kDataMovement}},
    {15, {"OptionalHasElement", optional_has_element, kReadsShape}},
    {15, {"OptionalGetElement", optional_get_element, kDataMovement}},
};

}  // namespace

std::span<const OperatorDefinition> get_sequence_operators() { return kSequenceOperators; }

}  // namespace tensorblame::onnx

// Control flow, list and state operators.
#include <algorithm>

#include "executor/operator_context.h"
#include "formats/coreml/lowering.h"
#include "formats/formulas.h"
#include "formats/while_loop.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame::coreml {
namespace {

using TensorList = std::vector<Tensor>;  // an unwritten item is an empty Tensor

constexpr int64_t kMaxListLength = int64_t{1} << 16;

const TensorList& get_list_input(const OperatorContext& context) {
  if (!context.input_value(0).list) fail("\"ls\" must be a list");
  return *context.input_value(0).list;
}

const Tensor& get_list_item(const TensorList& list, int64_t index) {
  if (index < 0 || index >= std::ssize(list))
    fail("index {} is out of bounds for a list of length {}", index, list.size());
  if (!list[index]) fail<Unsupported>("item {} of the list is read before it is written", index);
  return list[index];
}

void grow_list(TensorList& list, int64_t length) {
  if (length > kMaxListLength) fail<Unsupported>("the list is longer than the limit of {}", kMaxListLength);
  if (length > std::ssize(list)) list.resize(length);
}

void set_list_item(TensorList& list, int64_t index, Tensor value) {
  if (index < 0) fail("list index {} is negative", index);
  grow_list(list, std::min(index, kMaxListLength) + 1);
  list[index] = std::move(value);
}

void make_list(OperatorContext& context) {
  context.ignore_attribute("dtype", "each item has its own type");
  context.ignore_attribute("dynamic_length", "a valid program never writes past the end of a fixed list");
  TensorList list;
  grow_list(list, context.has_input(0) ? to_int(context.input(0)) : 1);
  context.set_output(Value(std::move(list)));
}

void list_length(OperatorContext& context) {
  const int64_t length = std::ssize(get_list_input(context));
  context.set_output(Tensor::from_ints({&length, 1}, {}, DType::i32));
}

void list_read(OperatorContext& context) {
  context.set_output(get_list_item(get_list_input(context), to_int(context.input(1))));
}

void list_write(OperatorContext& context) {
  TensorList list = get_list_input(context);
  set_list_item(list, to_int(context.input(1)), context.input(2));
  context.set_output(Value(std::move(list)));
}

void list_gather(OperatorContext& context) {
  TensorList items;
  for (const int64_t index : to_ints(context.input(1))) items.push_back(get_list_item(get_list_input(context), index));
  if (items.empty()) fail<Unsupported>("gathering no items is not supported");
  context.set_output(stack(items, 0));
}

void list_scatter(OperatorContext& context) {
  TensorList list = get_list_input(context);
  const std::vector<int64_t> indices = to_ints(context.input(1));
  const Tensor& rows = context.input(2);
  if (rows.size(0) != std::ssize(indices)) fail("has {} indices for {} values", indices.size(), rows.size(0));
  for (int64_t row = 0; row < rows.size(0); ++row) set_list_item(list, indices[row], select(rows, 0, row));
  context.set_output(Value(std::move(list)));
}

// Lowering represents a state as an ordinary value that each write replaces.
void write_state(OperatorContext& context) {
  if (context.input(0).shape() != context.input(1).shape()) {
    fail("writes {} to a state of shape {}", to_string(context.input(0).shape()), to_string(context.input(1).shape()));
  }
  run_identity(context);
}

// The nodes inside a block round their own outputs.
constexpr uint32_t kControlFlowTraits = kContraction | kDataMovement;

constexpr OperatorDefinition kControlOperators[] = {
    {15, {"cond", run_if, kControlFlowTraits | kConditional}, "pred"},
    {15, {"list_gather", list_gather, kDataMovement}, "ls indices"},
    {15, {"list_length", list_length, kReadsShape}, "ls"},
    {15, {"list_read", list_read, kDataMovement}, "ls index"},
    {15, {"list_scatter", list_scatter, kDataMovement}, "ls indices value"},
    {15, {"list_write", list_write, kDataMovement}, "ls index value"},
    {15, {"make_list", make_list, kDataMovement}, "init_length"},
    {18, {"read_state", run_identity, kAlias | kDataMovement}, "input"},
    {15, {"while_loop", run_while_loop, kControlFlowTraits}, "loop_vars..."},
    {18, {"write_state", write_state, kDataMovement}, "data input"},
};

}  // namespace

std::span<const OperatorDefinition> get_control_operators() { return kControlOperators; }

}  // namespace tensorblame::coreml

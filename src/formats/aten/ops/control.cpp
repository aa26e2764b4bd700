// Higher-order operators. Values that a subgraph only reads are passed as the node's captures.
#include "formats/aten/ops/common.h"
#include "formats/formulas.h"
#include "formats/trip_counter.h"

namespace tensorblame::aten {
namespace {

using Subgraph = std::shared_ptr<const Graph>;

std::vector<Value> get_leading_inputs(const OperatorContext& context, int64_t count) {
  std::vector<Value> values;
  values.reserve(count);
  for (int index = 0; index < count; ++index) values.push_back(context.input_value(index));
  return values;
}

void run_while_loop(OperatorContext& context) {
  const auto condition = context.get_attribute<Subgraph>("test");
  const auto body = context.get_attribute<Subgraph>("body");
  std::vector<Value> state = get_leading_inputs(context, context.input_count());
  const auto evaluate_condition = [&] {
    const std::vector<Value> condition_outputs = context.run_subgraph(*condition, state);
    if (condition_outputs.size() != 1 || !condition_outputs.front().tensor)
      fail("the loop condition must return exactly one bool tensor");
    return to_int(condition_outputs.front().tensor) != 0;
  };
  for (TripCounter counter; evaluate_condition();) state = counter.run_iteration(context, *body, std::move(state));
  set_outputs(context, std::move(state));
}

// The body receives the carried values and one row of each other input, and returns new carried values and result rows.
void run_scan(OperatorContext& context) {
  const auto body = context.get_attribute<Subgraph>("body");
  const auto carried_count = static_cast<int>(context.get_attribute<int64_t>("carried"));
  std::vector<Value> state = get_leading_inputs(context, carried_count);
  std::vector<std::vector<Tensor>> rows;
  TripCounter counter;
  for (int64_t row = 0; row < context.input(carried_count).size(0); ++row) {
    for (int index = carried_count; index < context.input_count(); ++index)
      state.emplace_back(select(context.input(index), 0, row));
    state = counter.run_iteration(context, *body, std::move(state));
    if (std::ssize(state) < carried_count)
      fail("expected {} carried values, but the body returns {}", carried_count, state.size());
    rows.resize(state.size() - carried_count);
    for (size_t index = 0; index < rows.size(); ++index) rows[index].push_back(state[carried_count + index].tensor);
    state.resize(carried_count);
  }
  for (std::vector<Tensor>& result : rows) state.emplace_back(stack(std::move(result), 0));
  set_outputs(context, std::move(state));
}

// The nodes of a subgraph round their own outputs.
constexpr uint32_t kControlFlowTraits = kContraction | kDataMovement;

constexpr Operator kControlOperators[] = {
    {"higher_order.cond", run_if, kControlFlowTraits | kConditional},
    {"higher_order.map_impl", run_scan, kControlFlowTraits},
    {"higher_order.scan", run_scan, kControlFlowTraits},
    {"higher_order.while_loop", run_while_loop, kControlFlowTraits},
};

}  // namespace

std::span<const Operator> get_control_operators() { return kControlOperators; }

}  // namespace tensorblame::aten

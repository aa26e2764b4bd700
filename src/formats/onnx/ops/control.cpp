#include <algorithm>

#include "executor/operator_context.h"
#include "formats/formulas.h"
#include "formats/onnx/ops/tables.h"
#include "formats/trip_counter.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame::onnx {
namespace {

using Subgraph = std::shared_ptr<const Graph>;
using Ints = std::vector<int64_t>;

const Tensor& require_tensor_value(const Value& result) {
  if (!result.tensor) fail("expected a tensor, got a sequence or an empty optional");
  return result.tensor;
}

// Accumulates the trailing outputs of a loop body over all iterations.
class ScanOutputCollector {
 public:
  ScanOutputCollector(const Graph& body, size_t first_scan_output)
      : body_(body), first_scan_output_(first_scan_output) {
    if (body.outputs.size() < first_scan_output)
      fail("the body needs {} outputs, but has {}", first_scan_output, body.outputs.size());
    items_.resize(body.outputs.size() - first_scan_output);
  }

  int size() const { return static_cast<int>(items_.size()); }
  std::vector<Tensor>& items(int index) { return items_[index]; }

  // Moves the scan outputs out of `results`, and leaves the other outputs.
  void collect_outputs(std::vector<Value>& results) {
    for (int index = 0; index < size(); ++index)
      items_[index].push_back(require_tensor_value(results[first_scan_output_ + index]));
    results.resize(first_scan_output_);
  }

  Tensor stack_output(int index, int64_t axis) const {
    if (!items_[index].empty()) return stack(items_[index], axis);
    // With zero iterations, the element type and the other dimensions come from the output's declaration.
    const ValueInfo& value_info = body_.values[body_.outputs[first_scan_output_ + index]];
    Shape shape;
    for (const Dimension& dimension : value_info.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(std::max<int64_t>(dimension.size, 0));
    }
    shape.insert(shape.begin() + normalise_axis(axis, static_cast<int>(shape.size()) + 1), 0);
    return Tensor::allocate(value_info.type.value_or(DType::f32), shape);
  }

 private:
  const Graph& body_;
  size_t first_scan_output_;
  std::vector<std::vector<Tensor>> items_;
};

std::vector<Value> get_input_range(const OperatorContext& context, int begin_index, int end_index) {
  std::vector<Value> values;
  for (int index = begin_index; index < end_index; ++index) values.push_back(context.input_value(index));
  return values;
}

// Returns whether `body` forwards its condition unchanged or returns constant true, as the body of a `for` loop does.
bool is_condition_invariant(const Graph& body) {
  ValueId id = body.outputs.front();
  while (body.values[id].producer != kNoNode) {
    const Node& node = body.nodes[body.values[id].producer];
    if (node.op == nullptr || node.op_type != "Identity" || node.inputs.empty() || node.inputs.front() == kNoValue)
      return false;
    id = node.inputs.front();
  }
  const Tensor& constant = body.values[id].constant;
  return constant ? to_int(constant) != 0 : body.inputs.size() > 1 && id == body.inputs[1];
}

// The body's condition ends the loop even if the node has no condition input. The specification states that the body's
// condition is then ignored, but ONNX Runtime and ONNX's reference implementation apply it, and exporters use it to
// encode `break`.
void loop(OperatorContext& context) {
  const auto body = context.get_attribute<Subgraph>("body");
  const int64_t trip_count = context.has_input(0) ? to_int(context.input(0)) : INT64_MAX;
  std::vector<Value> state = get_input_range(context, 2, context.input_count());
  state.insert(state.begin(), context.has_input(1) ? context.input(1) : Tensor::scalar(1, DType::boolean));
  ScanOutputCollector collector(*body, state.size());
  TripCounter counter;
  for (int64_t iteration = 0; iteration < trip_count && to_int(require_tensor_value(state.front())) != 0; ++iteration) {
    if (iteration == 0 && is_condition_invariant(*body)) TripCounter::check_trip_count(trip_count);
    state.insert(state.begin(), Tensor::from_ints({&iteration, 1}, {}));
    state = counter.run_iteration(context, *body, std::move(state));
    collector.collect_outputs(state);
  }
  state.erase(state.begin());
  for (int index = 0; index < collector.size(); ++index) state.emplace_back(collector.stack_output(index, 0));
  set_outputs(context, std::move(state));
}

Ints read_sized_list_attribute(OperatorContext& context, std::string_view name, int64_t count) {
  Ints values = context.get_attribute(name, Ints(count, 0));
  if (std::ssize(values) != count) fail("{} needs {} entries, but has {}", name, count, values.size());
  return values;
}

// The inputs are the initial states, followed by the scan inputs.
struct Scan {
  Scan(OperatorContext& context, int input_count, std::string_view directions_attribute)
      : body(context.get_attribute<Subgraph>("body")),
        scan_input_count(context.get_attribute<int64_t>("num_scan_inputs")) {
    if (scan_input_count < 1 || scan_input_count > input_count)
      fail("num_scan_inputs must be from 1 to {}, got {}", input_count, scan_input_count);
    state_count = input_count - scan_input_count;
    input_axes.resize(scan_input_count);
    input_reversed = read_sized_list_attribute(context, directions_attribute, scan_input_count);
    output_axes.resize(ScanOutputCollector(*body, state_count).size());
    output_reversed = output_axes;
  }

  std::vector<Value> run_iterations(OperatorContext& context, const std::vector<Value>& inputs) const {
    const auto get_scan_input = [&](int index) -> const Tensor& {
      return require_tensor_value(inputs[state_count + index]);
    };
    const int64_t trip_count = get_scan_input(0).size(input_axes.front());
    for (int index = 0; index < scan_input_count; ++index) {
      const int64_t length = get_scan_input(index).size(input_axes[index]);
      if (length != trip_count) fail("the scanned inputs have different lengths: {} and {}", trip_count, length);
    }
    std::vector<Value> state(inputs.begin(), inputs.begin() + state_count);
    ScanOutputCollector collector(*body, state_count);
    TripCounter counter;
    TripCounter::check_trip_count(trip_count);
    for (int64_t iteration = 0; iteration < trip_count; ++iteration) {
      for (int index = 0; index < scan_input_count; ++index) {
        const int64_t position = input_reversed[index] != 0 ? trip_count - 1 - iteration : iteration;
        state.emplace_back(select(get_scan_input(index), input_axes[index], position));
      }
      state = counter.run_iteration(context, *body, std::move(state));
      collector.collect_outputs(state);
    }
    for (int index = 0; index < collector.size(); ++index) {
      if (output_reversed[index] != 0) std::ranges::reverse(collector.items(index));
      state.emplace_back(collector.stack_output(index, output_axes[index]));
    }
    return state;
  }

  Subgraph body;
  int64_t scan_input_count;
  int64_t state_count = 0;
  Ints input_axes;
  Ints input_reversed;
  Ints output_axes;
  Ints output_reversed;
};

// Axis 0 is the batch, with one sequence length per entry. Outputs beyond that length are undefined; they are set to
// zero.
void scan_8(OperatorContext& context) {
  const Scan scan(context, context.input_count() - 1, "directions");
  const int64_t batch_size = context.input(context.input_count() - 1).size(0);
  const int64_t max_length = context.input(context.input_count() - 1).size(1);
  if (batch_size == 0 || max_length == 0) fail<Unsupported>("an empty input is not supported in opset 8");
  ScanOutputCollector batch_outputs(*scan.body, 0);
  const TripCounter batch_trip_counter;
  for (int64_t batch_index = 0; batch_index < batch_size; ++batch_index) {
    const int64_t length = context.has_input(0) ? to_int(select(context.input(0), 0, batch_index)) : max_length;
    std::vector<Value> values;
    for (int index = 1; index < context.input_count(); ++index) {
      const Tensor batch_slice = select(context.input(index), 0, batch_index);
      values.emplace_back(index > scan.state_count ? batch_slice.slice(0, 0, length) : batch_slice);
    }
    values = scan.run_iterations(context, values);
    for (Value& value : std::span(values).subspan(scan.state_count)) value = crop_or_pad(value.tensor, 0, max_length);
    batch_outputs.collect_outputs(values);
  }
  for (int index = 0; index < batch_outputs.size(); ++index)
    context.set_output(index, batch_outputs.stack_output(index, 0));
}

void scan_9(OperatorContext& context) {
  Scan scan(context, context.input_count(), "scan_input_directions");
  scan.input_axes = read_sized_list_attribute(context, "scan_input_axes", scan.scan_input_count);
  scan.output_axes = read_sized_list_attribute(context, "scan_output_axes", std::ssize(scan.output_axes));
  scan.output_reversed = read_sized_list_attribute(context, "scan_output_directions", std::ssize(scan.output_axes));
  set_outputs(context, scan.run_iterations(context, get_input_range(context, 0, context.input_count())));
}

void sequence_map(OperatorContext& context) {
  const auto body = context.get_attribute<Subgraph>("body");
  if (!context.input_value(0).list) fail("the first input must be a list of tensors");
  const size_t trip_count = context.input_value(0).list->size();
  ScanOutputCollector collector(*body, 0);
  TripCounter counter;
  for (size_t iteration = 0; iteration < trip_count; ++iteration) {
    std::vector<Value> values = get_input_range(context, 0, context.input_count());
    for (Value& value : values) {
      if (!value.list) continue;
      if (value.list->size() != trip_count)
        fail("the lists have different lengths: {} and {}", trip_count, value.list->size());
      value = Value((*value.list)[iteration]);
    }
    values = counter.run_iteration(context, *body, std::move(values));
    collector.collect_outputs(values);
  }
  std::vector<Value> lists;
  lists.reserve(collector.size());
  for (int index = 0; index < collector.size(); ++index) lists.emplace_back(std::move(collector.items(index)));
  set_outputs(context, std::move(lists));
}

// Subgraph nodes round their own outputs, and may have specification variants and unspecified elements.
constexpr uint32_t kControlFlowTraits = kContraction | kDataMovement | kHasSpecVariants | kHasUnspecifiedElements;

constexpr OperatorDefinition kControlOperators[] = {
    {1, {"If", run_if, kControlFlowTraits | kConditional}},
    {1, {"Loop", loop, kControlFlowTraits}},
    {8, {"Scan", scan_8, kControlFlowTraits}},
    {9, {"Scan", scan_9, kControlFlowTraits}},
    {17, {"SequenceMap", sequence_map, kControlFlowTraits}},
};

}  // namespace

std::span<const OperatorDefinition> get_control_operators() { return kControlOperators; }

}  // namespace tensorblame::onnx

#include "formats/while_loop.h"

#include "formats/formulas.h"
#include "formats/trip_counter.h"
#include "kernels/convert.h"

namespace tensorblame {

void run_while_loop(OperatorContext& context) {
  const auto condition_graph = context.get_attribute<std::shared_ptr<const Graph>>("test");
  const auto body = context.get_attribute<std::shared_ptr<const Graph>>("body");
  std::vector<Value> state;
  state.reserve(context.input_count());
  for (int index = 0; index < context.input_count(); ++index) state.push_back(context.input_value(index));
  const auto evaluate_condition = [&] {
    const std::vector<Value> results = context.run_subgraph(*condition_graph, state);
    if (results.size() != 1 || !results.front().tensor) fail("the condition block must return one bool tensor");
    return to_int(results.front().tensor) != 0;
  };
  for (TripCounter counter; evaluate_condition();) state = counter.run_iteration(context, *body, std::move(state));
  set_outputs(context, std::move(state));
}

}  // namespace tensorblame

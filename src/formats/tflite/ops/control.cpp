// Operators that run subgraphs.
#include "formats/formulas.h"
#include "formats/tflite/ops/tables.h"
#include "formats/while_loop.h"

namespace tensorblame::tflite {
namespace {

void run_composite(OperatorContext& context) {
  context.ignore_attribute("name", "the decomposition defines the result");
  const auto decomposition = context.get_attribute<std::shared_ptr<const Graph>>(kDecompositionAttribute);
  const std::vector<Tensor> inputs = get_all_inputs(context);
  set_outputs(context, context.run_subgraph(*decomposition, {inputs.begin(), inputs.end()}));
}

constexpr uint32_t kControlFlowTraits = kContraction | kDataMovement;

constexpr OperatorDefinition kControlOperators[] = {
    {118, {"IF", run_if, kControlFlowTraits | kConditional}, OptionsType::conditional, kIgnoresQuantisation},
    {119, {"WHILE", run_while_loop, kControlFlowTraits}, OptionsType::loop, kIgnoresQuantisation},
    {206, {kCompositeName, run_composite, kContraction | kReduction}, OptionsType::none, kIgnoresQuantisation},
};

}  // namespace

std::span<const OperatorDefinition> get_control_operators() { return kControlOperators; }

}  // namespace tensorblame::tflite

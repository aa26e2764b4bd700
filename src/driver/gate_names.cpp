#include "driver/gate_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/diagnostics.h"

namespace tensorblame::driver {
namespace {

struct RecurrentGates {
  std::string_view op_type;
  std::array<std::string_view, 4> names;  // in the order of the weights
  size_t count;
};

constexpr RecurrentGates kRecurrentGates[] = {
    {"LSTM", {"input", "output", "forget", "cell"}, 4},  // ONNX
    {"GRU", {"update", "reset", "hidden"}, 3},
    {"lstm", {"input", "forget", "output", "cell"}, 4},  // Core ML
    {"gru", {"reset", "hidden", "update"}, 3},
};

// Returns the `order` of the first weight in `summary` whose gate blocks are permuted, or an empty list.
std::vector<int64_t> find_gate_order(const Diagnostics& summary) {
  for (const Diagnostic& sentence : summary) {
    if (!diagnostics::kWeightMismatch.matches(sentence)) continue;
    const Diagnostic& difference = std::get<Diagnostics>(get_field(sentence, "difference")).front();
    if (diagnostics::kPermutedBlocks.matches(difference) &&
        diagnostics::kUnitGates.matches(std::get<Diagnostics>(get_field(difference, "unit")).front()))
      return std::get<std::vector<int64_t>>(get_field(difference, "order"));
  }
  return {};
}

}  // namespace

Report add_gate_names(Report report) {
  for (Finding& finding : report.findings) {
    const auto* gates = std::ranges::find(kRecurrentGates, finding.op_type, &RecurrentGates::op_type);
    if (gates == std::end(kRecurrentGates)) continue;
    std::vector<int64_t> order = find_gate_order(finding.diagnostics.summary);
    if (order.empty()) continue;
    // A bias has two sets of gates.
    std::erase_if(order, [&](int64_t gate) { return gate >= static_cast<int64_t>(gates->count); });
    std::vector<std::string_view> stored_names;
    stored_names.reserve(order.size());
    for (const int64_t gate : order) stored_names.push_back(gates->names[gate]);
    finding.diagnostics.summary.push_back(diagnostics::kGateOrder(
        finding.op_type, fmt::format("{}", fmt::join(stored_names, ", ")),
        fmt::format("{}", fmt::join(gates->names.begin(), gates->names.begin() + gates->count, ", "))));
  }
  return report;
}

}  // namespace tensorblame::driver

#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/core/progress.h"
#include "analysis/core/reproducer.h"
#include "analysis/inputs/inputs.h"
#include "graph/operator_test_case.h"
#include "graph/runtime.h"
#include "kernels/random.h"
#include "tensorblame/ops.h"

// Runs every signature of every operator in isolation and compares the outputs with exact arithmetic.
namespace tensorblame {

struct OpsOptions {
  InputRequest inputs;
  bool random_inputs = false;  // replaces the model's activations and weights
  std::optional<DType> type;   // overrides the model's default float type; required for a table
  Runtime* runtime = nullptr;  // if null, the declared precision is simulated
  ProgressCallback progress;
  std::vector<Reproducer>* reproducers = nullptr;  // receives one reproducer per failure, ordered by `failure_number`
};

// Formats a node's arguments in its model format's syntax. Includes a tensor's type if it differs from `default_type`.
using SignatureFormatter = std::function<std::vector<std::string>(const OperatorTestCase&, DType default_type)>;

OpsReport run_operator_tests(const Graph& model, const SignatureFormatter& format_signature, const OpsOptions& options);

// A row of an operator table.
struct OperatorTableRow {
  std::string op_type;
  std::vector<std::string> arguments;
  std::function<OperatorTestCase(RandomEngine&)>
      create_test_case;  // throws Error with the reason if the row cannot be run
};

// Tests each of `rows`. `table_omissions` describes the data that is missing from the table.
OpsReport run_operator_tests(std::span<const OperatorTableRow> rows, ModelDescription table,
                             std::span<const std::string> table_omissions, const OpsOptions& options);

}  // namespace tensorblame

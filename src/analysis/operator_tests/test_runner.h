#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/operator_tests/accuracy.h"
#include "analysis/operator_tests/ops.h"

namespace tensorblame {

// Tests operator signatures one at a time and builds the report.
class OperatorTestRunner {
 public:
  explicit OperatorTestRunner(const OpsOptions& options);

  // Adds an entry for `signature` and returns its index.
  size_t add_signature(const std::string& op_type, OperatorSignature signature);
  OperatorSignature& get_signature(size_t entry_index) { return entries_[entry_index].signature; }

  // Runs `test_case` and returns the runtime's outputs, if any.
  std::vector<Tensor> run_test(size_t entry_index, const OperatorTestCase& test_case);

  // Sets `report.operators` and `report.verdict`.
  void finalise_report(OpsReport& report);

 private:
  struct Entry {
    std::string op_type;
    OperatorSignature signature;
    // Retained only if the test failed.
    OperatorTestCase test_case;
    std::vector<Tensor> observed;
    OutputEvaluation evaluation;
  };

  void run_on_runtime(Entry& entry, const OperatorTestCase& test_case);
  void test_for_bias(Entry& entry, const OperatorTestCase& original_case) const;
  void reevaluate_with_runtime_roundoff(Entry& entry) const;
  Reproducer create_reproducer(const Entry& entry) const;

  const OpsOptions& options_;
  std::vector<Entry> entries_;
  double roundoff_ = 0;  // unit roundoff of the narrowest format observed in the runtime's outputs
  int64_t run_count_ = 0;
  int64_t fallback_count_ = 0;
  std::string first_fallback_message_;
};

}  // namespace tensorblame

#pragma once

#include <vector>

#include "driver/option_table.h"
#include "driver/result.h"
#include "tensor/tensor.h"
#include "tensorblame/ops.h"
#include "tensorblame/repair.h"
#include "tensorblame/report.h"
#include "tensorblame/suite.h"

// One function for each command, shared by the command line, the C++ API and the Python module. Each validates its
// options, writes the files that they name and prints nothing. Invalid options and unreadable inputs throw Error.
namespace tensorblame::driver {

struct RunReport {
  size_t tensor_count = 0;
  SampleDescription sample;
  size_t user_sample_count = 0;  // only the first sample is run
  // Empty if the tensors were written to `output_path`. They are row-major, with element types that NumPy supports.
  std::vector<NamedTensor> tensors;
};

Result<Report> execute_diff(const CommandOptions& options, const Environment& environment = {});
Result<Report> execute_check(const CommandOptions& options, const Environment& environment = {});
Result<Report> execute_compare(const CommandOptions& options, const Environment& environment = {});
Result<OpsReport> execute_ops(CommandOptions options, const Environment& environment = {});
Result<SuiteReport> execute_suite(const CommandOptions& options, const Environment& environment);
Result<RunReport> execute_run(const CommandOptions& options, const Environment& environment = {});
Result<FixReport> execute_fix(const CommandOptions& options, const Environment& environment = {});
Result<RewriteReport> execute_rewrite(const CommandOptions& options, const Environment& environment = {});
Output execute_inspect(const CommandOptions& options, const Environment& environment = {});
Output execute_report(const CommandOptions& options, const Environment& environment = {});
Output execute_demo(const CommandOptions& options, const Environment& environment = {});

// The processes that a suite starts: one for each model, and one for each thread of a Dask worker.
Output execute_suite_job();
Output execute_suite_worker(const CommandOptions& options, const Environment& environment);

// Calls the function for `command`.
Output execute_command(CommandId command, const CommandOptions& options, const Environment& environment);

// The first step of every command: validates `options` and sets the process-wide thread count.
void prepare_command(CommandId command, const CommandOptions& options);

}  // namespace tensorblame::driver

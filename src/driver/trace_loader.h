#pragma once

#include "analysis/pipelines/check.h"
#include "driver/options.h"

namespace tensorblame::driver {

struct TraceWithInputs {
  Trace trace;
  InputRequest inputs;
};

// Loads a tensor dump and names its tensors after the values of `model`. If `options.inputs` is empty and `source` is a
// directory with numbered input files, those are the inputs. `is_reference` means that the dump is trusted.
TraceWithInputs load_trace(const DataSource& source, bool is_reference, const Graph& model, InputOptions options);

}  // namespace tensorblame::driver

#pragma once

#include <string>
#include <vector>

#include "formats/coreml/program.h"
#include "graph/graph.h"

namespace tensorblame::coreml {

// Attaches the input constraints of `function` to the inputs of `graph`. Returns their descriptions for `inspect`.
std::vector<std::string> attach_input_constraints(const Function& function, Graph& graph);

}  // namespace tensorblame::coreml

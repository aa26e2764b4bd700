#pragma once

#include "executor/operator_context.h"

namespace tensorblame {

// Replaces the inputs with the results of the subgraph "body" for as long as the subgraph "test" returns true for them.
void run_while_loop(OperatorContext& context);

}  // namespace tensorblame

#pragma once

#include <string_view>

#include "analysis/triage/clustering.h"
#include "tensorblame/suite.h"

namespace tensorblame {

// Returns the title and the evidence of `cluster`. The evidence quotes `example`, a record of `example_model`.
SuiteGroupDiagnostics describe_cluster(const FailureCluster& cluster, const FailureRecord& example,
                                       std::string_view example_model);

}  // namespace tensorblame

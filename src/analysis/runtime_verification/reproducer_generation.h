#pragma once

#include <span>
#include <vector>

#include "analysis/core/model_instance.h"
#include "analysis/core/reproducer.h"
#include "analysis/root_cause/lockstep.h"

// Creates reproducers for faults in the model, as opposed to the runtime.
namespace tensorblame {

// Returns each faulty region with the inputs and output that the region has in `repaired_instance`.
std::vector<Reproducer> create_defect_reproducers(const ModelInstance& candidate,
                                                  const ModelInstance& repaired_instance, const PairingResult& pairing,
                                                  std::span<const Finding> findings);

// Returns each node that overflows, underflows or saturates, with its declared-mode inputs and exact-mode output.
std::vector<Reproducer> create_range_reproducers(const ModelInstance& instance, std::span<const Finding> findings);

}  // namespace tensorblame

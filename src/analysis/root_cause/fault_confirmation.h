#pragma once

#include <vector>

#include "analysis/core/model_instance.h"
#include "analysis/root_cause/lockstep.h"

namespace tensorblame {

struct FaultConfirmationResult {
  std::vector<Finding> findings;
  std::vector<Correction> corrections;  // of the faults in `findings`
  Diagnostics notes;                    // for faults with negligible output error
  Diagnostics unchecked;
  ModelInstance repaired;  // the candidate with its significant faults replaced; set if there are findings
  Outputs faulty_outputs;  // the candidate's exact-mode outputs, if there is only one kind of fault
};

// Groups the faults by kind, then measures the exact-mode output error of each group with all other faults repaired.
// `exact` contains the reference's outputs.
FaultConfirmationResult confirm_faults(const ModelInstance& candidate, const PairingResult& pairing,
                                       const ConstantPairs& constants, const Outputs& exact);

}  // namespace tensorblame

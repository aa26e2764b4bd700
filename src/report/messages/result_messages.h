#pragma once

#include "analysis/triage/model_result.h"
#include "tensorblame/ops.h"
#include "tensorblame/repair.h"
#include "tensorblame/suite.h"

// Each overload sets the text fields from the diagnostics. Call only on a new result: a stored result may have no
// diagnostics.
namespace tensorblame {

void render_messages(OpsReport& report);
void render_messages(FixReport& report);
// Must be called before `model_result` is stored or passed to Triage, which groups by the rendered text.
void render_messages(ModelResult& model_result);
// Renders the groups and the notes. The models retain the text of their ModelResult.
void render_messages(SuiteReport& report);

}  // namespace tensorblame

#include "analysis/core/stage_progress.h"

#include <utility>

#include "graph/layer_labels.h"

namespace tensorblame {

StageProgress::StageProgress(ProgressCallback callback, std::string_view stage)
    : callback_(std::move(callback)), label_(stage), stage_length_(stage.size()) {}

void StageProgress::report(const Node& node, double fraction) {
  if (!callback_) return;
  // Contractions take most of the time, and are few enough for their names to be parsed.
  if (const auto layer = node.has_trait(kContraction) ? find_layer_label(node.scope, node.name) : std::nullopt)
    label_.replace(stage_length_, std::string::npos, ", layer " + std::to_string(*layer));
  callback_(label_, fraction);
}

}  // namespace tensorblame

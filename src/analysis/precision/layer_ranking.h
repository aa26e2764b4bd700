#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"

namespace tensorblame {

enum class RankingPurpose : uint8_t {
  information,  // limited to a small fixed cost, so the ranking of a large model is empty
  finding,      // continues until no other layer can exceed the first, or for the cost of a few whole runs
};

// Ranks quantised or compressed layers by output error, measured in runs where only those layers are quantised. The
// error of a weight is measurable only if `constants` contains its original.
std::vector<LayerShare> rank_quantised_layers(const ModelInstance& instance, const ConstantPairs& constants,
                                              const Outputs& exact,
                                              RankingPurpose purpose = RankingPurpose::information);

// Returns a finding for the first layer of `ranking` if the layers together explain most of `error`.
std::optional<Finding> find_compression_error(const Graph& graph, const ConstantPairs& constants,
                                              const std::vector<LayerShare>& ranking, double error);

}  // namespace tensorblame

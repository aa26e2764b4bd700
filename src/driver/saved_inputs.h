#pragma once

#include <filesystem>
#include <span>

#include "analysis/core/reproducer.h"
#include "analysis/pipelines/named_sample.h"

// Writes the model inputs that a `diff` used, in a form that --inputs reads. `samples` includes those of `report`.
namespace tensorblame::driver {

// Writes the sample of the first finding, or the first sample if there is no finding.
void save_decisive_inputs(const Report& report, std::span<const NamedSample> samples,
                          const std::filesystem::path& path);

// Adds the inputs of the whole models to the `directory` of `reproducer`, if the search for inputs found them.
void save_searched_inputs(const Report& report, std::span<const NamedSample> samples, const Reproducer& reproducer,
                          const std::filesystem::path& directory);

}  // namespace tensorblame::driver

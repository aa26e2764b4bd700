#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/core/reproducer.h"
#include "analysis/pipelines/named_sample.h"
#include "driver/runtimes.h"
#include "support/output_file.h"
#include "tensorblame/report.h"

namespace tensorblame::driver {

inline constexpr std::string_view kReproducerPrefix = "finding-";

// Writes the model, tensors, script and README of `reproducer` into the existing `directory`.
void write_reproducer(const Reproducer& reproducer, const RuntimePair& runtimes,
                      const std::filesystem::path& directory);

// Implements --repro. Construct it before the analysis: the constructor rejects a `directory` that is not writable. An
// empty `directory` disables it.
class ReproducerWriter {
 public:
  ReproducerWriter(const std::string& directory, const RuntimePair& runtimes);

  // The list to which the analysis appends; null if disabled.
  std::vector<Reproducer>* reproducers() { return directories_ ? &reproducers_ : nullptr; }

  // Both return the paths of the scripts, or nullopt if disabled. The first gives each subdirectory the number of its
  // finding in `report`; the second numbers them consecutively from 1.
  std::optional<Paths> write_for_findings(const Report& report, std::span<const NamedSample> samples) const;
  std::optional<Paths> write_in_order() const;

 private:
  std::filesystem::path write_subdirectory(const Reproducer& reproducer, size_t number, const Report& report = {},
                                           std::span<const NamedSample> samples = {}) const;

  const RuntimePair& runtimes_;
  std::optional<NumberedDirectories> directories_;
  std::vector<Reproducer> reproducers_;
};

}  // namespace tensorblame::driver

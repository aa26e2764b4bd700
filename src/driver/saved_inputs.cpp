#include "driver/saved_inputs.h"

#include <algorithm>

#include "analysis/input_search/diagnostics.h"
#include "io/tensor_file.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// An analysis may run several times, on other interpretations of the models, so `samples` is not in the report's order.
void save_report_sample(const Report& report, int sample_index, std::span<const NamedSample> samples,
                        const std::filesystem::path& path) {
  if (sample_index >= std::ssize(report.samples)) fail("--save-inputs: the models could not be run on any sample");
  const auto has_description = [&](const SampleDescription& description) {
    return std::ranges::equal(description.inputs, report.samples[sample_index].inputs,
                              [](const InputDescription& a, const InputDescription& b) {
                                return a.name == b.name && a.shape == b.shape && a.source == b.source;
                              });
  };
  // The samples of one file have the same description.
  auto skipped_count = std::count_if(report.samples.begin(), report.samples.begin() + sample_index, has_description);
  const auto sample = std::ranges::find_if(
      samples, [&](const NamedSample& entry) { return has_description(entry.description) && skipped_count-- == 0; });
  if (sample == samples.end())
    fail("cannot write {}: the inputs of sample {} were not retained", path.filename().string(), sample_index + 1);
  std::vector<std::string> names;
  names.reserve(sample->inputs.size());
  for (const NamedTensor& input : sample->inputs) names.push_back(input.name);
  save_tensors(path, names, [&](size_t index) { return sample->inputs[index].tensor; });
}

}  // namespace

void save_decisive_inputs(const Report& report, std::span<const NamedSample> samples,
                          const std::filesystem::path& path) {
  save_report_sample(report, report.findings.empty() ? 0 : report.findings.front().sample, samples, path);
}

void save_searched_inputs(const Report& report, std::span<const NamedSample> samples, const Reproducer& reproducer,
                          const std::filesystem::path& directory) {
  const auto finding = std::ranges::find_if(report.findings, [&](const Finding& entry) {
    return !entry.place.nodes.empty() && entry.place.nodes.front() == reproducer.node &&
           std::ranges::count(entry.diagnostics.evidence, diagnostics::kNeedsSearchedInput.code, &Diagnostic::code) > 0;
  });
  if (finding != report.findings.end())
    save_report_sample(report, finding->sample, samples, directory / "model_inputs.npz");
}

}  // namespace tensorblame::driver

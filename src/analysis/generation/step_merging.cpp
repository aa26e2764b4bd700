#include "analysis/generation/step_merging.h"

#include <algorithm>
#include <set>
#include <string>

#include "analysis/core/step_names.h"
#include "analysis/generation/diagnostics.h"

namespace tensorblame {
namespace {

// Keeps the first of the `items` with each key.
template <class Item, class KeyFunction>
void remove_repeated_keys(std::vector<Item>& items, KeyFunction get_key) {
  std::set<std::string> keys;
  std::erase_if(items, [&](const Item& item) { return !keys.insert(get_key(item)).second; });
}

void remove_step_suffixes(Place& location) {
  for (std::vector<std::string>* names : {&location.nodes, &location.reference_nodes}) {
    for (std::string& name : *names) name = remove_step_suffix(name);
    remove_repeated_keys(*names, [](const std::string& name) { return name; });
  }
}

std::string get_primary_node(const Place& location) { return location.nodes.empty() ? "" : location.nodes.front(); }

// The region of a finding in a decode step includes the cache writes of the earlier steps, so one in the prompt is more
// precise.
void sort_prompt_findings_first(std::vector<Finding>& findings) {
  const auto defects_end = std::ranges::find_if(findings, [](const Finding& finding) {
    return finding.cause != Cause::graph && finding.cause != Cause::weights;
  });
  std::stable_partition(findings.begin(), defects_end, [](const Finding& finding) {
    const auto is_in_prompt = [](const Place& location) {
      return std::ranges::all_of(location.nodes, [](const std::string& name) { return parse_step_number(name) == 0; });
    };
    return is_in_prompt(finding.place) || std::ranges::any_of(finding.repeats, is_in_prompt);
  });
}

void merge_finding_steps(Finding& finding) {
  std::vector<Place> locations = std::move(finding.repeats);
  locations.insert(locations.begin(), std::move(finding.place));
  int64_t first_step = parse_step_number(get_primary_node(locations.front()));
  for (Place& location : locations) {
    first_step = std::min(first_step, parse_step_number(get_primary_node(location)));
    remove_step_suffixes(location);
  }
  remove_repeated_keys(locations, get_primary_node);
  finding.place = locations.front();
  finding.repeats.assign(locations.begin() + 1, locations.end());
  if (first_step > 0) finding.diagnostics.evidence.push_back(diagnostics::kFirstDecodeStep(first_step));
}

}  // namespace

void merge_decode_steps(Report& report, std::vector<Reproducer>* reproducers) {
  sort_prompt_findings_first(report.findings);
  std::ranges::for_each(report.findings, merge_finding_steps);
  for (LayerShare& layer : report.layer_shares) layer.node = remove_step_suffix(layer.node);
  for (Headroom& entry : report.headroom) entry.node = remove_step_suffix(entry.node);
  remove_repeated_keys(report.headroom, [](const Headroom& entry) { return entry.node + '\n' + entry.inner; });
  if (reproducers == nullptr) return;
  for (Reproducer& reproducer : *reproducers) reproducer.node = remove_step_suffix(reproducer.node);
}

}  // namespace tensorblame

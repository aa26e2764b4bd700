#include "formats/unique_names.h"

#include <absl/container/flat_hash_map.h>

#include <string_view>
#include <utility>

namespace tensorblame {

void deduplicate_names(const std::vector<std::string*>& names) {
  absl::flat_hash_map<std::string_view, int> use_counts(names.size());
  std::vector<std::string*> duplicates;
  for (std::string* name : names) {
    if (!use_counts.emplace(*name, 1).second) duplicates.push_back(name);
  }
  for (std::string* name : duplicates) {
    int& count = use_counts.at(*name);
    std::string numbered_name;
    do {
      numbered_name = *name + '#' + std::to_string(++count);
    } while (use_counts.contains(numbered_name));
    *name = std::move(numbered_name);
    use_counts.emplace(*name, 1);
  }
}

}  // namespace tensorblame

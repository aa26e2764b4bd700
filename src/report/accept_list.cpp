#include "report/accept_list.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "serialization/enum_names.h"
#include "serialization/json.h"
#include "support/fail.h"
#include "support/suggest.h"

namespace tensorblame {
namespace {

// Throws if `object` has a key outside `known_fields`. Ignoring a misspelt key would accept more findings than
// intended.
void reject_unknown_fields(const Json& object, std::span<const std::string_view> known_fields) {
  for (const auto& field : object.items()) {
    if (std::ranges::count(known_fields, field.key()) == 0) {
      fail("unknown field \"{}\"{}", field.key(), format_name_suggestion(field.key(), known_fields));
    }
  }
}

std::string read_string_field(const Json& entry, const char* key) {
  if (!entry.contains(key)) return {};
  if (!entry[key].is_string() || entry[key].get<std::string>().empty()) {
    fail("\"{}\" must be a non-empty string, got {}", key, dump_json_line(entry[key]));
  }
  return entry[key];
}

AcceptedDifference read_accept_entry(const Json& json) {
  static constexpr std::string_view kFields[] = {"cause", "op_type", "node", "scope", "max_damage", "reason"};
  if (!json.is_object()) fail(R"(expected an object, such as {{"node": "NAME", "reason": "WHY"}})");
  reject_unknown_fields(json, kFields);
  AcceptedDifference entry{.op_type = read_string_field(json, "op_type"),
                           .node = read_string_field(json, "node"),
                           .scope = read_string_field(json, "scope"),
                           .reason = read_string_field(json, "reason")};
  if ((entry.op_type + entry.node + entry.scope).empty()) fail(R"(one of "node", "op_type" or "scope" is required)");
  if (entry.reason.empty()) fail(R"("reason" is required)");
  if (const std::string cause = read_string_field(json, "cause"); !cause.empty()) {
    for (const Cause valid_cause : {Cause::graph, Cause::weights, Cause::precision, Cause::runtime}) {
      if (cause == get_enum_name(valid_cause)) entry.cause = valid_cause;
    }
    if (!entry.cause) fail("\"cause\" must be graph, weights, precision or runtime, got \"{}\"", cause);
  }
  if (json.contains("max_damage")) {
    const Json& limit = json["max_damage"];
    if (!limit.is_number() || limit <= 0)
      fail("\"max_damage\" must be a positive ratio, such as 0.05 for 5%, got {}", dump_json_line(limit));
    entry.max_output_error = limit.get<double>();
  }
  return entry;
}

}  // namespace

std::vector<AcceptedDifference> parse_accept_list(std::string_view text) {
  static constexpr std::string_view kFields[] = {"schema_version", "accepted"};
  const Json json = parse_config_json(text);
  if (!json.contains("accepted") || !json["accepted"].is_array()) {
    fail(R"(an accept list must have the form {{"accepted": [{{"node": "NAME", "reason": "WHY"}}]}})");
  }
  if (json.contains("schema_version")) validate_schema_version(json["schema_version"]);
  reject_unknown_fields(json, kFields);
  std::vector<AcceptedDifference> entries;
  for (const Json& entry : json["accepted"]) {
    try {
      entries.push_back(read_accept_entry(entry));
    } catch (const Error& error) {
      fail("entry {}: {}", entries.size() + 1, error.what());
    }
  }
  return entries;
}

}  // namespace tensorblame

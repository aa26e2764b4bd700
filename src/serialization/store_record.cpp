#include "serialization/store_record.h"

#include <nlohmann/json.hpp>

#include "analysis/triage/record_migration.h"
#include "serialization/result_types.h"
#include "serialization/scalar_types.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::serialization {
namespace {

using DigestMap = std::map<std::string, std::string>;

void write_digests(const void* value, Json& json) { json = *static_cast<const DigestMap*>(value); }
void read_digests(const Json& json, void* value) { json.get_to(*static_cast<DigestMap*>(value)); }

constexpr Type<DigestMap> kDigests = {{.write = write_digests, .read = read_digests}};

constexpr Field kNodeKindFields[] = {
    map_member<&NodeKind::op_type>("op_type", kString, "The operator type."),
    map_member<&NodeKind::features>("features", kStrings, "Attributes and types, most significant first."),
};
constexpr auto kNodeKind = make_object_type<NodeKind>(kNodeKindFields);

// One entry of NodeCounts.
struct NodeKindCount {
  NodeKind kind;
  int64_t count = 0;
};

constexpr Field kNodeKindCountFields[] = {
    inline_member<&NodeKindCount::kind>(kNodeKind),
    map_member<&NodeKindCount::count>("count", kInt64, "The number of nodes."),
};
constexpr auto kNodeKindCount = make_object_type<NodeKindCount>(kNodeKindCountFields);

std::vector<NodeKindCount> get_passing_nodes(const ModelResult& result) {
  std::vector<NodeKindCount> entries;
  entries.reserve(result.passing_nodes.size());
  for (const auto& [kind, count] : result.passing_nodes) entries.push_back({kind, count});
  return entries;
}

void set_passing_nodes(ModelResult& result, const std::vector<NodeKindCount>& entries) {
  for (const auto& [kind, count] : entries) result.passing_nodes[kind] = count;
}

constexpr Field kFailureDiagnosticsFields[] = {
    map_member<&FailureDiagnostics::label>("subject", kDiagnostics, "The parts of the subject."),
    map_member<&FailureDiagnostics::message>("message", kDiagnostics, "The parts of the message."),
    map_member<&FailureDiagnostics::reason>("reason", kDiagnostics, "The parts of the reason."),
};
constexpr auto kFailureDiagnostics = make_object_type<FailureDiagnostics>(kFailureDiagnosticsFields);

constexpr Field kFailureRecordFields[] = {
    map_member<&FailureRecord::kind>("kind", kFailureKind, "The failure category."),
    map_member<&FailureRecord::label>("subject", kString, "The operators, stage or model family; may be empty."),
    map_member<&FailureRecord::message>("message", kString, "A description of the failure."),
    map_member<&FailureRecord::nodes>("nodes", kArrayOf<kNodeKind>, "The kinds of the nodes involved."),
    map_member<&FailureRecord::is_located>("located", kBoolean, "Whether every node fails, or at least one."),
    map_member<&FailureRecord::reproducer_directory>("reproducer", kString, "The reproducer's directory, or empty."),
    map_member<&FailureRecord::reproducer_node_count>("reproducer_nodes", kInt64, "The reproducer's node count."),
    map_member<&FailureRecord::reproducer_bytes>("reproducer_bytes", kInt64, "The reproducer's size in bytes."),
    map_member<&FailureRecord::context>("context", kString, "The file or node in `message`.", kAddedAfterRelease),
    map_member<&FailureRecord::reason>("reason", kString, "`message` without the context and the captured output.",
                                       kAddedAfterRelease),
    map_member<&FailureRecord::exceeded_memory_limit>(
        "exceeded_memory_limit", kBoolean, "Whether the memory limit caused the failure.", kAddedAfterRelease),
    map_diagnostics<&FailureRecord::diagnostics>(kFailureDiagnostics),
};

void migrate_if_text_only(const Json& json, void* record) {
  if (!json.contains("reason")) migrate_text_only_record(*static_cast<FailureRecord*>(record));
}

constexpr auto kFailureRecord =
    make_object_type<FailureRecord>(kFailureRecordFields, "", "", nullptr, migrate_if_text_only);

// Excludes `name`, which precedes the digests in a record.
constexpr Field kModelResultFields[] = {
    map_member<&ModelResult::elapsed_seconds>("seconds", kNumber, "The elapsed time."),
    map_member<&ModelResult::analysis_seconds>("analysis_seconds", kNumber, "The time spent in the analysis."),
    map_member<&ModelResult::is_cached>("reused", kBoolean, "Whether the result is from an earlier run."),
    map_member<&ModelResult::reached_limit>("reached_limit", kBoolean, "Whether a run reached a time or memory limit.",
                                            kAddedAfterRelease),
    map_member<&ModelResult::was_killed>("killed", kBoolean, "Whether a run received SIGKILL or SIGTERM.",
                                         kAddedAfterRelease),
    map_member<&ModelResult::runtime>("runtime", kString, "The source of the values."),
    map_member<&ModelResult::match_counts>("matching", kOptionalOf<kElementMatchCounts>,
                                           "Summed over outputs and samples."),
    map_member<&ModelResult::required_tolerance>("needed_tolerance", kOptionalNumber,
                                                 "The minimum rtol = atol at which every element matches."),
    map_member<&ModelResult::failures>("symptoms", kArrayOf<kFailureRecord>, "The model's failures."),
    map_property<get_passing_nodes, set_passing_nodes>("passing", kArrayOf<kNodeKindCount>, "The passing nodes."),
    map_member<&ModelResult::report>("report", kReport, "The report of check or diff."),
};
constexpr auto kModelResult = make_object_type<ModelResult>(kModelResultFields);

constexpr Field kStoreRecordFields[] = {
    kSchemaVersionField,
    map_member<&StoreRecord::result, &ModelResult::name>("name", kString, "The model's unique name."),
    map_member<&StoreRecord::digest>("digest", kString, "The cache key; empty if the result must not be reused."),
    map_member<&StoreRecord::run_id>("run_id", kString, "The run that computed the result.", kAddedAfterRelease),
    map_member<&StoreRecord::weight_files>("weight_files", kDigests, "The digests of external weight files."),
    map_member<&StoreRecord::programs>("programs", kDigests, "The digests of the programs that the runtime ran."),
    map_member<&StoreRecord::limits>("limits", kString, "The limits, if they may have affected the result."),
    inline_member<&StoreRecord::result>(kModelResult),
};
constexpr auto kStoreRecord = make_object_type<StoreRecord>(kStoreRecordFields);

}  // namespace
}  // namespace tensorblame::serialization

namespace tensorblame {

std::string format_store_record(const StoreRecord& record) {
  Json json;
  write_json(serialization::kStoreRecord, record, json);
  return dump_json_line(json);
}

std::string format_error_record(std::string_view message) { return dump_json_line({{"error", message}}); }

StoreRecord parse_store_record(std::string_view line) {
  try {
    const Json json = Json::parse(validate_json_depth(line));
    if (json.contains("error")) throw Error(json["error"].get<std::string>());
    return read_json(serialization::kStoreRecord, json);
  } catch (const Json::exception& error) {
    fail("malformed result of `tensorblame suite`: {}", get_json_error_message(error));
  }
}

}  // namespace tensorblame

#include "suite/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <random>

#include "io/input_file.h"
#include "serialization/json.h"
#include "support/digest.h"
#include "support/fail.h"
#include "support/output_file.h"

namespace tensorblame::suite {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStoreMarkerFile = "tensorblame-store.json";
constexpr std::string_view kActiveRunKey = "active_run";  // in the marker file, while a run is in progress
constexpr std::string_view kRecordFile = "result.json";

// `active_run_id` is empty if no run is in progress.
void write_store_marker(const fs::path& directory, const std::string& active_run_id) {
  Json marker = {{"schema_version", kJsonSchemaVersion}};
  if (!active_run_id.empty()) marker[kActiveRunKey] = active_run_id;
  OutputFile(directory / kStoreMarkerFile).write(dump_json_line(marker) + '\n');
}

// Returns "" if no run is in progress, or if the marker is malformed.
std::string read_active_run_id(const fs::path& directory) {
  try {
    const Json marker = parse_json(as_string_view(*Buffer::map_file(directory / kStoreMarkerFile)));
    const auto run_id = marker.find(kActiveRunKey);
    return run_id != marker.end() && run_id->is_string() ? run_id->get<std::string>() : "";
  } catch (const Error&) {
    return "";
  }
}

StoreRecord load_record(const fs::path& directory) {
  return parse_store_record(as_string_view(*Buffer::map_file(directory / kRecordFile)));
}

// A store is untrusted input, so a reproducer must be a direct subdirectory of `directory`.
ModelResult prepend_reproducer_directory(const fs::path& directory, ModelResult result) {
  for (FailureRecord& failure : result.failures) {
    const bool is_valid_name = failure.reproducer_directory.starts_with("finding-") &&
                               failure.reproducer_directory.find('/') == std::string::npos;
    failure.reproducer_directory = is_valid_name ? (directory / failure.reproducer_directory).string() : "";
  }
  return result;
}

}  // namespace

bool is_store(const fs::path& directory) {
  std::error_code ignored;
  return fs::exists(directory / kStoreMarkerFile, ignored);
}

void create_store(const fs::path& directory) {
  if (is_store(directory)) return;
  std::error_code error;
  fs::create_directories(directory, error);
  if (error)
    fail("cannot create the store {}: {}; pass another directory to --store", directory.string(), error.message());
  if (!fs::is_empty(directory))
    fail("{} contains other files; pass a new or empty directory to --store", directory.string());
  write_store_marker(directory, "");
}

void read_store(const fs::path& directory, const std::function<void(ModelResult)>& on_result) {
  for (const fs::path& entry : fs::directory_iterator(fs::absolute(directory))) {
    if (std::error_code ignored; !fs::exists(entry / kRecordFile, ignored)) continue;
    try {
      ModelResult result = prepend_reproducer_directory(entry, load_record(entry).result);
      result.is_cached = true;
      on_result(std::move(result));
    } catch (const Error& error) {
      fail("{}: {}", (entry / kRecordFile).string(), error.what());
    }
  }
}

std::string begin_run(const fs::path& directory, bool resume_interrupted_run) {
  std::string run_id = resume_interrupted_run ? read_active_run_id(directory) : "";
  if (!run_id.empty()) return run_id;
  std::random_device random;
  run_id = fmt::format("{:08x}{:08x}", random(), random());
  write_store_marker(directory, run_id);
  return run_id;
}

void end_run(const fs::path& directory) { write_store_marker(directory, ""); }

fs::path StoreEntry::get_directory(const fs::path& store_directory, const std::string& name) {
  constexpr size_t kMaxLabelLength = 60;
  std::string label = name.substr(0, kMaxLabelLength);
  std::ranges::replace_if(
      label, [](unsigned char character) { return std::isalnum(character) == 0; }, '_');
  return store_directory / fmt::format("{}-{}", label, compute_text_digest(name).substr(0, 12));
}

StoreEntry::StoreEntry(const fs::path& store_directory, const std::string& name)
    : directory_(get_directory(store_directory, name)) {
  if (!is_store(store_directory))
    fail("a worker cannot access {}; pass a directory on a shared file system to --store", store_directory.string());
  std::error_code error;
  fs::create_directory(directory_, error);
  if (error) fail("cannot write in {}: {}", store_directory.string(), error.message());
  lock_descriptor_ = open(directory_.c_str(), O_RDONLY | O_CLOEXEC);
  flock(lock_descriptor_, LOCK_EX);  // if the file system does not support locks, a job may run twice
}

StoreEntry::~StoreEntry() { close(lock_descriptor_); }

std::optional<StoreRecord> StoreEntry::read_record() const {
  try {
    return load_record(directory_);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void StoreEntry::clear() const {
  fs::remove(directory_ / kRecordFile);  // removed first, so that it never refers to deleted reproducers
  for (const fs::path& entry : fs::directory_iterator(directory_)) fs::remove_all(entry);
}

void StoreEntry::write_record(const StoreRecord& record) const {
  OutputFile(directory_ / kRecordFile).write(format_store_record(record) + '\n');
}

ModelResult StoreEntry::resolve_reproducer_paths(ModelResult result) const {
  return prepend_reproducer_directory(directory_, std::move(result));
}

}  // namespace tensorblame::suite

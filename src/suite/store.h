#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "analysis/triage/model_result.h"
#include "serialization/store_record.h"

// Results on disk: a directory for each model, with its record and its reproducers. See docs/suite.md.
namespace tensorblame::suite {

bool is_store(const std::filesystem::path& directory);
// Throws Error if `directory` is neither empty nor a store.
void create_store(const std::filesystem::path& directory);
void read_store(const std::filesystem::path& directory, const std::function<void(ModelResult)>& on_result);

// Marks a run as in progress until `end_run`, and returns its id. If `resume_interrupted_run` is set and the previous
// run did not end, returns the id of that run.
std::string begin_run(const std::filesystem::path& directory, bool resume_interrupted_run);
void end_run(const std::filesystem::path& directory);

// One model's directory in a store. It is locked for the lifetime of this object, because a job of a killed suite may
// still be writing to it.
class StoreEntry {
 public:
  StoreEntry(const std::filesystem::path& store_directory, const std::string& name);
  StoreEntry(const StoreEntry&) = delete;
  StoreEntry& operator=(const StoreEntry&) = delete;
  ~StoreEntry();

  static std::filesystem::path get_directory(const std::filesystem::path& store_directory, const std::string& name);

  // Returns nullopt if the record is missing or malformed.
  std::optional<StoreRecord> read_record() const;
  void clear() const;
  void write_record(const StoreRecord& record) const;
  // Replaces the reproducer directory names in `result` with full paths.
  ModelResult resolve_reproducer_paths(ModelResult result) const;

 private:
  std::filesystem::path directory_;
  int lock_descriptor_ = -1;
};

}  // namespace tensorblame::suite

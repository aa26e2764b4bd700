#pragma once

#include <map>
#include <string>
#include <string_view>

#include "analysis/triage/model_result.h"

// The record of one model in a suite store. A job also sends the record to its runner. See docs/suite.md.
namespace tensorblame {

// A result, and the conditions under which it may be reused.
struct StoreRecord {
  ModelResult result;
  // Digest of the task, its files, the runtime and tensorblame; empty if the result must not be reused.
  std::string digest;
  std::string run_id;  // of the suite run that computed the result; empty in a record of an earlier release
  // The digests of the dependencies that were discovered during the run, by path.
  std::map<std::string, std::string> weight_files;
  std::map<std::string, std::string> programs;
  std::string limits;  // empty unless a resource limit may have affected the result
};

// Both functions return one line of JSON, without the line ending.
std::string format_store_record(const StoreRecord& record);
std::string format_error_record(std::string_view message);

// Throws Error if `line` is malformed or from a later release, or with the message of an error record.
StoreRecord parse_store_record(std::string_view line);

}  // namespace tensorblame

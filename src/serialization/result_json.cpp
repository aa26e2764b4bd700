#include "serialization/result_json.h"

#include <nlohmann/json.hpp>

#include "serialization/result_types.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame {
namespace {

Json write_tree(const serialization::ValueType& type, const void* value) {
  Json json;
  write_value(type, value, json);
  return json;
}

void read_report_into(const serialization::ValueType& type, const Json& json, void* report) {
  try {
    read_value(type, json, report);
  } catch (const Json::exception& error) {
    fail("malformed report: {}", get_json_error_message(error));
  }
}

template <class Result>
Result read_report(const serialization::Type<Result>& type, const Json& json) {
  Result report;
  read_report_into(type, json, &report);
  return report;
}

Json parse_report_json(std::string_view text) {
  Json json = parse_json(text);
  if (!json.contains("schema_version") || !json.contains("command")) {
    fail("not a tensorblame report (missing \"schema_version\" or \"command\"); write one with --json FILE");
  }
  validate_schema_version(json["schema_version"]);
  return json;
}

}  // namespace

std::string render_json(const Report& report) { return write_document(serialization::kReport, &report); }
std::string render_json(const OpsReport& report) { return write_document(serialization::kOpsReport, &report); }
std::string render_json(const SuiteReport& report) { return write_document(serialization::kSuiteReport, &report); }
std::string render_json(const FixReport& report) { return write_document(serialization::kFixReport, &report); }
std::string render_json(const RewriteReport& report) { return write_document(serialization::kRewriteReport, &report); }
std::string render_json(const Inspection& inspection) {
  return write_document(serialization::kInspection, &inspection);
}
std::string render_json(const std::vector<SupportedOperator>& operators) {
  return write_document(serialization::kOperatorList, &operators);
}

Json to_json_value(const Report& report) { return write_tree(serialization::kReport, &report); }
Json to_json_value(const OpsReport& report) { return write_tree(serialization::kOpsReport, &report); }
Json to_json_value(const SuiteReport& report) { return write_tree(serialization::kSuiteReport, &report); }

StoredReport parse_stored_report(std::string_view text) {
  const Json json = parse_report_json(text);
  const Json& command = json["command"];
  if (command == "ops") return read_report(serialization::kOpsReport, json);
  if (command == "suite") return read_report(serialization::kSuiteReport, json);
  if (command == "fix") return read_report(serialization::kFixReport, json);
  if (command == "rewrite") return read_report(serialization::kRewriteReport, json);
  if (command != "inspect") return read_report(serialization::kReport, json);
  if (json.contains("model")) return read_report(serialization::kInspection, json);
  return read_report(serialization::kOperatorList, json);
}

SuiteReport parse_suite_report(std::string_view text) {
  const Json json = parse_json(text);
  if (!json.contains("command") || json["command"] != "suite") fail("this is not the report of a suite");
  return read_report(serialization::kSuiteReport, json);
}

void validate_report_header(std::string_view text) { parse_report_json(text); }

}  // namespace tensorblame

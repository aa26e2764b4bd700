#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "analysis/pipelines/inspect.h"
#include "serialization/json.h"
#include "tensorblame/ops.h"
#include "tensorblame/repair.h"
#include "tensorblame/report.h"
#include "tensorblame/suite.h"

// The JSON report of each command. schema/report.schema.json describes the formats.
namespace tensorblame {

std::string render_json(const Report& report);
std::string render_json(const OpsReport& report);
std::string render_json(const SuiteReport& report);
std::string render_json(const FixReport& report);
std::string render_json(const RewriteReport& report);
std::string render_json(const Inspection& inspection);
std::string render_json(const std::vector<SupportedOperator>& operators);

// These overloads return a JSON tree, for embedding in another document.
Json to_json_value(const Report& report);
Json to_json_value(const OpsReport& report);
Json to_json_value(const SuiteReport& report);

using StoredReport =
    std::variant<Report, OpsReport, SuiteReport, FixReport, RewriteReport, Inspection, std::vector<SupportedOperator>>;

// These functions read a report of this or an earlier release, and throw Error if `text` is not such a report.
StoredReport parse_stored_report(std::string_view text);  // the report of any command
SuiteReport parse_suite_report(std::string_view text);

// Throws Error unless `text` is JSON with a command and a supported schema version. Does not check other fields.
void validate_report_header(std::string_view text);

}  // namespace tensorblame

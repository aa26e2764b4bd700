#pragma once

#include <string>

namespace tensorblame {

// Returns the contents of schema/report.schema.json, generated from the field tables.
std::string generate_report_schema();

}  // namespace tensorblame

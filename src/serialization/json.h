#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

// JSON text. `Json` is only declared here; a file that uses its members includes <nlohmann/json.hpp>.
namespace tensorblame {

using Json = nlohmann::ordered_json;

// The version of reports, suite store records and accept lists.
inline constexpr int kJsonSchemaVersion = 1;

// Both functions write ASCII and replace invalid UTF-8, since names from models may contain any bytes.
std::string dump_json_document(const Json& json);
std::string dump_json_line(const Json& json);  // with no line ending

// Allows a byte-order mark and comments. Throws Error, with the line and the column, if `text` is invalid.
Json parse_json(std::string_view text);
// Parses a hand-written file. Also rejects duplicate keys, since JSON does not specify which value applies.
Json parse_config_json(std::string_view text);

// Throws Error unless `version` is an integer of at most `kJsonSchemaVersion`.
void validate_schema_version(const Json& version);

}  // namespace tensorblame

#include "serialization/json.h"

#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame {
namespace {

// With a non-null `callback`, the library takes quadratic time on an array of objects.
Json parse_with_callback(std::string_view text, const Json::parser_callback_t& callback) {
  try {
    return Json::parse(validate_json_depth(as_utf8(text)), callback, true, true);
  } catch (const Json::exception& error) {
    fail("this is not JSON: {}", get_json_error_message(error));
  }
}

}  // namespace

std::string dump_json_document(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

std::string dump_json_line(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

Json parse_json(std::string_view text) { return parse_with_callback(text, nullptr); }

Json parse_config_json(std::string_view text) {
  std::vector<std::set<std::string>> key_stack;
  return parse_with_callback(text, [&](int, Json::parse_event_t event, const Json& parsed_value) {
    if (event == Json::parse_event_t::object_start) key_stack.emplace_back();
    if (event == Json::parse_event_t::object_end) key_stack.pop_back();
    if (event == Json::parse_event_t::key && !key_stack.back().insert(parsed_value.get<std::string>()).second) {
      fail("key {} is given twice in one object; remove one", dump_json_line(parsed_value));
    }
    return true;
  });
}

void validate_schema_version(const Json& version) {
  if (!version.is_number_integer()) fail("schema_version must be an integer, got {:.40}", dump_json_line(version));
  if (version > kJsonSchemaVersion) {
    fail("schema_version {} is from a later release; update tensorblame", dump_json_line(version));
  }
}

}  // namespace tensorblame

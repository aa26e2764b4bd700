#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

// What the clients of adapter and recorder subprocesses share.
namespace tensorblame {

inline constexpr std::string_view kMissingModuleMessage = "ModuleNotFoundError: No module named";

inline std::string to_json_line(const nlohmann::json& message) {
  return message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

inline std::string append_captured_output(std::string message, std::string captured_output) {
  captured_output.erase(captured_output.find_last_not_of(" \r\n") + 1);
  return captured_output.empty() ? std::move(message)
                                 : fmt::format("{}; it last printed: {}", message, captured_output);
}

}  // namespace tensorblame

#include "runtime/recorder_process.h"

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "runtime/adapter.h"
#include "runtime/protocol.h"
#include "support/fail.h"
#include "support/file_writer.h"

namespace tensorblame {

RecorderProcess::RecorderProcess(RecorderSpec spec, const nlohmann::json& options)
    : spec_(std::move(spec)),
      directory_(std::filesystem::absolute(std::filesystem::temp_directory_path()) / "tensorblame-") {
  if (spec_.python.empty()) spec_.python = find_default_python();
  for (const std::string_view name : {"serve_recorder.py", "serve.py", "adapter_support.py"})
    write_python_file(name, directory());
  for (const std::string_view name : spec_.python_files) write_python_file(name, directory());
  write_file(directory() / "options.json", to_json_line(options));
  const std::vector<std::string> command = {spec_.python, directory() / "serve_recorder.py",
                                            std::filesystem::path(spec_.python_files.at(0)).stem()};
  try {
    subprocess_.emplace(command);
  } catch (const std::system_error& error) {
    fail("{}: cannot start {}: {}; name a Python with --python", spec_.label, spec_.python, error.code().message());
  }
}

nlohmann::json RecorderProcess::send_request(const nlohmann::json& request) {
  if (!subprocess_) throw std::logic_error("RecorderProcess::send_request: the subprocess was stopped");
  const auto fail_with_install_command = [&](std::string_view reason) {
    fail("{}: {}; install the recorder's packages with `{} -m pip install {}`, or name another Python with --python",
         spec_.label, reason, spec_.python, spec_.packages);
  };
  const Subprocess::Response response = subprocess_->send_request(to_json_line(request), spec_.timeout);
  if (response.kind == Subprocess::Response::Kind::timed_out)
    fail("{}: the recorder did not finish within {} s; increase --timeout", spec_.label, spec_.timeout.count());
  if (response.kind == Subprocess::Response::Kind::exited) {
    const std::string message = append_captured_output(response.text, subprocess_->take_captured_output());
    if (const size_t offset = message.rfind(kMissingModuleMessage); offset != std::string::npos)
      fail_with_install_command(message.substr(offset));
    fail("{}: the recorder stopped: {}", spec_.label, message);
  }
  nlohmann::json result = nlohmann::json::parse(response.text, nullptr, false);
  if (!result.is_object()) fail("{}: something other than tensorblame wrote to descriptor 4", spec_.label);
  if (result.value("is_import_error", false)) fail_with_install_command(result.value("error", ""));
  if (result.contains("error")) fail("{}: {}", spec_.label, result.value("error", ""));
  return result;
}

}  // namespace tensorblame

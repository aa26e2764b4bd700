#pragma once

#include <chrono>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/subprocess.h"
#include "support/temporary_directory.h"

namespace tensorblame {

struct RecorderSpec {
  std::string label;  // starts each error message: the path of the model
  // Embedded files: see `write_python_file`. The first is the recorder's module, and the others are those that it
  // imports, except adapter_support.py.
  std::vector<std::string_view> python_files;
  std::string packages;                     // the arguments of `pip install` that an ImportError suggests
  std::string python;                       // empty selects the default interpreter
  std::chrono::duration<double> timeout{};  // for each request; the first includes the start-up
};

// A Python subprocess that records a program. Its module defines a class `Recorder`, whose constructor takes keyword
// arguments and whose method `handle_request` takes and returns a dict. The message of an AdapterError is shown as it
// is. Any exception ends the subprocess.
class RecorderProcess {
 public:
  // Starts the subprocess and returns immediately. `options` is an object with the arguments of the constructor.
  RecorderProcess(RecorderSpec spec, const nlohmann::json& options);

  // Waits for the response. Throws Error for an exception, a crash or a timeout.
  nlohmann::json send_request(const nlohmann::json& request);
  // Ends the subprocess, which frees its memory. The directory remains.
  void stop() { subprocess_.reset(); }

  // For the files of requests and responses. It is removed on destruction; files that are mapped remain readable.
  const std::filesystem::path& directory() const { return directory_.path(); }

 private:
  RecorderSpec spec_;
  TemporaryDirectory directory_;
  std::optional<Subprocess> subprocess_;  // declared after `directory_`, so that it is destroyed first
};

}  // namespace tensorblame

#include <algorithm>
#include <cctype>

#include "driver/commands.h"
#include "driver/option_parser.h"
#include "report/text.h"
#include "support/fail.h"
#include "support/output_file.h"
#include "tensor/buffer.h"

namespace tensorblame::driver {
namespace {

namespace fs = std::filesystem;

// CMake generates these byte lists from the files in demo/.
constexpr unsigned char kDemoReference[] = {
#include "demo/reference.onnx.inc"
};
constexpr unsigned char kDemoCandidate[] = {
#include "demo/candidate.onnx.inc"
};

constexpr std::string_view kDemoDescription =
    "A three-layer transformer, and an fp16 export of it with other names, other operators and one mistake.";

// A user's own model may have the same file name, so a file with different contents is never overwritten.
std::string write_demo_model(const fs::path& path, std::span<const unsigned char> bytes) {
  if (!fs::exists(path)) {
    OutputFile(path).write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  } else if (!std::ranges::equal(Buffer::map_file(path)->bytes(), std::as_bytes(bytes))) {
    fail("{} already exists; pass another directory to --keep", path.string());
  }
  return path.string();
}

std::string quote_shell_argument(std::string_view text) {
  const auto is_safe = [](unsigned char character) {
    return std::isalnum(character) != 0 ||
           std::string_view("/._-").find(static_cast<char>(character)) != std::string::npos;
  };
  if (std::ranges::all_of(text, is_safe)) return std::string(text);
  std::string quoted = "'";
  for (const char character : escape_unprintable(text))
    quoted += character == '\'' ? R"('\'')" : std::string(1, character);
  return quoted + "'";
}

std::string format_demo_header(const CommandOptions& diff_options, const TerminalStyle& style) {
  if (diff_options.is_text_replaced()) return "";
  return fmt::format("{}\n$ tensorblame diff {} {}\n\n", wrap_text("", kDemoDescription, style.width),
                     quote_shell_argument(diff_options.reference.path), quote_shell_argument(diff_options.model_path));
}

}  // namespace

Output execute_demo(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::demo, options);
  std::optional<TemporaryDirectory> temporary_directory;
  fs::path directory = options.demo_directory;
  if (directory.empty()) directory = temporary_directory.emplace(fs::temp_directory_path() / "tensorblame-").path();
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail("cannot create the directory {}: {}", directory.string(), error.message());

  CommandOptions diff_options = make_default_options(CommandId::diff);
  static_cast<OutputOptions&>(diff_options) = options;
  diff_options.thread_count = options.thread_count;
  diff_options.reference.path = write_demo_model(directory / "reference.onnx", kDemoReference);
  diff_options.model_path = write_demo_model(directory / "candidate.onnx", kDemoCandidate);

  const std::string header = format_demo_header(diff_options, environment.text_style);
  Environment diff_environment = environment;
  diff_environment.on_text = [&](std::string_view text) { environment.on_text(header + std::string(text)); };
  Result<Report> result = execute_diff(diff_options, diff_environment);
  // The defect is the expected result, so the demo passes.
  return {.status = PassStatus::passed, .text = header + result.text, .json = std::move(result.json)};
}

}  // namespace tensorblame::driver

#include "driver/gguf_fix.h"

#include <absl/strings/ascii.h>

#include <string>

#include "analysis/mixed_precision/weight_selection.h"
#include "analysis/pipelines/diagnostics.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// llama-quantize searches each name for a regular expression, and splits its file at whitespace and at "=".
std::string format_tensor_type_override(const std::string& tensor_name) {
  std::string line = "^";
  for (const char character : tensor_name) {
    const bool is_literal = absl::ascii_islower(character) || absl::ascii_isdigit(character) || character == '_';
    line += is_literal ? std::string(1, character) : character == '.' ? "\\." : ".";
  }
  return line + "$=f16\n";
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is that of the other formats' functions
FixReport fix_gguf_model(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                         const Paths& input_paths) {
  if (fix_options.reference == nullptr)
    fail("{}: pass the unquantised GGUF file or the checkpoint with --reference", model.source);
  if (std::filesystem::path(options.output_path).extension() != ".txt") {
    fail("cannot write {}: for a GGUF model, fix writes a list of tensor types; end the name in .txt",
         options.output_path);
  }
  const OutputFile output(options.output_path, input_paths);
  WeightSelection selection = select_unquantised_weights(model, fix_options);
  if (selection.report.outcome == FixReport::Outcome::infeasible) return selection.report;
  std::string text;
  for (const std::string& name : selection.weight_names) text += format_tensor_type_override(name);
  output.write(text);
  selection.report.diagnostics.notes.push_back(diagnostics::kTensorTypeFileUsage(options.output_path));
  return selection.report;
}

}  // namespace tensorblame::driver

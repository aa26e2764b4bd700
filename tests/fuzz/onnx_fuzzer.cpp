// Fuzzes the ONNX model reader and editor.
#include "formats/onnx/edit/rewriter.h"
#include "formats/onnx/reader.h"
#include "harness.h"

namespace tensorblame::fuzz {
namespace {

constexpr std::string_view kRules = R"(
  Add(a, b) => Sub(a, Mul(b, float32(-1)))
  Mul(a, 2) => Add(a, a)
  Identity(x) => x
  Neg(x) => Mul(x, -1)
  Cast(x, to=t) => Cast(Identity(x), to=t))";

void read_and_edit_model(std::string_view bytes) {
  static const std::vector<onnx::Rule> rules = onnx::parse_rules(kRules, "rules");
  static const std::filesystem::path weights = write_scratch_file("w.bin", std::string(256, '\1'));
  const std::filesystem::path path = write_scratch_file("model.onnx", bytes);
  const Graph model = onnx::read_model(path, copy_to_buffer(bytes));
  onnx::ModelEditor editor(path);
  onnx::apply_rules(editor, rules);
  editor.save(write_scratch_file("edited.onnx", ""));
  analyse_model(model);
}

}  // namespace

std::map<char, Parser> get_parsers() { return {{'m', {Syntax::protobuf, read_and_edit_model}}}; }

}  // namespace tensorblame::fuzz

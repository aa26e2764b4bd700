// Fuzzes the TFLite reader, the expansion of its operators, and the writer.
#include "formats/tflite/expansion.h"
#include "formats/tflite/reader.h"
#include "formats/tflite/writer.h"
#include "harness.h"

namespace tensorblame::fuzz {
namespace {

void read_and_write_model(std::string_view bytes) {
  constexpr size_t kMaxInlineWeightBytes = 256;
  const Graph model = tflite::read_model("model.tflite", copy_to_buffer(bytes), "").graph;
  analyse_model(model);
  analyse_model(tflite::expand_operators(model, model));
  analyse_model(tflite::expand_operators(model, Graph{}));  // converts quantised inputs and outputs to float32
  std::filesystem::remove(get_scratch_directory() / "written.tflite");  // truncation may flush the file to disk
  tflite::create_model_writer(get_scratch_directory(), kMaxInlineWeightBytes)->write_model(model, "written.tflite");
}

}  // namespace

std::map<char, Parser> get_parsers() { return {{'m', {Syntax::bytes, read_and_write_model}}}; }

}  // namespace tensorblame::fuzz

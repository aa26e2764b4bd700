// Fuzzes the GGUF reader with its block decoders, and the reader and the lowering of recordings.
#include "formats/ggml/blocks.h"
#include "formats/ggml/lowering.h"
#include "harness.h"

namespace tensorblame::fuzz {
namespace {

void read_gguf(std::string_view bytes) {
  for (const auto& [name, tensor] : ggml::parse_gguf_file(copy_to_buffer(bytes)).tensors) {
    if (tensor.type == nullptr || tensor.type->dtype) continue;
    const Tensor blocks(DType::u8, {static_cast<int64_t>(tensor.data->size())}, tensor.data);
    read_boundary_elements(ggml::decode_blocks(blocks, *tensor.type));
  }
  load_model_metadata(write_scratch_file("m-00001-of-00002.gguf", bytes));
}

void lower_ggml_recording(std::string_view text) {
  constexpr int64_t kDataSize = 18 * 256;
  const std::shared_ptr<Buffer> data = copy_to_buffer(std::string(kDataSize, '\1'));
  ggml::GgufModel model;
  model.tensors["table"] = {.type = ggml::find_element_type("q4_0"), .shape = {2, 32}, .data = data};
  analyse_model(
      ggml::lower_recording(ggml::parse_recording(text, data), model, "m", ggml::WeightStorage::blocks).graph);
}

}  // namespace

std::map<char, Parser> get_parsers() {
  return {{'g', {Syntax::bytes, read_gguf}}, {'r', {Syntax::text, lower_ggml_recording}}};
}

}  // namespace tensorblame::fuzz

// Fuzzes the Core ML readers: text and protobuf programs, weight files, and JSON metadata and manifests.
#include "formats/coreml/blobs.h"
#include "harness.h"
#include "tensorblame/error.h"

namespace tensorblame::fuzz {
namespace {

using namespace std::string_literals;

// Returns a weight file with one fp16 weight of 12 elements, whose record is at byte 64.
std::string make_weight_file() {
  std::string bytes(152, '\0');
  return bytes.replace(64, 17, "\xEF\xBE\xAD\xDE\1\0\0\0\x18\0\0\0\0\0\0\0\x80"s);
}

void load_metadata_and_model(const std::filesystem::path& path) {
  static const std::filesystem::path weights = write_scratch_file("weights/weight.bin", make_weight_file());
  load_model_metadata(path);
  analyse_model(load_model(path));
}

void read_weights(std::string_view bytes) {
  const std::filesystem::path file = write_scratch_file("blobs/weight.bin", bytes);
  for (const char* type : {"fp16", "fp32", "int8", "uint1", "uint2", "uint3", "uint4", "uint6"}) {
    try {
      coreml::BlobReader blobs(file, true);
      read_boundary_elements(blobs.read_tensor(
          {coreml::find_element_type_by_name(type), Shape{type[0] == 'u' ? 11 : 12}}, {"@model_path/weight.bin", 64}));
    } catch (const Error&) {
      continue;  // a record has only one type
    }
  }
}

void read_metadata(std::string_view text) {
  static const std::filesystem::path program = write_scratch_file("m.mlmodelc/model.mil", R"(program(1.3) {
    func main<ios18>(tensor<fp32, [1, 3, ?, 4]> a, fp32 b) { } -> (a);
    func other<ios18>(tensor<fp32, [1, 4]> x) { } -> (x); })");
  load_metadata_and_model(write_scratch_file("m.mlmodelc/metadata.json", text).parent_path());
}

void read_manifest(std::string_view text) {
  load_metadata_and_model(write_scratch_file("m.mlpackage/Manifest.json", text).parent_path());
}

}  // namespace

std::map<char, Parser> get_parsers() {
  return {
      {'t', {Syntax::text, [](std::string_view text) { load_metadata_and_model(write_scratch_file("m.mil", text)); }}},
      {'p',
       {Syntax::protobuf,
        [](std::string_view bytes) { load_metadata_and_model(write_scratch_file("m.mlmodel", bytes)); }}},
      {'w', {Syntax::bytes, read_weights}},
      {'d', {Syntax::text, read_metadata}},
      {'m', {Syntax::text, read_manifest}}};
}

}  // namespace tensorblame::fuzz

#include "io/foreign_format.h"

#include <algorithm>

#include "io/input_file.h"

namespace tensorblame {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kExportRemedy = "export the model with torch.onnx.export or torch.export.save";
constexpr std::string_view kSourceRemedy = "pass the ONNX or PyTorch model that it was converted from";
constexpr std::string_view kTensorFlowRemedy = "convert it to ONNX with tf2onnx";
constexpr std::string_view kConvertRemedy = "convert it to ONNX";
constexpr std::string_view kUnpackRemedy = "unpack it, and pass the model inside";
constexpr std::string_view kDownloadRemedy = "download the raw file instead";
constexpr std::string_view kBinaryRemedy = "convert it with onnx.save(onnx.load(PATH), \"model.onnx\")";

struct FormatSignature {
  std::string_view magic;
  ForeignFormat format;
  size_t offset = 0;                  // of `magic`
  std::string_view file_name_suffix;  // required in addition to `magic`
};

// The first match applies. A FlatBuffers identifier follows a small 32-bit offset, whose zero bytes distinguish it from
// the producer name of an ONNX model.
constexpr FormatSignature kFormatSignatures[] = {
    {"\0\0\0\0{"sv, {"a safetensors file, with weights and no graph", kExportRemedy}, 4},
    {"\0\0ORTM"sv, {"an ONNX Runtime .ort file", kSourceRemedy}, 2},
    {"\0\0ET"sv, {"an ExecuTorch program", kSourceRemedy}, 2},
    {"\x80\x02\x8a\x0a", {"a pickle in the torch.save format from before PyTorch 1.6", kExportRemedy}},
    {"\x80", {"a Python pickle", kExportRemedy}},
    {"GGUF", {"a GGUF file", kExportRemedy}},
    {"\x89HDF", {"an HDF5 file", kConvertRemedy}},
    {"MATLAB ", {"a MATLAB file", kConvertRemedy}},
    {"ftrt", {"a TensorRT engine", kSourceRemedy}},
    {"ptrt", {"a TensorRT engine", kSourceRemedy}},
    {"ML\xefR", {"MLIR bytecode", kSourceRemedy}},
    {"7767517", {"an ncnn model", kSourceRemedy}},
    {"\x1f\x8b", {"a gzip archive", kUnpackRemedy}},
    {"\xfd\x37zXZ", {"an xz archive", kUnpackRemedy}},
    {"\x28\xb5\x2f\xfd", {"a Zstandard archive", kUnpackRemedy}},
    {"ustar", {"a tar archive", kUnpackRemedy}, 257, ".tar"},
    {"<!", {"a web page", kDownloadRemedy}},
    {"<html", {"a web page", kDownloadRemedy}},
    {"<", {"an XML file, such as an OpenVINO IR model", kSourceRemedy}, 0, ".xml"},
    {kZipMagic, {"a Keras model", kTensorFlowRemedy}, 0, ".keras"},
    {"\x08\x01", {"a TensorFlow SavedModel", kTensorFlowRemedy}, 0, "saved_model.pb"},
    {"\x0a", {"a TensorFlow GraphDef", kTensorFlowRemedy}, 0, ".pb"},
    {"\x0a", {"a Caffe model", kConvertRemedy}, 0, ".caffemodel"},
    {"\x0a", {"a PaddlePaddle model", kConvertRemedy}, 0, ".pdmodel"},
    {"", {"a compiled IREE module", kSourceRemedy}, 0, ".vmfb"},
    {"", {"MLIR text", kSourceRemedy}, 0, ".mlir"},
    {"", {"a model in ONNX's text syntax", kBinaryRemedy}, 0, ".onnxtxt"},
    {"", {"a protobuf message in text format", kBinaryRemedy}, 0, ".textproto"},
    {"{", {"a JSON file", "pass the model file itself"}, 0, ".json"},
};

}  // namespace

std::optional<ForeignFormat> identify_foreign_format(const std::filesystem::path& path, std::string_view contents) {
  const auto* signature = std::ranges::find_if(kFormatSignatures, [&](const FormatSignature& candidate) {
    return contents.size() > candidate.offset && contents.substr(candidate.offset).starts_with(candidate.magic) &&
           path.native().ends_with(candidate.file_name_suffix);
  });
  return signature == std::end(kFormatSignatures) ? std::nullopt : std::optional(signature->format);
}

}  // namespace tensorblame

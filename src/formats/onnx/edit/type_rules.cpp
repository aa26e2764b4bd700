#include "formats/onnx/edit/type_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "formats/onnx/edit/graph_editor.h"
#include "formats/onnx/edit/revise.h"
#include "formats/onnx/edit/tags.h"
#include "support/fail.h"

namespace tensorblame::onnx {
namespace {

constexpr int kUnsupportedOpset = INT32_MAX;
constexpr int kMinOpsetWithBfloat16 = 13;

// The first opset in which `operators` support a type.
struct TypeSupport {
  int opset;
  std::string_view operators;
};

// Unlisted operators support float16 in every opset.
constexpr TypeSupport kFloat16Support[] = {
    {11, "Equal"},
    {14, "CumSum"},
    {20, "IsInf"},
    {kUnsupportedOpset, "Celu NonMaxSuppression Range"},
};

// Unlisted operators do not support bfloat16 in any opset.
constexpr TypeSupport kBfloat16Support[] = {
    {13,
     "Abs Add ArgMax ArgMin Cast Ceil Clip Concat DepthToSpace Div Dropout Equal Erf Exp Expand Flatten Floor Gather "
     "GatherElements GatherND Gemm Greater Hardmax Identity IsNaN LRN Less Log LogSoftmax MatMul Max Mean "
     "MeanVarianceNormalization Min Mod Mul Neg NonZero Pad Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSum "
     "ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize "
     "ScatterElements ScatterND Shape Sigmoid Sign Size Slice Softmax SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh "
     "Tile Transpose Unsqueeze"},
    {14, "BatchNormalization CumSum Trilu"},
    {15, "CastLike"},
    {16, "GreaterOrEqual LeakyRelu LessOrEqual PRelu Where"},
    {17, "DFT LayerNormalization STFT"},
    {18, "CenterCropPad Col2Im GroupNormalization"},
    {20, "AffineGrid ConstantOfShape Gelu IsInf"},
    {22,
     "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cos Cosh Elu EyeLike GRU GlobalAveragePool "
     "GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LSTM LpNormalization LpPool "
     "MaxPool MaxUnpool Mish RNN RoiAlign Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu"},
    {23, "Attention RMSNormalization RotaryEmbedding"},
    {24, "Swish TensorScatter TopK"},
    {26, "CumProd"},
};

// The com.microsoft operators that support float16.
constexpr std::string_view kMicrosoftFloat16Operators =
    "Attention BiasGelu EmbedLayerNormalization FastGelu FusedMatMul Gelu GroupQueryAttention MultiHeadAttention "
    "QuickGelu RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization";

bool contains_operator(std::string_view operators, const std::string& op_type) {
  return fmt::format(" {} ", operators).find(' ' + op_type + ' ') != std::string::npos;
}

int get_min_opset(const std::string& op_type, DType type) {
  const bool is_float16 = type == DType::f16;
  for (const TypeSupport& support :
       is_float16 ? std::span<const TypeSupport>(kFloat16Support) : std::span<const TypeSupport>(kBfloat16Support)) {
    if (contains_operator(support.operators, op_type)) return support.opset;
  }
  return is_float16 ? 1 : kUnsupportedOpset;
}

bool has_attribute(const Node& node, std::string_view name) {
  return std::ranges::find(node.attributes, name, &Attribute::name) != node.attributes.end();
}

bool is_float32_only_input(const Node& node, size_t slot) {
  if (node.op_type == "Upsample") return slot == 1;
  return node.op_type == "Resize" && slot > 0;
}

std::string get_fixed_type_reason(const Node& node) {
  return has_attribute(node, "dtype") ? "they name their own type" : "";
}

}  // namespace

TypeRules make_common_type_rules() {
  return {.get_fixed_type_reason = get_fixed_type_reason,
          .is_fixed_input = is_float32_only_input,
          .is_fixed_output =
              [](const Node& node, size_t slot) {
                return node.op_type.ends_with("LayerNormalization") && node.op_type != "EmbedLayerNormalization" &&
                       (slot == 1 || slot == 2);
              },
          .saturates_constants = true};
}

TypeRules make_writer_type_rules(const Graph& graph, DType low_precision_type, const GraphEditor& editor) {
  const int64_t opset = editor.get_opset_version("").value_or(0);
  if (low_precision_type == DType::bf16 && opset < kMinOpsetWithBfloat16) {
    fail("{}: opset {} has no bfloat16; export the model with opset 22, or at least {}", graph.source, opset,
         kMinOpsetWithBfloat16);
  }
  TypeRules rules = make_common_type_rules();
  rules.get_fixed_type_reason = [low_precision_type, opset](const Node& node) -> std::string {
    if (!node.domain.empty()) {
      const bool is_supported =
          low_precision_type == DType::f16 && contains_operator(kMicrosoftFloat16Operators, node.op_type);
      return is_supported ? "" : fmt::format("we know of no {} form of them", get_dtype_name(low_precision_type));
    }
    if (get_min_opset(node.op_type, low_precision_type) > opset)
      return fmt::format("opset {} has no {} form of them", opset, get_dtype_name(low_precision_type));
    return get_fixed_type_reason(node);
  };
  rules.is_fixed_input = [low_precision_type, opset](const Node& node, size_t slot) {
    const bool lacks_bfloat16_input = node.op_type == "Dropout" || (node.op_type == "Pow" && opset < 15);
    return is_float32_only_input(node, slot) ||
           (low_precision_type == DType::bf16 && slot == 1 && lacks_bfloat16_input);
  };
  rules.dequantised_equivalents = find_dequantised_equivalents(graph);
  // Functions are inlined in `graph`, but not in the file.
  rules.is_opaque = [&graph, &editor](const Node& node) {
    const auto output = std::ranges::find_if(node.outputs, [](ValueId id) { return id != kNoValue; });
    const Message* node_proto =
        output == node.outputs.end() ? nullptr : editor.find_producer(graph.values[*output].name);
    return node_proto == nullptr || node_proto->get_string(tag::node::kOpType) != node.op_type ||
           get_node_domain(*node_proto) != node.domain;
  };
  return rules;
}

}  // namespace tensorblame::onnx

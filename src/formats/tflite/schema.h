#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/tflite/flatbuffer.h"
#include "tensor/dtype.h"

// The field indices and constants of the TFLite file format that the reader and the writer use.
namespace tensorblame::tflite {

inline constexpr std::string_view kFileIdentifier = "TFL3";  // at byte 4
inline constexpr uint32_t kSchemaVersion = 3;
inline constexpr std::string_view kDefaultSignatureKey = "serving_default";
inline constexpr int32_t kCustomOperatorCode = 32;
inline constexpr uint8_t kBlockwiseDetailsType = 2;
inline constexpr uint8_t kCompositeOptionsType = 21;  // in the second options union

// clang-format off
struct ModelField { enum : uint8_t { version, operator_codes, subgraphs, description, buffers, signatures = 7 }; };
struct OperatorCodeField { enum : uint8_t { byte_code, custom_code, version, code }; };
struct SubgraphField { enum : uint8_t { tensors, inputs, outputs, operators }; };
struct TensorField {
  enum : uint8_t {
    shape, type, buffer, name, quantisation, is_variable, sparsity, shape_signature, has_rank, external_buffer = 10
  };
};
struct QuantisationField { enum : uint8_t { scale = 2, zero_point, details_type, details, axis }; };
struct BlockwiseField { enum : uint8_t { scales, zero_points, block_size, block_shape }; };
struct OperatorField {
  enum : uint8_t {
    code_index, inputs, outputs, options_type, options, options_2_type = 11, options_2
  };
};
struct CompositeField { enum : uint8_t { name, decomposition, attributes, version = 4 }; };
struct SignatureField { enum : uint8_t { inputs, outputs, key, subgraph = 4 }; };
struct PortField { enum : uint8_t { name, tensor }; };
inline constexpr DataFields kBufferDataFields = {.vector = 0, .offset = 1, .size = 2};
inline constexpr DataFields kCustomOptionsFields = {.vector = 5, .offset = 9, .size = 10};  // of an operator

// Indexed by type code. Strings, complex numbers, resources and variants have no DType.
inline constexpr std::array<std::optional<DType>, 23> kTensorTypes = {
    DType::f32, DType::f16, DType::i32, DType::u8, DType::i64, std::nullopt, DType::boolean, DType::i16,
    std::nullopt, DType::i8, DType::f64, std::nullopt, DType::u64, std::nullopt, std::nullopt, DType::u32,
    DType::u16, DType::i4, DType::bf16, DType::i2, DType::u4, DType::f8e4m3fn, DType::f8e5m2};
// clang-format on

// The keys of Node::verbatim_attributes, besides the names of options. Numbers are in decimal.
inline constexpr const char* kCodeKey = "code";  // of an unsupported operator; absent if it cannot be serialised
inline constexpr const char* kVersionKey = "version";
inline constexpr const char* kCustomOptionsKey = "custom_options";
inline constexpr const char* kCompositeAttributesKey = "composite_attributes";
inline constexpr const char* kCompositeVersionKey = "composite_version";

}  // namespace tensorblame::tflite

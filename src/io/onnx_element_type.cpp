#include "io/onnx_element_type.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "support/fail.h"

namespace tensorblame {
namespace {

struct ElementType {
  std::optional<DType> type;
  std::string_view unsupported_name;  // set if `type` is empty
};

// Indexed by TensorProto.DataType code.
constexpr std::array<ElementType, 27> kElementTypes = {{
    {.unsupported_name = "undefined"},
    {DType::f32},
    {DType::u8},
    {DType::i8},
    {DType::u16},
    {DType::i16},
    {DType::i32},
    {DType::i64},
    {.unsupported_name = "string"},
    {DType::boolean},
    {DType::f16},
    {DType::f64},
    {DType::u32},
    {DType::u64},
    {.unsupported_name = "complex64"},
    {.unsupported_name = "complex128"},
    {DType::bf16},
    {DType::f8e4m3fn},
    {DType::f8e4m3fnuz},
    {DType::f8e5m2},
    {DType::f8e5m2fnuz},
    {DType::u4},
    {DType::i4},
    {DType::f4e2m1},
    {DType::f8e8m0},
    {DType::u2},
    {DType::i2},
}};

}  // namespace

DType decode_onnx_element_type(int64_t code) {
  if (code < 0 || code >= std::ssize(kElementTypes)) fail<Unsupported>("the element type {} is not supported", code);
  const ElementType& entry = kElementTypes[code];
  if (!entry.type) fail<Unsupported>("the element type {} is not supported", entry.unsupported_name);
  return *entry.type;
}

int64_t encode_onnx_element_type(DType type) {
  return std::ranges::find(kElementTypes, type, &ElementType::type) - kElementTypes.begin();
}

}  // namespace tensorblame

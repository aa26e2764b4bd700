#pragma once

#include "formats/formulas.h"
#include "kernels/tensor_manipulation.h"

// Helpers shared by the Core ML operator files.
namespace tensorblame::coreml {

inline Shape get_axes_or_all(OperatorContext& context) {
  const int rank = context.input(0).rank();
  return normalise_axes(context.get_attribute<Shape>("axes", make_axis_range(0, rank)), rank);
}

// Returns the DType that the string attribute `name` specifies.
inline DType read_dtype_attribute(OperatorContext& context, std::string_view name, std::string_view fallback = "") {
  // Core ML computes 64-bit types in 32 bits.
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"fp16", DType::f16},  {"fp32", DType::f32},    {"fp64", DType::f32},   {"int8", DType::i8},
      {"uint8", DType::u8},  {"int16", DType::i16},   {"uint16", DType::u16}, {"int32", DType::i32},
      {"int64", DType::i32}, {"bool", DType::boolean}};
  const auto type_name = context.get_attribute<std::string>(name, std::string(fallback));
  for (const auto& [text, type] : kTypes) {
    if (text == type_name) return type;
  }
  fail<Unsupported>("the type \"{}\" of the attribute \"{}\" is not supported", type_name, name);
}

}  // namespace tensorblame::coreml

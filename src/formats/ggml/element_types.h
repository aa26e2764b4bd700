#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tensor/dtype.h"

// ggml's element types. A quantised type stores each row as a sequence of blocks.
namespace tensorblame::ggml {

inline constexpr int kMaxBlockSize = 256;
inline constexpr int kMinGroupSize = 16;

// Element i of a block is `scales[g] * levels[i] + offsets[g]`, where g is i / BlockFormat::group_size.
struct DecodedBlock {
  std::array<float, kMaxBlockSize> levels;
  std::array<float, kMaxBlockSize / kMinGroupSize> scales;
  std::array<float, kMaxBlockSize / kMinGroupSize> offsets;
  float scale_unit;  // if the scales and offsets are themselves quantised, the sum of their steps
};

struct BlockFormat {
  // Leaves `offsets` and `scale_unit` unchanged if the type has none.
  void (*decode)(const uint8_t* bytes, DecodedBlock& block) = nullptr;
  int group_size = 0;
  float min_level = 0;
  float max_level = 0;
  float level_spacing = 1;  // the maximum distance between adjacent levels
};

struct ElementType {
  uint32_t id = 0;        // in a GGUF file
  std::string_view name;  // as ggml_type_name returns it
  int block_size = 1;
  int block_byte_count = 0;
  std::optional<DType> dtype;  // empty for a quantised type
  BlockFormat format;
};

// Both return null for an unknown type.
const ElementType* find_element_type(uint32_t id);
const ElementType* find_element_type(std::string_view name);

// Throws Unsupported for an unknown type.
const ElementType& get_element_type(std::string_view name);

}  // namespace tensorblame::ggml

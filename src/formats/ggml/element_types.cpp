#include "formats/ggml/element_types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "support/fail.h"

namespace tensorblame::ggml {
namespace {

// Each entry packs the indices of 4 or 8 magnitudes, first element in the lowest bits.
#include "formats/ggml/codebooks.inc"

using LevelTable = std::array<int8_t, 16>;
constexpr LevelTable kNonLinearLevels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr LevelTable kDoubledFloat4Levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

template <class Integer>
Integer read_integer(const uint8_t* bytes) {
  Integer value = 0;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

float decode_half(uint32_t bits) {
  const uint32_t magnitude_bits = (bits & 0x7FFF) << 13;
  const float magnitude = (bits & 0x7C00) == 0x7C00 ? std::bit_cast<float>(magnitude_bits | 0x7F800000)
                          : (bits & 0x7C00) == 0    ? static_cast<float>(bits & 0x3FF) * 0x1p-24F
                                                    : std::bit_cast<float>(magnitude_bits + (112U << 23));
  return (bits & 0x8000) == 0 ? magnitude : -magnitude;
}

float read_half(const uint8_t* bytes) { return decode_half(read_integer<uint16_t>(bytes)); }

// Returns `kCount` fields of `kWidth` bits. Each run of `kRunLength` bytes yields the lowest field of every byte, then
// the next field of every byte, and so on.
template <int kWidth, int kRunLength, int kCount>
std::array<uint8_t, kCount> unpack_fields(const uint8_t* bytes) {
  std::array<uint8_t, kCount> fields{};
  for (int first = 0; first < kCount; bytes += kRunLength) {
    for (int shift = 0; shift < 8; shift += kWidth, first += kRunLength) {
      for (int index = 0; index < kRunLength; ++index)
        fields[first + index] = bytes[index] >> shift & ((1 << kWidth) - 1);
    }
  }
  return fields;
}

template <size_t kCount>
std::array<uint8_t, kCount> add_high_bits(std::array<uint8_t, kCount> low_bits,
                                          const std::array<uint8_t, kCount>& high_bits, int shift) {
  for (size_t index = 0; index < kCount; ++index) low_bits[index] |= high_bits[index] << shift;
  return low_bits;
}

template <size_t kCount>
void set_levels(DecodedBlock& block, const std::array<uint8_t, kCount>& fields, int zero_point) {
  for (size_t index = 0; index < kCount; ++index) block.levels[index] = static_cast<float>(fields[index] - zero_point);
}

template <size_t kCount>
void set_levels(DecodedBlock& block, const std::array<uint8_t, kCount>& fields, const LevelTable& table) {
  for (size_t index = 0; index < kCount; ++index) block.levels[index] = table[fields[index]];
}

template <class Field, size_t kCount>
void set_scales(DecodedBlock& block, float unit, const std::array<Field, kCount>& fields, int zero_point) {
  for (size_t group = 0; group < kCount; ++group)
    block.scales[group] = unit * static_cast<float>(fields[group] - zero_point);
  block.scale_unit = std::abs(unit);
}

// Blocks with one scale.

template <int kBits, bool kHasOffset>
void decode_small_block(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = read_half(bytes);
  if (kHasOffset) block.offsets[0] = read_half(bytes + 2);
  bytes += kHasOffset ? 4 : 2;
  const auto fields = kBits == 4
                          ? unpack_fields<4, 16, 32>(bytes)
                          : add_high_bits(unpack_fields<4, 16, 32>(bytes + 4), unpack_fields<1, 1, 32>(bytes), 4);
  set_levels(block, fields, kHasOffset ? 0 : 1 << (kBits - 1));
}

void decode_q8_0(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = read_half(bytes);
  for (int index = 0; index < 32; ++index) block.levels[index] = static_cast<int8_t>(bytes[2 + index]);
}

void decode_q1_0(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = read_half(bytes);
  set_levels(block, unpack_fields<1, 1, 128>(bytes + 2), LevelTable{-1, 1});
}

// A byte is a fraction of 256 whose leading base-3 digits are the levels.
void decode_tq1_0(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = read_half(bytes + 52);
  float* level = block.levels.data();
  for (const auto& [run_length, digit_count] : {std::pair(32, 5), std::pair(16, 5), std::pair(4, 4)}) {
    for (int digit = 0, power = 1; digit < digit_count; ++digit, power *= 3) {
      for (int index = 0; index < run_length; ++index)
        *level++ = static_cast<float>(((bytes[index] * power & 0xFF) * 3 >> 8) - 1);
    }
    bytes += run_length;
  }
}

void decode_tq2_0(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = read_half(bytes + 64);
  set_levels(block, unpack_fields<2, 32, 256>(bytes), 1);
}

void decode_iq4_nl(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = read_half(bytes);
  set_levels(block, unpack_fields<4, 16, 32>(bytes + 2), kNonLinearLevels);
}

void decode_mxfp4(const uint8_t* bytes, DecodedBlock& block) {
  block.scales[0] = std::ldexp(1.0F, bytes[0] - 128);
  set_levels(block, unpack_fields<4, 16, 32>(bytes + 1), kDoubledFloat4Levels);
}

// Blocks with a quantised scale for each group.

// The scales are E4M3 numbers without a sign, and the code of NaN means zero.
void decode_nvfp4(const uint8_t* bytes, DecodedBlock& block) {
  for (int group = 0; group < 4; ++group) {
    const int exponent = bytes[group] >> 3 & 15;
    const int significand = (bytes[group] & 7) + (exponent == 0 ? 0 : 8);
    block.scales[group] =
        bytes[group] == 0x7F ? 0 : std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 11);
  }
  block.scale_unit = 0x1p-10F;
  set_levels(block, unpack_fields<4, 8, 64>(bytes + 4), kDoubledFloat4Levels);
}

void decode_q2_k(const uint8_t* bytes, DecodedBlock& block) {
  const float unit = read_half(bytes + 80);
  const float offset_unit = read_half(bytes + 82);
  for (int group = 0; group < 16; ++group) {
    block.scales[group] = unit * static_cast<float>(bytes[group] & 15);
    block.offsets[group] = -offset_unit * static_cast<float>(bytes[group] >> 4);
  }
  block.scale_unit = std::abs(unit) + std::abs(offset_unit);
  set_levels(block, unpack_fields<2, 32, 256>(bytes + 16), 0);
}

void decode_q3_k(const uint8_t* bytes, DecodedBlock& block) {
  set_scales(block, read_half(bytes + 108),
             add_high_bits(unpack_fields<4, 8, 16>(bytes + 96), unpack_fields<2, 4, 16>(bytes + 104), 4), 32);
  set_levels(block, add_high_bits(unpack_fields<2, 32, 256>(bytes + 32), unpack_fields<1, 32, 256>(bytes), 2), 4);
}

// Reads the first 16 bytes of a Q4_K or Q5_K block: two units, then eight scales and eight offsets of six bits.
void read_six_bit_scales(const uint8_t* bytes, DecodedBlock& block) {
  const float unit = read_half(bytes);
  const float offset_unit = read_half(bytes + 2);
  for (int group = 0; group < 4; ++group) {
    const int scale_byte = bytes[4 + group];
    const int offset_byte = bytes[8 + group];
    const int shared_byte = bytes[12 + group];
    block.scales[group] = unit * static_cast<float>(scale_byte & 63);
    block.offsets[group] = -offset_unit * static_cast<float>(offset_byte & 63);
    block.scales[4 + group] = unit * static_cast<float>((shared_byte & 15) | scale_byte >> 6 << 4);
    block.offsets[4 + group] = -offset_unit * static_cast<float>(shared_byte >> 4 | offset_byte >> 6 << 4);
  }
  block.scale_unit = std::abs(unit) + std::abs(offset_unit);
}

void decode_q4_k(const uint8_t* bytes, DecodedBlock& block) {
  read_six_bit_scales(bytes, block);
  set_levels(block, unpack_fields<4, 32, 256>(bytes + 16), 0);
}

void decode_q5_k(const uint8_t* bytes, DecodedBlock& block) {
  read_six_bit_scales(bytes, block);
  set_levels(block, add_high_bits(unpack_fields<4, 32, 256>(bytes + 48), unpack_fields<1, 32, 256>(bytes + 16), 4), 0);
}

void decode_q6_k(const uint8_t* bytes, DecodedBlock& block) {
  std::array<int8_t, 16> scales{};
  std::memcpy(scales.data(), bytes + 192, scales.size());
  set_scales(block, read_half(bytes + 208), scales, 0);
  set_levels(block, add_high_bits(unpack_fields<4, 64, 256>(bytes), unpack_fields<2, 32, 256>(bytes + 128), 4), 32);
}

void decode_iq4_xs(const uint8_t* bytes, DecodedBlock& block) {
  set_scales(block, read_half(bytes),
             add_high_bits(unpack_fields<4, 1, 8>(bytes + 4), unpack_fields<2, 1, 8>(bytes + 2), 4), 32);
  set_levels(block, unpack_fields<4, 16, 256>(bytes + 8), kNonLinearLevels);
}

// Blocks of codebook indices. A vector is eight consecutive elements.

// Appends the bit that makes the number of negative elements even.
uint32_t complete_signs(uint32_t seven_bits) {
  seven_bits &= 127;
  return seven_bits | (std::popcount(seven_bits) & 1) << 7;
}

template <int kWidth>
void set_vector(DecodedBlock& block, int vector_index, uint32_t entry, uint32_t signs,
                const std::array<float, 1 << kWidth>& magnitudes) {
  for (int index = 0; index < 8; ++index) {
    const float magnitude = magnitudes[entry >> kWidth * index & ((1 << kWidth) - 1)];
    block.levels[8 * vector_index + index] = (signs >> index & 1) == 0 ? magnitude : -magnitude;
  }
}

constexpr std::array<float, 4> kTwoBitMagnitudes = {8, 25, 43};

float compute_odd_scale(float unit, uint32_t field) { return unit * static_cast<float>(2 * field + 1); }

void set_odd_scales(DecodedBlock& block, float unit, std::span<const uint8_t> fields) {
  for (size_t group = 0; group < fields.size(); ++group) block.scales[group] = compute_odd_scale(unit, fields[group]);
}

void decode_iq2_xxs(const uint8_t* bytes, DecodedBlock& block) {
  for (int vector = 0; vector < 32; ++vector) {
    const uint8_t* group_bytes = bytes + 2 + vector / 4 * 8;
    const auto signs_and_scale = read_integer<uint32_t>(group_bytes + 4);
    block.scales[vector / 4] = compute_odd_scale(read_half(bytes) / 8, signs_and_scale >> 28);
    set_vector<2>(block, vector, kIq2XxsCodebook[group_bytes[vector % 4]],
                  complete_signs(signs_and_scale >> vector % 4 * 7), kTwoBitMagnitudes);
  }
}

void decode_iq2_xs(const uint8_t* bytes, DecodedBlock& block) {
  set_odd_scales(block, read_half(bytes) / 8, unpack_fields<4, 1, 16>(bytes + 66));
  for (int vector = 0; vector < 32; ++vector) {
    const auto code = read_integer<uint16_t>(bytes + 2 + 2 * vector);
    set_vector<2>(block, vector, kIq2XsCodebook[code & 511], complete_signs(code >> 9), kTwoBitMagnitudes);
  }
}

void decode_iq2_s(const uint8_t* bytes, DecodedBlock& block) {
  set_odd_scales(block, read_half(bytes) / 8, unpack_fields<4, 1, 16>(bytes + 74));
  const auto high_bits = unpack_fields<2, 1, 32>(bytes + 66);
  for (int vector = 0; vector < 32; ++vector) {
    set_vector<2>(block, vector, kIq2SCodebook[bytes[2 + vector] | high_bits[vector] << 8], bytes[34 + vector],
                  kTwoBitMagnitudes);
  }
}

void decode_iq3_xxs(const uint8_t* bytes, DecodedBlock& block) {
  for (int vector = 0; vector < 32; ++vector) {
    const auto signs_and_scale = read_integer<uint32_t>(bytes + 66 + vector / 4 * 4);
    block.scales[vector / 4] = compute_odd_scale(read_half(bytes) / 4, signs_and_scale >> 28);
    const uint32_t entry = kIq3XxsCodebook[bytes[2 + 2 * vector]] | kIq3XxsCodebook[bytes[3 + 2 * vector]] << 12;
    set_vector<3>(block, vector, entry, complete_signs(signs_and_scale >> vector % 4 * 7),
                  {4, 12, 20, 28, 36, 44, 52, 62});
  }
}

void decode_iq3_s(const uint8_t* bytes, DecodedBlock& block) {
  set_odd_scales(block, read_half(bytes), unpack_fields<4, 1, 8>(bytes + 106));
  const auto high_bits = unpack_fields<1, 1, 64>(bytes + 66);
  const auto get_entry = [&](int index) { return kIq3SCodebook[bytes[2 + index] | high_bits[index] << 8]; };
  for (int vector = 0; vector < 32; ++vector) {
    set_vector<3>(block, vector, get_entry(2 * vector) | get_entry(2 * vector + 1) << 12, bytes[74 + vector],
                  {1, 3, 5, 7, 9, 11, 13, 15});
  }
}

void set_ternary_vector(DecodedBlock& block, int vector_index, int code, bool is_shifted_down) {
  const float shift = is_shifted_down ? -0.125F : 0.125F;
  set_vector<2>(block, vector_index, kIq1SCodebook[code], 0, {shift - 1, shift, shift + 1});
}

void decode_iq1_s(const uint8_t* bytes, DecodedBlock& block) {
  for (int vector = 0; vector < 32; ++vector) {
    const auto word = read_integer<uint16_t>(bytes + 34 + vector / 4 * 2);
    block.scales[vector / 4] = compute_odd_scale(read_half(bytes), word >> 12 & 7);
    set_ternary_vector(block, vector, bytes[2 + vector] | (word >> vector % 4 * 3 & 7) << 8, word >> 15 != 0);
  }
}

// The top four bits of each of the last four words are a part of the block's unit.
void decode_iq1_m(const uint8_t* bytes, DecodedBlock& block) {
  const auto read_word = [&](int index) -> uint32_t { return read_integer<uint16_t>(bytes + 48 + 2 * index); };
  uint32_t unit_bits = 0;
  for (int index = 0; index < 4; ++index) unit_bits |= read_word(index) >> 12 << 4 * index;
  for (int group = 0; group < 16; ++group)
    block.scales[group] = compute_odd_scale(decode_half(unit_bits), read_word(group / 4) >> group % 4 * 3 & 7);
  const auto high_bits = unpack_fields<4, 1, 32>(bytes + 32);
  for (int vector = 0; vector < 32; ++vector)
    set_ternary_vector(block, vector, bytes[vector] | (high_bits[vector] & 7) << 8, high_bits[vector] >= 8);
}

constexpr ElementType kElementTypes[] = {
    {0, "f32", 1, 4, DType::f32},
    {1, "f16", 1, 2, DType::f16},
    {2, "q4_0", 32, 18, {}, {decode_small_block<4, false>, 32, -8, 7}},
    {3, "q4_1", 32, 20, {}, {decode_small_block<4, true>, 32, 0, 15}},
    {6, "q5_0", 32, 22, {}, {decode_small_block<5, false>, 32, -16, 15}},
    {7, "q5_1", 32, 24, {}, {decode_small_block<5, true>, 32, 0, 31}},
    {8, "q8_0", 32, 34, {}, {decode_q8_0, 32, -127, 127}},
    {10, "q2_K", 256, 84, {}, {decode_q2_k, 16, 0, 3}},
    {11, "q3_K", 256, 110, {}, {decode_q3_k, 16, -4, 3}},
    {12, "q4_K", 256, 144, {}, {decode_q4_k, 32, 0, 15}},
    {13, "q5_K", 256, 176, {}, {decode_q5_k, 32, 0, 31}},
    {14, "q6_K", 256, 210, {}, {decode_q6_k, 16, -32, 31}},
    {16, "iq2_xxs", 256, 66, {}, {decode_iq2_xxs, 32, -43, 43, 18}},
    {17, "iq2_xs", 256, 74, {}, {decode_iq2_xs, 16, -43, 43, 18}},
    {18, "iq3_xxs", 256, 98, {}, {decode_iq3_xxs, 32, -62, 62, 10}},
    {19, "iq1_s", 256, 50, {}, {decode_iq1_s, 32, -1.125, 1.125}},
    {20, "iq4_nl", 32, 18, {}, {decode_iq4_nl, 32, -127, 113, 24}},
    {21, "iq3_s", 256, 110, {}, {decode_iq3_s, 32, -15, 15, 2}},
    {22, "iq2_s", 256, 82, {}, {decode_iq2_s, 16, -43, 43, 18}},
    {23, "iq4_xs", 256, 136, {}, {decode_iq4_xs, 32, -127, 113, 24}},
    {24, "i8", 1, 1, DType::i8},
    {25, "i16", 1, 2, DType::i16},
    {26, "i32", 1, 4, DType::i32},
    {27, "i64", 1, 8, DType::i64},
    {28, "f64", 1, 8, DType::f64},
    {29, "iq1_m", 256, 56, {}, {decode_iq1_m, 16, -1.125, 1.125}},
    {30, "bf16", 1, 2, DType::bf16},
    {34, "tq1_0", 256, 54, {}, {decode_tq1_0, 256, -1, 1}},
    {35, "tq2_0", 256, 66, {}, {decode_tq2_0, 256, -1, 1}},
    {39, "mxfp4", 32, 17, {}, {decode_mxfp4, 32, -12, 12, 4}},
    {40, "nvfp4", 64, 36, {}, {decode_nvfp4, 16, -12, 12, 4}},
    {41, "q1_0", 128, 18, {}, {decode_q1_0, 128, -1, 1, 2}},
};

}  // namespace

const ElementType* find_element_type(uint32_t id) {
  const auto* type = std::ranges::find(kElementTypes, id, &ElementType::id);
  return type == std::end(kElementTypes) ? nullptr : type;
}

const ElementType* find_element_type(std::string_view name) {
  const auto* type = std::ranges::find(kElementTypes, name, &ElementType::name);
  return type == std::end(kElementTypes) ? nullptr : type;
}

const ElementType& get_element_type(std::string_view name) {
  const ElementType* type = find_element_type(name);
  if (type == nullptr) fail<Unsupported>("the element type \"{}\" is not supported", name);
  return *type;
}

}  // namespace tensorblame::ggml

#pragma once

#include "support/diagnostic_spec.h"

// The diagnostic codes for model inputs.
namespace tensorblame::diagnostics {

// `image_range` is the range of pixel values after the scale and bias. Both ranges are a minimum and a maximum.
inline constexpr DiagnosticSpec<Text, Numbers, Numbers> kImageRangeMismatch{"image_range_mismatch", "input",
                                                                            "image_range", "input_range"};

// `layout` is "channels-last" or "channels-first".
inline constexpr DiagnosticSpec<Text, Text> kAmbiguousInputLayout{"ambiguous_input_layout", "input", "layout"};

// Padding. `summary` is the summary that the finding would have.
inline constexpr DiagnosticSpec<Text, Integer, Integer> kPaddedPositionsExcluded{"padded_positions_excluded", "mask",
                                                                                 "padded_count", "position_count"};
inline constexpr DiagnosticSpec<Text, Text, Diagnostics> kPaddingOnlyDifference{"padding_only_difference", "op_type",
                                                                                "node", "summary"};
inline constexpr DiagnosticSpec<> kLeftPaddingLeaks{"left_padding_leaks"};

}  // namespace tensorblame::diagnostics

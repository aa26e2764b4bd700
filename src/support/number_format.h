#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Number formatting for findings and reports.
namespace tensorblame {

// Formats `number` with thousands separators: "1,204".
std::string format_integer(int64_t number);
// Formats `count` with the singular or plural of `noun`: "1 node", "1,204 nodes".
std::string format_count(int64_t count, std::string_view noun);
// Formats `ratio` as a percentage with at least two significant digits: "1,234%", "87%", "0.00029%". Extreme values use
// scientific notation: "3.1e-06%", "1.2e+05%". A non-finite value is "inf" or "nan".
std::string format_percent(double ratio);

}  // namespace tensorblame

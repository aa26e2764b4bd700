#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tensorblame/error.h"

namespace tensorblame {

// Reports a value that an enumerated attribute does not have. The analysis learns the values of an attribute by running
// the operator with an invalid one.
class UnsupportedEnumValue : public Unsupported {
 public:
  UnsupportedEnumValue(const std::string& message, std::vector<std::string> supported_values)
      : Unsupported(message), supported_values_(std::move(supported_values)) {}

  const std::vector<std::string>& supported_values() const { return supported_values_; }

 private:
  std::vector<std::string> supported_values_;
};

}  // namespace tensorblame

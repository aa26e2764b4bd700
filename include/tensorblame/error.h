#pragma once

#include <stdexcept>

namespace tensorblame {

// Reports invalid usage or invalid input. The message gives the user the file, the location and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Reports a valid model that uses an unimplemented feature. The verdict becomes `inconclusive`, never `defect`.
class Unsupported : public Error {
 public:
  using Error::Error;
};

}  // namespace tensorblame

#pragma once

#include "formats/model_format.h"

namespace tensorblame::tflite {

// Returns the format of TensorFlow Lite and LiteRT models.
const ModelFormat& get_model_format();

}  // namespace tensorblame::tflite

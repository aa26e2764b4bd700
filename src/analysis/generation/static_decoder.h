#pragma once

#include <memory>

#include "analysis/generation/decoder_interface.h"
#include "graph/graph.h"

namespace tensorblame {

// One model file of a language model.
struct DecoderFile {
  explicit DecoderFile(Graph model) : graph(std::move(model)), interface(analyse_decoder_interface(graph)) {}

  Graph graph;
  DecoderInterface interface;
};

// The files of an exported language model, which its caller runs once for each step.
struct StaticDecoder {
  std::shared_ptr<const DecoderFile> encoder;  // null for a decoder-only model
  std::shared_ptr<const DecoderFile> prompt_decoder;
  std::shared_ptr<const DecoderFile> step_decoder;  // `prompt_decoder`, unless the export is split
};

}  // namespace tensorblame

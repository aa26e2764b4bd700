#include "driver/quantiser_recipe.h"

#include <set>

#include "analysis/core/verdict.h"
#include "driver/model_alignment.h"
#include "formats/tflite/format.h"
#include "formats/tflite/recipe.h"
#include "report/messages/messages.h"
#include "support/fail.h"

namespace tensorblame::driver {

bool has_quantiser_recipe(const Graph& model) { return model.model_format == &tflite::get_model_format(); }

FixReport fix_with_quantiser_recipe(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                                    const Paths& input_paths) {
  if (fix_options.reference == nullptr)
    fail("{}: fix needs a quantised TFLite model, and its float original as --reference", model.source);
  if (std::filesystem::path(options.output_path).extension() != ".json") {
    fail("cannot write {}: for this format, fix writes a recipe for ai-edge-quantizer; end the name in .json",
         options.output_path);
  }
  const OutputFile output(options.output_path, input_paths);
  const Graph& original = *fix_options.reference;
  const AlignedModels models(original, model, fix_options.inputs);
  fix_options.reference = &models.reference();
  fix_options.rules = model.model_format->get_converter_rules();
  fix_options.write_model = [](const RevisedGraph& revision) { return revision.graph; };
  FixReport report = fix_precision(models.candidate(), fix_options, render_message);
  report.is_verified = false;  // the quantiser writes the model
  report.model = describe_model(model);
  report.reference = describe_model(original);
  std::set<std::string> node_names;
  for (HighPrecisionRegion& region : report.regions) {
    // The parts of an expanded operator have one name, and the first is the operator itself.
    std::erase_if(region.nodes, [&](const NodeLabel& node) { return !node_names.insert(node.name).second; });
  }
  std::erase_if(report.regions, [](const HighPrecisionRegion& region) { return region.nodes.empty(); });
  if (report.outcome != FixReport::Outcome::infeasible)
    output.write(tflite::render_exclusion_recipe(model, node_names));
  return report;
}

}  // namespace tensorblame::driver

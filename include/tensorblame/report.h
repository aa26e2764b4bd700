#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorblame/diagnostic.h"
#include "tensorblame/profile.h"
#include "tensorblame/statistics.h"

// The result of a comparison. Every output format, including JSON, is rendered from `Report` alone.
// Errors are those of TensorComparison::output_error, maximised over the outputs; a non-finite error is infinity.
namespace tensorblame {

enum class Verdict : uint8_t { identical, rounding, precision, defect, inconclusive };
enum class Cause : uint8_t { graph, weights, precision, runtime };

// The location of a finding.
struct Place {
  std::vector<std::string> nodes;  // the minimal set that explains the finding, most relevant first
  std::vector<std::string> reference_nodes;
  std::string scope;  // the module path, if either model records one
  std::string line;   // the Python source line, if either model records one
};

// The data from which `Finding::summary` and `Finding::evidence` are rendered.
struct FindingDiagnostics {
  Diagnostics summary;  // the first diagnostic has the code of the finding
  Diagnostics evidence;
};

struct Finding {
  Cause cause = Cause::graph;
  std::string op_type;   // of the first node
  std::string summary;   // a human-readable description of the difference
  std::string evidence;  // the measurements at the node
  Place place;
  std::vector<Place> repeats;
  bool in_reference = false;  // the cause is the reference's precision or runtime; `nodes` are reference nodes
  double damage = 0;          // the output error with only this fault present
  int sample = 0;             // the first index in Report::samples that reproduces the finding
  std::optional<std::string> accepted;  // the user's reason, if a list of accepted differences covers it

  // `map` and `neighbourhood` are set only when Report::profile is requested.
  std::optional<ErrorMap> map;  // of the output of `place.nodes`
  Neighbourhood neighbourhood;
  FindingDiagnostics diagnostics;
};

// The agreement of a language model's logits at one token position.
struct PositionAgreement {
  int64_t expected_token = 0;  // the argmax
  int64_t actual_token = 0;
  bool is_near_tie = false;  // the two tokens differ, and their logits nearly tie
  double kl_divergence = 0;  // of the softmaxes
  double centred_error = 0;  // relative error after subtracting each row's mean
};

struct TensorComparison {
  std::string name;  // in the candidate
  std::string reference_name;
  int sample = 0;
  Statistics statistics;  // of observed, otherwise simulated, values; `check` compares with exact values
  std::optional<double> needed_tolerance;  // the minimum rtol = atol at which every element matches
  std::optional<ScoreAgreement> scores;
  std::optional<double> rounding_floor;      // for outputs: the expected error from rounding alone
  std::optional<ErrorMap> map;               // for outputs that differ; set only with Report::profile
  std::optional<double> output_error;        // for outputs: the error that decides the verdict; see docs/verdicts.md
  std::vector<PositionAgreement> positions;  // for a language model's logits on one sequence
};

struct InputDescription {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string source;  // a file path, or a generator description: "token ids below 50257"
};

struct SampleDescription {
  std::vector<InputDescription> inputs;
};

struct ModelDescription {
  std::string path;
  std::string format;
  int64_t nodes = 0;
  std::string runtime;  // the runtime or trace that produced the values; empty if they are simulated
};

struct ErrorShare {
  std::string op_type;  // or "weights"
  double share = 0;     // fraction of the squared relative rounding error
};

// The contribution of one quantised or compressed layer to the output error.
struct LayerShare {
  std::string node;
  std::string op_type;
  double share = 0;                  // fraction of the squared error
  std::vector<std::string> weights;  // the compressed weights that the layer reads
  double error = 0;                  // the output error with only this layer quantised
};

// The margin between one node's values and the limits of its floating-point format.
struct Headroom {
  std::string node;
  std::string op_type;
  std::string dtype;
  std::string inner;    // empty for the node's output, otherwise an intermediate value: "squares"
  double largest = 0;   // finite magnitude, before rounding
  double headroom = 0;  // the format's maximum value divided by `largest`
  int64_t overflowed = 0;
  int64_t underflowed = 0;
};

// User-specified tolerances, applied to every output.
struct Gate {
  std::optional<double> rtol;
  std::optional<double> atol;
  std::optional<double> min_pcc;
};

enum class Command : uint8_t { diff, check, compare };

// The data from which the lists of text with the same names in Report are rendered, one diagnostic for each entry.
struct ReportDiagnostics {
  Diagnostics notes;
  Diagnostics unchecked;
  Diagnostics gate_failures;
  Diagnostics stale_acceptances;
};

struct Report {
  Command command = Command::diff;
  Verdict verdict = Verdict::inconclusive;
  ModelDescription reference;  // empty for `check`
  ModelDescription candidate;
  uint64_t seed = 0;
  std::vector<SampleDescription> samples;
  std::vector<TensorComparison> outputs;
  std::vector<Finding> findings;          // most important first
  std::vector<std::string> notes;         // differences that do not affect the verdict
  std::vector<std::string> unchecked;     // skipped checks, with reasons
  std::vector<ErrorShare> error_shares;   // largest first, for a `rounding` verdict
  std::vector<LayerShare> layer_shares;   // largest first, for a quantised model
  std::vector<Headroom> headroom;         // ascending, for types narrower than float32
  std::vector<TensorComparison> tensors;  // the tensors that the user selected
  int64_t paired_tensors = 0;
  int64_t computed_tensors = 0;  // the candidate's activations
  // Counts of the nodes that a runtime or a trace executed, restricted to nodes that the outputs depend on.
  int64_t checked_nodes = 0;
  int64_t unchecked_nodes = 0;
  // For `check` on a runtime or a trace: the error inherent in the model's declared types, independent of the runtime.
  std::optional<double> model_error;
  Gate gate;
  std::vector<std::string> gate_failures;
  std::vector<std::string> stale_acceptances;  // the accepted differences that match no finding
  std::vector<ProfilePoint> profile;           // in topological order; empty unless requested
  int profile_sample = 0;
  ReportDiagnostics diagnostics;
};

}  // namespace tensorblame

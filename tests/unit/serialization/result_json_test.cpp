#include "serialization/result_json.h"

#include <gmock/gmock.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "../report/report_fixtures.h"
#include "serialization/store_record.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

nlohmann::json render_and_parse_json(const Report& report) { return nlohmann::json::parse(render_json(report)); }

template <class Result>
void expect_round_trip(const Result& result) {
  const std::string text = render_json(result);
  EXPECT_EQ(render_json(std::get<Result>(parse_stored_report(text))), text);
}

void expect_parse_error(const nlohmann::json& json, const std::string& expected_message) {
  EXPECT_THAT([&] { parse_stored_report(json.dump()); },
              testing::ThrowsMessage<Error>(testing::HasSubstr(expected_message)));
}

Diagnostic make_nested_diagnostic(int depth) {
  Diagnostic diagnostic{"leaf"};
  for (int level = 1; level < depth; ++level) diagnostic = {"parent", {{"causes", Diagnostics{diagnostic}}}};
  return diagnostic;
}

Report parse_report(std::string_view text) { return std::get<Report>(parse_stored_report(text)); }

TEST(ResultJson, ReportRoundTrips) {
  for (const Command command : {Command::diff, Command::check, Command::compare}) {
    Report report = make_example_report(Verdict::defect, std::numeric_limits<double>::infinity());
    report.command = command;
    report.findings = {make_example_finding()};
    report.error_shares = {{"Pow", 0.5}};
    report.layer_shares = {{"fc", "Gemm", 0.25}};
    report.outputs.front().scores = {0.5, 0.25, std::numeric_limits<double>::quiet_NaN()};
    report.headroom = {{"norm", "Pow", "float16", "squares", 6e4, 1.1, 0, 2}};
    report.gate.rtol = 1e-3;
    EXPECT_EQ(render_json(parse_report(render_json(report))), render_json(report));
  }
}

TEST(ResultJson, FindingSerialisesFirstLocationAtTopLevel) {
  Report report = make_example_report(Verdict::defect, 0.87);
  report.findings = {make_example_finding()};
  report.findings[0].repeats.resize(1);
  const nlohmann::json json = render_and_parse_json(report);
  EXPECT_EQ(json["schema_version"], 1);
  EXPECT_EQ(json["verdict"], "defect");
  EXPECT_EQ(json["findings"], nlohmann::json::parse(R"([{
    "cause": "graph",
    "code": null,
    "op_type": "Softmax",
    "summary": "The reference adds a mask before this Softmax; the candidate does not.",
    "evidence": "Its input matches the reference. Its output is off by up to 0.999.",
    "damage": 0.87,
    "in_reference": false,
    "sample": 0,
    "nodes": ["node_softmax"],
    "reference_nodes": ["/layers.0/self_attn/Add_2"],
    "scope": "layers.0.self_attn",
    "line": "",
    "repeats": [{"nodes": ["node_softmax_1"], "reference_nodes": [], "scope": "layers.1.self_attn", "line": ""}],
    "accepted": null,
    "error_map": null,
    "neighbourhood": null,
    "diagnostics": {"summary": [], "evidence": []}
  }])"));
}

TEST(ResultJson, OutputsHaveTheFieldsOfTorchOnnxVerification) {
  const nlohmann::json output = render_and_parse_json(make_example_report(Verdict::rounding, 0.001))["outputs"][1];
  const nlohmann::json expected = nlohmann::json::parse(R"({
    "name": "logits",
    "max_abs_diff": 0.0125,
    "max_rel_diff": 14.2,
    "expected_dtype": "float32",
    "actual_dtype": "float16",
    "abs_diff_hist": {"counts": [3, 5, 300, 1700, 39, 1, 0, 0, 0], "beyond": 0,
                      "edges": [0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 1e6]},
    "rel_diff_hist": {"counts": [3, 0, 45, 1800, 180, 15, 3, 1, 1], "beyond": 0,
                      "edges": [0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 1e6]}
  })");
  for (const auto& field : expected.items()) EXPECT_EQ(output.at(field.key()), field.value()) << field.key();
}

TEST(ResultJson, SerialisesNonFiniteNumbersAsStringsAndMissingNumbersAsNull) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Report report = make_example_report(Verdict::precision, kInfinity);
  Statistics& statistics = report.outputs[0].statistics;
  statistics.sqnr_db = -kInfinity;
  statistics.worst_actual = std::numeric_limits<double>::quiet_NaN();
  statistics.pcc.reset();
  const nlohmann::json output = render_and_parse_json(report)["outputs"][0];
  EXPECT_EQ(output["relative_error"], "inf");
  EXPECT_EQ(output["sqnr_db"], "-inf");
  EXPECT_EQ(output["worst_actual"], "nan");
  EXPECT_TRUE(output["pcc"].is_null());
}

TEST(ResultJson, SetsSimulatedOnlyWithoutRuntime) {
  Report report = make_example_report(Verdict::rounding, 0.001);
  report.command = Command::check;
  EXPECT_EQ(render_and_parse_json(report)["simulated"], true);
  report.candidate.runtime = "iree";
  const nlohmann::json json = render_and_parse_json(report);
  EXPECT_EQ(json["simulated"], false);
  EXPECT_EQ(json["command"], "check");
  EXPECT_EQ(json["candidate"]["runtime"], "iree");
  EXPECT_TRUE(json["reference"].is_null());
}

TEST(ResultJson, EscapesArbitraryBytesInStrings) {
  const Report report{.notes = {"\"層\"\n\033\302\233", "a\377b"}};
  EXPECT_EQ(render_and_parse_json(report)["notes"], nlohmann::json::array({report.notes[0], "a\uFFFDb"}));
  EXPECT_EQ(render_json(report).find_first_of("\033\233"), std::string::npos);
}

TEST(ResultJson, WritesOneProfilePointPerLine) {
  const Report report{.profile = {{"a", "Add", "", "float32", {2}, 0.123456}, {"b"}}};
  EXPECT_THAT(render_json(report), testing::HasSubstr(R"(  "profile": [
    {"node":"a","op_type":"Add","scope":"","layer":null,"dtype":"float32","shape":[2],"error":0.123,"inherited":null,)"));
  expect_round_trip(report);
}

TEST(ResultJson, OtherResultsRoundTrip) {
  const Diagnostics diagnostics = {make_nested_diagnostic(2)};
  const OperatorSignature signature{.arguments = {"int dim = -1", "int k = 2"},
                                    .location = {{"topk"}},
                                    .accuracy = {.error = 0.5, .diagnostics = {diagnostics}}};
  expect_round_trip(OpsReport{.random_inputs = true, .operators = {{"TopK", {signature}}}});
  expect_round_trip(
      FixReport{.regions = {{{{"pow", "Pow"}}, "overflow", 0.5, {diagnostics}}}, .outputs = {{"y", 0.01}}});
  expect_round_trip(RewriteReport{
      "a.onnx", "b.onnx", {{"x -> y", {{{{"relu", "Relu"}}}}}}, make_example_report(Verdict::rounding, 0.001)});
  expect_round_trip(Inspection{.inputs = {{"x", DType::f16, {{{.symbol = "batch"}, {.size = int64_t{1} << 60}, {}}}}}});
  expect_round_trip(std::vector<SupportedOperator>{{"ai.onnx", "Add", 7}});
  expect_round_trip(
      SuiteReport{.models = {{.name = "a"}, {.name = "b", .match_counts = {{{}, 7, 10}}, .group_indices = {0}}},
                  .groups = {{.title = "LSTM", .model_indices = {1}, .example_index = 1}}});
}

TEST(ResultJson, DiagnosticsRoundTrip) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Diagnostic diagnostic{"example",
                              {{"end", std::numeric_limits<int64_t>::max()},
                               {"scale", 2.0},
                               {"node", "add"},
                               {"shape", std::vector<int64_t>{1, -1}},
                               {"bounds", std::vector<double>{-kInfinity, 1}},
                               {"nodes", std::vector<std::string>{"a", "b"}},
                               {"causes", Diagnostics{make_nested_diagnostic(3)}}}};
  Report report{.findings = {{.diagnostics = {.summary = {diagnostic}}}}};
  EXPECT_EQ(parse_report(render_json(report)).findings[0].diagnostics.summary, Diagnostics{diagnostic});
  EXPECT_EQ(render_and_parse_json(report)["findings"][0]["code"], "example");

  report.diagnostics.notes = {
      {"ambiguous",
       {{"error", kInfinity}, {"shape", std::vector<int64_t>()}, {"errors", std::vector<double>{kInfinity}}}}};
  expect_round_trip(report);
}

TEST(ResultJson, LimitsDiagnosticNestingDepth) {
  expect_round_trip(Report{.diagnostics = {.notes = {make_nested_diagnostic(16)}}});
  expect_parse_error(render_and_parse_json({.diagnostics = {.notes = {make_nested_diagnostic(17)}}}),
                     "nested more than 16");
}

TEST(ResultJson, ReadsReportWithoutDiagnostics) {
  const Report report{.findings = {make_example_finding()}, .notes = {"a note"}};
  nlohmann::json json = render_and_parse_json(report);
  json.erase("diagnostics");
  json["findings"][0].erase("diagnostics");
  json["findings"][0].erase("code");
  EXPECT_EQ(render_json(parse_report(json.dump())), render_json(report));
}

TEST(ResultJson, RejectsMalformedReports) {
  const std::tuple<const char*, nlohmann::json, const char*> cases[] = {
      {"schema_version", 2, "later release"},         {"verdict", "maybe", "unknown value"},
      {"paired_tensors", 1.5, "expected an integer"}, {"paired_tensors", int64_t{1} << 49, "expected an integer"},
      {"notes", "text", "type must be array"},        {"gate", nlohmann::json::object(), "key 'rtol' not found"},
  };
  for (const auto& [key, value, expected_message] : cases) {
    nlohmann::json json = render_and_parse_json({});
    json[key] = value;
    expect_parse_error(json, expected_message);
  }
  expect_parse_error(nlohmann::json::parse(render_json(FixReport())), R"("outputs" must not be empty)");
}

TEST(StoreRecord, RoundTrips) {
  const NodeKind kind{"LSTM", {"direction=bidirectional"}};
  const StoreRecord record{.result = {.name = "a",
                                      .failures = {{.message = "failed", .nodes = {kind}}},
                                      .passing_nodes = {{kind, 3}},
                                      .was_killed = true},
                           .weight_files = {{"a.bin", "1f"}}};
  const std::string line = format_store_record(record);
  EXPECT_EQ(format_store_record(parse_store_record(line)), line);
  EXPECT_THAT([] { parse_store_record(format_error_record("no store")); }, testing::ThrowsMessage<Error>("no store"));
}

}  // namespace
}  // namespace tensorblame

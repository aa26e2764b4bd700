#include "serialization/schema.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace tensorblame {
namespace {

TEST(Schema, CommittedFileMatchesFieldTables) {
  const auto path = std::filesystem::path(__FILE__).parent_path() / "../../../schema/report.schema.json";
  const std::string expected = generate_report_schema();
  if (std::getenv("TENSORBLAME_UPDATE_SCHEMA") != nullptr) std::ofstream(path) << expected;
  std::ostringstream committed_schema;
  committed_schema << std::ifstream(path).rdbuf();
  EXPECT_TRUE(committed_schema.str() == expected)
      << path << " is out of date. To regenerate it, run serialization_test with TENSORBLAME_UPDATE_SCHEMA=1.";
}

}  // namespace
}  // namespace tensorblame

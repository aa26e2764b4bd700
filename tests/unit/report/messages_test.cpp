#include "report/messages/messages.h"

#include <gtest/gtest.h>

#include <set>
#include <stdexcept>

namespace tensorblame {
namespace {

// Returns a diagnostic with the code of `message`, whose nested diagnostics are `nested_diagnostics`.
Diagnostic make_example_diagnostic(const MessageTemplate& message, const Diagnostics& nested_diagnostics) {
  // In the order of FieldType.
  const DiagnosticField::Value values[] = {int64_t{1204},
                                           0.123456,
                                           "name",
                                           std::vector<int64_t>{1, 3, 224},
                                           std::vector<double>{0.5, 2},
                                           std::vector<std::string>{"a", "b", "c", "d"},
                                           nested_diagnostics};
  Diagnostic diagnostic{std::string(message.code)};
  for (const FieldSpec& field : message.fields) {
    diagnostic.fields.push_back({std::string(field.name), values[static_cast<size_t>(field.type)]});
  }
  return diagnostic;
}

const Diagnostics& get_nested_examples() {
  static const Diagnostics examples = {{"unsupported", {{"message", "x"}}}, {"unsupported", {{"message", "y"}}}};
  return examples;
}

TEST(Messages, CodesAreUnique) {
  std::set<std::string_view> codes;
  for (const MessageTemplate& message : get_message_templates())
    EXPECT_TRUE(codes.insert(message.code).second) << message.code;
}

TEST(Messages, EveryTemplateRenders) {
  for (const MessageTemplate& message : get_message_templates()) {
    SCOPED_TRACE(message.code);
    std::string text;
    EXPECT_NO_THROW(text = render_message(make_example_diagnostic(message, get_nested_examples())));
    EXPECT_FALSE(text.empty());
    EXPECT_EQ(text.find_first_of("{}"), std::string::npos) << text;
  }
}

struct PlaceholderCase {
  FieldType type;
  std::string_view format;
  std::string expected_text;  // for the values of `make_example_diagnostic`
};

// Checks the text of every template that has a placeholder with the type and format of `test_case`.
void expect_placeholder_text(const PlaceholderCase& test_case) {
  for (const MessageTemplate& message : get_message_templates()) {
    for (const FieldSpec& field : message.fields) {
      const std::string placeholder = '{' + std::string(field.name) + std::string(test_case.format) + '}';
      if (field.type != test_case.type || message.text.find(placeholder) == std::string_view::npos) continue;
      const std::string text = render_message(make_example_diagnostic(message, get_nested_examples()));
      EXPECT_NE(text.find(test_case.expected_text), std::string::npos) << placeholder << " in " << text;
    }
  }
}

TEST(Messages, FormatsPlaceholders) {
  const std::string first = render_message(get_nested_examples()[0]);
  const std::string second = render_message(get_nested_examples()[1]);
  const PlaceholderCase cases[] = {
      {FieldType::integer, "", "1204"},
      {FieldType::integer, ":,", "1,204"},
      {FieldType::integer, ":#node", "1,204 nodes"},
      {FieldType::number, "", "0.123"},
      {FieldType::number, ":%", "12%"},
      {FieldType::number, ":.5g", "0.12346"},
      {FieldType::text, "", "name"},
      {FieldType::integers, "", "[1, 3, 224]"},
      {FieldType::numbers, "", "[0.5, 2]"},
      {FieldType::texts, "", "a, b, c, d"},
      {FieldType::texts, ":first", "a, b, c and 1 more"},
      {FieldType::texts, ":quoted", R"("a", "b", "c" and 1 more)"},
      {FieldType::diagnostics, "", first + ' ' + second},
      {FieldType::diagnostics, ":+", ' ' + first + ' ' + second},
      {FieldType::diagnostics, ":; ", first + "; " + second},
  };
  for (const PlaceholderCase& test_case : cases) expect_placeholder_text(test_case);
}

TEST(Messages, RejectsUnknownCode) { EXPECT_THROW(render_message(Diagnostic{"no_such_code"}), std::logic_error); }

TEST(Messages, RemovesDiagnosticsWithDuplicateText) {
  Diagnostics notes = get_nested_examples();
  notes.push_back(notes.front());
  EXPECT_EQ(render_unique_messages(notes).size(), 2);
  EXPECT_EQ(notes, get_nested_examples());
}

}  // namespace
}  // namespace tensorblame

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "report/messages/message_template.h"
#include "tensorblame/report.h"

// Renders the diagnostics that the analysis produces as text. The result is not escaped.
namespace tensorblame {

// Returns the templates of all diagnostic codes.
std::span<const MessageTemplate> get_message_templates();

std::string render_message(const Diagnostic& diagnostic);
std::string render_message(std::span<const Diagnostic> diagnostics, std::string_view separator = " ");

// Returns the text of each of `diagnostics`, and removes those whose text repeats that of an earlier diagnostic.
std::vector<std::string> render_unique_messages(Diagnostics& diagnostics);

// Each overload sets the text fields from the diagnostics. Call only on a new result: a stored result may have no
// diagnostics.
void render_messages(Finding& finding);
void render_messages(Report& report);

}  // namespace tensorblame

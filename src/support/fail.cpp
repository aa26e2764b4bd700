#include "support/fail.h"

#include <stdexcept>

namespace tensorblame {

template <class Exception>
void throw_formatted(fmt::string_view message, fmt::format_args arguments) {
  throw Exception(fmt::vformat(message, arguments));
}

template void throw_formatted<Error>(fmt::string_view, fmt::format_args);
template void throw_formatted<Unsupported>(fmt::string_view, fmt::format_args);
template void throw_formatted<std::logic_error>(fmt::string_view, fmt::format_args);

}  // namespace tensorblame

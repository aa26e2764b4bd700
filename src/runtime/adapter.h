#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

// The Python side of a runtime: see docs/runtimes.md.
namespace tensorblame {

struct AdapterSpec {
  std::string name;              // the name of a built-in adapter, or the file name of a script
  std::filesystem::path script;  // empty for a built-in adapter
  std::map<std::string, std::string> options;
  std::string python;
};

std::string find_default_python();

// Parses "NAME[:KEY=VALUE,...]", in which a VALUE may contain commas. `python` is the interpreter unless an option
// overrides it; empty selects the default.
AdapterSpec parse_adapter(const std::string& text, const std::string& python);

// Returns the pip package names that a built-in adapter requires, or "" for a script.
std::string_view get_required_packages(const AdapterSpec& spec);

// Returns whether the adapter can run models of the format `format_name`. A script may accept any format.
bool accepts_format(const AdapterSpec& spec, std::string_view format_name);

// Writes the embedded file `name`, from python/adapters, python/worker or python/, into `directory`.
void write_python_file(std::string_view name, const std::filesystem::path& directory);

// Writes the adapter to `directory` as adapter.py, with the built-in adapters that it imports.
void copy_adapter(const AdapterSpec& spec, const std::filesystem::path& directory);

// Writes every built-in adapter to `directory`, and returns the path of the adapter that `spec` selects.
std::filesystem::path install_adapters(const AdapterSpec& spec, const std::filesystem::path& directory);

}  // namespace tensorblame

// tensorblame._native, which python/tensorblame wraps.
#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <future>
#include <system_error>
#include <thread>

#include "api/arrays.h"
#include "api/sigpipe_guard.h"
#include "driver/commands.h"
#include "driver/option_parser.h"
#include "driver/pass_status.h"
#include "kernels/reader.h"
#include "serialization/result_json.h"
#include "support/fail.h"
#include "support/interrupt.h"
#include "support/suggest.h"

namespace tensorblame {
namespace {

namespace nb = nanobind;

// An array and the name of its element type, because the buffer protocol has no code for bfloat16.
using TypedArray = std::pair<nb::ndarray<nb::ro, nb::device::cpu>, std::string_view>;
// An unnamed array is matched by its index.
using ArraySample = std::vector<std::pair<std::optional<std::string>, TypedArray>>;
// A flag that is set, the values of an option, or tensors.
using KeywordValue = std::variant<bool, std::vector<nb::bytes>, std::vector<ArraySample>>;
using Keywords = std::map<std::string, KeywordValue>;

// Paths and tensor names cross the boundary as bytes, because they need not be valid UTF-8.
std::string from_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

// Returns a view. The arguments of the Python call keep the memory alive.
Tensor to_tensor(const TypedArray& typed_array) {
  const auto& [array, type_name] = typed_array;
  const DType type = api::parse_element_type(type_name);
  if (array.dtype().bits != get_dtype_info(type).bits)
    throw nb::type_error("the element size of the array does not match its dtype");
  return api::make_tensor_view(array.data(), type, {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                               {array.stride_ptr(), array.stride_ptr() + array.ndim()});
}

driver::DataSource to_data_source(const std::string& label, const std::vector<ArraySample>& samples) {
  driver::DataSource source{.path = label};
  for (const ArraySample& sample : samples) {
    StoredSample& tensors = source.samples.emplace_back();
    for (const auto& [name, array] : sample) {
      const size_t index = tensors.size();
      tensors.push_back({name.value_or("array " + std::to_string(index)), to_tensor(array), label,
                         name ? std::nullopt : std::optional(index)});
    }
  }
  return source;
}

const driver::OptionSpec& get_keyword_option(driver::CommandId command, const std::string& keyword) {
  if (const driver::OptionSpec* option = driver::find_option(command, keyword)) return *option;
  std::vector<std::string> keywords;
  for (const driver::OptionSpec* option : driver::list_options(command)) keywords.push_back(format_option_key(*option));
  std::string option_name = keyword;
  std::ranges::replace(option_name, '_', '-');
  fail("unknown keyword argument \"{}\"{}: {} has no option --{}", keyword,
       format_name_suggestion(keyword, std::vector<std::string_view>(keywords.begin(), keywords.end())),
       get_command_name(command), option_name);
}

driver::CommandOptions to_command_options(driver::CommandId command, const Keywords& keywords) {
  driver::CommandOptions options = driver::make_default_options(command);
  options.collect_profile = true;  // any result can be rendered as HTML later
  for (const auto& [keyword, value] : keywords) {
    const driver::OptionSpec& option = get_keyword_option(command, keyword);
    if (const auto* samples = std::get_if<std::vector<ArraySample>>(&value)) {
      driver::set_tensor_option(options, option, to_data_source('<' + keyword + '>', *samples));
    } else if (const auto* items = std::get_if<std::vector<nb::bytes>>(&value)) {
      std::vector<std::string> texts(items->size());
      std::ranges::transform(*items, texts.begin(), from_bytes);
      driver::set_option(options, option, texts, format_option_name(option));
    } else {
      driver::set_flag(options, option);
    }
  }
  return options;
}

driver::CommandId parse_command_name(std::string_view name) {
  const auto match = std::ranges::find(driver::kCommandNames, name);
  if (match == driver::kCommandNames.end()) fail("unknown command \"{}\"", name);
  return static_cast<driver::CommandId>(match - driver::kCommandNames.begin());
}

// Calls `function` on a worker thread without the GIL, while this thread runs Python's signal handlers.
template <class Function>
auto run_interruptibly(Function function) {
  std::packaged_task task([&](const std::stop_token& token) {
    thread_stop_token = token;
    const api::SigpipeGuard sigpipe_guard;
    return function();
  });
  auto result = task.get_future();
  bool is_interrupted = false;
  {
    const nb::gil_scoped_release gil_release;
    // The destructor requests a stop and joins the thread.
    const std::jthread worker([&](const std::stop_token& token) { task(token); });
    while (!is_interrupted && result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      const nb::gil_scoped_acquire gil_acquire;
      is_interrupted = PyErr_CheckSignals() != 0;
    }
  }
  if (is_interrupted) throw nb::python_error();
  return result.get();
}

// Returns whether the command passed, its text and its JSON.
std::tuple<bool, nb::bytes, nb::bytes> execute_named_command(std::string_view name, const Keywords& keywords,
                                                             const nb::bytes& hidden_path_prefix,
                                                             const nb::bytes& executable) {
  const driver::CommandId command = parse_command_name(name);
  const driver::CommandOptions options = to_command_options(command, keywords);
  const driver::Environment environment{.executable = from_bytes(executable),
                                        .hidden_path_prefix = from_bytes(hidden_path_prefix)};
  const driver::Output output =
      run_interruptibly([&] { return driver::execute_command(command, options, environment); });
  return {output.status == PassStatus::passed, to_bytes(output.text), to_bytes(output.json)};
}

// Returns the name, dtype, shape and row-major elements of each tensor. The elements are copied, because an output may
// alias an input or a memory-mapped weight.
nb::list compute_model_outputs(const Keywords& keywords) {
  const driver::CommandOptions options = to_command_options(driver::CommandId::run, keywords);
  std::vector<NamedTensor> outputs = run_interruptibly([&] { return driver::execute_run(options).report.tensors; });
  nb::list arrays;
  for (NamedTensor& output : outputs) {
    const Tensor tensor = std::move(output.tensor);  // released after this iteration
    const int64_t element_size = get_dtype_info(tensor.storage()).bits / 8;
    const nb::bytearray elements(tensor.buffer()->data() + tensor.offset() * element_size,
                                 tensor.count() * element_size);
    const std::vector<int64_t> shape(tensor.shape().begin(), tensor.shape().end());
    arrays.append(nb::make_tuple(to_bytes(output.name), get_dtype_name(tensor.storage()), shape, elements));
  }
  return arrays;
}

// Executes `report` on the document `json`, and returns its text.
nb::bytes render_json_report(std::string json, const Keywords& keywords) {
  driver::CommandOptions options = to_command_options(driver::CommandId::report, keywords);
  options.report_path = "<report>";
  options.report_json = std::move(json);
  return to_bytes(run_interruptibly([&] { return driver::execute_report(options).text; }));
}

Statistics compute_typed_array_statistics(const TypedArray& expected, const TypedArray& actual, double rtol,
                                          double atol) {
  const Tensor expected_tensor = to_tensor(expected);
  const Tensor actual_tensor = to_tensor(actual);
  std::optional<nb::gil_scoped_release> gil_release;
  // For a small array, reacquiring the GIL can take longer than the computation.
  if (expected_tensor.count() > kGrainSize) gil_release.emplace();
  return api::compute_array_statistics(expected_tensor, actual_tensor, {rtol, atol});
}

bool is_passing_report(std::string_view json) {
  return get_stored_pass_status(parse_stored_report(json)) == PassStatus::passed;
}

// Sets an exception of the class `type_name` in tensorblame._errors. The message may quote names that are
// not UTF-8.
void set_python_error(const char* type_name, const std::exception& error) {
  const nb::object type = nb::module_::import_("tensorblame._errors").attr(type_name);
  const std::string_view message = error.what();
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  PyErr_SetObject(type.ptr(), text.ptr());
}

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Unsupported& error) {
    set_python_error("UnsupportedError", error);
  } catch (const Error& error) {
    set_python_error("Error", error);
  } catch (const std::system_error& error) {
    set_python_error("Error", error);
  }
}

void bind_statistics(nb::module_& module) {
  nb::class_<Histogram>(module, "Histogram")
      .def_ro("counts", &Histogram::counts)
      .def_ro("beyond", &Histogram::beyond)
      .def_prop_ro("edges", [](const Histogram&) { return kHistogramEdges; });
  nb::class_<Statistics>(module, "Statistics")
      .def_ro("expected_dtype", &Statistics::expected_dtype)
      .def_ro("actual_dtype", &Statistics::actual_dtype)
      .def_ro("shape", &Statistics::shape)
      .def_ro("count", &Statistics::count)
      .def_ro("equal", &Statistics::equal)
      .def_ro("matching", &Statistics::matching)
      .def_ro("max_abs_diff", &Statistics::max_abs_diff)
      .def_ro("max_rel_diff", &Statistics::max_rel_diff)
      .def_ro("mean_abs_diff", &Statistics::mean_abs_diff)
      .def_ro("max_ulps", &Statistics::max_ulps)
      .def_ro("abs_diff_hist", &Statistics::abs_diff_hist)
      .def_ro("rel_diff_hist", &Statistics::rel_diff_hist)
      .def_ro("relative_error", &Statistics::relative_error)
      .def_ro("centred_error", &Statistics::centred_error)
      .def_ro("sqnr_db", &Statistics::sqnr_db)
      .def_ro("pcc", &Statistics::pcc)
      .def_ro("cosine", &Statistics::cosine)
      .def_ro("expected_nans", &Statistics::expected_nans)
      .def_ro("actual_nans", &Statistics::actual_nans)
      .def_ro("expected_infinities", &Statistics::expected_infinities)
      .def_ro("actual_infinities", &Statistics::actual_infinities)
      .def_ro("unequal_nonfinite", &Statistics::unequal_nonfinite)
      .def_ro("worst_index", &Statistics::worst_index)
      .def_ro("worst_expected", &Statistics::worst_expected)
      .def_ro("worst_actual", &Statistics::worst_actual)
      .def("__repr__", [](const Statistics& result) {
        return fmt::format(
            "<Statistics: relative error {:.3g}, max abs {:.3g}; {} of {} match at rtol {:g}, atol {:g}>",
            result.relative_error, result.max_abs_diff, result.matching, result.count, result.tolerance.rtol,
            result.tolerance.atol);
      });
}

}  // namespace
}  // namespace tensorblame

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own parameter
  nanobind::register_exception_translator(tensorblame::translate_exception);
  tensorblame::bind_statistics(module);
  module.def("execute_command", tensorblame::execute_named_command);
  module.def("compute_outputs", tensorblame::compute_model_outputs);
  module.def("render_report", tensorblame::render_json_report);
  module.def("is_passing_report", tensorblame::is_passing_report);
  module.def("compute_statistics", tensorblame::compute_typed_array_statistics);
  module.attr("version") = TENSORBLAME_VERSION;
}

#include "user_function.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tegula/detail/entry_point.hpp>

#include "call.hpp"

namespace tegula::detail::python {
namespace {

using Kind = EntryPoint::Parameter::Kind;
/// The kind of each, and a tensor's element type.
using Parameters = std::vector<std::pair<std::string, std::string>>;

/// PyTorch keeps its operators past the interpreter's end, where nanobind would report a class's instances as leaks.
constexpr const char* capsule_name = "tegula entry point";

std::pair<nb::capsule, Parameters> compile_function(const nb::bytes& text, const nb::bytes& file, int line,
                                                    const nb::bytes& folder, const std::string& function,
                                                    const nb::bytes& headers, const nb::bytes& library) {
  const EntryPointSource source{string_of(text), string_of(file), line, string_of(folder), function};
  const std::string headers_path = string_of(headers), library_path = string_of(library);
  const EntryPoint* entry = nullptr;
  {
    const nb::gil_scoped_release unlocked;
    entry = &load_entry_point(source, headers_path, library_path);
  }
  constexpr std::array kinds{"output", "input", "bool", "int", "float"};
  Parameters parameters;
  for (const EntryPoint::Parameter& each : entry->parameters)
    parameters.emplace_back(kinds.at(static_cast<std::size_t>(each.kind)), python_name_of(each.dtype));
  return {nb::capsule(entry, capsule_name), parameters};
}

EntryPoint::Value number_for(const EntryPoint::Parameter& parameter, nb::handle given, const ArrayArgument& argument) {
  if (parameter.kind == Kind::real) return nb::cast<double>(given);
  if (parameter.kind == Kind::boolean) return std::int64_t{nb::cast<bool>(given)};
  const auto number = nb::cast<std::int64_t>(given);
  if (number < parameter.least || number > parameter.greatest) {
    throw Error(argument.described() + " is " + std::to_string(number) + ", but its C++ type holds from " +
                std::to_string(parameter.least) + " to " + std::to_string(parameter.greatest));
  }
  return number;
}

/// Each list has an item for each parameter. With no `gradients`, it runs the launch. Otherwise it reads those of
/// the outputs, and writes those of the inputs, where they are not None.
void run_function(const nb::capsule& compiled, const std::string& name, const std::vector<std::string>& names,
                  const std::vector<nb::object>& given, const std::vector<nb::object>& gradients) {
  const EntryPoint& entry = *static_cast<const EntryPoint*>(compiled.data(capsule_name));
  const std::size_t count = entry.parameters.size();
  if (names.size() != count || given.size() != count || (!gradients.empty() && gradients.size() != count))
    throw Error(name + ": its C++ function takes " + std::to_string(count) + " arguments");
  std::vector<EntryPoint::Value> values(count);
  std::vector<ArrayArgument> arrays;  // each argument, and then its gradient
  for (std::size_t index = 0; index < count; ++index) {
    const EntryPoint::Parameter& parameter = entry.parameters[index];
    const ArrayArgument none{name.c_str(), names[index].c_str()};
    const bool is_output = parameter.kind == Kind::output, is_array = is_output || parameter.kind == Kind::input;
    const bool has_gradient = is_array && !gradients.empty() && !gradients[index].is_none();
    arrays.push_back({none.function, none.name, is_array ? given[index].ptr() : nullptr, is_output});
    arrays.push_back({none.function, none.name, has_gradient ? gradients[index].ptr() : nullptr, !is_output});
    if (!is_array) values[index] = number_for(parameter, given[index], none);
  }
  const auto make = [&] {
    std::vector<GradientPair> outputs, inputs;
    for (std::size_t index = 0; index < count; ++index) {
      const ArrayArgument &array = arrays[2 * index], &gradient = arrays[2 * index + 1];
      if (array.object == nullptr) continue;
      if (const DType wanted = entry.parameters[index].dtype; array.data.dtype != wanted) refuse_dtype(array, {wanted});
      values[index] = array.data;
      if (gradient.object != nullptr)
        (array.writes ? outputs : inputs).push_back({std::nullopt, array.data, gradient.data});
    }
    const Launch launch = entry.launch(values);
    return gradients.empty() ? node_of(launch) : node_of(derive_backward(launch, outputs, inputs));
  };
  if (!call(arrays, std::cref(make))) throw nb::python_error();
}

}  // namespace

void define_user_function(nb::module_& module) {
  module.def("_compile_function", compile_function);
  module.def("_run_function", run_function);
}

}  // namespace tegula::detail::python

// Python values into a frame and out of it.

#include "Variants.h"

#include "llvmjit/Runtime/Frame.h"
#include "llvmjit/Runtime/Stats.h"

#include <torch/csrc/autograd/python_variable.h>

namespace py = pybind11;

namespace llvmjit {
namespace {

/// Equal and of one type. Unlike `==`, this tells 0.0 from -0.0 and 1 from True, and accepts NaN.
bool isSameConstant(py::handle a, py::handle b) {
  return a.is(b) || (Py_TYPE(a.ptr()) == Py_TYPE(b.ptr()) && py::repr(a).equal(py::repr(b)));
}

Frame::Fit bindArguments(Frame &frame, const RecordedFunction &function, const py::tuple &args) {
  c10::SmallVector<const at::Tensor *, 16> tensors;
  c10::SmallVector<int64_t, 4> integers;
  if (args.size() != function.parameters.size())
    return Frame::Fit::No;
  for (size_t number = 0; number < args.size(); ++number) {
    PyObject *argument = PyTuple_GET_ITEM(args.ptr(), number);
    const RecordedFunction::Parameter &parameter = function.parameters[number];
    int overflow = 0;
    if (parameter.kind == RecordedFunction::Kind::Tensor && THPVariable_CheckExact(argument))
      tensors.push_back(&THPVariable_Unpack(argument));
    else if (parameter.kind == RecordedFunction::Kind::Integer && PyLong_CheckExact(argument))
      integers.push_back(PyLong_AsLongLongAndOverflow(argument, &overflow));
    else if (!parameter.constant || !isSameConstant(parameter.constant, argument))
      return Frame::Fit::No;
    if (overflow)
      return Frame::Fit::No;
  }
  if (std::ranges::any_of(integers, [](int64_t value) { return std::abs(value >> maxIntegerBits) > 1; }))
    return Frame::Fit::No;
  return frame.bind(tensors, integers);
}

py::tuple collectOutputs(Frame &frame, const RecordedFunction &function) {
  c10::SmallVector<py::object, 4> results;
  for (size_t number = 0; number < function.executable->plan().results.size(); ++number) {
    c10::IValue value = frame.result(number);
    PyObject *object = value.isTensor() ? THPVariable_Wrap(std::move(value).toTensor())
                       : value.isInt()  ? PyLong_FromLongLong(value.toInt())
                                        : PyFloat_FromDouble(value.toDouble());
    if (!object)
      throw py::error_already_set();
    results.push_back(py::reinterpret_steal<py::object>(object));
  }
  py::tuple outputs(function.outputs.size());
  for (size_t number = 0; number < outputs.size(); ++number) {
    const RecordedFunction::Output &output = function.outputs[number];
    PyTuple_SET_ITEM(outputs.ptr(), number,
                     (output.result ? results[*output.result] : output.constant).inc_ref().ptr());
  }
  return outputs;
}

} // namespace

std::set<Variants *> &Variants::all() {
  static auto *instances = new std::set<Variants *>;
  return *instances;
}

void Variants::clearAll() {
  // Dropping a function can run Python code, which may create or destroy instances.
  std::vector<std::vector<std::shared_ptr<RecordedFunction>>> dropped;
  for (Variants *instance : all())
    dropped.push_back(std::exchange(instance->functions, {}));
}

void Variants::add(std::shared_ptr<RecordedFunction> function) {
  const CompiledGraph &graph = function->executable->compiled();
  Stats &stats = Stats::get();
  ++stats.graphs;
  stats.kernels += graph.kernels.size();
  stats.cacheHits += graph.isCacheHit;
  for (const CallSite &site : graph.plan.calls)
    ++stats.libraryOps[site.callee.substr(0, site.callee.find('.'))];
  functions.push_back(std::move(function));
}

py::object Variants::run(const py::tuple &args) {
  // By index and by value: other threads may add or drop variants while the GIL is released.
  for (size_t number = 0; number < functions.size(); ++number) {
    std::shared_ptr<RecordedFunction> function = functions[number];
    Frame frame(*function->executable);
    Frame::Fit fit = bindArguments(frame, *function, args);
    if (fit == Frame::Fit::Overlap)
      return py::cast(Miss::Overlap);
    if (fit == Frame::Fit::No)
      continue;
    std::optional<py::gil_scoped_release> unlocked;
    if (!function->executable->plan().isBrief)
      unlocked.emplace();
    Status status = frame.run();
    unlocked.reset();
    if (status == Status::Rerun)
      return py::cast(Miss::Raises);
    if (status == Status::Done) {
      ++Stats::get().graphRuns;
      return collectOutputs(frame, *function);
    }
  }
  return py::cast(Miss::NoVariant);
}

} // namespace llvmjit

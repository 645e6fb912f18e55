// Python values into a frame and out of it.

#include "llvmjit/Runtime/RecordedFunction.h"

#include "llvmjit/Runtime/Differentiable.h"
#include "llvmjit/Runtime/Frame.h"
#include "llvmjit/Runtime/Stats.h"

#include <ATen/ScalarOps.h>
#include <torch/csrc/autograd/python_variable.h>

#include <forward_list>

namespace py = pybind11;

namespace llvmjit {

/// Equal and of one type. Unlike `==`, this tells 0.0 from -0.0 and 1 from True, and accepts NaN.
static bool isSameConstant(py::handle a, py::handle b) {
  return a.is(b) || (Py_TYPE(a.ptr()) == Py_TYPE(b.ptr()) && py::repr(a).equal(py::repr(b)));
}

static py::object toPython(c10::IValue value) {
  PyObject *object = value.isTensor() ? THPVariable_Wrap(std::move(value).toTensor())
                     : value.isInt()  ? PyLong_FromLongLong(value.toInt())
                                      : PyFloat_FromDouble(value.toDouble());
  if (!object)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

RecordedFunction::Outcome RecordedFunction::run(c10::ArrayRef<PyObject *> args,
                                                c10::SmallVectorImpl<py::object> &results) const {
  c10::SmallVector<const at::Tensor *, 16> tensors;
  c10::SmallVector<int64_t, 4> integers;
  std::forward_list<at::Tensor> reals;
  if (args.size() != parameters.size())
    return Outcome::Mismatch;
  for (size_t number = 0; number < args.size(); ++number) {
    PyObject *argument = args[number];
    const Parameter &parameter = parameters[number];
    if (parameter.kind == Kind::Tensor && THPVariable_CheckExact(argument)) {
      tensors.push_back(&THPVariable_Unpack(argument));
    } else if (parameter.kind == Kind::Integer && PyLong_CheckExact(argument)) {
      int overflow = 0;
      integers.push_back(PyLong_AsLongLongAndOverflow(argument, &overflow));
      if (overflow || std::abs(integers.back() >> maxIntegerBits) > 1)
        return Outcome::Mismatch;
    } else if (parameter.kind == Kind::Real && PyFloat_CheckExact(argument)) {
      tensors.push_back(&reals.emplace_front(c10::scalar_to_tensor(PyFloat_AS_DOUBLE(argument))));
    } else if (!parameter.constant || !isSameConstant(parameter.constant, argument)) {
      return Outcome::Mismatch;
    }
  }

  Frame frame(*executable);
  if (Frame::Fit fit = frame.bind(tensors, integers); fit != Frame::Fit::Yes)
    return fit == Frame::Fit::Overlap ? Outcome::Overlap : Outcome::Mismatch;
  std::optional<Differentiable::Start> start;
  if (differentiable && !(start = differentiable->start(tensors)))
    return Outcome::Raises;
  std::optional<py::gil_scoped_release> unlocked;
  if (!executable->plan().isBrief)
    unlocked.emplace();
  Status status = frame.run();
  unlocked.reset();
  if (status != Status::Done)
    return status == Status::Rerun ? Outcome::Raises : Outcome::Mismatch;
  if (isGraph)
    Stats::get().countRun();
  for (unsigned number : writtenQuietly)
    if (c10::VariableVersion counter = counterOf(*tensors[number]); counter.enabled())
      counter.set_version(counter.current_version() - 1);
  std::vector<c10::IValue> withHistories;
  if (start)
    withHistories = differentiable->finish(*start, frame);

  // Results are numbered in the order of their first outputs, and a repeat is the same object.
  c10::SmallVector<py::handle, 8> made;
  for (const Output &output : outputs) {
    if (!output.result)
      results.push_back(output.constant);
    else if (*output.result < made.size())
      results.push_back(py::reinterpret_borrow<py::object>(made[*output.result]));
    else
      made.push_back(results.emplace_back(toPython(start ? std::move(withHistories[*output.result])
                                                         : frame.result(*output.result))));
  }
  return Outcome::Done;
}

void RecordedFunction::count() const {
  if (isGraph)
    Stats::get().countGraph(executable->compiled());
}

} // namespace llvmjit

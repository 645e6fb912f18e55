// Records one trace: decides, for each call that the interpreter is about to make, whether it is
// inlined, folded, recorded in the graph, logged as an effect, or ends the trace.
//
// A handler that throws Stop has changed no object. Where one of Python's operations would call
// back into Python code, the handler inlines a protocol instead, so the C stack never holds state
// that an exit would have to carry.
#pragma once

#include "Heap.h"
#include "Primitives.h"
#include "Values.h"
#include "llvmjit/Record/Recorder.h"

namespace llvmjit::capture {

class Tracer;
using Handler = std::function<Outcome(Tracer &, Call &)>;
/// By the builtin function or type that is called.
using Handlers = std::unordered_map<PyObject *, Handler>;

// Each is defined with the part of the tracer that it dispatches to.
void addAttributeHandlers(Handlers &handlers);
void addBuiltinHandlers(Handlers &handlers);
void addFrameHandlers(Handlers &handlers);
void addIterationHandlers(Handlers &handlers);
void addOperatorHandlers(Handlers &handlers);

/// How far C code can be trusted with an object and all that it contains. In order of doubt.
enum class Data : uint8_t { Constant, Symbolic, Other };

class Tracer : public Observer {
public:
  Tracer(Trace &trace, Site &site, Cache &cache, const Settings &settings);

  /// Imports the live values, and returns an interpreter that this observes.
  Interpreter &start(std::span<const Object> state);

  Outcome call(Call call) override;
  void loopBack(int from) override;
  void leaveGenerator(py::handle generator) override;
  void touchHandled() override;

  // Calls.cpp
  /// Inlines a protocol.
  template <typename... Args> Outcome inlined(py::handle protocol, const Args &...args) {
    return callFunction({borrow(protocol), {borrow(args)...}});
  }
  /// Inlines a protocol on the arguments of `call`, after `first` if that is given.
  Outcome forward(py::handle protocol, Call call, py::handle first = {});
  Outcome callFunction(Call call);
  /// Calls a method that the type of `args[0]` defines, if it does.
  std::optional<Outcome> callSpecial(py::handle name, Objects args, Object kwargs = {});
  /// The same, for a method whose result CPython checks, such as `__len__`.
  std::optional<Outcome> callChecked(py::handle name, Objects args);
  Outcome construct(Call call);
  [[noreturn]] void refuse(const Call &call);

  // Data.cpp
  Data classify(py::handle object);
  /// Makes an object fit for C code to read, by pinning what changes in it.
  void requireData(py::handle object);
  /// Makes an object fit to be hashed and compared as a key.
  void requireKey(py::handle object);
  /// Whether C code may iterate over it. If so, it has been opened.
  bool isInert(py::handle iterable);
  /// Makes a call that is known to run no Python code, and to have no effect on imported objects.
  Object callNow(const Call &call);
  /// The same, for a function that reads all of its arguments.
  Object callPure(const Call &call);
  /// The same, for a function that makes text. Changing values are not pinned.
  Object callFormatter(const Call &call);

  // Attributes.cpp
  /// Nothing if the attribute is missing and no Python code ran to find that out.
  std::optional<Outcome> getAttribute(py::handle object, py::handle name);
  std::optional<Outcome> getWith(PyTypeObject *native, py::handle object, py::handle name);
  std::optional<Outcome> bind(py::handle attribute, py::handle instance, PyTypeObject *type);
  Outcome setAttribute(py::handle object, py::handle name, py::handle value);
  Outcome setWith(PyTypeObject *native, py::handle object, py::handle name, py::handle value);
  Object member(py::handle object, py::handle name);

  // Methods.cpp
  /// Calls a method of a type written in C. The receiver is the first argument.
  Outcome callMethod(Call call);

  // Numbers.cpp
  /// Nothing unless the operands are numbers, one of them changing.
  std::optional<Object> computeNumber(const std::string &method, const Call &call);
  SymbolicNumber &numberOf(py::handle symbolic);
  Object adoptNumber(const SymbolicNumber &number, py::handle value);
  void pinValue(py::handle symbolic);

  // TorchCalls.cpp
  bool isTorchFunction(py::handle callee);
  Outcome callTorch(const Call &call);
  std::optional<Outcome> callTorchState(const Call &call);
  Outcome getTensorAttribute(py::handle tensor, py::handle descriptor);
  Outcome setTensorAttribute(py::handle tensor, py::handle name, py::handle value);
  /// Ends the trace with `convert(element of tensor)` as the result of `call`.
  [[noreturn]] void readTensor(const Call &call, py::handle convert, const Reason &reason);
  Object traced(py::handle tensor);

  Trace &trace;
  Site &site;
  Cache &cache;
  const Settings &settings;
  Heap heap;
  Recorder recorder;
  std::optional<Interpreter> interpreter;
  /// The sources of the graph's arguments, in order.
  std::vector<Source *> graphArguments;
  /// The exception that was being handled at the start, once that has mattered.
  Object initiallyHandled;
  /// The generators that the exit must see to: those that were running at the start, and those that
  /// run code when they are dropped.
  py::set generators;

private:
  struct Loop {
    size_t iterations = 0, idle = 0, symbolic = 0;
    size_t progress = 0, ops = 0, branches = 0;
  };

  void stopIfObjectWasDropped();
  Outcome callObject(Call call);
  Outcome callBuiltin(Call call);
  Outcome callCached(Call call);
  Outcome callDisabled(Call call);
  std::optional<Outcome> intercept(const Program *program, Call &call);
  bool bindArguments(PythonFrame &frame, const Call &call);
  std::optional<Outcome> getFromSuper(py::handle object, py::handle name);
  bool isDataDescriptor(py::handle attribute);
  Object toTraced(py::handle value);
  Object fromTraced(py::handle value);
  Object recordCall(const Call &call);
  Recorder::Variation variationOf(const Source &source);

  /// By depth, and then by the instruction that jumps back.
  std::vector<std::map<int, Loop>> loops;
  /// The live values at the start that have a finalizer.
  Objects finalizable;
  size_t callCount = 0, symbolicBranches = 0, unsweptBytes = 0;
  unsigned depth = 0;
};

/// If `object` came from `llvmjit.compile`, the offset of what it compiles; otherwise 0.
Py_ssize_t compiledTargetOffset(py::handle object);

} // namespace llvmjit::capture

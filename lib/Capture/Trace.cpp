// Running a trace, and the helpers that its code calls. No helper throws, and those that guards
// call never fail: they return null, on which the guard does.

#include "Trace.h"

#include "Values.h"

#include <torch/csrc/Exceptions.h>

namespace llvmjit::capture {
namespace {

struct Run {
  Trace &trace;
  Word *table;
  /// Cleared when the table is no longer needed, unless it is a private copy.
  bool *isGuarding;
  /// The held objects, then the graph's results.
  c10::SmallVector<Object, 8> values = {};
  /// What queries and effects returned.
  c10::SmallVector<Object, 8> temporaries = {};
  State next = {};
  RecordedFunction::Outcome outcome = RecordedFunction::Outcome::Mismatch;
  std::exception_ptr exception = nullptr;

  PyObject *keep(PyObject *result) {
    if (result)
      temporaries.push_back(py::reinterpret_steal<Object>(result));
    return result;
  }
  void endGuards() {
    if (bool *flag = std::exchange(isGuarding, nullptr))
      *flag = false;
  }
  PyObject *objectIn(unsigned slot) const { return reinterpret_cast<PyObject *>(table[slot]); }
};

PyObject *orClear(PyObject *result) {
  if (!result)
    PyErr_Clear();
  return result;
}

PyObject *dictItem(Run *, PyObject *dict, PyObject *key) noexcept {
  return orClear(PyDict_GetItemWithError(dict, key));
}

PyObject *listItem(Run *, PyObject *list, Py_ssize_t index) noexcept {
  Py_ssize_t position = index < 0 ? index + Py_SIZE(list) : index;
  return position >= 0 && position < Py_SIZE(list) ? PyList_GET_ITEM(list, position) : nullptr;
}

PyObject *typeAttr(Run *, PyTypeObject *type, PyObject *name) noexcept {
  return _PyType_Lookup(type, name);
}

PyObject *superAttr(Run *, PyTypeObject *type, PyObject *name, PyObject *start) noexcept {
  return lookUpAfter(type, start, name);
}

PyObject *instanceDict(Run *, PyObject *object) noexcept {
  if (PyObject *dict = existingInstanceDict(object))
    return dict;
  PyObject *dict = orClear(PyObject_GenericGetDict(object, nullptr));
  Py_XDECREF(dict); // The object holds it.
  return dict;
}

PyObject *instanceDictOrEmpty(Run *, PyObject *object) noexcept {
  return peekInstanceDict(object).ptr();
}

PyObject *query(Run *run, const Query *query, PyObject *parent) noexcept {
  c10::SmallVector<PyObject *, 4> args(parent ? 1 : 0, parent);
  args.append(query->args.begin(), query->args.end());
  return run->keep(orClear(PyObject_Vectorcall(query->callee, args.data(), args.size(), nullptr)));
}

Word equal(Run *, PyObject *a, PyObject *b) noexcept { return a && isSameValue(a, b); }

Word hasKeys(Run *, PyObject *dict, PyObject *keys) noexcept {
  if (PyDict_GET_SIZE(dict) != Py_SIZE(keys))
    return false;
  auto actual = py::reinterpret_steal<Object>(orClear(keysOf(dict)));
  return actual && isSameValue(actual.ptr(), keys);
}

Word areDistinct(Run *run) noexcept {
  c10::SmallVector<Word, 32> addresses;
  for (unsigned slot : run->trace.distinct)
    addresses.push_back(run->table[slot]);
  std::ranges::sort(addresses);
  return std::ranges::adjacent_find(addresses) == addresses.end();
}

// The table is shared, and another thread may use it as soon as the GIL is released.
void *runGraph(Run *run) noexcept {
  const Trace &trace = run->trace;
  for (unsigned slot : trace.held)
    run->values.push_back(borrow(run->objectIn(slot)));
  run->outcome = RecordedFunction::Outcome::Done;
  if (!trace.graph) {
    run->endGuards();
    return run->values.data();
  }
  try {
    c10::SmallVector<Object, 16> args;
    args.reserve(trace.arguments.size());
    for (unsigned slot : trace.arguments)
      args.emplace_back(borrow(run->objectIn(slot)));
    run->endGuards();
    // Only a library call can warn, and setting up for that costs as much as a small kernel.
    std::optional<torch::PyWarningHandler> warnings;
    if (!trace.graph->executable->plan().isBrief)
      warnings.emplace();
    run->outcome =
        trace.graph->run({reinterpret_cast<PyObject **>(args.data()), args.size()}, run->values);
  } catch (...) {
    run->exception = std::current_exception();
    return nullptr;
  }
  return run->outcome == RecordedFunction::Outcome::Done ? run->values.data() : nullptr;
}

PyObject *effect(Run *run, PyObject *const *values, size_t count) noexcept {
  return run->keep(PyObject_Vectorcall(values[0], values + 1, count - 1, nullptr));
}

Word exit(Run *run, PyObject *const *values, size_t count) noexcept {
  for (PyObject *value : std::span(values, count))
    run->next.push_back(borrow(value));
  return true;
}

template <typename... Functions> auto addressesOf(Functions... functions) {
  return std::array{reinterpret_cast<void *>(functions)...};
}

/// In the order of Helper.
const auto helpers =
    addressesOf(dictItem, listItem, typeAttr, superAttr, instanceDict, instanceDictOrEmpty, query,
                equal, hasKeys, areDistinct, runGraph, effect, exit);

} // namespace

Trace::Result Trace::run(State &state) {
  std::vector<Word> copy;
  if (isGuarding)
    copy = table;
  Run run{*this, isGuarding ? copy.data() : table.data(), isGuarding ? nullptr : &isGuarding};
  isGuarding = true;
  const Word *blamed =
      code.function(&run, run.table, helpers.data(), reinterpret_cast<Word>(state.data()));
  run.endGuards();
  if (!blamed) {
    if (exit != Exit::Fallback)
      state = std::move(run.next);
    return Result::Done;
  }
  if (run.exception)
    std::rethrow_exception(run.exception);
  if (blamed == run.table)
    throw py::error_already_set();
  lastFailure = blamed - run.table;
  using Outcome = RecordedFunction::Outcome;
  if (run.outcome == Outcome::Raises || run.outcome == Outcome::Overlap)
    return run.outcome == Outcome::Raises ? Result::Raises : Result::Overlap;
  return Result::Mismatch;
}

PyObject *Trace::refer(py::handle object) {
  if (!referred.insert(object.ptr()).second)
    return object.ptr();
  PyTypeObject *type = PyType_Check(object.ptr()) ? asType(object) : Py_TYPE(object.ptr());
  bool isUsers =
      !PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) || PyFunction_Check(object.ptr());
  if (isUsers && PyType_SUPPORTS_WEAKREFS(Py_TYPE(object.ptr())))
    references.push_back(
        py::weakref(object, py::cpp_function([flag = dead](py::handle) { *flag = true; })));
  else
    references.push_back(borrow(object));
  return object.ptr();
}

std::string Trace::describeGuard(size_t slot) const {
  const auto &[source, demand] = guards.at(slot);
  std::string path;
  for (size_t at = source; at != SIZE_MAX; at = paths[at].first)
    path.insert(0, paths[at].second);
  return path.empty() ? demand : path + " " + demand;
}

std::string Trace::describeFailure() const {
  return isDead() || !lastFailure ? "an object that it was compiled for still exists"
                                  : describeGuard(lastFailure);
}

std::string Ending::describe() const {
  return file + ":" + std::to_string(line) + ": " + reason->explanation +
         (detail.empty() ? "" : " (" + detail + ")");
}

} // namespace llvmjit::capture

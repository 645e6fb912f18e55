// All that depends on the layout of CPython's frames, generators and integers.
#pragma once

#include "Python.h"

namespace llvmjit::capture {

/// An int, float or str equal to `value` that is no other object, not even a cached one.
Object makeUnique(py::handle value);

/// The dict of an instance of a Python class, if it has been made; otherwise null. Guards call this
/// for every object, and CPython's own functions take several times as long.
inline PyObject *existingInstanceDict(PyObject *object) {
  if (!PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT))
    return nullptr;
  // From 3.12 the same word holds, with its low bit set, the values of an instance without a dict.
  uintptr_t word = reinterpret_cast<uintptr_t *>(object)[-3];
  return word & 1 ? nullptr : reinterpret_cast<PyObject *>(word);
}

/// The exception being handled, as `sys.exception()` gives it from this frame alone; or None.
Object handledException();
void setHandledException(py::handle exception);

/// Where a generator stopped. `slots` holds its variables and then its stack; some may be null.
struct Suspension {
  /// Of the instruction that yielded, or that made the generator; in code units.
  int offset;
  Objects slots;
  Object handled = {};
};

enum class GeneratorState : uint8_t { Created, Suspended, Running, Finished };

/// A real generator, marked as running, with an empty frame.
Object newGenerator(py::handle function);
GeneratorState stateOf(py::handle generator);
py::handle functionOf(py::handle generator);
Suspension peekGenerator(py::handle generator);
/// Takes the frame's contents, and marks the generator as running.
Suspension resumeGenerator(py::handle generator);
void suspendGenerator(py::handle generator, Suspension suspension);
void finishGenerator(py::handle generator);

/// A frame that CPython can see, for tracebacks and for code that inspects its callers.
Object newRealFrame(py::handle code, py::handle globals, std::span<const Object> variables,
                    int offset);

/// Puts a real frame on the thread's stack for a scope.
class LinkedFrame {
public:
  explicit LinkedFrame(Object frame);
  ~LinkedFrame();
  LinkedFrame(const LinkedFrame &) = delete;
  LinkedFrame &operator=(const LinkedFrame &) = delete;

private:
  Object frame;
};

/// Notices Python code that runs on this thread within a scope, other than known hash functions.
class PythonCodeWatch {
public:
  PythonCodeWatch();
  ~PythonCodeWatch();
  PythonCodeWatch(const PythonCodeWatch &) = delete;
  PythonCodeWatch &operator=(const PythonCodeWatch &) = delete;

  bool sawCode = false;

private:
  PythonCodeWatch *outer;
  bool wasCollecting;
};

/// Whether `function` is a `__hash__` that depends on nothing but its argument's identity.
bool isIdentityHash(py::handle code);

} // namespace llvmjit::capture

// Small conveniences over the CPython API. All of capture runs with the GIL held, and a Python
// exception travels as pybind11::error_already_set.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <span>
#include <vector>

namespace llvmjit::capture {

namespace py = pybind11;
using Object = py::object;
using Objects = std::vector<Object>;

inline Object borrow(py::handle object) { return py::reinterpret_borrow<Object>(object); }

/// Takes over the result of an API call, and throws if that failed.
inline Object own(PyObject *result) {
  if (!result)
    throw py::error_already_set();
  return py::reinterpret_steal<Object>(result);
}

inline int check(int status) {
  if (status < 0)
    throw py::error_already_set();
  return status;
}

template <typename... Args>
[[noreturn]] void raise(PyObject *type, const char *format, Args... args) {
  PyErr_Format(type, format, args...);
  throw py::error_already_set();
}

inline py::handle asObject(PyTypeObject *type) { return reinterpret_cast<PyObject *>(type); }
inline PyTypeObject *asType(py::handle type) {
  return reinterpret_cast<PyTypeObject *>(type.ptr());
}
inline bool isExactly(py::handle object, PyTypeObject &type) {
  return Py_IS_TYPE(object.ptr(), &type);
}
inline bool isInstance(py::handle object, PyTypeObject &type) {
  return PyObject_TypeCheck(object.ptr(), &type);
}

inline py::handle orNone(py::handle object) { return object ? object : Py_None; }

/// The value for `key` in a dict, which may be null; or null.
inline Object lookUp(py::handle dict, py::handle key) {
  return dict ? borrow(PyDict_GetItem(dict.ptr(), key.ptr())) : Object();
}

/// The elements of a tuple or list.
inline std::span<PyObject *> itemsOf(py::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), size_t(Py_SIZE(sequence.ptr()))};
}

inline py::tuple tupleOf(std::span<const Object> items) {
  py::tuple tuple(items.size());
  for (size_t i = 0; i < items.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, items[i].inc_ref().ptr());
  return tuple;
}

inline std::string_view textOf(py::handle string) {
  Py_ssize_t size = 0;
  const char *text = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  PyErr_Clear();
  return text ? std::string_view(text, size) : "<text with surrogates>";
}

/// An interned string that is never freed.
#define NAME(text)                                                                                 \
  ([] {                                                                                            \
    static py::handle name = PyUnicode_InternFromString(text);                                     \
    return name;                                                                                   \
  }())

/// An attribute of a module, looked up once and never freed.
#define IMPORTED(module, attribute)                                                                \
  ([] {                                                                                            \
    static py::handle value;                                                                       \
    if (!value)                                                                                    \
      value = Object(py::module_::import(module).attr(attribute)).release();                       \
    return value;                                                                                  \
  }())
#define BUILTIN(name) IMPORTED("builtins", name)
#define OPERATOR(name) IMPORTED("operator", name)
/// A function of `llvmjit._protocols`: a step of Python's own, written so that it can be traced.
#define PROTOCOL(name) IMPORTED("llvmjit._protocols", name)

struct Call {
  Object callee;
  Objects args;
  /// A dict, or null.
  Object kwargs = {};

  bool hasKeywords() const { return kwargs && PyDict_GET_SIZE(kwargs.ptr()); }
  /// Just calls.
  Object perform() const {
    return own(PyObject_VectorcallDict(
        callee.ptr(), reinterpret_cast<PyObject *const *>(args.data()), args.size(), kwargs.ptr()));
  }
};

} // namespace llvmjit::capture

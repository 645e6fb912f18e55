// Facts about single Python objects.

#include "Values.h"

#include "Interpreter.h"
#include "Primitives.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/autograd/python_variable.h>

namespace llvmjit::capture {

bool isNumber(py::handle object) {
  return PyLong_CheckExact(object.ptr()) || PyFloat_CheckExact(object.ptr()) ||
         PyBool_Check(object.ptr());
}

bool isAtom(py::handle object) {
  PyObject *raw = object.ptr();
  py::handle type = asObject(Py_TYPE(raw));
  return raw == Py_None || isNumber(object) || PyUnicode_CheckExact(raw) ||
         PyBytes_CheckExact(raw) || PyComplex_CheckExact(raw) || raw == Py_Ellipsis ||
         raw == Py_NotImplemented || PyCode_Check(raw) || THPDtype_Check(raw) ||
         THPDevice_Check(raw) || THPLayout_Check(raw) || THPMemoryFormat_Check(raw) ||
         type.is(IMPORTED("torch", "finfo")) || type.is(IMPORTED("torch", "iinfo")) ||
         type.is(IMPORTED("re", "Pattern"));
}

bool isPermanent(py::handle object) {
  PyObject *raw = object.ptr();
  if (PyType_Check(raw))
    return PyType_HasFeature(asType(object), Py_TPFLAGS_IMMUTABLETYPE);
  if (PyCFunction_Check(raw)) {
    // pybind11 keeps a function's record in its `self`.
    PyObject *self = PyCFunction_GET_SELF(raw);
    return !self || PyModule_Check(self) || PyCapsule_CheckExact(self) ||
           (PyType_Check(self) && isPermanent(self)) ||
           std::string_view(Py_TYPE(self)->tp_name).find("pybind11_detail_function_record") !=
               std::string_view::npos;
  }
  if (PyFunction_Check(raw))
    return isProtocol(object) && !PyFunction_GET_CLOSURE(raw);
  return isAtom(object) || object.is(nothing()) || isExactly(object, PyMethodDescr_Type) ||
         isExactly(object, PyWrapperDescr_Type) || isExactly(object, PyClassMethodDescr_Type) ||
         isExactly(object, PyGetSetDescr_Type) || isExactly(object, PyMemberDescr_Type);
}

bool isTypeExpression(py::handle object) {
  return isExactly(object, Py_GenericAliasType) ||
         isExactly(object, *asType(IMPORTED("types", "UnionType")));
}

bool isMatch(py::handle object) { return isExactly(object, *asType(IMPORTED("re", "Match"))); }

bool isPlainTensor(py::handle object) { return THPVariable_CheckExact(object.ptr()); }

bool isTensor(py::handle object) { return isInstance(object, *asType(THPVariableClass)); }

bool isSameValue(PyObject *a, PyObject *b) {
  if (a == b || Py_TYPE(a) != Py_TYPE(b))
    return a == b;
  auto bitsOf = [](double number) { return std::bit_cast<uint64_t>(number); };
  if (PyFloat_Check(a))
    return bitsOf(PyFloat_AS_DOUBLE(a)) == bitsOf(PyFloat_AS_DOUBLE(b));
  if (PyComplex_Check(a))
    return bitsOf(PyComplex_RealAsDouble(a)) == bitsOf(PyComplex_RealAsDouble(b)) &&
           bitsOf(PyComplex_ImagAsDouble(a)) == bitsOf(PyComplex_ImagAsDouble(b));
  if (PyTuple_Check(a))
    return std::ranges::equal(itemsOf(a), itemsOf(b), isSameValue);
  if (PyCode_Check(a))
    return false;
  int isEqual = PyObject_RichCompareBool(a, b, Py_EQ);
  PyErr_Clear();
  return isEqual > 0;
}

PyObject *lookUpAfter(PyTypeObject *type, PyObject *start, PyObject *name) {
  std::span<PyObject *> order = itemsOf(type->tp_mro);
  size_t next = std::min<size_t>(std::ranges::find(order, start) - order.begin() + 1, order.size());
  for (PyObject *base : order.subspan(next)) {
#if PY_VERSION_HEX < 0x030c0000
    Object dict = borrow(asType(base)->tp_dict);
#else
    auto dict = py::reinterpret_steal<Object>(PyType_GetDict(asType(base)));
#endif
    if (PyObject *found = PyDict_GetItem(dict.ptr(), name))
      return found;
  }
  return nullptr;
}

PyTypeObject *nativeBaseOf(PyTypeObject *type) {
  // Every class statement gives its type these. PyType_FromSpec gives only the deallocator.
  PyTypeObject *sample = asType(PROTOCOL("Sample"));
  while (type->tp_dealloc == sample->tp_dealloc && type->tp_traverse == sample->tp_traverse &&
         !PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE))
    type = type->tp_base;
  return type;
}

bool hasFinalizer(py::handle object) {
  if (PyGen_CheckExact(object.ptr()))
    return stateOf(object) != GeneratorState::Finished;
  return Py_TYPE(object.ptr())->tp_finalize && !isTensor(object);
}

bool hasVisibleLifetime(py::handle object) {
  PyObject *raw = object.ptr();
  if (PyCell_Check(raw))
    return PyCell_GET(raw) && !PyCell_Check(PyCell_GET(raw)) && hasVisibleLifetime(PyCell_GET(raw));
  if (PyType_Check(raw) || isAtom(object))
    return false;
  // A class from pybind11 has a destructor, which PyTorch's guards rely on.
  return hasFinalizer(object) ||
         !PyType_HasFeature(nativeBaseOf(Py_TYPE(raw)), Py_TPFLAGS_IMMUTABLETYPE) ||
         (PyType_SUPPORTS_WEAKREFS(Py_TYPE(raw)) && *PyObject_GET_WEAKREFS_LISTPTR(raw));
}

bool hasInstanceDict(py::handle object) {
  PyTypeObject *type = Py_TYPE(object.ptr());
  return type->tp_dictoffset || PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT);
}

py::handle peekInstanceDict(py::handle object) {
  static py::handle empty = PyDict_New();
  PyObject **dict = _PyObject_GetDictPtr(object.ptr());
  return dict && *dict ? *dict : empty;
}

PyObject *keysOf(PyObject *dict) {
  PyTypeObject &base = PyODict_Check(dict) ? PyODict_Type : PyDict_Type;
  auto iterator = py::reinterpret_steal<Object>(base.tp_iter(dict));
  return iterator ? PySequence_Tuple(iterator.ptr()) : nullptr;
}

bool isDictView(py::handle object) {
  return isInstance(object, PyDictKeys_Type) || isInstance(object, PyDictValues_Type) ||
         isInstance(object, PyDictItems_Type);
}

py::handle dictOfView(py::handle view) {
  return reinterpret_cast<PyObject *>(reinterpret_cast<_PyDictViewObject *>(view.ptr())->dv_dict);
}

PyTypeObject &dequeType() { return *asType(IMPORTED("collections", "deque")); }

std::string describe(py::handle object) {
  PyObject *raw = object.ptr();
  constexpr size_t maxLength = 60;
  if (PyType_Check(raw))
    return asType(object)->tp_name;
  if (PyFunction_Check(raw))
    return std::string(textOf(reinterpret_cast<PyFunctionObject *>(raw)->func_qualname));
  if (PyCode_Check(raw))
    return "the code of " + std::string(textOf(reinterpret_cast<PyCodeObject *>(raw)->co_qualname));
  if (PyCFunction_Check(raw))
    return reinterpret_cast<PyCFunctionObject *>(raw)->m_ml->ml_name;
  if (PyModule_Check(raw))
    if (auto name = py::reinterpret_steal<Object>(PyModule_GetNameObject(raw)))
      return std::string(textOf(name));
  PyErr_Clear();
  if (isPermanent(object) && !object.is(nothing()) &&
      !(PyLong_Check(raw) && _PyLong_NumBits(raw) > 256)) {
    Object text = own(PyObject_ASCII(raw));
    return std::string(textOf(text).substr(0, maxLength));
  }
  return std::string("a ") + Py_TYPE(raw)->tp_name;
}

} // namespace llvmjit::capture

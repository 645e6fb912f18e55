// Facts about single Python objects, shared by the tracer and by compiled guards.
#pragma once

#include "Python.h"

namespace llvmjit::capture {

/// An immutable value with no parts worth tracking: None, a number, a string, a dtype...
bool isAtom(py::handle object);
/// An object that is the same in every call and can never change: an atom, a builtin function or
/// type, a descriptor of one, or one of llvmjit's protocols.
bool isPermanent(py::handle object);
/// `list[int]` or `int | None`.
bool isTypeExpression(py::handle object);
/// An `re.Match`. One that a trace makes is a constant.
bool isMatch(py::handle object);
/// An exact `torch.Tensor` or `torch.nn.Parameter`.
bool isPlainTensor(py::handle object);
bool isTensor(py::handle object);
bool isNumber(py::handle object);

/// Whether two immutable values have one type and behave alike: 0.0 is not -0.0, and NaN is NaN.
bool isSameValue(PyObject *a, PyObject *b);

/// What `super(start, instance of type)` finds as `name`. Borrowed, or null.
PyObject *lookUpAfter(PyTypeObject *type, PyObject *start, PyObject *name);
/// The first of a type's bases, itself included, that is not written in Python.
PyTypeObject *nativeBaseOf(PyTypeObject *type);

/// Whether code runs when the object is freed, or may: a generator's `finally`, or `__del__`.
bool hasFinalizer(py::handle object);
/// Whether a program can tell when the object is freed.
bool hasVisibleLifetime(py::handle object);

bool hasInstanceDict(py::handle object);
/// The object's `__dict__`, or a shared empty one if that has not been made.
py::handle peekInstanceDict(py::handle object);
/// A new tuple of a dict's keys in the order of iteration, whatever a subclass overrides; or null.
PyObject *keysOf(PyObject *dict);
bool isDictView(py::handle object);
py::handle dictOfView(py::handle view);

PyTypeObject &dequeType();
/// A short text for messages and labels. It runs no Python code.
std::string describe(py::handle object);

} // namespace llvmjit::capture

// The primitives. Their callers are the decoder, the protocols and compiled exits, never users.

#include "Primitives.h"

#include "Internals.h"
#include "Values.h"

namespace llvmjit::capture {

void storeInDict(py::handle dict, py::handle key, py::handle value) {
  check((PyODict_Check(dict.ptr()) ? PyODict_SetItem : PyDict_SetItem)(dict.ptr(), key.ptr(),
                                                                       value.ptr()));
}

void deleteFromDict(py::handle dict, py::handle key) {
  check((PyODict_Check(dict.ptr()) ? PyODict_DelItem : PyDict_DelItem)(dict.ptr(), key.ptr()));
}

namespace {

using Args = std::span<PyObject *const>;

PyFunctionObject *asFunction(PyObject *object) {
  return reinterpret_cast<PyFunctionObject *>(object);
}
PyObject *orNull(PyObject *object) { return object == nothing().ptr() ? nullptr : object; }

[[noreturn]] void raiseNameError(PyObject *type, const char *format, PyObject *name) {
  Object error = py::handle(type)(own(PyUnicode_FromFormat(format, name)));
  if (type == PyExc_NameError)
    error.attr("name") = py::handle(name);
  PyErr_SetObject(type, error.ptr());
  throw py::error_already_set();
}

/// (function, name)
Object loadGlobal(Args args) {
  for (PyObject *scope : {asFunction(args[0])->func_globals, asFunction(args[0])->func_builtins}) {
    if (PyObject *value = PyObject_GetItem(scope, args[1]))
      return own(value);
    if (!PyErr_ExceptionMatches(PyExc_KeyError))
      throw py::error_already_set();
    PyErr_Clear();
  }
  raiseNameError(PyExc_NameError, "name '%U' is not defined", args[1]);
}

/// (value or NOTHING, function, name)
Object storeGlobal(Args args) {
  PyObject *globals = asFunction(args[1])->func_globals;
  if (orNull(args[0]))
    storeInDict(globals, args[2], args[0]);
  else if (check(PyDict_Contains(globals, args[2])))
    deleteFromDict(globals, args[2]);
  else
    raiseNameError(PyExc_NameError, "name '%U' is not defined", args[2]);
  return py::none();
}

/// (cell, name, whether the variable belongs to an enclosing function)
Object loadCell(Args args) {
  if (PyObject *value = PyCell_GET(args[0]))
    return borrow(value);
  if (args[2] == Py_True)
    raiseNameError(PyExc_NameError,
                   "cannot access free variable '%U' where it is not associated with a value in "
                   "enclosing scope",
                   args[1]);
  raiseNameError(PyExc_UnboundLocalError,
                 "cannot access local variable '%U' where it is not associated with a value",
                 args[1]);
}

/// (value or NOTHING, cell)
Object storeCell(Args args) {
  check(PyCell_Set(args[1], orNull(args[0])));
  return py::none();
}

/// (the parts that `flags` announces, code, flags, enclosing function), as for MAKE_FUNCTION.
Object makeFunction(Args args) {
  size_t next = args.size() - 3;
  long flags = PyLong_AsLong(args[next + 1]);
  Object object = own(PyFunction_New(args[next], asFunction(args.back())->func_globals));
  PyFunctionObject *function = asFunction(object.ptr());
  int bit = 8;
  for (PyObject **field : {&function->func_closure, &function->func_annotations,
                           &function->func_kwdefaults, &function->func_defaults}) {
    if (flags & bit)
      *field = Py_NewRef(args[--next]);
    bit >>= 1;
  }
  return object;
}

/// (iterator): the next item, or NOTHING.
Object advance(Args args) {
  PyObject *item = PyIter_Next(args[0]);
  return item || PyErr_Occurred() ? own(item) : borrow(nothing());
}

/// (iterator, value, exception or None): whether it is done, and what it yielded or returned.
Object resume(Args args) {
  PyObject *result = nullptr;
  if (args[2] == Py_None) {
    bool isDone = PyIter_Send(args[0], args[1], &result) == PYGEN_RETURN;
    return py::make_tuple(isDone, own(result));
  }
  if ((result = PyObject_CallMethodOneArg(args[0], NAME("throw").ptr(), args[2])))
    return py::make_tuple(false, own(result));
  check(_PyGen_FetchStopIterationValue(&result));
  return py::make_tuple(true, own(result));
}

/// (object, name): a method that the type defines, bound; or NOTHING.
Object lookUpSpecial(Args args) {
  PyObject *found = _PyType_Lookup(Py_TYPE(args[0]), args[1]);
  if (!found)
    return borrow(nothing());
  descrgetfunc get = Py_TYPE(found)->tp_descr_get;
  return get ? own(get(found, args[0], asObject(Py_TYPE(args[0])).ptr())) : borrow(found);
}

/// (type, name): what the type or a base defines, unbound; or NOTHING.
Object lookUpInType(Args args) {
  PyObject *found = _PyType_Lookup(asType(args[0]), args[1]);
  return borrow(found ? found : nothing());
}

/// (exception, class or tuple of classes)
Object matchesException(Args args) {
  for (PyObject *type : PyTuple_Check(args[1]) ? Args(itemsOf(args[1])) : args.subspan(1))
    if (!PyExceptionClass_Check(type))
      raise(PyExc_TypeError, "%s",
            "catching classes that do not inherit from BaseException is not allowed");
  return py::bool_(PyErr_GivenExceptionMatches(args[0], args[1]));
}

/// (exception or None, optionally): makes it the one being handled, and returns the one that was.
Object swapHandled(Args args) {
  Object previous = handledException();
  if (!args.empty())
    setHandledException(args[0]);
  return previous;
}

/// (object, flag): whether its type has a Py_TPFLAGS_ flag.
Object hasTypeFlag(Args args) {
  return py::bool_(PyType_HasFeature(Py_TYPE(args[0]), PyLong_AsUnsignedLong(args[1])));
}

Object buildTuple(Args args) {
  return tupleOf({reinterpret_cast<const Object *>(args.data()), args.size()});
}

Object buildString(Args args) {
  return own(PyUnicode_Join(NAME("").ptr(), buildTuple(args).ptr()));
}

/// (keys and values, in turn)
Object buildDict(Args args) {
  py::dict dict;
  for (size_t i = 0; i < args.size(); i += 2)
    storeInDict(dict, args[i], args[i + 1]);
  return std::move(dict);
}

/// (dict, keys and values in turn): a value of NOTHING deletes its key, if that is there.
Object storeItems(Args args) {
  for (size_t i = 1; i < args.size(); i += 2)
    if (orNull(args[i + 1]))
      storeInDict(args[0], args[i], args[i + 1]);
    else if (check(PyDict_Contains(args[0], args[i])))
      deleteFromDict(args[0], args[i]);
  return py::none();
}

/// (list, set or deque, items...)
Object addItems(Args args) {
  for (PyObject *item : args.subspan(1)) {
    if (PyList_Check(args[0]))
      check(PyList_Append(args[0], item));
    else if (PySet_Check(args[0]))
      check(PySet_Add(args[0], item));
    else
      asObject(&dequeType()).attr("append")(py::handle(args[0]), py::handle(item));
  }
  return py::none();
}

Object keysOfDict(Args args) { return own(keysOf(args[0])); }

/// (object, offset, value or NOTHING): sets a slot.
Object storeField(Args args) {
  auto **field =
      reinterpret_cast<PyObject **>(reinterpret_cast<char *>(args[0]) + PyLong_AsSsize_t(args[1]));
  Py_XSETREF(*field, Py_XNewRef(orNull(args[2])));
  return py::none();
}

/// (object, dict)
Object setInstanceDict(Args args) {
  check(PyObject_GenericSetDict(args[0], args[1], nullptr));
  return py::none();
}

/// (base, type, arguments...): an instance that no Python code has initialized.
Object allocate(Args args) {
  return own(asType(args[0])->tp_new(asType(args[1]), buildTuple(args.subspan(2)).ptr(), nullptr));
}

/// (code, globals, offset in bytes): a frame for a traceback, without its variables.
Object makeFrame(Args args) {
  return newRealFrame(args[0], args[1], {}, int(PyLong_AsLong(args[2])) / 2);
}

Object makeGenerator(Args args) { return newGenerator(args[0]); }

/// (generator, offset, handled exception or NOTHING, slots...), or (generator) once it is done.
Object leaveGenerator(Args args) {
  if (args.size() == 1) {
    finishGenerator(args[0]);
    return py::none();
  }
  Suspension suspension{int(PyLong_AsLong(args[1])), {}, borrow(orNull(args[2]))};
  for (PyObject *slot : args.subspan(3))
    suspension.slots.push_back(borrow(orNull(slot)));
  suspendGenerator(args[0], std::move(suspension));
  return py::none();
}

/// (level, names, module name, function), as for IMPORT_NAME.
Object importName(Args args) {
  PyFunctionObject *function = asFunction(args[3]);
  return py::handle(function->func_builtins)["__import__"](
      py::handle(args[2]), py::handle(function->func_globals), py::none(), py::handle(args[1]),
      py::handle(args[0]));
}

template <Object (*body)(Args)> PyMethodDef define(const char *name) {
  PyObject *(*function)(PyObject *, PyObject *const *, Py_ssize_t) =
      [](PyObject *, PyObject *const *args, Py_ssize_t count) -> PyObject * {
    try {
      return body({args, size_t(count)}).release().ptr();
    } catch (py::error_already_set &error) {
      error.restore();
      return nullptr;
    } catch (const std::bad_alloc &) {
      return PyErr_NoMemory();
    }
  };
  return {name, _PyCFunction_CAST(function), METH_FASTCALL, nullptr};
}

} // namespace

void bindPrimitives(py::module_ &module) {
  static PyMethodDef definitions[] = {
      define<loadGlobal>("load_global"),
      define<storeGlobal>("store_global"),
      define<loadCell>("load_cell"),
      define<storeCell>("store_cell"),
      define<makeFunction>("make_function"),
      define<advance>("advance"),
      define<resume>("resume"),
      define<lookUpSpecial>("look_up_special"),
      define<lookUpInType>("look_up_in_type"),
      define<matchesException>("matches_exception"),
      define<swapHandled>("swap_handled"),
      define<hasTypeFlag>("has_type_flag"),
      define<buildTuple>("build_tuple"),
      define<buildString>("build_string"),
      define<buildDict>("build_dict"),
      define<storeItems>("store_items"),
      define<addItems>("add_items"),
      define<keysOfDict>("keys_of"),
      define<storeField>("store_field"),
      define<setInstanceDict>("set_instance_dict"),
      define<allocate>("allocate"),
      define<makeFrame>("make_frame"),
      define<makeGenerator>("make_generator"),
      define<leaveGenerator>("leave_generator"),
      define<importName>("import_name"),
      {},
  };
  check(PyModule_AddFunctions(module.ptr(), definitions));
  module.attr("NOTHING") = asObject(&PyBaseObject_Type)();
}

} // namespace llvmjit::capture

// The Python type of compiled functions. CPython calls one through vectorcall, with no Python frame
// and no tuple in between.

#include "llvmjit/Capture/Bindings.h"

#include "CompiledFunction.h"
#include "Tracer.h"

#include <pybind11/stl.h>
#include <structmember.h>
#include <torch/csrc/Exceptions.h>

namespace llvmjit::capture {
namespace {

struct Instance {
  PyObject base;
  vectorcallfunc vectorcall;
  PyObject *target, *dict, *weakReferences;
  CompiledFunction *function;
};

PyTypeObject *compiledType = nullptr;

Instance *asInstance(PyObject *object) { return reinterpret_cast<Instance *>(object); }

PyObject *callInstance(PyObject *self, PyObject *const *args, size_t flags,
                       PyObject *keywordNames) {
  if (Py_EnterRecursiveCall(" in a compiled function"))
    return nullptr;
  PyObject *result = nullptr;
  try {
    size_t count = PyVectorcall_NARGS(flags) + (keywordNames ? Py_SIZE(keywordNames) : 0);
    Instance &instance = *asInstance(self);
    result = instance.function->call(instance.target, args, count, keywordNames).release().ptr();
  } catch (...) {
    torch::translate_exception_to_python(std::current_exception());
  }
  Py_LeaveRecursiveCall();
  return result;
}

/// As a class attribute it is a method, if what it compiles would be.
PyObject *bindInstance(PyObject *self, PyObject *object, PyObject *) {
  bool binds = object && object != Py_None && PyFunction_Check(asInstance(self)->target);
  return binds ? PyMethod_New(self, object) : Py_NewRef(self);
}

int traverse(PyObject *self, visitproc visit, void *arg) {
  for (PyObject *held :
       {asInstance(self)->target, asInstance(self)->dict, asObject(Py_TYPE(self)).ptr()})
    Py_VISIT(held);
  return 0;
}

void deallocate(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  delete asInstance(self)->function;
  Py_XDECREF(asInstance(self)->target);
  Py_XDECREF(asInstance(self)->dict);
  type->tp_free(self);
  Py_DECREF(type);
}

PyTypeObject *makeType() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Instance, vectorcall), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(Instance, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Instance, weakReferences), READONLY, nullptr},
      {"__wrapped__", T_OBJECT, offsetof(Instance, target), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr}, {}};
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(PyVectorcall_Call)},
                                {Py_tp_descr_get, reinterpret_cast<void *>(bindInstance)},
                                {Py_tp_traverse, reinterpret_cast<void *>(traverse)},
                                {Py_tp_dealloc, reinterpret_cast<void *>(deallocate)},
                                {Py_tp_members, members},
                                {Py_tp_getset, properties},
                                {}};
  static PyType_Spec spec = {"llvmjit.CompiledFunction", sizeof(Instance), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                                 Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             slots};
  return asType(own(PyType_FromSpec(&spec)).release());
}

} // namespace

Py_ssize_t compiledTargetOffset(py::handle object) {
  return Py_IS_TYPE(object.ptr(), compiledType) ? offsetof(Instance, target) : 0;
}

void bind(py::module_ &module) {
  bindPrimitives(module);
  module.attr("CompiledFunction") = asObject(compiledType = makeType());
  module.def("compile_function", [](Object target, bool fullgraph, std::optional<bool> dynamic,
                                    bool generatesKernels, bool freezes, Object report) {
    Object object = own(PyType_GenericAlloc(compiledType, 0));
    Instance &instance = *asInstance(object.ptr());
    instance.vectorcall = callInstance;
    instance.target = target.release().ptr();
    instance.function =
        new CompiledFunction({fullgraph, dynamic, generatesKernels, freezes}, std::move(report));
    return object;
  });
}

} // namespace llvmjit::capture

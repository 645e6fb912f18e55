// Getting and setting attributes, by the rules of CPython's object, type, super and module.

#include "Tracer.h"

#include <structmember.h>

namespace llvmjit::capture {
namespace {

/// The type whose C function a slot wrapper such as `object.__getattribute__` calls; or null.
PyTypeObject *nativeOwner(py::handle method) {
  return method && isExactly(method, PyWrapperDescr_Type) ? PyDescr_TYPE(method.ptr()) : nullptr;
}

const PyMemberDef *objectMember(py::handle descriptor) {
  if (!isExactly(descriptor, PyMemberDescr_Type))
    return nullptr;
  const PyMemberDef *member = reinterpret_cast<PyMemberDescrObject *>(descriptor.ptr())->d_member;
  return member->type == T_OBJECT || member->type == T_OBJECT_EX ? member : nullptr;
}

Object checkedName(Tracer &tracer, const Call &call, size_t least, size_t most) {
  if (call.args.size() < least || call.args.size() > most || call.hasKeywords() ||
      !PyUnicode_CheckExact(call.args[1].ptr()))
    tracer.refuse(call);
  tracer.requireKey(call.args[1]);
  return call.args[1];
}

/// Without a default, a missing attribute is an error. Python code that looks for it may raise one.
Outcome getAttr(Tracer &tracer, Call &call) {
  Object name = checkedName(tracer, call, 2, 3);
  std::optional<Outcome> found = tracer.getAttribute(call.args[0], name);
  if (call.args.size() == 2)
    return found ? std::move(*found) : call.perform();
  if (found && found->frame)
    return tracer.forward(PROTOCOL("get_or_default"), call);
  return found ? std::move(*found) : call.args[2];
}

Outcome hasAttr(Tracer &tracer, Call &call) {
  std::optional<Outcome> found = tracer.getAttribute(call.args[0], checkedName(tracer, call, 2, 2));
  if (found && found->frame)
    return tracer.forward(PROTOCOL("has_attribute"), call);
  return Object(py::bool_(found.has_value()));
}

} // namespace

void addAttributeHandlers(Handlers &handlers) {
  handlers[BUILTIN("getattr").ptr()] = getAttr;
  handlers[BUILTIN("hasattr").ptr()] = [](Tracer &tracer, Call &call) {
    if (call.args.size() != 2)
      tracer.refuse(call);
    return hasAttr(tracer, call);
  };
  handlers[BUILTIN("setattr").ptr()] = [](Tracer &tracer, Call &call) {
    Object name = checkedName(tracer, call, 3, 3);
    return tracer.setAttribute(call.args[0], name, call.args[2]);
  };
  handlers[BUILTIN("delattr").ptr()] = [](Tracer &tracer, Call &call) {
    Object name = checkedName(tracer, call, 2, 2);
    return tracer.setAttribute(call.args[0], name, {});
  };
  handlers[BUILTIN("vars").ptr()] = [](Tracer &tracer, Call &call) {
    std::optional<Outcome> found =
        call.args.size() == 1 ? tracer.getAttribute(call.args[0], NAME("__dict__")) : std::nullopt;
    if (!found)
      tracer.refuse(call);
    return std::move(*found);
  };
  handlers[PRIMITIVE("look_up_in_type").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    Object found = tracer.heap.typeAttr(asType(call.args[0]), call.args[1]);
    return found ? found : borrow(nothing());
  };
  handlers[PRIMITIVE("look_up_special").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    PyTypeObject *type = Py_TYPE(call.args[0].ptr());
    Object found = tracer.heap.typeAttr(type, call.args[1]);
    std::optional<Outcome> bound = found ? tracer.bind(found, call.args[0], type) : std::nullopt;
    return bound ? std::move(*bound) : borrow(nothing());
  };
  handlers[asObject(&PySuper_Type).ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != 2)
      tracer.refuse(call);
    return tracer.callNow(call);
  };
}

/// A member of an object of a builtin type, such as a method's `__self__`.
Object Tracer::member(py::handle object, py::handle name) {
  PyTypeObject *type = nativeBaseOf(Py_TYPE(object.ptr()));
  return bind(_PyType_Lookup(type, name.ptr()), object, type).value().value;
}

bool Tracer::isDataDescriptor(py::handle attribute) {
  PyTypeObject *type = Py_TYPE(attribute.ptr());
  if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE))
    return type->tp_descr_set;
  return heap.typeAttr(type, NAME("__set__")) || heap.typeAttr(type, NAME("__delete__"));
}

/// `attribute.__get__(instance, type)`, if it has that; `instance` is null for the type itself.
std::optional<Outcome> Tracer::bind(py::handle attribute, py::handle instance, PyTypeObject *type) {
  if (PyFunction_Check(attribute.ptr()))
    return instance ? own(PyMethod_New(attribute.ptr(), instance.ptr())) : borrow(attribute);
  Object get = heap.typeAttr(Py_TYPE(attribute.ptr()), NAME("__get__"));
  if (!get)
    return borrow(attribute);
  Call binding{get, {borrow(attribute), borrow(orNone(instance)), borrow(asObject(type))}};
  PyTypeObject *kind = nativeOwner(get);
  if (!kind)
    return call(std::move(binding));
  if (kind == &PyStaticMethod_Type)
    return member(attribute, NAME("__func__"));
  if (kind == &PyClassMethod_Type) {
    Object function = member(attribute, NAME("__func__"));
    if (!heap.typeAttr(Py_TYPE(function.ptr()), NAME("__get__")))
      return own(PyMethod_New(function.ptr(), asObject(type).ptr()));
    return bind(function, asObject(type), type);
  }
  if (kind == &PyInstanceMethod_Type) {
    Object function = heap.field(attribute, offsetof(PyInstanceMethodObject, func), "__func__");
    return instance ? own(PyMethod_New(function.ptr(), instance.ptr())) : function;
  }
  if (!instance && kind != &PyClassMethodDescr_Type)
    return borrow(attribute);
  if (kind == &PyProperty_Type) {
    Object getter = member(attribute, NAME("fget"));
    return getter.is_none() ? std::nullopt : std::optional(call({getter, {borrow(instance)}}));
  }
  if (const PyMemberDef *slot = objectMember(attribute)) {
    Object value = heap.field(instance, slot->offset, slot->name);
    if (!value && slot->type == T_OBJECT_EX)
      return std::nullopt;
    return borrow(orNone(value));
  }
  if (kind != &PyGetSetDescr_Type && kind != &PyMemberDescr_Type) {
    if (!isPermanent(attribute) && kind->tp_descr_set && !PyTuple_Check(instance.ptr()))
      throw Stop{reasons::unknownObject, describe(attribute)};
    return own(kind->tp_descr_get(attribute.ptr(), instance.ptr(), asObject(type).ptr()));
  }

  std::string_view name = textOf(PyDescr_NAME(attribute.ptr()));
  if (name == "__class__" && PyDescr_TYPE(attribute.ptr()) == &PyBaseObject_Type)
    return borrow(asObject(Py_TYPE(instance.ptr())));
  if (isTensor(instance))
    return getTensorAttribute(instance, attribute);
  if (name == "__dict__" && !PyType_Check(instance.ptr()))
    return heap.instanceDict(instance);
  if (PyCell_Check(instance.ptr()))
    if (Object value = heap.field(instance, offsetof(PyCellObject, ob_ref), name))
      return value;
  if (heap.isSymbolic(instance))
    pinValue(instance);
  Object value = heap.query(instance, attribute.attr("__get__"));
  return value ? value : binding.perform();
}

std::optional<Outcome> Tracer::getAttribute(py::handle object, py::handle name) {
  PyTypeObject *type = Py_TYPE(object.ptr());
  Object hook = heap.typeAttr(type, NAME("__getattribute__"));
  std::optional<Outcome> found;
  try {
    found = nativeOwner(hook)
                ? getWith(nativeOwner(hook), object, name)
                : callSpecial(NAME("__getattribute__"), {borrow(object), borrow(name)});
  } catch (py::error_already_set &error) {
    // A getter written in C raised it.
    if (!error.matches(PyExc_AttributeError))
      throw;
  }
  if (found && !found->frame)
    return found;
  Object fallback = heap.typeAttr(type, NAME("__getattr__"));
  if (!fallback)
    return found;
  if (found)
    return inlined(PROTOCOL("get_with_fallback"), object, name);
  return callSpecial(NAME("__getattr__"), {borrow(object), borrow(name)});
}

/// `native.__getattribute__(object, name)`
std::optional<Outcome> Tracer::getWith(PyTypeObject *native, py::handle object, py::handle name) {
  PyTypeObject *type = Py_TYPE(object.ptr());
  if (native == &PySuper_Type)
    return getFromSuper(object, name);
  if (isTypeExpression(object)) {
    heap.pin(object);
    Object value = py::getattr(object, name, nothing());
    return value.is(nothing()) ? std::nullopt : std::optional<Outcome>(heap.importConstant(value));
  }
  bool isSpecial = native == &PyType_Type || native == &PyModule_Type || native == &PyMethod_Type;
  if (!isSpecial && native->tp_getattro != PyObject_GenericGetAttr) {
    // The one such type that programs keep settings in.
    if (!asObject(native).is(IMPORTED("_thread", "_local")) || !heap.sourceOf(object) ||
        (heap.typeAttr(type, name) && Py_TYPE(heap.typeAttr(type, name).ptr())->tp_descr_get))
      throw Stop{reasons::unknownObject, describe(object)};
    Object value = heap.query(object, asObject(native).attr("__getattribute__"),
                              Objects{borrow(name)}, /*mayVary=*/true);
    return value ? std::optional<Outcome>(value) : std::nullopt;
  }

  Object inType = heap.typeAttr(type, name);
  if (inType && isDataDescriptor(inType) && heap.typeAttr(Py_TYPE(inType.ptr()), NAME("__get__")))
    return bind(inType, object, type);
  if (native == &PyType_Type) {
    if (Object own = heap.typeAttr(asType(object), name))
      return bind(own, {}, asType(object));
  } else if (hasInstanceDict(object)) {
    if (Object own = heap.dictItem(heap.instanceDict(object), name))
      return own;
  }
  if (inType)
    return bind(inType, object, type);
  if (native == &PyMethod_Type)
    return getAttribute(member(object, NAME("__func__")), name);
  if (native == &PyModule_Type)
    if (Object fallback = heap.dictItem(heap.instanceDict(object), NAME("__getattr__")))
      return call({fallback, {borrow(name)}});
  return std::nullopt;
}

std::optional<Outcome> Tracer::getFromSuper(py::handle object, py::handle name) {
  Object self = member(object, NAME("__self__")), type = member(object, NAME("__self_class__"));
  if (!type.is_none() && textOf(name) != "__class__")
    if (Object found = heap.superAttr(asType(type), member(object, NAME("__thisclass__")), name))
      return bind(found, self.is(type) ? py::handle() : self, asType(type));
  return getWith(&PyBaseObject_Type, object, name);
}

Outcome Tracer::setAttribute(py::handle object, py::handle name, py::handle value) {
  Objects args = {borrow(object), borrow(name)};
  if (value)
    args.push_back(borrow(value));
  return callSpecial(value ? NAME("__setattr__") : NAME("__delattr__"), std::move(args)).value();
}

/// `native.__setattr__(object, name, value)`, or `__delattr__` if `value` is null.
Outcome Tracer::setWith(PyTypeObject *native, py::handle object, py::handle name,
                        py::handle value) {
  auto justSet = [&]() -> Object {
    check(native->tp_setattro(object.ptr(), name.ptr(), value.ptr()));
    return py::none();
  };
  bool isType = native == &PyType_Type;
  if (isTensor(object))
    return setTensorAttribute(object, name, value);
  if (!isType && native->tp_setattro != PyObject_GenericSetAttr)
    throw Stop{reasons::sideEffect, "an attribute of " + describe(object) + " is set"};

  if (Object descriptor = heap.typeAttr(Py_TYPE(object.ptr()), name);
      descriptor && isDataDescriptor(descriptor)) {
    Objects args = {borrow(object)};
    if (value)
      args.push_back(borrow(value));
    py::handle method = value ? NAME("__set__") : NAME("__delete__");
    PyTypeObject *kind = nativeOwner(heap.typeAttr(Py_TYPE(descriptor.ptr()), method));
    if (kind == &PyProperty_Type) {
      Object accessor = member(descriptor, value ? NAME("fset") : NAME("fdel"));
      return accessor.is_none() ? justSet() : call({accessor, std::move(args)});
    }
    if (const PyMemberDef *slot = objectMember(descriptor); slot && !(slot->flags & READONLY)) {
      if (!value && !heap.field(object, slot->offset, slot->name))
        return justSet();
      heap.storeField(object, slot->offset, value);
      return Object(py::none());
    }
    if (!kind) {
      args.insert(args.begin(), descriptor);
      std::optional<Outcome> outcome = callSpecial(method, std::move(args));
      return outcome ? std::move(*outcome) : justSet();
    }
    if (heap.sourceOf(object) || textOf(name) == "__class__" || textOf(name) == "__dict__")
      throw Stop{reasons::sideEffect, "." + std::string(textOf(name)) + " is set"};
    return justSet();
  }

  if (isPermanent(object) || (!isType && !hasInstanceDict(object)))
    return justSet();
  if (isType)
    heap.storeTypeAttr(object, name, value);
  else if (Object dict = heap.instanceDict(object); value || heap.dictItem(dict, name))
    heap.storeItem(dict, name, value);
  else
    return justSet();
  return Object(py::none());
}

} // namespace llvmjit::capture

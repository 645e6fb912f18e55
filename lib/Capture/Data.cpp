// Which objects C code may be given. It may read only what guards cover, and may not call back.

#include "Tracer.h"

namespace llvmjit::capture {
namespace {

bool isContainer(py::handle object) {
  PyObject *raw = object.ptr();
  return PyTuple_Check(raw) || PyList_Check(raw) || PyDict_Check(raw) || PyAnySet_CheckExact(raw) ||
         isExactly(object, dequeType());
}

bool isEnumMember(py::handle object) {
  return isInstance(object, *asType(IMPORTED("enum", "Enum")));
}

/// What an open container, a range or a slice holds.
Objects partsOf(py::handle object) {
  Objects parts;
  if (isExactly(object, PyRange_Type) || isExactly(object, PySlice_Type))
    return {object.attr("start"), object.attr("stop"), object.attr("step")};
  if (isDictView(object))
    return {borrow(dictOfView(object))};
  if (PyDict_Check(object.ptr())) {
    for (auto [key, value] : py::reinterpret_borrow<py::dict>(object))
      parts.insert(parts.end(), {borrow(key), borrow(value)});
    return parts;
  }
  Object items = PyTuple_Check(object.ptr()) || PyList_Check(object.ptr())
                     ? borrow(object)
                     : py::tuple(borrow(object));
  for (PyObject *item : itemsOf(items))
    parts.push_back(borrow(item));
  return parts;
}

} // namespace

Data Tracer::classify(py::handle object) {
  if (isAtom(object))
    return heap.isSymbolic(object) ? Data::Symbolic : Data::Constant;
  PyTypeObject *type = Py_TYPE(object.ptr());
  Object equality = heap.typeAttr(type, NAME("__eq__"));
  if (!equality || !isExactly(equality, PyWrapperDescr_Type))
    return Data::Other;
  if (isPermanent(object) || PyType_Check(object.ptr()) || isEnumMember(object) ||
      isTypeExpression(object) || (isMatch(object) && !heap.sourceOf(object))) {
    heap.pin(object);
    return Data::Constant;
  }
  if (isContainer(object) || isExactly(object, PyRange_Type) || isExactly(object, PySlice_Type))
    heap.open(object);
  else if (!isDictView(object) || heap.sourceOf(object))
    return Data::Other;
  Nesting nesting(depth);
  Data worst = Data::Constant;
  for (const Object &part : partsOf(object))
    if ((worst = std::max(worst, classify(part))) == Data::Other)
      break;
  return worst;
}

void Tracer::pinValue(py::handle symbolic) {
  if (site.recordings > maxRecordingsWithPins)
    throw Stop{reasons::changingValue};
  const Known &entry = *heap.find(symbolic);
  if (entry.source)
    entry.source->check = Source::Check::Equal;
  else if (entry.number)
    entry.number->pin();
  else if (isNumber(symbolic))
    throw Stop{reasons::changingValue, "the address of a new object"};
  else
    requireData(tupleOf(entry.recipe->args));
}

void Tracer::requireData(py::handle object) {
  Data kind = classify(object);
  if (kind == Data::Other)
    throw Stop{isTensor(object) ? reasons::tensorValue : reasons::unknownObject, describe(object)};
  if (kind == Data::Symbolic && isAtom(object))
    pinValue(object);
  else if (kind == Data::Symbolic)
    for (const Object &part : partsOf(object))
      requireData(part);
}

void Tracer::requireKey(py::handle object) {
  if (isAtom(object)) {
    bool isAddress = PyLong_Check(object.ptr()) && heap.find(object) && heap.find(object)->recipe;
    return heap.isSymbolic(object) && !isAddress ? pinValue(object) : void();
  }
  PyTypeObject *type = Py_TYPE(object.ptr());
  Object hash = heap.typeAttr(type, NAME("__hash__"));
  if (hash.is_none())
    return;
  if (PyFunction_Check(hash.ptr()) ? !isIdentityHash(PyFunction_GET_CODE(hash.ptr()))
                                   : !isExactly(hash, PyWrapperDescr_Type))
    throw Stop{reasons::unknownObject, describe(object) + " is used as a key"};
  if (PyWeakref_CheckRefExact(object.ptr()) && heap.sourceOf(object)) {
    requireKey(heap.query(object, OPERATOR("call")));
    heap.pin(object);
  } else if (PyTuple_Check(object.ptr())) {
    Nesting nesting(depth);
    for (PyObject *item : itemsOf(object))
      requireKey(item);
  } else if (PyFunction_Check(hash.ptr()) || type->tp_hash == PyBaseObject_Type.tp_hash ||
             isPermanent(object)) {
    heap.pin(object);
  } else {
    requireData(object);
  }
}

bool Tracer::isInert(py::handle iterable) {
  if (const Known *entry = heap.find(iterable); entry && entry->isInert)
    return true;
  if (isAtom(iterable) || isExactly(iterable, PyRange_Type)) {
    requireData(iterable);
    return true;
  }
  if (isDictView(iterable))
    return !heap.sourceOf(iterable);
  if (!isContainer(iterable) ||
      !isPermanent(orNone(heap.typeAttr(Py_TYPE(iterable.ptr()), NAME("__iter__")))) ||
      isProtocol(orNone(heap.typeAttr(Py_TYPE(iterable.ptr()), NAME("__iter__")))))
    return false;
  heap.open(iterable);
  return true;
}

Object Tracer::callNow(const Call &call) {
  Object result;
  std::optional<py::error_already_set> error;
  PythonCodeWatch watch;
  try {
    result = call.perform();
  } catch (py::error_already_set &raised) {
    error = raised;
  }
  if (watch.sawCode)
    throw Stop{reasons::untraceable, describe(call.callee) + " calls back into Python", result,
               error};
  if (error)
    throw *error;
  return result;
}

Object Tracer::callPure(const Call &call) {
  for (const Object &argument : call.args)
    requireData(argument);
  if (call.kwargs)
    requireData(call.kwargs);
  return callNow(call);
}

// Messages are often built from sizes and then not used, as for `torch._assert`.
Object Tracer::callFormatter(const Call &call) {
  std::function<bool(py::handle)> isFrozen = [&](py::handle object) {
    return isAtom(object) ||
           (PyTuple_Check(object.ptr()) && std::ranges::all_of(itemsOf(object), isFrozen));
  };
  Object arguments = tupleOf(call.args);
  if (call.hasKeywords() || classify(arguments) != Data::Symbolic || !isFrozen(arguments))
    return callPure(call);
  // A format that changes could fail on a later call, when the trace's effects have begun.
  bool hasFormat = !call.callee.is(PRIMITIVE("build_string")) && call.args.size() > 1;
  size_t format = call.callee.is(BUILTIN("format"));
  if (hasFormat && !call.callee.is(OPERATOR("add")))
    requireData(call.args[format]);
  if (hasFormat && !call.callee.is(OPERATOR("add")) &&
      PROTOCOL("fails_for_some_values")(call.args[format], arguments).cast<bool>())
    return callPure(call);
  Object text = callNow(call);
  if (!PyUnicode_CheckExact(text.ptr()) || !PyUnicode_GET_LENGTH(text.ptr()))
    return callPure(call);
  heap.add(text = makeUnique(text)).recipe = call;
  return text;
}

} // namespace llvmjit::capture

// Plans the effects and the exit of a trace.
//
// A mutable object is made empty when it is first met and filled at the end, so cycles and shared
// parts come out as they were.

#include "ExitPlan.h"

#include <structmember.h>

namespace llvmjit::capture {
namespace {

using Value = ExitPlan::Value;
using Kind = Value::Kind;

bool isConstant(Heap &heap, py::handle object) {
  if (heap.find(object))
    return false;
  if (!PyTuple_CheckExact(object.ptr()) && !PyFrozenSet_CheckExact(object.ptr()))
    return isPermanent(object) || isMatch(object);
  return std::all_of(object.begin(), object.end(), [&](py::handle item) {
    return !PyTuple_Check(item.ptr()) && !PyAnySet_Check(item.ptr()) && isConstant(heap, item);
  });
}

class Planner {
public:
  Planner(Tracer &tracer, ExitPlan &plan) : tracer(tracer), heap(tracer.heap), plan(plan) {}

  void addEffects() {
    for (const Call &effect : heap.effects) {
      if (effect.hasKeywords())
        throw Stop{reasons::untraceable, describe(effect.callee) + " is given keywords"};
      effectResults.push_back(effect.callee ? call(effect.callee, effect.args) : Value());
    }
    for (Source &source : heap.sources) {
      if (!source.isRewritten)
        continue;
      call(asObject(nativeBaseOf(source.type)).attr("clear"), {source.seen});
      fillContainer(source.seen);
    }
    if (tracer.initiallyHandled && !handledException().is(tracer.initiallyHandled))
      call(PRIMITIVE("swap_handled"), {handledException()});
    for (py::handle generator : tracer.generators) {
      if (heap.sourceOf(generator))
        fillGenerator(generator);
      else
        valueOf(generator);
    }
  }

  void fillAll() {
    while (!unfilled.empty()) {
      Object object = std::move(unfilled.front());
      unfilled.pop_front();
      fill(object);
    }
  }

  Value call(py::handle callee, const Objects &args) {
    std::vector<Value> values = {heap.sourceOf(callee) ? valueOf(callee) : constant(callee)};
    for (const Object &argument : args)
      values.push_back(valueOf(argument ? py::handle(argument) : nothing()));
    plan.steps.push_back({describe(callee), std::move(values)});
    return {Kind::Step, plan.steps.size() - 1};
  }

  Value valueOf(py::handle object) {
    if (auto found = made.find(object.ptr()); found != made.end())
      return found->second;
    Nesting nesting(depth);
    Value value = make(object);
    visited.push_back(borrow(object));
    return made[object.ptr()] = value;
  }

private:
  Value constant(py::handle object) {
    plan.constants.push_back(borrow(object));
    return {Kind::Constant, plan.constants.size() - 1};
  }

  Value result(py::handle standIn) {
    plan.results.append(standIn);
    return {Kind::Result, plan.results.size() - 1};
  }

  /// Makes an object with its contents, for a constructor that reads them.
  void complete(py::handle object) {
    valueOf(object);
    if (isDictView(object)) {
      complete(dictOfView(object));
    } else if (PyTuple_CheckExact(object.ptr())) {
      Nesting nesting(depth);
      for (PyObject *item : itemsOf(object))
        complete(item);
    } else if (auto waiting = std::find_if(unfilled.rbegin(), unfilled.rend(),
                                           [&](const Object &other) { return other.is(object); });
               waiting != unfilled.rend()) {
      unfilled.erase(std::next(waiting).base());
      fill(object);
    }
  }

  /// Pickling would copy the items that remain, and so miss later changes to the dict.
  Value makeDictIterator(py::handle iterator, const Call &recipe) {
    py::handle iterable = recipe.args[0],
               dict = isDictView(iterable) ? dictOfView(iterable) : iterable;
    Object parts = py::reinterpret_steal<Object>(
        PyObject_CallMethodNoArgs(iterator.ptr(), NAME("__reduce__").ptr()));
    PyErr_Clear();
    if (!parts)
      throw Stop{reasons::untraceable, "a dict changes size while it is iterated over"};
    size_t remaining = py::len(itemsOf(itemsOf(parts)[1])[0]);
    complete(iterable);
    Value value = made[iterator.ptr()] = call(recipe.callee, recipe.args);
    call(PROTOCOL("skip"), {borrow(iterator), py::int_(PyDict_GET_SIZE(dict.ptr()) - remaining)});
    return value;
  }

  Value make(py::handle object) {
    if (Source *source = heap.sourceOf(object)) {
      plan.held.push_back(source);
      return {Kind::Held, plan.held.size() - 1};
    }
    if (const Known *entry = heap.find(object)) {
      if (entry->tensor)
        return result(tracer.traced(object));
      if (entry->number)
        return result(entry->number->toPython());
      if (entry->recipe && entry->isInert)
        return makeDictIterator(object, *entry->recipe);
      if (entry->recipe)
        return call(entry->recipe->callee, entry->recipe->args);
      if (entry->effect)
        return effectResults.at(*entry->effect);
      return makeByReduce(object);
    }
    return isConstant(heap, object) ? constant(object) : makeFresh(object);
  }

  static Objects elementsOf(py::handle sequence) {
    Objects elements;
    for (PyObject *item : itemsOf(sequence))
      elements.push_back(borrow(item));
    return elements;
  }

  Value makeFresh(py::handle object) {
    PyObject *raw = object.ptr();
    PyTypeObject *type = Py_TYPE(raw), *base = nativeBaseOf(type);
    Object typeObject = borrow(asObject(type)), baseObject = borrow(asObject(base));
    if (type == &PyTuple_Type)
      return call(PRIMITIVE("build_tuple"), elementsOf(object));
    if (PyMethod_Check(raw))
      return call(typeObject, {borrow(PyMethod_GET_FUNCTION(raw)), borrow(PyMethod_GET_SELF(raw))});
    if (type == &PySuper_Type)
      return call(typeObject, {tracer.member(object, NAME("__thisclass__")),
                               tracer.member(object, NAME("__self__"))});
    if (PyCFunction_Check(raw) || std::string_view(type->tp_name) == "method-wrapper")
      return call(PROTOCOL("bind_native"), {object.attr("__self__"), object.attr("__qualname__")});
    if (isDictView(object)) {
      py::handle dict = dictOfView(object);
      std::string_view name = type->tp_name;
      return call(asObject(nativeBaseOf(Py_TYPE(dict.ptr())))
                      .attr(py::str(name.substr(name.find('_') + 1))),
                  {borrow(dict)});
    }
    if (type == &PyRange_Type || type == &PySlice_Type || type == &PyFrozenSet_Type ||
        type == &Py_GenericAliasType || typeObject.is(IMPORTED("functools", "partial")) ||
        py::isinstance(object, PROTOCOL("GETTER_TYPES")) ||
        (PyIter_Check(raw) && type == base && !PyGen_CheckExact(raw)))
      return makeByReduce(object);
    if (type == &PyDictProxy_Type)
      return call(typeObject, {heap.field(object, sizeof(PyObject), "mapping")});
    if (PyTraceBack_Check(raw))
      return call(typeObject, {object.attr("tb_next"), object.attr("tb_frame"),
                               object.attr("tb_lasti"), object.attr("tb_lineno")});
    if (PyFrame_Check(raw))
      return call(PRIMITIVE("make_frame"),
                  {object.attr("f_code"), heap.importConstant(object.attr("f_globals")),
                   object.attr("f_lasti")});
    if (PyGen_CheckExact(raw) && stateOf(object) == GeneratorState::Finished)
      return call(PROTOCOL("finished_generator"), {});

    unfilled.push_back(borrow(object));
    if (PyTuple_Check(raw))
      return call(PRIMITIVE("allocate"), {baseObject, typeObject, tupleOf(elementsOf(object))});
    if (PyCell_Check(raw))
      return call(typeObject, {});
    if (PyExceptionInstance_Check(raw))
      return call(PRIMITIVE("allocate"), {baseObject, typeObject});
    if (PyGen_CheckExact(raw))
      return call(PRIMITIVE("make_generator"), {borrow(functionOf(object))});
    if (PyFunction_Check(raw)) {
      auto *function = reinterpret_cast<PyFunctionObject *>(raw);
      return call(typeObject,
                  {borrow(function->func_code), heap.importConstant(function->func_globals),
                   py::none(), py::none(), borrow(orNone(function->func_closure))});
    }
    if (base == &dequeType() && type == base)
      return call(typeObject, {py::tuple(), object.attr("maxlen")});
    if (base == &PyBaseObject_Type || base == &PyList_Type || base == &PySet_Type ||
        PyDict_Check(raw) || baseObject.is(IMPORTED("types", "SimpleNamespace")))
      return call(PRIMITIVE("allocate"), {baseObject, typeObject});
    throw Stop{reasons::untraceable, describe(object) + " that it made is still needed"};
  }

  Value makeByReduce(py::handle object) {
    Objects parts = elementsOf(PROTOCOL("reduce_quietly")(object));
    complete(parts[1]);
    Value value = call(parts[0], elementsOf(parts[1]));
    if (parts.size() > 2 && !parts[2].is_none()) {
      made[object.ptr()] = value;
      call(asObject(Py_TYPE(object.ptr())).attr("__setstate__"), {borrow(object), parts[2]});
    }
    return value;
  }

  void fillContainer(py::handle object) {
    Objects args = {borrow(object)};
    if (PyDict_Check(object.ptr())) {
      for (py::handle key : own(keysOf(object.ptr())))
        args.insert(args.end(), {borrow(key), lookUp(object, key)});
    } else {
      for (py::handle item : own(nativeBaseOf(Py_TYPE(object.ptr()))->tp_iter(object.ptr())))
        args.push_back(borrow(item));
    }
    if (args.size() > 1)
      call(PyDict_Check(object.ptr()) ? PRIMITIVE("store_items") : PRIMITIVE("add_items"), args);
  }

  void fillGenerator(py::handle generator) {
    Objects args = {borrow(generator)};
    if (stateOf(generator) == GeneratorState::Running)
      return;
    if (stateOf(generator) != GeneratorState::Finished) {
      Suspension suspension = peekGenerator(generator);
      args.insert(args.end(), {py::int_(suspension.offset), suspension.handled});
      args.insert(args.end(), suspension.slots.begin(), suspension.slots.end());
    }
    call(PRIMITIVE("leave_generator"), args);
  }

  void fillField(py::handle object, Py_ssize_t offset) {
    if (Object value = heap.field(object, offset, ""))
      call(PRIMITIVE("store_field"), {borrow(object), py::int_(offset), value});
  }

  void fill(py::handle object) {
    PyObject *raw = object.ptr();
    if (PyGen_CheckExact(raw))
      return fillGenerator(object);
    if (PyCell_Check(raw))
      return fillField(object, offsetof(PyCellObject, ob_ref));
    if (PyFunction_Check(raw))
      for (size_t offset :
           {offsetof(PyFunctionObject, func_name), offsetof(PyFunctionObject, func_qualname),
            offsetof(PyFunctionObject, func_defaults), offsetof(PyFunctionObject, func_kwdefaults),
            offsetof(PyFunctionObject, func_doc), offsetof(PyFunctionObject, func_module),
            offsetof(PyFunctionObject, func_annotations)})
        fillField(object, Py_ssize_t(offset));
    bool isException = PyExceptionInstance_Check(raw);
    if (isException) {
      for (size_t offset :
           {offsetof(PyBaseExceptionObject, args), offsetof(PyBaseExceptionObject, traceback),
            offsetof(PyBaseExceptionObject, context), offsetof(PyBaseExceptionObject, cause)})
        fillField(object, Py_ssize_t(offset));
      call(asObject(&PyBaseObject_Type).attr("__setattr__"),
           {borrow(object), py::str("__suppress_context__"), object.attr("__suppress_context__")});
    }
    if (PyDict_Check(raw) || PyList_Check(raw) || PySet_Check(raw) ||
        isExactly(object, dequeType()))
      fillContainer(object);
    // The members of the classes that Python code defined are their `__slots__`.
    bool hasNativeMembers =
        isException || isInstance(object, *asType(IMPORTED("collections", "defaultdict")));
    for (PyTypeObject *type = Py_TYPE(raw);
         type && (hasNativeMembers || type != nativeBaseOf(type)); type = type->tp_base)
      for (const PyMemberDef *member = type->tp_members; member && member->name; ++member)
        if ((member->type == T_OBJECT_EX || member->type == T_OBJECT) &&
            !(member->flags & READONLY))
          fillField(object, member->offset);
    if (py::handle dict = hasInstanceDict(object) ? peekInstanceDict(object) : py::handle();
        dict && (PyDict_GET_SIZE(dict.ptr()) || made.contains(dict.ptr())))
      call(PRIMITIVE("set_instance_dict"), {borrow(object), borrow(dict)});
  }

  Tracer &tracer;
  Heap &heap;
  ExitPlan &plan;
  std::unordered_map<PyObject *, Value> made;
  /// Keeps the keys of `made` alive.
  Objects visited;
  std::deque<Object> unfilled;
  std::vector<Value> effectResults;
  unsigned depth = 0;
};

} // namespace

ExitPlan::ExitPlan(Tracer &tracer, std::span<const Object> live,
                   const std::optional<Call> &recipe) {
  Planner planner(tracer, *this);
  planner.addEffects();
  for (const Object &value : live)
    state.push_back(planner.valueOf(value));
  if (recipe)
    state.push_back(planner.call(recipe->callee, recipe->args));
  planner.fillAll();
}

} // namespace llvmjit::capture

// Builtin functions and types that neither iterate nor are operators.

#include "Tracer.h"

namespace llvmjit::capture {
namespace {

void expectArguments(Tracer &tracer, const Call &call, size_t count) {
  if (call.args.size() != count || call.hasKeywords())
    tracer.refuse(call);
}

Outcome pure(Tracer &tracer, Call &call) { return tracer.callPure(call); }
Outcome storesArguments(Tracer &tracer, Call &call) { return tracer.callNow(call); }

/// `isinstance` or `issubclass`.
Handler checksClass(py::handle hook, bool ofInstance) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 2);
    py::handle subject = call.args[0], wanted = call.args[1];
    if (Py_IS_TYPE(wanted.ptr(), asType(IMPORTED("types", "UnionType"))))
      return tracer.call({call.callee, {call.args[0], tracer.member(wanted, NAME("__args__"))}});
    if (PyTuple_Check(wanted.ptr())) {
      for (PyObject *option : itemsOf(wanted)) {
        Outcome outcome = tracer.call({call.callee, {call.args[0], borrow(option)}});
        if (outcome.frame)
          return tracer.forward(PROTOCOL("check_any"), call, call.callee);
        if (outcome.value.ptr() == Py_True)
          return outcome;
      }
      return borrow(Py_False);
    }
    if (ofInstance && asObject(Py_TYPE(subject.ptr())).is(wanted))
      return borrow(Py_True);
    Object method = tracer.heap.typeAttr(Py_TYPE(wanted.ptr()), hook);
    if (method && !isPermanent(method))
      return tracer.inlined(PROTOCOL("check_by_hook"), subject, wanted, hook);
    return method ? tracer.callMethod({method, {call.args[1], call.args[0]}})
                  : tracer.callNow(call);
  };
}

/// `int`, `float`, `operator.index`, `math.floor` and their like.
Handler converts(const char *symbolic, py::handle method) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != 1 || call.hasKeywords())
      return tracer.callPure(call);
    py::handle value = call.args[0];
    if (isPlainTensor(value) && PyType_Check(call.callee.ptr()))
      tracer.readTensor(call, call.callee, reasons::tensorValue);
    if (std::optional<Object> number = tracer.computeNumber(symbolic, call))
      return *number;
    if (Object special = isAtom(value) || !method
                             ? Object()
                             : tracer.heap.typeAttr(Py_TYPE(value.ptr()), method);
        special && PyFunction_Check(special.ptr()))
      return tracer.callChecked(method, call.args).value();
    return tracer.callPure(call);
  };
}

/// `str`, `repr` and `format`.
Handler formats(py::handle method) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    bool isFormat = call.callee.is(BUILTIN("format"));
    if (call.args.empty() || isAtom(call.args[0]) || call.args.size() > size_t(1 + isFormat))
      return tracer.callFormatter(call);
    if (isTensor(call.args[0]))
      throw Stop{reasons::tensorValue, "it is formatted"};
    if (isFormat && call.args.size() == 1)
      call.args.push_back(borrow(NAME("")));
    return tracer.callChecked(method, call.args).value();
  };
}

/// `tuple`, `list`, `set` and the like: the first argument is iterated over.
Handler collects(bool hashes) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.empty())
      return tracer.callPure(call);
    py::handle items = call.args[0];
    if (!tracer.isInert(items) || (hashes && PyIter_Check(items.ptr())))
      return tracer.inlined(PROTOCOL("with_list"), call.callee, py::int_(0), tupleOf(call.args),
                            call.kwargs ? call.kwargs : py::dict());
    if (hashes && !isAtom(items))
      for (py::handle item : items)
        tracer.requireKey(item);
    for (const Object &other : std::span(call.args).subspan(1))
      tracer.requireData(other);
    if (call.kwargs)
      tracer.requireData(call.kwargs);
    return tracer.callNow(call);
  };
}

/// A partial of a partial takes over its parts.
Outcome makePartial(Tracer &tracer, Call &call) {
  if (!call.args.empty() && isInstance(call.args[0], *asType(call.callee))) {
    tracer.member(call.args[0], NAME("func"));
    tracer.member(call.args[0], NAME("args"));
    tracer.heap.open(tracer.member(call.args[0], NAME("keywords")));
  }
  return tracer.callNow(call);
}

Outcome makeSize(Tracer &tracer, Call &call) {
  bool holdsIntegers = call.args.size() == 1 &&
                       (PyTuple_Check(call.args[0].ptr()) || PyList_Check(call.args[0].ptr())) &&
                       tracer.classify(call.args[0]) != Data::Other;
  return holdsIntegers ? tracer.callNow(call) : tracer.callPure(call);
}

} // namespace

void addBuiltinHandlers(Handlers &handlers) {
  auto set = [&](py::handle callee, Handler handler) {
    handlers[callee.ptr()] = std::move(handler);
  };
  for (auto [callee, protocol] : py::reinterpret_borrow<py::dict>(PROTOCOL("STAND_INS")))
    set(callee, [protocol = py::handle(protocol)](Tracer &tracer, Call &call) {
      return tracer.forward(protocol, call);
    });
  for (py::handle callee : PROTOCOL("PURE"))
    set(callee, pure);
  for (py::handle callee : PROTOCOL("CONTAINERS_OF_ARGUMENTS"))
    set(callee, storesArguments);

  set(BUILTIN("isinstance"), checksClass(NAME("__instancecheck__"), true));
  set(BUILTIN("issubclass"), checksClass(NAME("__subclasscheck__"), false));
  // ABCs can gain subclasses at any time, so the guards ask again.
  set(IMPORTED("_abc", "_abc_subclasscheck"), [](Tracer &tracer, Call &call) -> Outcome {
    tracer.requireKey(tupleOf(call.args));
    Object answer = tracer.heap.query({}, call.callee, call.args);
    return answer ? answer : call.perform();
  });
  set(asObject(&PyType_Type), [](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 1);
    return call.perform();
  });
  set(BUILTIN("callable"), [](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 1);
    return Object(
        py::bool_(bool(tracer.heap.typeAttr(Py_TYPE(call.args[0].ptr()), NAME("__call__")))));
  });
  set(BUILTIN("len"), [](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 1);
    std::optional<Outcome> length = tracer.callChecked(NAME("__len__"), call.args);
    return length ? std::move(*length) : call.perform();
  });
  set(BUILTIN("id"), [](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 1);
    py::handle object = call.args[0];
    Object address = call.perform();
    // Programs use the address of a new object as a key, and the exit can ask for it again.
    if (isAtom(object) || PyTuple_Check(object.ptr()) ||
        (!isPermanent(object) && !tracer.heap.sourceOf(object)))
      tracer.heap.add(address).recipe = call;
    else
      tracer.heap.pin(object);
    return address;
  });
  set(IMPORTED("sys", "getrecursionlimit"),
      [](Tracer &tracer, Call &call) -> Outcome { return tracer.heap.query({}, call.callee); });
  set(BUILTIN("hash"), [](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 1);
    py::handle object = call.args[0];
    Object method = tracer.heap.typeAttr(Py_TYPE(object.ptr()), NAME("__hash__"));
    return PyFunction_Check(method.ptr()) ? *tracer.callChecked(NAME("__hash__"), call.args)
                                          : tracer.callPure(call);
  });

  set(asObject(&PyLong_Type), converts("trunc", NAME("__int__")));
  set(asObject(&PyFloat_Type), converts("sym_float", NAME("__float__")));
  set(OPERATOR("index"), converts("pos", NAME("__index__")));
  set(IMPORTED("math", "sqrt"), converts("sym_sqrt", {}));
  set(IMPORTED("math", "floor"), converts("floor", NAME("__floor__")));
  set(IMPORTED("math", "ceil"), converts("ceil", NAME("__ceil__")));
  set(IMPORTED("math", "trunc"), converts("trunc", NAME("__trunc__")));
  set(asObject(&PyUnicode_Type), formats(NAME("__str__")));
  set(BUILTIN("repr"), formats(NAME("__repr__")));
  set(BUILTIN("format"), formats(NAME("__format__")));
  set(PRIMITIVE("build_string"),
      [](Tracer &tracer, Call &call) { return tracer.callFormatter(call); });

  for (PyTypeObject *type : {&PyTuple_Type, &PyList_Type, &dequeType()})
    set(asObject(type), collects(false));
  for (PyTypeObject *type : {&PySet_Type, &PyFrozenSet_Type})
    set(asObject(type), collects(true));
  set(IMPORTED("torch", "Size"), makeSize);
  set(IMPORTED("functools", "partial"), makePartial);
  // An object has one reference without a callback, so asking for it again has no effect.
  set(IMPORTED("weakref", "ref"), [](Tracer &tracer, Call &call) -> Outcome {
    expectArguments(tracer, call, 1);
    py::handle object = call.args[0];
    if (isAtom(object) || (!tracer.heap.sourceOf(object) && !isPermanent(object)))
      tracer.refuse(call);
    Object reference = tracer.heap.query(object, call.callee);
    if (!reference)
      return call.perform();
    // No guard leads to the reference to a permanent object, so the trace must hold it.
    if (isPermanent(object))
      tracer.trace.keep(reference);
    return reference;
  });
  set(asObject(&PyRange_Type), [](Tracer &tracer, Call &call) {
    // Only a step of zero is an error.
    if (call.args.size() == 3)
      tracer.requireData(call.args[2]);
    return std::ranges::all_of(call.args, isNumber) ? tracer.callNow(call) : tracer.callPure(call);
  });
  set(PRIMITIVE("build_dict"), [](Tracer &tracer, Call &call) {
    for (size_t key = 0; key < call.args.size(); key += 2)
      tracer.requireKey(call.args[key]);
    return tracer.callNow(call);
  });
  set(PRIMITIVE("allocate"), storesArguments);
  set(PROTOCOL("call_natively"),
      [](Tracer &tracer, Call &call) -> Outcome { tracer.refuse({call.args[0], {}}); });
  set(PROTOCOL("leave_to_autograd"), [](Tracer &, Call &call) -> Outcome {
    throw Stop{reasons::autograd, describe(call.args[0])};
  });
  set(PROTOCOL("choose_branch"), [](Tracer &tracer, Call &call) -> Outcome {
    if (isPlainTensor(call.args[0]))
      tracer.readTensor(call, asObject(&PyBool_Type), reasons::controlFlow);
    return tracer.call({borrow(OPERATOR("truth")), call.args});
  });
}

} // namespace llvmjit::capture

// What kind of thing is being called, and the frames of Python functions.

#include "Tracer.h"

namespace llvmjit::capture {
namespace {

/// Calls in one trace. Only recursion gets here, since loops are cut much sooner.
constexpr size_t maxCalls = 1 << 22;

/// Frames of one function at a break, before the next call of it is left to CPython. Every depth is
/// a site of its own, and modules nest the same few functions.
constexpr ptrdiff_t maxBrokenRecursion = 16;

/// Functions, and whole modules, that walk the stack or break the graph dozens of times.
constexpr std::string_view opaqueFunctions[] = {"collections.namedtuple",
                                                "inspect.stack",
                                                "logging.Logger._log",
                                                "re._compiler.",
                                                "re._parser.",
                                                "torch.random.manual_seed",
                                                "traceback."};

const Handlers &handlers() {
  static const Handlers &all = *[] {
    auto *table = new Handlers;
    for (auto add : {addAttributeHandlers, addBuiltinHandlers, addFrameHandlers,
                     addIterationHandlers, addOperatorHandlers})
      add(*table);
    return table;
  }();
  return all;
}

bool isMethodDescriptor(py::handle object) {
  return isExactly(object, PyMethodDescr_Type) || isExactly(object, PyWrapperDescr_Type) ||
         isExactly(object, PyClassMethodDescr_Type);
}

void prepend(Call &call, Object first) { call.args.insert(call.args.begin(), std::move(first)); }

PyFunctionObject *asFunction(py::handle object) {
  return reinterpret_cast<PyFunctionObject *>(object.ptr());
}

std::string qualifiedName(py::handle function) {
  Object module = lookUp(asFunction(function)->func_globals, NAME("__name__"));
  auto *code = reinterpret_cast<PyCodeObject *>(asFunction(function)->func_code);
  return std::string(module && PyUnicode_Check(module.ptr()) ? textOf(module) : "") + "." +
         std::string(textOf(code->co_qualname));
}

} // namespace

void Tracer::refuse(const Call &call) {
  throw Stop{reasons::unknownFunction, describe(call.callee)};
}

Outcome Tracer::call(Call call) {
  if (++callCount > maxCalls)
    throw Stop{reasons::untraceable, "it makes too many calls"};
  // An exception from a signal handler has nothing to do with the program's path.
  if (callCount % 1024 == 0 && PyErr_CheckSignals() < 0)
    throw Stop{reasons::untraceable, "", {}, py::error_already_set()};
  if (!depth)
    stopIfObjectWasDropped();
  Nesting nesting(depth);
  if (call.kwargs) {
    heap.open(call.kwargs);
    for (auto [name, value] : py::reinterpret_borrow<py::dict>(call.kwargs))
      requireKey(name);
  }
  if (auto found = handlers().find(call.callee.ptr()); found != handlers().end())
    return found->second(*this, call);
  if (PyFunction_Check(call.callee.ptr()))
    return callFunction(std::move(call));
  if (isMethodDescriptor(call.callee))
    return callMethod(std::move(call));
  if (PyCFunction_Check(call.callee.ptr()) ||
      std::string_view(Py_TYPE(call.callee.ptr())->tp_name) == "method-wrapper")
    return callBuiltin(std::move(call));
  return callObject(std::move(call));
}

Outcome Tracer::forward(py::handle protocol, Call call, py::handle first) {
  call.callee = borrow(protocol);
  if (first)
    prepend(call, borrow(first));
  return callFunction(std::move(call));
}

Outcome Tracer::callObject(Call call) {
  Object callee = call.callee;
  PyTypeObject *type = Py_TYPE(callee.ptr());
  if (PyMethod_Check(callee.ptr())) {
    prepend(call, member(callee, NAME("__self__")));
    call.callee = member(callee, NAME("__func__"));
    return this->call(std::move(call));
  }
  if (Py_ssize_t offset = compiledTargetOffset(callee)) {
    call.callee = heap.field(callee, offset, "__wrapped__");
    return this->call(std::move(call));
  }
  if (isTorchFunction(callee)) {
    heap.pin(callee);
    return callTorch(call);
  }
  if (asObject(type).is(IMPORTED("functools", "_lru_cache_wrapper")))
    return callCached(std::move(call));
  if (PyWeakref_CheckRefExact(callee.ptr()) && call.args.empty() && heap.sourceOf(callee))
    return heap.query(callee, OPERATOR("call"));
  if (isExactly(callee, PyStaticMethod_Type)) {
    call.callee = member(callee, NAME("__func__"));
    return this->call(std::move(call));
  }
  prepend(call, callee);
  std::optional<Outcome> outcome = callSpecial(NAME("__call__"), call.args, call.kwargs);
  return outcome ? std::move(*outcome) : callee();
}

std::optional<Outcome> Tracer::callSpecial(py::handle name, Objects args, Object kwargs) {
  PyTypeObject *type = Py_TYPE(args[0].ptr());
  Object method = heap.typeAttr(type, name);
  if (!method)
    return std::nullopt;
  if (PyFunction_Check(method.ptr()) || isExactly(method, PyMethodDescr_Type) ||
      isExactly(method, PyWrapperDescr_Type))
    return call({method, std::move(args), std::move(kwargs)});
  args.insert(args.begin() + 1, borrow(name));
  return callFunction({borrow(PROTOCOL("call_special")), std::move(args), std::move(kwargs)});
}

std::optional<Outcome> Tracer::callChecked(py::handle name, Objects args) {
  Object method = heap.typeAttr(Py_TYPE(args[0].ptr()), name);
  if (!method || isMethodDescriptor(method) || isTensor(args[0]))
    return callSpecial(name, std::move(args));
  return forward(PROTOCOL("call_checked"), {{}, std::move(args)}, name);
}

/// A builtin function, or a method of a type written in C that is bound to its receiver.
Outcome Tracer::callBuiltin(Call call) {
  Object callee = call.callee;
  if (isTorchFunction(callee))
    return callTorch(call);
  if (std::optional<Outcome> outcome = callTorchState(call))
    return std::move(*outcome);
  bool isWrapper = !PyCFunction_Check(callee.ptr());
  py::handle self = isWrapper ? py::handle(Object(callee.attr("__self__")))
                              : py::handle(PyCFunction_GET_SELF(callee.ptr()));
  if (!self)
    refuse(call);
  if (PyModule_Check(self.ptr()) && !isWrapper) {
    if (self.is(IMPORTED("sys", "modules")["math"]))
      return callPure(call);
    refuse(call);
  }
  Object name = callee.attr("__name__");
  if (Source *source = heap.sourceOf(callee); source && !source->isPinned) {
    heap.query(callee, BUILTIN("getattr"), Objects{borrow(NAME("__qualname__"))});
    heap.query(callee, BUILTIN("getattr"), Objects{borrow(NAME("__self__"))});
  }
  if (textOf(name) == "__new__" && PyType_Check(self.ptr()))
    return construct(std::move(call));

  // The descriptor that was bound is in the first base whose own gives an equal method.
  for (py::handle owner : {asObject(Py_TYPE(self.ptr())), self}) {
    if (!PyType_Check(owner.ptr()))
      continue;
    for (PyObject *base : itemsOf(asType(owner)->tp_mro)) {
      py::handle descriptor = _PyType_Lookup(asType(base), name.ptr());
      if (!descriptor || !isMethodDescriptor(descriptor) ||
          isExactly(descriptor, PyClassMethodDescr_Type) != owner.is(self))
        continue;
      Object bound = own(
          Py_TYPE(descriptor.ptr())
              ->tp_descr_get(descriptor.ptr(), owner.is(self) ? nullptr : self.ptr(), owner.ptr()));
      if (!bound.equal(callee))
        continue;
      prepend(call, borrow(self));
      call.callee = borrow(descriptor);
      return callMethod(std::move(call));
    }
  }
  refuse(call);
}

// A hit gives what the cache holds, and is repeated as an effect, for the order of eviction. A miss
// runs the function outside the trace, this once, and later calls hit.
Outcome Tracer::callCached(Call call) {
  if (call.hasKeywords() || !heap.sourceOf(call.callee))
    refuse(call);
  for (const Object &argument : call.args)
    requireKey(argument);
  heap.pin(call.callee);
  // As lru_cache_make_key. The cache is a dict among the wrapper's referents.
  bool isBare = call.args.size() == 1 &&
                (PyUnicode_CheckExact(call.args[0].ptr()) || PyLong_CheckExact(call.args[0].ptr()));
  Object key = isBare ? call.args[0] : tupleOf(call.args);
  auto findCache = [&] {
    for (py::handle referent : IMPORTED("gc", "get_referents")(call.callee))
      if (PyDict_CheckExact(referent.ptr()) && lookUp(referent, key) &&
          !referent.is(peekInstanceDict(call.callee)))
        return borrow(referent);
    return Object();
  };
  bool isMiss = !findCache();
  std::vector<Object> before = isMiss ? heap.peekAtReads() : std::vector<Object>();
  Object result;
  try {
    result = call.perform();
  } catch (py::error_already_set &error) {
    throw Stop{reasons::sideEffect, "a cached function raises", {}, error};
  }
  auto same = [](const Object &a, const Object &b) { return a.is(b); };
  if (isMiss && !std::ranges::equal(before, heap.peekAtReads(), same))
    throw Stop{reasons::sideEffect, "a cached function changes what its caller has read", result};
  Object cache = findCache();
  if (!cache || cache.is(result))
    throw Stop{reasons::unknownFunction, "a function that is not cached", result};
  bool isStoredBare = lookUp(cache, key).is(result);
  Object stored = heap.dictItem(heap.importConstant(cache), key);
  heap.effects.push_back(call);
  if (isStoredBare)
    return stored;
  heap.pin(stored);
  return heap.importConstant(result);
}

/// A break, unless PyTorch has hidden from Dynamo what this tracer can follow.
Outcome Tracer::callDisabled(Call call) {
  Object function = call.callee;
  py::handle owner = asFunction(function)->func_module;
  std::string_view module = owner && PyUnicode_Check(owner.ptr()) ? textOf(owner) : "";
  std::string_view name = textOf(asFunction(function)->func_qualname);
  if (module.starts_with("torch.optim.") &&
      (name.ends_with(".zero_grad") || name.ends_with("._init_group") ||
       name.starts_with("_fused_"))) {
    heap.pin(function);
    call.callee = heap.importConstant(function.attr("__wrapped__"));
    return this->call(std::move(call));
  }
  if (module != "torch.utils.checkpoint" || name != "checkpoint" || call.args.empty())
    throw Stop{reasons::requested};
  heap.pin(function);
  Object dynamic = settings.dynamic ? Object(py::bool_(*settings.dynamic)) : py::none();
  return forward(PROTOCOL("checkpoint"), std::move(call),
                 py::make_tuple(dynamic, settings.generatesKernels));
}

std::optional<Outcome> Tracer::intercept(const Program *program, Call &call) {
  py::handle function = call.callee;
  if (isProtocol(function))
    return std::nullopt;
  std::string name = qualifiedName(function);
  if (std::ranges::any_of(opaqueFunctions, [&](std::string_view opaque) {
        return opaque.ends_with('.') ? name.starts_with(opaque) : name == opaque;
      }))
    throw Stop{reasons::unknownFunction, name};
  if (!name.starts_with("torch.") && !name.starts_with("llvmjit."))
    name.clear();
  if (name.ends_with("_disable_dynamo.<locals>.inner") ||
      lookUp(asFunction(function)->func_dict, NAME("_torchdynamo_disable")))
    return callDisabled(call);
  if (name.ends_with(".graph_break")) {
    // PyTorch's optimizers use this marker for Dynamo's benefit only.
    if (interpreter->location().first.find("/torch/optim/") == std::string::npos)
      throw Stop{reasons::requested};
    return Object(py::none());
  }
  if (name.empty())
    return std::nullopt;
  // Told True, Module._call_impl would skip the hooks that must run after an exception.
  if (name == "torch.compiler.is_compiling" || name == "torch.compiler.is_dynamo_compiling") {
    py::handle caller = interpreter->frames.back().function;
    return Object(py::bool_(!caller || !qualifiedName(caller).ends_with("Module._call_impl")));
  }
  if (name == "torch.autograd.grad" || name == "torch.autograd.backward")
    throw Stop{reasons::autograd, name};
  if (Object protocol = lookUp(PROTOCOL("REPLACEMENTS"), py::str(name)))
    return forward(protocol, std::move(call));
  if (!isTorchFunction(function) || !program)
    return std::nullopt;
  // Its cells are not guarded, and a decorator gives many functions the same code.
  if (PyFunction_GET_CLOSURE(function.ptr()))
    heap.pin(function);
  return callTorch(call);
}

Outcome Tracer::callFunction(Call call) {
  py::handle function = call.callee;
  Object code = isProtocol(function)
                    ? borrow(asFunction(function)->func_code)
                    : heap.field(function, offsetof(PyFunctionObject, func_code), "__code__");
  const Program *program = cache.programs.find(code);
  if (std::optional<Outcome> outcome = intercept(program, call))
    return std::move(*outcome);
  if (!program)
    throw Stop{reasons::unsupportedCode, describe(function)};
  if (std::ranges::count(site.position->frames, program, &Position::Entry::program) >=
          maxBrokenRecursion &&
      !isProtocol(function))
    throw Stop{reasons::longLoop, "recursion"};
  PythonFrame frame{program, 0, {}, borrow(function)};
  frame.slots.reserve(program->variableCount + program->code()->co_stacksize + 4);
  frame.slots.resize(program->variableCount);
  // CPython words the error.
  if (!bindArguments(frame, call))
    return call.perform();
  loops.resize(interpreter->frames.size());
  return frame;
}

bool Tracer::bindArguments(PythonFrame &frame, const Call &call) {
  PyCodeObject *code = frame.program->code();
  std::span<PyObject *> names = itemsOf(code->co_localsplusnames);
  Objects &slots = frame.slots;
  size_t positional = code->co_argcount, named = positional + code->co_kwonlyargcount;
  size_t given = std::min(call.args.size(), positional), next = named;
  std::copy_n(call.args.begin(), given, slots.begin());
  if (code->co_flags & CO_VARARGS)
    slots[next++] = tupleOf(std::span(call.args).subspan(given));
  else if (call.args.size() > given)
    return false;
  Object extra = code->co_flags & CO_VARKEYWORDS ? slots[next] = py::dict() : Object();

  PyObject *name = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; call.kwargs && PyDict_Next(call.kwargs.ptr(), &at, &name, &value);) {
    if (!PyUnicode_Check(name))
      return false;
    size_t slot = code->co_posonlyargcount;
    while (slot < named && names[slot] != name && PyUnicode_Compare(names[slot], name))
      ++slot;
    if (slot < named ? bool(slots[slot]) : !extra)
      return false;
    if (slot < named)
      slots[slot] = borrow(value);
    else
      storeInDict(extra, name, value);
  }

  for (size_t slot = given; slot < named; ++slot) {
    if (slots[slot])
      continue;
    bool isPositional = slot < positional;
    Object defaults =
        isPositional
            ? heap.field(frame.function, offsetof(PyFunctionObject, func_defaults), "__defaults__")
            : heap.field(frame.function, offsetof(PyFunctionObject, func_kwdefaults),
                         "__kwdefaults__");
    if (defaults && !isPositional)
      slots[slot] = heap.dictItem(defaults, names[slot]);
    else if (defaults && positional - slot <= py::len(defaults))
      slots[slot] = borrow(itemsOf(defaults).last(positional - slot)[0]);
    if (!slots[slot])
      return false;
  }
  return true;
}

/// `type.__call__(cls, ...)` or `base.__new__(cls, ...)`.
Outcome Tracer::construct(Call call) {
  if (call.args.empty() || !PyType_Check(call.args[0].ptr()))
    refuse(call);
  PyTypeObject *type = asType(call.args[0]), *base = nativeBaseOf(type);
  bool isNew = PyCFunction_Check(call.callee.ptr());
  bool isException = PyExceptionClass_Check(call.args[0].ptr());
  // The error number picks a subclass.
  if (call.args[0].ptr() == PyExc_OSError && call.args.size() > 2 && heap.isSymbolic(call.args[1]))
    pinValue(call.args[1]);
  if (!isNew && type == base) {
    call.callee = call.args[0];
    call.args.erase(call.args.begin());
    if (isException && PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) &&
        !PyType_IsSubtype(type, asType(PyExc_BaseExceptionGroup)))
      return callNow(call);
    std::optional<Outcome> outcome = callTorchState(call);
    if (!outcome)
      refuse(call);
    return std::move(*outcome);
  }
  // A finalizer would run for an object that compiled code never makes.
  if (heap.typeAttr(type, NAME("__del__")))
    throw Stop{reasons::sideEffect, describe(call.args[0]) + " has a finalizer"};
  if (!isNew)
    return forward(PROTOCOL("construct"), std::move(call));
  if (base == &PyTuple_Type && call.args.size() == 2 && !isInert(call.args[1]))
    return inlined(PROTOCOL("with_list"), call.callee, py::int_(1), tupleOf(call.args), py::dict());
  if (isException || base == &PyBaseObject_Type || base == &PyTuple_Type || base == &PyList_Type ||
      base == &PySet_Type || type == &dequeType() || PyType_IsSubtype(base, &PyDict_Type))
    return callNow(call);
  refuse(call);
}

} // namespace llvmjit::capture

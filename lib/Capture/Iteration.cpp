// Iterators and generators, and the builtins that make or consume them.

#include "Tracer.h"

namespace llvmjit::capture {
namespace {

Outcome resume(Tracer &tracer, const Call &call, Object value, Object thrown, bool wantsPair) {
  py::handle generator = call.args[0];
  // CPython runs one that began outside the trace, and throws through a `yield from`.
  if (tracer.heap.sourceOf(generator) || (thrown && !generator.attr("gi_yieldfrom").is_none()))
    throw Stop{reasons::outsideIterator, "a generator"};
  GeneratorState state = stateOf(generator);
  if (state == GeneratorState::Running || state == GeneratorState::Finished ||
      (state == GeneratorState::Created && !value.is_none()))
    return call.perform();
  tracer.touchHandled();
  const Program &program = *tracer.cache.programs.find(generator.attr("gi_code"));
  return {Interpreter::resume(program, generator, std::move(value), wantsPair), std::move(thrown)};
}

Outcome advance(Tracer &tracer, Call &call) {
  py::handle iterator = call.args[0];
  if (PyGen_CheckExact(iterator.ptr()))
    return resume(tracer, call, py::none(), {}, false);
  if (const Known *entry = tracer.heap.find(iterator); entry && entry->isInert)
    return call.perform();
  if (!isPermanent(orNone(tracer.heap.typeAttr(Py_TYPE(iterator.ptr()), NAME("__next__")))))
    return tracer.inlined(PROTOCOL("advance_object"), iterator);
  throw Stop{reasons::outsideIterator, describe(iterator)};
}

Outcome iterate(Tracer &tracer, Call &call) {
  if (call.args.size() != 1)
    return tracer.forward(PROTOCOL("iterate_calls"), call);
  py::handle iterable = call.args[0];
  if (isExactly(iterable, PyRange_Type) && tracer.classify(iterable) == Data::Symbolic)
    throw Stop{reasons::longLoop};
  if (std::optional<Outcome> outcome = tracer.callChecked(NAME("__iter__"), call.args))
    return std::move(*outcome);
  if (tracer.heap.typeAttr(Py_TYPE(iterable.ptr()), NAME("__getitem__")))
    return tracer.inlined(PROTOCOL("iterate_by_index"), iterable);
  return tracer.callNow(call);
}

/// A type such as `zip`, whose first `iterables` arguments are iterated over and whose others are
/// data. If C code cannot be trusted with those, `protocol` stands in, or else lists are made.
Handler makesIterator(size_t iterables, py::handle protocol) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    for (size_t number = 0; number < call.args.size(); ++number) {
      if (number >= iterables)
        tracer.requireData(call.args[number]);
      else if (!tracer.isInert(call.args[number]))
        return protocol
                   ? tracer.forward(protocol, call)
                   : tracer.inlined(PROTOCOL("with_list"), call.callee, py::int_(number),
                                    tupleOf(call.args), call.kwargs ? call.kwargs : py::dict());
    }
    if (call.kwargs)
      tracer.requireData(call.kwargs);
    Object iterator = tracer.callNow(call);
    tracer.heap.add(iterator).isInert = true;
    return iterator;
  };
}

/// A function of one iterable that CPython can compute if that holds only constants.
Handler folds(py::handle protocol) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    bool isConstant = tracer.classify(tupleOf(call.args)) == Data::Constant &&
                      (!call.hasKeywords() || (!lookUp(call.kwargs, NAME("key")) &&
                                               tracer.classify(call.kwargs) == Data::Constant));
    return isConstant ? tracer.callNow(call) : tracer.forward(protocol, call);
  };
}

} // namespace

void addIterationHandlers(Handlers &handlers) {
  handlers[PRIMITIVE("advance").ptr()] = advance;
  handlers[PRIMITIVE("resume").ptr()] = [](Tracer &tracer, Call &call) {
    if (!PyGen_CheckExact(call.args[0].ptr()))
      return tracer.forward(PROTOCOL("resume_object"), call);
    return resume(tracer, call, call.args[1], call.args[2].is_none() ? Object() : call.args[2],
                  true);
  };
  handlers[BUILTIN("iter").ptr()] = iterate;
  handlers[BUILTIN("reversed").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != 1)
      tracer.refuse(call);
    if (std::optional<Outcome> outcome = tracer.callSpecial(NAME("__reversed__"), call.args))
      return std::move(*outcome);
    return makesIterator(1, PROTOCOL("reverse_by_index"))(tracer, call);
  };

  constexpr size_t all = SIZE_MAX;
  py::module_ itertools = py::module_::import("itertools");
  auto fromItertools = [&](const char *name) { return Object(itertools.attr(name)).ptr(); };
  handlers[BUILTIN("zip").ptr()] = makesIterator(all, PROTOCOL("zip_"));
  handlers[BUILTIN("enumerate").ptr()] = makesIterator(1, PROTOCOL("enumerate_"));
  handlers[fromItertools("chain")] = makesIterator(all, PROTOCOL("chain"));
  handlers[fromItertools("islice")] = makesIterator(1, PROTOCOL("islice"));
  handlers[fromItertools("count")] = makesIterator(0, {});
  handlers[fromItertools("product")] = makesIterator(all, {});
  for (const char *name : {"combinations", "combinations_with_replacement", "permutations"})
    handlers[fromItertools(name)] = makesIterator(1, {});

  for (auto [name, protocol] : py::reinterpret_borrow<py::dict>(PROTOCOL("FOLDS")))
    handlers[name.ptr()] = folds(protocol);
}

} // namespace llvmjit::capture

// The start of a trace, its loops, and the primitives that act on frames.

#include "Tracer.h"

#include "llvmjit/Record/Recording.h"

namespace llvmjit::capture {
namespace {

/// Iterations that are unrolled while a loop meets nothing new, and while it does, as over layers.
constexpr size_t maxIdleIterations = 256, maxIterations = 1 << 16;
/// Iterations in a row that branch on a changing integer, before the loop is taken to depend on it.
constexpr size_t maxSymbolicIterations = 3;

std::vector<std::string> nameValues(const Position &position) {
  std::vector<std::string> names;
  for (const Position::Entry &entry : position.frames) {
    const Program &program = *entry.program;
    for (int slot = -3; slot < int(entry.isPresent.size()) - 3; ++slot) {
      if (!entry.isPresent[slot + 3])
        continue;
      if (program.isEntry)
        names.push_back(slot < 2 ? "the function" : "argument " + std::to_string(slot - 2));
      else if (slot >= 0 && slot < program.variableCount)
        names.emplace_back(textOf(PyTuple_GET_ITEM(program.code()->co_localsplusnames, slot)));
      else
        names.push_back((slot < 0 ? "the frame of " : "a temporary in ") +
                        std::string(textOf(program.code()->co_qualname)));
    }
  }
  return names;
}

/// Whether closing a generator, as dropping it does, would run code.
bool hasCleanUp(py::handle generator, Programs &programs) {
  if (stateOf(generator) != GeneratorState::Suspended)
    return false;
  const Program &program = *programs.find(generator.attr("gi_code"));
  int handler =
      program.instructions[program.indexAfter(peekGenerator(generator).offset) - 1].handler;
  return (handler >= 0 && program.instructions[handler].opcode != Opcode::Reraise) ||
         !generator.attr("gi_yieldfrom").is_none();
}

Object globalsOf(Tracer &tracer, py::handle function) {
  return tracer.heap.field(function, offsetof(PyFunctionObject, func_globals), "__globals__");
}

Outcome loadGlobal(Tracer &tracer, Call &call) {
  py::handle function = call.args[0], name = call.args[1];
  if (isProtocol(function))
    return tracer.heap.importConstant(call.perform());
  Object globals = globalsOf(tracer, function);
  if (!PyDict_CheckExact(globals.ptr()))
    tracer.refuse(call);
  Object value = tracer.heap.dictItem(globals, name);
  if (!value) {
    // A function that the trace made has the builtins of its globals, which are not imported yet.
    py::handle builtins = reinterpret_cast<PyFunctionObject *>(function.ptr())->func_builtins;
    if (!PyDict_CheckExact(builtins.ptr()))
      tracer.refuse(call);
    value = tracer.heap.dictItem(tracer.heap.importConstant(builtins), name);
  }
  return value ? value : call.perform();
}

Outcome storeGlobal(Tracer &tracer, Call &call) {
  Object globals = globalsOf(tracer, call.args[1]);
  bool deletes = call.args[0].is(nothing());
  if (deletes && !tracer.heap.dictItem(globals, call.args[2]))
    return call.perform();
  tracer.heap.storeItem(globals, call.args[2], deletes ? Object() : call.args[0]);
  return Object(py::none());
}

// Importing is idempotent, so it may happen now and never again.
Outcome importName(Tracer &tracer, Call &call) {
  globalsOf(tracer, call.args[3]);
  Object module;
  try {
    module = call.perform();
  } catch (py::error_already_set &error) {
    throw Stop{reasons::sideEffect, "an import fails", {}, error};
  }
  Object modules = tracer.heap.importConstant(PyImport_GetModuleDict());
  Object name = py::getattr(module, "__name__", py::none());
  if (!PyModule_Check(module.ptr()) || !module.is(tracer.heap.dictItem(modules, name)))
    throw Stop{reasons::sideEffect, "an import gives no module", module};
  return module;
}

} // namespace

void addFrameHandlers(Handlers &handlers) {
  auto justCall = [](Tracer &, Call &call) -> Outcome { return call.perform(); };
  for (py::handle primitive : {PRIMITIVE("has_type_flag"), PRIMITIVE("build_tuple")})
    handlers[primitive.ptr()] = justCall;
  handlers[PRIMITIVE("load_global").ptr()] = loadGlobal;
  handlers[PRIMITIVE("store_global").ptr()] = storeGlobal;
  handlers[PRIMITIVE("import_name").ptr()] = importName;
  handlers[PRIMITIVE("load_cell").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    Object value = tracer.heap.field(call.args[0], offsetof(PyCellObject, ob_ref), "cell_contents");
    return value ? value : call.perform();
  };
  handlers[PRIMITIVE("store_cell").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    tracer.heap.storeField(call.args[1], offsetof(PyCellObject, ob_ref), call.args[0]);
    return Object(py::none());
  };
  handlers[PRIMITIVE("make_function").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    if (!isProtocol(call.args.back()))
      globalsOf(tracer, call.args.back());
    return call.perform();
  };
  handlers[PRIMITIVE("matches_exception").ptr()] = justCall;
  handlers[PRIMITIVE("swap_handled").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    tracer.touchHandled();
    return call.perform();
  };
  handlers[IMPORTED("sys", "exception").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    if (handledException().is_none())
      return tracer.heap.query({}, call.callee);
    tracer.touchHandled();
    return call.perform();
  };
  handlers[IMPORTED("sys", "exc_info").ptr()] = [](Tracer &tracer, Call &call) {
    return tracer.forward(PROTOCOL("exc_info"), call);
  };
  handlers[BUILTIN("globals").ptr()] = [](Tracer &tracer, Call &call) -> Outcome {
    py::handle function = tracer.interpreter->frames.back().function;
    if (!function || isProtocol(function) || !call.args.empty())
      tracer.refuse(call);
    return globalsOf(tracer, function);
  };
}

Tracer::Tracer(Trace &trace, Site &site, Cache &cache, const Settings &settings)
    : trace(trace), site(site), cache(cache), settings(settings), heap(trace, site, settings),
      recorder({.appliesRules = settings.generatesKernels,
                .rerunsOnError = true,
                .freezes = settings.freezes}) {}

Interpreter &Tracer::start(std::span<const Object> state) {
  std::vector<std::string> names = nameValues(*site.position);
  Objects values;
  for (size_t number = 0; number < state.size(); ++number)
    values.push_back(heap.importState(number, state[number], std::move(names[number])));
  // The caller holds the arguments of the call itself.
  if (site.position->frames.size() > 1)
    std::ranges::copy_if(values, std::back_inserter(finalizable), hasFinalizer);
  interpreter.emplace(*site.position, values).observer = this;
  return *interpreter;
}

void Tracer::touchHandled() {
  if (!initiallyHandled)
    initiallyHandled = heap.query({}, PRIMITIVE("swap_handled"));
}

void Tracer::leaveGenerator(py::handle generator) {
  if (heap.sourceOf(generator) || hasCleanUp(generator, cache.programs))
    generators.add(generator);
  else
    check(PySet_Discard(generators.ptr(), generator.ptr()));
}

// The trace keeps an object alive until its exit, so it must end where eager runs a finalizer.
void Tracer::stopIfObjectWasDropped() {
  auto isInFrames = [&](const Object &object) {
    return std::ranges::any_of(interpreter->frames, [&](const PythonFrame &frame) {
      return frame.generator.is(object) ||
             std::ranges::any_of(frame.slots, [&](const Object &slot) {
               return slot.is(object) ||
                      (slot && PyCell_Check(slot.ptr()) && PyCell_GET(slot.ptr()) == object.ptr());
             });
    });
  };
  bool wasDropped = std::ranges::any_of(finalizable, [&](const Object &object) {
    return hasFinalizer(object) && !isInFrames(object);
  });
  // The set and this loop hold one reference each.
  if (!generators.empty())
    for (py::handle generator : generators)
      wasDropped |= generator.ref_count() == 2;
  if (wasDropped)
    throw Stop{.reason = reasons::sideEffect,
               .detail = "an object with a finalizer is dropped",
               .isBetweenInstructions = true};
}

void Tracer::loopBack(int from) {
  const PythonFrame &frame = interpreter->frames.back();
  loops.resize(interpreter->frames.size());
  Loop &loop = loops.back()[from];
  size_t progress = heap.sources.size() + graphArguments.size(), ops = recorder.recording->opCount;
  bool isIdle = std::exchange(loop.progress, progress) == progress && !isProtocol(frame.function);
  bool ranOperators = std::exchange(loop.ops, ops) != ops;
  loop.idle = isIdle ? loop.idle + 1 : 0;
  bool branched = std::exchange(loop.branches, symbolicBranches) != symbolicBranches;
  loop.symbolic = branched && isIdle ? loop.symbolic + 1 : 0;
  if (++loop.iterations < maxIterations && loop.idle < maxIdleIterations &&
      loop.symbolic < maxSymbolicIterations && !cache.rolledLoops.contains({frame.program, from}))
    return;
  // From here on, the iterator of a `for` loop comes from outside, which ends each trace anyway.
  if (!frame.program->instructions[frame.index + 1].operand.is(PRIMITIVE("advance")))
    cache.rolledLoops.emplace(frame.program, from);
  throw Stop{.reason = reasons::longLoop,
             .plainLoopEnd = ranOperators || loop.idle < maxIdleIterations ? -1 : from,
             .isBetweenInstructions = true};
}

} // namespace llvmjit::capture

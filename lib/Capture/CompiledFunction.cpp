// One call: from site to site, through compiled code where some fits and the interpreter elsewhere.

#include "CompiledFunction.h"

#include "FrameWriter.h"
#include "llvmjit/Record/Recording.h"
#include "llvmjit/Runtime/Stats.h"
#include "llvmjit/Support/Log.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

namespace llvmjit::capture {

using Exit = Trace::Exit;
using Severity = Reason::Severity;

/// Traces in a row before signal handlers and other threads get a turn.
static constexpr unsigned tracesPerPause = 256;

class CompiledFunction::Invocation {
public:
  explicit Invocation(CompiledFunction &function)
      : function(function), settings(function.settings), cache(function.cache) {}

  Object run(py::handle target, PyObject *const *args, size_t count, py::handle keywordNames) {
    site = &entrySite(count, keywordNames);
    state.push_back(borrow(target));
    for (PyObject *argument : std::span(args, count))
      state.push_back(borrow(argument));
    for (unsigned turn = 1; site; ++turn) {
      if (turn % tracesPerPause == 0 && pause())
        continue;
      if (!runCompiled())
        record();
    }
    return std::move(state.front());
  }

private:
  Site &entrySite(size_t count, py::handle keywordNames) {
    for (const Cache::Entry &entry : cache->entries) {
      py::handle names = entry.program->owner;
      if (entry.count == count &&
          (names.is(keywordNames) || (names && keywordNames && names.equal(keywordNames))))
        return *entry.site;
    }
    std::unique_ptr<Program> program = Program::makeEntry(int(count), borrow(keywordNames));
    // No function, generator or exception, and the null below the callee.
    std::vector<bool> isPresent(4, false);
    isPresent.resize(count + 5, true);
    Site &entry = cache->siteAt({{{program.get(), 0, false, isPresent}}});
    cache->entries.push_back({count, std::move(program), &entry});
    return entry;
  }

  /// Returns whether a signal handler raised, which moves the call on.
  bool pause() {
    {
      py::gil_scoped_release othersRun;
    }
    if (PyErr_CheckSignals() == 0)
      return false;
    py::error_already_set error;
    Interpreter interpreter = takeState();
    interpreter.raiseInCall(error);
    leave(interpreter);
    return true;
  }

  Interpreter takeState() {
    State values = std::move(state);
    state.clear();
    return {*site->position, values};
  }

  /// Takes the call over from the interpreter.
  void leave(Interpreter &interpreter) {
    if (cache->sites.size() >= maxSites)
      finish(interpreter);
    Objects values;
    site = interpreter.isDone() ? nullptr : &cache->siteAt(interpreter.save(values));
    if (!site)
      values.push_back(std::move(interpreter.result));
    state.assign(std::make_move_iterator(values.begin()), std::make_move_iterator(values.end()));
  }

  static void finish(Interpreter &interpreter) {
    while (!interpreter.isDone())
      interpreter.step();
  }

  static void runLoop(Interpreter &interpreter, int end) {
    size_t depth = interpreter.frames.size();
    int start = interpreter.frames.back().index;
    while (interpreter.frames.size() == depth && interpreter.frames.back().index >= start &&
           interpreter.frames.back().index <= end)
      interpreter.step();
  }

  bool runCompiled() {
    // By index: other threads may add traces while the GIL is released.
    for (size_t number = 0; number < site->traces.size(); ++number) {
      Trace &trace = *site->traces[number];
      Trace::Result result = trace.isDead() ? Trace::Result::Mismatch : run(trace);
      if (result == Trace::Result::Mismatch)
        continue;
      if (result == Trace::Result::Done && trace.exit <= Exit::Continue) {
        site = trace.next;
        return true;
      }
      if (result == Trace::Result::Done && trace.exit != Exit::Fallback)
        site = trace.next;
      Interpreter interpreter = takeState();
      if (result == Trace::Result::Raises)
        finish(interpreter);
      else if (result == Trace::Result::Overlap)
        fallBack(interpreter, endingAt(interpreter, reasons::overlap, ""));
      else if (trace.exit == Exit::Fallback)
        fallBack(interpreter, trace.ending);
      else if (trace.exit == Exit::Loop)
        runLoop(interpreter, trace.plainLoopEnd);
      else
        interpreter.step();
      leave(interpreter);
      return true;
    }
    return false;
  }

  /// An exception that the graph could not foresee, such as a failed allocation, is raised at the
  /// start of the trace, so that the frames around it clean up.
  Trace::Result run(Trace &trace) {
    try {
      return trace.run(state);
    } catch (...) {
      torch::translate_exception_to_python(std::current_exception());
    }
    py::error_already_set error;
    Interpreter interpreter = takeState();
    interpreter.raiseInCall(error);
    finish(interpreter);
    throw error;
  }

  static Ending endingAt(const Interpreter &interpreter, const Reason &reason, std::string detail) {
    auto [file, line] = interpreter.location();
    return {&reason, std::move(detail), file, line};
  }

  /// Under `fullgraph`, the error is raised where the program is, and cannot be swallowed there.
  void refuseIfWhole(Interpreter &interpreter, const Ending &ending) const {
    if (!settings.fullgraph)
      return;
    py::handle type = IMPORTED("llvmjit._errors", "GraphBreakError");
    Object exception = type(ending.describe() + ". " + ending.reason->remedy);
    PyErr_SetObject(type.ptr(), exception.ptr());
    py::error_already_set error;
    if (!interpreter.isDone()) {
      interpreter.raiseInCall(error);
      finish(interpreter);
    }
    throw error;
  }

  void fallBack(Interpreter &interpreter, const Ending &ending) {
    refuseIfWhole(interpreter, ending);
    ++Stats::get().fallbacks;
    if (isLogged(LogTopic::Fallbacks))
      log(LogTopic::Fallbacks, "uncompiled from " + ending.describe());
    finish(interpreter);
  }

  static void warn(const std::string &message) {
    check(PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1));
  }

  /// Why nothing can be recorded here now, if so.
  std::optional<std::pair<const Reason *, std::string>> findObstacle() const {
    Ambient ambient = Ambient::current();
    if (ambient.obstacle() || ambient.inFunctionMode)
      return {{&reasons::ambientMode,
               ambient.obstacle() ? ambient.obstacle() : "a torch function mode"}};
    std::string guard = site->traces.empty() ? "" : site->traces.back()->describeFailure();
    if (site->recordings >= maxVariants)
      return {{&reasons::tooManyVariants,
               std::to_string(maxVariants) + " times; the last guard to fail was: " + guard}};
    if (!guard.empty())
      log(LogTopic::Guards, "compiling again because this no longer holds: " + guard);
    return std::nullopt;
  }

  void record() {
    if (auto obstacle = findObstacle()) {
      Interpreter interpreter = takeState();
      Ending ending = endingAt(interpreter, *obstacle->first, obstacle->second);
      if (obstacle->first == &reasons::tooManyVariants && !settings.fullgraph &&
          !std::exchange(site->hasWarned, true))
        warn("llvmjit runs the code at " + ending.describe() + ". " + ending.reason->remedy);
      fallBack(interpreter, ending);
      return leave(interpreter);
    }
    ++site->recordings;
    auto trace = std::make_shared<Trace>();
    std::optional<Stop> stop;
    std::optional<Interpreter> interpreter;
    {
      Tracer tracer(*trace, *site, *cache, settings);
      try {
        tracer.start(state);
        state.clear();
        finish(*tracer.interpreter);
      } catch (const Stop &thrown) {
        stop.emplace(thrown);
      } catch (const py::error_already_set &) {
        // A call that raises has no use for compiled code, and is no reason to give up on others.
        --site->recordings;
        throw;
      } catch (const std::exception &error) {
        stop.emplace(Stop{reasons::internalError, error.what()});
      }
      if (!tracer.interpreter)
        tracer.interpreter.emplace(takeState());
      tracer.interpreter->observer = nullptr;
      conclude(tracer, trace, stop);
      interpreter = std::move(tracer.interpreter);
    }
    proceed(*interpreter, *trace, stop);
    leave(*interpreter);
  }

  /// Decides the trace's exit, and compiles it if it can be used again.
  void conclude(Tracer &tracer, const std::shared_ptr<Trace> &trace, std::optional<Stop> &stop) {
    Interpreter &interpreter = *tracer.interpreter;
    if (stop)
      trace->ending = endingAt(interpreter, stop->reason, stop->detail);
    if (stop && stop->reason.severity == Severity::Break && settings.fullgraph)
      return;
    Listings listings;
    Listings *wanted = function.report.is_none() ? nullptr : &listings;
    auto giveUp = [&](const Reason &reason, std::string detail) {
      trace->exit = Exit::Fallback;
      trace->next = nullptr;
      trace->graph = nullptr;
      trace->ending = endingAt(interpreter, reason, std::move(detail));
    };
    try {
      ExitPlan plan;
      try {
        if (stop && stop->reason.severity == Severity::Fallback)
          throw *stop;
        plan = planExit(tracer, *trace, stop, wanted);
      } catch (const Stop &failure) {
        giveUp(failure.reason, failure.detail);
        if (!guardFallback(tracer, failure))
          return;
      }
      FrameProgram program = writeFrame(*trace, tracer.heap, tracer.graphArguments, plan);
      py::gil_scoped_release unlocked;
      trace->code = compileFrame(program, wanted);
    } catch (const std::exception &error) {
      return giveUp(reasons::internalError, error.what());
    }
    if (trace->graph)
      trace->graph->count();
    Stats::get().graphBreaks += stop && stop->reason.severity == Severity::Break;
    site->traces.push_back(trace);
    if (wanted)
      function.report.attr("append")(describe(*trace, listings));
  }

  ExitPlan planExit(Tracer &tracer, Trace &trace, std::optional<Stop> &stop, Listings *listings) {
    Interpreter &interpreter = *tracer.interpreter;
    Objects live;
    std::optional<Call> recipe = stop ? stop->recipe : std::nullopt;
    if (recipe) {
      interpreter.completeCall(std::exchange(stop->result, {}));
      stop->isBetweenInstructions = true;
    }
    if (stop) {
      trace.next = &cache->siteAt(interpreter.save(live));
      trace.plainLoopEnd = stop->plainLoopEnd;
      trace.exit = stop->plainLoopEnd >= 0       ? Exit::Loop
                   : stop->isBetweenInstructions ? Exit::Continue
                                                 : Exit::Step;
    } else {
      live = {interpreter.result};
    }
    ExitPlan plan(tracer, std::span(live).first(live.size() - recipe.has_value()), recipe);
    Recorder &recorder = tracer.recorder;
    if (tracer.graphArguments.empty() && plan.results.empty() && !recorder.recording->opCount)
      return plan;
    // Deriving gradients takes memory of its own.
    tracer.heap.sweep();
    trace.graph = recorder.finish(plan.results, listings);
    if (!trace.graph)
      throw Stop{recorder.failedInternally() ? reasons::internalError : reasons::untraceable,
                 *recorder.failure()};
    trace.graph->isGraph = recorder.recording->opCount;
    return plan;
  }

  /// A trace that falls back has no graph to check its tensors. Returns whether the guards can
  /// still tell the calls that would fall back for this reason from those that would not.
  static bool guardFallback(Tracer &tracer, const Stop &failure) {
    bool dependsOnKind = &failure.reason == &reasons::unsupportedTensor;
    std::vector<Source *> arguments = std::exchange(tracer.graphArguments, {});
    if (failure.error || (!dependsOnKind && !arguments.empty()))
      return false;
    for (Source *argument : arguments)
      if (isTensor(argument->seen))
        tracer.heap.query(argument->seen, PROTOCOL("kind_of_tensor"));
    return true;
  }

  /// Does for the recording call what the trace's exit does for later ones.
  void proceed(Interpreter &interpreter, const Trace &trace, std::optional<Stop> &stop) {
    bool fallsBack = trace.exit == Exit::Fallback;
    if (stop && stop->reason.severity == Severity::Break)
      refuseIfWhole(interpreter, trace.ending);
    if (fallsBack && trace.ending.reason == &reasons::internalError)
      IMPORTED("llvmjit._errors", "warn_of_internal_error")(trace.ending.describe());
    if (stop && stop->error)
      interpreter.raiseInCall(*stop->error);
    else if (stop && stop->result)
      interpreter.completeCall(std::move(stop->result));
    else if (stop && !stop->isBetweenInstructions && !fallsBack)
      interpreter.step();
    if (fallsBack)
      fallBack(interpreter, trace.ending);
    else if (trace.exit == Exit::Loop)
      runLoop(interpreter, trace.plainLoopEnd);
  }

  static py::dict describe(const Trace &trace, const Listings &listings) {
    using namespace py::literals;
    std::vector<std::string> guards, libraryCalls;
    for (size_t slot = 0; slot < trace.table.size(); ++slot)
      if (trace.guards.contains(slot))
        guards.push_back(trace.describeGuard(slot));
    bool hasGraph = trace.graph && trace.graph->isGraph;
    if (hasGraph)
      for (const CallSite &call : trace.graph->executable->plan().calls)
        libraryCalls.push_back(call.callee);
    const Ending &ending = trace.ending;
    Object cause = py::none();
    if (ending.reason)
      cause = py::dict("severity"_a = int(ending.reason->severity), "file"_a = ending.file,
                       "line"_a = ending.line, "reason"_a = ending.reason->explanation,
                       "detail"_a = ending.detail, "remedy"_a = ending.reason->remedy);
    return py::dict("guards"_a = guards, "has_graph"_a = hasGraph, "library_calls"_a = libraryCalls,
                    "kernels"_a = hasGraph ? trace.graph->executable->compiled().kernels.size() : 0,
                    "listings"_a = listings, "ending"_a = cause);
  }

  CompiledFunction &function;
  const Settings &settings;
  /// Its own reference, since `llvmjit.reset()` may come at any time.
  std::shared_ptr<Cache> cache;
  /// Where the call is, and its live values; or null, and its result.
  Site *site = nullptr;
  State state;
};

Object CompiledFunction::call(py::handle target, PyObject *const *args, size_t count,
                              py::handle keywordNames) {
  return Invocation(*this).run(target, args, count, keywordNames);
}

} // namespace llvmjit::capture

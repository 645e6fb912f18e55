// A compiled trace: guards, a graph, effects and an exit, as one native function.
#pragma once

#include "Breaks.h"
#include "Interpreter.h"
#include "Source.h"
#include "llvmjit/Import/FrameProgram.h"
#include "llvmjit/Runtime/RecordedFunction.h"

#include <unordered_set>

namespace llvmjit::capture {

struct Site;

/// The live values of a stack of frames.
using State = c10::SmallVector<Object, 8>;

/// The host functions that a trace's code calls.
enum class Helper : uint8_t {
  DictItem,
  ListItem,
  TypeAttr,
  SuperAttr,
  InstanceDict,
  InstanceDictOrEmpty,
  Query,
  Equal,
  HasKeys,
  AreDistinct,
  RunGraph,
  Effect,
  Exit,
};

/// Where and why a trace ends.
struct Ending {
  const Reason *reason = nullptr;
  std::string detail, file;
  int line = 0;

  std::string describe() const;
};

class Trace {
public:
  enum class Result : uint8_t { Done, Mismatch, Raises, Overlap };

  /// If it is Done, `state` holds the values at the exit. Otherwise nothing has changed.
  Result run(State &state);

  /// The guard that failed in the last run, for people.
  std::string describeFailure() const;

  /// Returns an address that is good for as long as the trace can run. It keeps values and builtin
  /// objects alive. If any other object dies, the trace does.
  PyObject *refer(py::handle object);
  PyObject *keep(py::handle object) { return references.emplace_back(borrow(object)).ptr(); }
  bool isDead() const { return *dead; }

  enum class Exit : uint8_t {
    /// The state is the function's result.
    Return,
    /// On to the next site.
    Continue,
    /// The interpreter runs one instruction first.
    Step,
    /// The interpreter runs the loop that `plainLoopEnd` closes.
    Loop,
    /// The state is unchanged, and the interpreter runs to the end.
    Fallback,
  };
  Exit exit = Exit::Return;
  Site *next = nullptr;
  int plainLoopEnd = -1;
  Ending ending;

  CompiledFrame code = {};
  std::vector<Word> table = {0};
  std::shared_ptr<RecordedFunction> graph;
  /// Slots of the table: the graph's arguments, the objects that the exit needs, and those that
  /// must all be different.
  std::vector<unsigned> arguments, held, distinct;
  /// A deque, since the table holds their addresses.
  std::deque<Query> queries;

  /// By slot, for each guard: its source, in `paths`, and what it demands.
  std::unordered_map<size_t, std::pair<size_t, std::string>> guards;
  /// The parent, or SIZE_MAX, and the label of each source.
  std::vector<std::pair<size_t, std::string>> paths;
  std::string describeGuard(size_t slot) const;

private:
  Objects references;
  std::unordered_set<PyObject *> referred;
  std::shared_ptr<bool> dead = std::make_shared<bool>(false);
  size_t lastFailure = 0;
  /// A run is using the table. A guard can call Python code, which lets other threads in.
  bool isGuarding = false;
};

} // namespace llvmjit::capture

// What a trace knows about Python's objects.
//
// The interpreter works on the real objects, and this table is keyed by their identity. An object
// that existed before the trace is *imported* through a Source before the interpreter gets it, and
// whatever is then read from it becomes a guard. So an object that is not in the table was made by
// the trace, or is a constant. A number that changes between calls is given an identity of its own,
// which lets it pass through tuples, lists and dicts untouched.
//
// Writes happen for real, at once. Those to imported objects are also logged as effects.
#pragma once

#include "Site.h"
#include "llvmjit/Record/SymbolicNumber.h"

namespace llvmjit::capture {

struct Known {
  Object object;
  Source *source = nullptr;
  /// The graph builder's number for a tensor.
  std::optional<unsigned> tensor = std::nullopt;
  std::optional<SymbolicNumber> number = std::nullopt;
  /// For a string made from changing values, the address of a new object, or an iterator over a
  /// dict, the call that makes it.
  std::optional<Call> recipe = std::nullopt;
  /// The effect that returns it.
  std::optional<size_t> effect = std::nullopt;
  /// An iterator that runs no Python code and reads nothing unknown.
  bool isInert = false;
};

class Heap {
public:
  Heap(Trace &trace, Site &site, const Settings &settings)
      : trace(trace), site(site), settings(settings) {}
  /// Takes the stand-ins back out of the user's dicts and lists.
  ~Heap();

  Known *find(py::handle object);
  Known &add(py::handle object);
  /// Null for an object that the trace made, or that never changes.
  Source *sourceOf(py::handle object);
  /// A number or string that stands for a value that changes between calls.
  bool isSymbolic(py::handle object);
  /// Forgets the objects that only this table still refers to.
  void sweep();

  Object importState(size_t number, py::handle value, std::string label);
  /// Takes in an object that is known to outlive the guards that led to it.
  Object importConstant(py::handle object);

  // Each of these returns null if there is nothing there, and guards that too.
  Object typeAttr(PyTypeObject *type, py::handle name);
  Object superAttr(PyTypeObject *type, py::handle start, py::handle name);
  Object dictItem(py::handle dict, py::handle key);
  Object listItem(py::handle list, Py_ssize_t index);
  Object field(py::handle object, Py_ssize_t offset, std::string_view name);
  /// `callee(object, args...)`, or without `object` if that is null. It must have no effects. Only
  /// the first such call is guarded: a later one can differ only by the trace's own effects.
  Object query(py::handle object, py::handle callee, std::span<const Object> args = {},
               bool mayVary = false);
  Object instanceDict(py::handle object);

  /// Guards all of a container's own contents, so that C code may read it.
  void open(py::handle container);
  bool isEmpty(py::handle listOrDict);
  /// Guards an object's identity, so that its address and hash may be used.
  void pin(py::handle object);
  bool areSame(py::handle a, py::handle b);

  // A null value deletes.
  void storeItem(py::handle dict, py::handle key, py::handle value);
  void storeField(py::handle object, Py_ssize_t offset, py::handle value);
  void storeTypeAttr(py::handle type, py::handle name, py::handle value);
  void append(py::handle list, py::handle value);
  /// Call this before C code changes a container in some other way.
  void rewrite(py::handle container);
  /// Makes the call now, and again after each run of the graph.
  Object perform(const Call &call);

  /// What is now in each place that the trace has read, to notice writes from outside it.
  std::vector<Object> peekAtReads() const;

  /// The sources of all objects that must not turn out to be one and the same.
  std::vector<Source *> findDistinct();

  std::deque<Source> sources;
  std::vector<Source *> roots;
  /// An entry with no callee has been superseded.
  std::deque<Call> effects;

private:
  Source &addRoot(py::handle object, std::string label);
  Object child(Source &parent, Source prototype, py::handle cacheKey, py::handle actual,
               bool mayVary = true);
  Object import(Source &source, py::handle actual, bool mayVary);
  void importTuple(Source &source, bool mayVary);
  bool hasChanged(const Source &source);
  void openDict(Source &source);
  void stopIfKeepsChanging(size_t path, size_t layout);
  bool wasWritten(PyTypeObject *type, py::handle name, bool inBasesOnly);

  Trace &trace;
  Site &site;
  const Settings &settings;
  std::unordered_map<PyObject *, Known> known;
  std::vector<Source *> compared;
  py::dict queried;
  /// By name: a list of the classes in which it has been set.
  py::dict writtenTypeAttrs;
  unsigned depth = 0;
};

} // namespace llvmjit::capture

// How compiled code finds an object that existed before its trace began, and what it checks of it.
//
// Sources form a forest. A root is a live value of the frames, or an object known by its address.
// A root's address is safe to follow once the roots before it have passed their guards.
#pragma once

#include "Python.h"

#include <deque>

namespace llvmjit::capture {

/// A call that guards repeat. Its objects are kept alive by the trace, or outlive it.
struct Query {
  PyObject *callee;
  /// The parent's value, if there is a parent, comes before these.
  std::vector<PyObject *> args;
};

struct Source {
  enum class Edge : uint8_t {
    State,        ///< The live value numbered `number`.
    Address,      ///< The object `seen`.
    Field,        ///< The pointer at byte `number` of the parent.
    DictItem,     ///< The parent's value for `key`.
    ListItem,     ///< The parent's element `number`, which may be negative.
    TypeAttr,     ///< What the parent, a type, or a base defines as `key`.
    SuperAttr,    ///< The same, among the bases that follow the type at address `number`.
    InstanceDict, ///< The parent's `__dict__`. With `number`, an empty dict stands in for none.
    Query,        ///< The result of `query`.
  };
  enum class Check : uint8_t {
    None,
    /// It is `seen`, which may be null.
    Identity,
    /// It has the type of `seen`.
    Type,
    /// It has the type and value of `seen`.
    Equal,
  };

  Source *parent;
  Edge edge;
  intptr_t number = 0;
  py::handle key = {};
  const Query *query = nullptr;
  /// For people: `.weight`, `['a']`, or the name of a variable.
  std::string label = {};
  /// The same for the same path in every trace.
  size_t path = 0;

  /// The object that was there, and its type then.
  Object seen = {};
  PyTypeObject *type = nullptr;
  /// What the interpreter was given for it: `seen`, or a copy that stands for a changing value.
  Object value = {};

  Check check = Check::None;
  /// Whatever `check` is, it is also `seen` itself.
  bool isPinned = false;
  /// Of a tuple, list or dict.
  std::optional<Py_ssize_t> length = std::nullopt;
  bool isNonEmpty = false;
  /// Of a dict: a tuple of all its keys, in order.
  Object keys = {};
  /// An earlier source of the same object.
  Source *sameAs = nullptr;
  /// Compiled code needs the object after the guards.
  bool isKept = false;
  std::vector<Source *> children = {};

  // What the trace has done to the object. None of it shows in the guards, which describe the
  // object as it was at the start.

  /// All its contents are known.
  bool isOpen = false;
  /// The exit gives it its final contents.
  bool isRewritten = false;
  /// Elements added to the end of a list that was not open.
  Py_ssize_t appended = 0;
  /// The effect that stores its items or appends to it.
  std::optional<size_t> effect = std::nullopt;
  /// Dicts, or null. By key, index or offset: the child's address; and, for one that has been
  /// written, where its value is among the effects.
  Object childByKey = {}, writtenByKey = {};
};

} // namespace llvmjit::capture

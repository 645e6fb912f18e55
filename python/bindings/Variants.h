// The compiled forms of one piece of Python code, and the call that picks among them.
#pragma once

#include "llvmjit/Record/Recorder.h"

namespace llvmjit {

/// Every method needs the GIL.
class Variants {
public:
  /// Why `run` has no results.
  enum class Miss : uint8_t {
    /// No variant was made for such arguments.
    NoVariant,
    /// Eager raises on these arguments.
    Raises,
    /// An argument that is written shares memory with another.
    Overlap,
  };

  Variants() { all().insert(this); }
  ~Variants() { all().erase(this); }
  Variants(const Variants &) = delete;
  Variants &operator=(const Variants &) = delete;

  void add(std::shared_ptr<RecordedFunction> function);
  size_t size() const { return functions.size(); }

  /// A tuple of results, or a Miss. After a miss nothing has changed.
  pybind11::object run(const pybind11::tuple &args);

  /// Drops the code of every instance.
  static void clearAll();

private:
  static std::set<Variants *> &all();

  std::vector<std::shared_ptr<RecordedFunction>> functions;
};

} // namespace llvmjit

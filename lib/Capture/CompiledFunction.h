// What `llvmjit.compile` returns: runs a function as a chain of traces, and records those it lacks.
#pragma once

#include "Site.h"
#include "llvmjit/Runtime/Resettable.h"

namespace llvmjit::capture {

class CompiledFunction : Resettable {
public:
  /// If `report` is not None, a dict that describes each new trace is appended to it.
  CompiledFunction(Settings settings, Object report)
      : settings(settings), report(std::move(report)) {}

  /// The arguments are as for vectorcall.
  Object call(py::handle target, PyObject *const *args, size_t count, py::handle keywordNames);

private:
  class Invocation;

  std::shared_ptr<void> takeCode() override {
    return std::exchange(cache, std::make_shared<Cache>());
  }

  Settings settings;
  Object report;
  std::shared_ptr<Cache> cache = std::make_shared<Cache>();
};

} // namespace llvmjit::capture

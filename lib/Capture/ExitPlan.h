// How compiled code gets from the start of a trace to the objects that exist at its end.
//
// The trace ran for real, so the plan is read off the real objects: an imported object is found by
// the guards, a tensor or a changing number is a result of the graph, and anything else that is
// still reachable is built again from its final contents.
#pragma once

#include "Tracer.h"

namespace llvmjit::capture {

struct ExitPlan {
  struct Value {
    enum class Kind : uint8_t { Constant, Held, Result, Step };
    Kind kind;
    size_t number;
  };
  /// A call: the callee, then the arguments.
  struct Step {
    std::string label;
    std::vector<Value> values;
  };

  ExitPlan() = default;
  /// Throws Stop if some object cannot be built. With a `recipe`, its result follows `live`.
  ExitPlan(Tracer &tracer, std::span<const Object> live, const std::optional<Call> &recipe);

  Objects constants;
  std::vector<Source *> held;
  /// Traced tensors and symbolic numbers.
  py::list results;
  std::vector<Step> steps;
  std::vector<Value> state;
};

} // namespace llvmjit::capture

// The compiled forms of one segment of a Dynamo graph, and the call that picks among them.
#pragma once

#include "llvmjit/Runtime/RecordedFunction.h"
#include "llvmjit/Runtime/Resettable.h"

namespace llvmjit {

/// Every method needs the GIL.
class Variants : Resettable {
public:
  void add(std::shared_ptr<RecordedFunction> function);
  size_t size() const { return functions.size(); }

  /// A tuple of results, or the Outcome that says why there are none.
  pybind11::object run(const pybind11::tuple &args);

private:
  std::shared_ptr<void> takeCode() override;

  std::vector<std::shared_ptr<RecordedFunction>> functions;
};

} // namespace llvmjit

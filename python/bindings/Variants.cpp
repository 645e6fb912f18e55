// The compiled forms of one segment of a Dynamo graph.

#include "Variants.h"

namespace py = pybind11;

namespace llvmjit {

std::shared_ptr<void> Variants::takeCode() {
  return std::make_shared<decltype(functions)>(std::exchange(functions, {}));
}

void Variants::add(std::shared_ptr<RecordedFunction> function) {
  function->count();
  functions.push_back(std::move(function));
}

py::object Variants::run(const py::tuple &args) {
  using Outcome = RecordedFunction::Outcome;
  c10::SmallVector<py::object, 8> results;
  Outcome outcome = Outcome::Mismatch;
  // By index and by value: other threads may add or drop variants while the GIL is released.
  for (size_t number = 0; number < functions.size() && outcome == Outcome::Mismatch; ++number)
    outcome = std::shared_ptr(functions[number])
                  ->run({PySequence_Fast_ITEMS(args.ptr()), args.size()}, results);
  if (outcome != Outcome::Done)
    return py::cast(outcome);
  py::tuple outputs(results.size());
  for (size_t number = 0; number < results.size(); ++number)
    PyTuple_SET_ITEM(outputs.ptr(), number, results[number].release().ptr());
  return outputs;
}

} // namespace llvmjit

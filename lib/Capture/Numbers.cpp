// Arithmetic on integers and floats that change between calls.

#include "Tracer.h"
#include "llvmjit/Record/Recording.h"

namespace llvmjit::capture {

SymbolicNumber &Tracer::numberOf(py::handle symbolic) {
  Known &entry = *heap.find(symbolic);
  if (entry.recipe)
    pinValue(symbolic);
  if (!entry.number) {
    // This gives torch.SymInt its operators.
    py::module_::import("torch.fx.experimental.sym_node");
    Object standIn = PyLong_Check(symbolic.ptr())
                         ? recorder.addInteger(symbolic.cast<int64_t>(), "")
                         : recorder.addReal(symbolic.cast<double>());
    entry.number = *SymbolicNumber::of(standIn);
    graphArguments.push_back(entry.source);
  }
  return *entry.number;
}

Object Tracer::adoptNumber(const SymbolicNumber &number, py::handle value) {
  if (const auto *condition = std::get_if<Condition>(&number.value)) {
    symbolicBranches += condition->expr.uses(Atom::Kind::Int);
    return number.pin();
  }
  Object copy = makeUnique(value);
  if (SymbolicNumber::of(number.toPython()))
    heap.add(copy).number = number;
  return copy;
}

std::optional<Object> Tracer::computeNumber(const std::string &method, const Call &call) {
  auto isSymbolic = [&](const Object &operand) { return heap.isSymbolic(operand); };
  auto symbolic = std::ranges::find_if(call.args, isSymbolic);
  if (call.args.size() > 2 || call.hasKeywords() || symbolic == call.args.end() ||
      !std::ranges::all_of(call.args, isNumber))
    return std::nullopt;
  auto fits = [](py::handle number) {
    return !PyLong_Check(number.ptr()) || _PyLong_NumBits(number.ptr()) < maxIntegerBits;
  };
  Object value;
  try {
    value = call.perform();
  } catch (py::error_already_set &) {
    return callPure(call);
  }
  if (!isNumber(value) || !fits(value) || !std::ranges::all_of(call.args, fits))
    return callPure(call);

  SymbolicNumber any = numberOf(*symbolic);
  std::vector<SymbolicNumber> operands;
  for (const Object &operand : call.args)
    operands.push_back(isSymbolic(operand)           ? numberOf(operand)
                       : PyBool_Check(operand.ptr()) ? any.wrap(py::int_(operand.cast<int>()))
                                                     : any.wrap(operand));
  bool areIntegers = std::ranges::none_of(
      call.args, [](const Object &operand) { return PyFloat_Check(operand.ptr()); });
  std::optional<SymbolicNumber> result =
      operands[0].tryApply(method == "pow" && areIntegers ? "pow_by_natural" : method,
                           operands.size() > 1 ? &operands[1] : nullptr);
  return result ? adoptNumber(*result, value) : callPure(call);
}

} // namespace llvmjit::capture

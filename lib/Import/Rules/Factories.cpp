// Rules for operators that make a tensor from sizes and numbers.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <cmath>

namespace llvmjit::importer {
namespace {

Exprs requestedSizes(const Op &op) {
  return op.has("size") ? op.integers("size") : op.tensor("self").sizes();
}

Results empty(Op &op) { return op.emitter.undefined(requestedSizes(op), op.resultType()); }

Results full(Op &op) {
  return op.value("fill_value", op.resultType()).broadcastTo(requestedSizes(op));
}

Rule constantRule(double number) {
  return [=](Op &op) {
    return op.emitter.constant(number, op.resultType()).broadcastTo(requestedSizes(op));
  };
}

/// An integer argument, or a fixed float with a whole value.
std::optional<Expr> wholeNumber(const Op &op, const char *name, int64_t otherwise) {
  if (!op.has(name))
    return otherwise;
  if (const Expr *integer = op.argument(name).getIf<Expr>())
    return *integer;
  std::optional<double> number = op.fixedNumber(name);
  if (number && *number == std::floor(*number) && std::abs(*number) < 0x1p53)
    return int64_t(*number);
  return std::nullopt;
}

Results arange(Op &op) {
  std::optional<Expr> start = wholeNumber(op, "start", 0), end = wholeNumber(op, "end", 0),
                      step = wholeNumber(op, "step", 1);
  if (start && end && step) {
    int64_t direction = op.sizes().holds(gt(*step, 0)) ? 1 : -1;
    Expr distance = (*end - *start) * direction;
    assume(op, ne(*step, 0));
    assume(op, ge(distance, 0));
    return op.emitter.index({ceilDiv(distance, *step * direction)}, *start + *step * Expr::dim(0));
  }

  require(isFloat(op.resultType()), "integers are counted in fractions");
  for (const char *name : {"start", "end", "step"})
    require(!op.has(name) || op.fixedNumber(name), "the length depends on a float that varies");
  Val count = op.emitter.index({op.call.results[0].sizes[0]}, Expr::dim(0)).to(DType::F64);
  return fma(count, op.has("step") ? op.real("step") : 1, op.has("start") ? op.real("start") : 0);
}

Results linspace(Op &op) {
  DType type = op.resultType();
  require(isFloat(type) && !op.isTensor("start") && !op.isTensor("end"), "the form is rare");
  Val start = op.operand("start", type), end = op.operand("end", type);
  Expr steps = op.sizes().asSize(op.integer("steps"));
  if (steps == 0 || steps == 1)
    return start.broadcastTo({steps});
  // As `linspace_kernel`: each half is counted from its own end, so that both ends are exact.
  Val position = op.emitter.index({steps}, Expr::dim(0)), last = op.emitter.integer(steps - 1);
  Val step = (end - start) / last.to(start.dtype());
  Val nearStart = position < op.emitter.integer(floorDiv(steps, 2));
  return fma(where(nearStart, position, position - last).to(start.dtype()), step,
             where(nearStart, start, end));
}

Results eye(Op &op) {
  Exprs sizes = {op.integer("n"), op.integer(op.has("m") ? "m" : "n")};
  return op.emitter.index(sizes, Expr::dim(0) - Expr::dim(1)) == 0;
}

} // namespace

void addFactoryRules(RuleTable &rules) {
  auto addForms = [&](const std::string &name, const Rule &rule) {
    rules[name] = rules[name + "_like"] = rules["new_" + name] = rule;
  };
  addForms("empty", empty);
  rules["empty_strided"] = rules["new_empty_strided"] = empty;
  addForms("full", full);
  addForms("zeros", constantRule(0));
  addForms("ones", constantRule(1));
  rules["zero"] = constantRule(0);
  rules["scalar_tensor"] = [](Op &op) { return op.value("s", op.resultType()); };
  rules["arange"] = arange;
  rules["linspace"] = linspace;
  rules["eye"] = eye;
}

} // namespace llvmjit::importer

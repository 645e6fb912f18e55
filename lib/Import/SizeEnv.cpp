// Guards on symbols.

#include "llvmjit/Import/SizeEnv.h"

#include <algorithm>

namespace llvmjit {

Expr SizeEnv::addSize(int64_t value) {
  if (value < 2)
    return value;
  values.push_back(value);
  return Expr::size(values.size() - 1);
}

Expr SizeEnv::addInteger(int64_t value) {
  values.push_back(value);
  return Expr::integer(values.size() - 1);
}

bool SizeEnv::holds(const Condition &condition) {
  if (std::optional<bool> known = condition.known())
    return *known;
  bool outcome = condition.evaluate(values.data());
  Condition guard = outcome ? condition : !condition;
  if (std::ranges::find(guards, guard) == guards.end()) {
    guards.push_back(guard);
    onGuard(guard);
  }
  return outcome;
}

int64_t SizeEnv::pin(const Expr &expr) {
  int64_t value = hint(expr);
  pins += !expr.isConstant();
  holds(eq(expr, value));
  return value;
}

Expr SizeEnv::asSize(const Expr &size) {
  if (holds(ge(size, 2)))
    return size;
  int64_t value = hint(size);
  holds(eq(size, value));
  return value;
}

} // namespace llvmjit

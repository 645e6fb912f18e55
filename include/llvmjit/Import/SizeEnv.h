// The symbols of a graph being recorded, with the values they have in the recording call.
//
// Every decision that depends on a symbol goes through this class, which turns it into a guard.
#pragma once

#include "llvmjit/Support/Expr.h"

namespace llvmjit {

class LLVMJIT_EXPORT SizeEnv {
public:
  /// `onGuard` receives each condition that the graph comes to rely on, once.
  explicit SizeEnv(std::function<void(const Condition &)> onGuard) : onGuard(std::move(onGuard)) {}

  /// A new symbol for a size or stride. The values 0 and 1 stay constants.
  Expr addSize(int64_t value);
  Expr addInteger(int64_t value);
  size_t symbolCount() const { return values.size(); }

  /// The value in the recording call. It may steer choices that are right for every value.
  int64_t hint(const Expr &expr) const { return expr.evaluate(values.data()); }

  /// Whether `condition` holds now. The graph will run only when the answer is the same.
  bool holds(const Condition &condition);
  /// The value now. The graph will run only when it is the same.
  int64_t pin(const Expr &expr);
  /// `size` as a tensor type holds it: a constant, or guarded to be at least 2.
  Expr asSize(const Expr &size);

  /// How often a symbolic value has been pinned.
  unsigned pinCount() const { return pins; }
  size_t guardCount() const { return guards.size(); }
  /// Forgets all but the first `count` guards, and all but `pinned` pins.
  void dropGuards(size_t count, unsigned pinned) {
    guards.resize(count);
    pins = pinned;
  }

private:
  std::function<void(const Condition &)> onGuard;
  std::vector<int64_t> values;
  std::vector<Condition> guards;
  unsigned pins = 0;
};

} // namespace llvmjit

// Interval reasoning on polynomials: first over the dimensions, which leaves bounds in terms of
// the symbols, then over the symbols, which leaves a constant.

#include "llvmjit/Support/Bounds.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace llvmjit {
namespace {

using Kind = Atom::Kind;
using Term = Expr::Term;

constexpr int64_t typicalSymbol = 128;

bool varies(const Atom &atom) {
  if (atom.isVariable())
    return !atom.isSymbol();
  const auto &[a, b] = *atom.operands;
  return a.uses(Kind::Dim) || a.uses(Kind::Index) || b.uses(Kind::Dim) || b.uses(Kind::Index);
}

std::optional<int64_t> constantBound(const Expr &expr, bool upper) {
  return upper ? upperBound(expr) : lowerBound(expr);
}

std::optional<int64_t> constantBound(const Atom &atom, bool upper) {
  if (atom.isVariable()) {
    if (upper || atom.kind == Kind::Int || atom.kind == Kind::Index)
      return std::nullopt;
    return atom.kind == Kind::Size ? 2 : 0;
  }
  const auto &[left, right] = *atom.operands;
  std::optional<int64_t> a = constantBound(left, upper);
  if (atom.kind == Kind::FloorDiv) {
    int64_t divisor = lowerBound(right).value_or(0);
    if (!a || divisor < 1)
      return std::nullopt;
    if (right.isConstant() || (upper && *a >= 0))
      return floorDiv(*a, divisor).constant();
    return upper ? 0 : std::min<int64_t>(*a, 0);
  }
  std::optional<int64_t> b = constantBound(right, upper);
  bool isMin = atom.kind == Kind::Min;
  if (a && b)
    return isMin ? std::min(*a, *b) : std::max(*a, *b);
  if (isMin != upper)
    return std::nullopt;
  return a ? a : b;
}

std::optional<Expr> symbolicBound(const Expr &expr, std::span<const Expr> sizes, bool upper);

std::optional<Expr> symbolicBound(const Atom &atom, std::span<const Expr> sizes, bool upper) {
  if (atom.kind == Kind::Dim && !upper)
    return Expr(0);
  if (atom.kind == Kind::Dim && atom.id < sizes.size())
    return sizes[atom.id] - 1;
  if (atom.isVariable())
    return std::nullopt;
  const auto &[left, right] = *atom.operands;
  std::optional<Expr> a = symbolicBound(left, sizes, upper), b = symbolicBound(right, sizes, upper);
  if (!a || !b || (atom.kind == Kind::FloorDiv && (*b != right || !isNonNegative(right - 1))))
    return std::nullopt;
  return applyOperation(atom.kind, *a, *b);
}

std::optional<Expr> symbolicBound(const Expr &expr, std::span<const Expr> sizes, bool upper) {
  Expr bound = expr.constantTerm();
  std::map<Atom, Expr> slopes;
  for (const Term &term : expr.terms()) {
    Expr slope = term.coefficient;
    const Atom *moving = nullptr;
    for (const Atom &atom : term.factors) {
      if (!varies(atom))
        slope *= Expr(atom);
      else if (std::exchange(moving, &atom))
        return std::nullopt;
    }
    (moving ? slopes[*moving] : bound) += slope;
  }
  for (const auto &[atom, slope] : slopes) {
    bool rising = lowerBound(slope) >= 0;
    if (!rising && !(lowerBound(-slope) >= 0))
      return std::nullopt;
    std::optional<Expr> extreme = symbolicBound(atom, sizes, upper == rising);
    if (!extreme)
      return std::nullopt;
    bound += slope * *extreme;
  }
  return bound;
}

Expr simplify(const Atom &atom, std::span<const Expr> sizes) {
  if (atom.isVariable())
    return atom.kind == Kind::Dim && atom.id < sizes.size() && sizes[atom.id] == 1 ? 0 : Expr(atom);
  Expr a = simplify(atom.operands->first, sizes), b = simplify(atom.operands->second, sizes);
  if (atom.kind == Kind::FloorDiv) {
    if (isNonNegative(a, sizes) && isNonNegative(b - 1 - a, sizes))
      return 0;
  } else if (isNonNegative(b - a, sizes)) {
    return atom.kind == Kind::Min ? a : b;
  } else if (isNonNegative(a - b, sizes)) {
    return atom.kind == Kind::Min ? b : a;
  }
  return applyOperation(atom.kind, a, b);
}

} // namespace

// Each atom is written as a bound plus or minus a quantity that is at least zero. If no such
// quantity then has a negative coefficient, the constant term is a lower bound.
std::optional<int64_t> lowerBound(const Expr &expr) {
  if (expr.isConstant())
    return expr.constantTerm();
  Expr shifted = expr.constantTerm();
  std::map<Atom, Expr> rewritten;
  for (const Term &term : expr.terms()) {
    Expr value = term.coefficient;
    for (const Atom &atom : term.factors) {
      auto [entry, isNew] = rewritten.try_emplace(atom);
      if (isNew) {
        bool fromAbove = term.coefficient < 0 && constantBound(atom, true);
        std::optional<int64_t> bound = constantBound(atom, fromAbove);
        if (!bound)
          return std::nullopt;
        entry->second = *bound + (fromAbove ? -Expr(atom) : Expr(atom));
      }
      value *= entry->second;
    }
    shifted += value;
  }
  if (std::ranges::any_of(shifted.terms(), [](const Term &term) { return term.coefficient < 0; }))
    return std::nullopt;
  return shifted.constantTerm();
}

std::optional<int64_t> upperBound(const Expr &expr) {
  std::optional<int64_t> bound = lowerBound(-expr);
  return bound ? (-Expr(*bound)).constant() : std::nullopt;
}

bool isNonNegative(const Expr &expr, std::span<const Expr> sizes) {
  if (lowerBound(expr) >= 0)
    return true;
  if (sizes.empty() || expr.isConstant())
    return false;
  std::optional<Expr> least = symbolicBound(expr, sizes, false);
  return least && lowerBound(*least) >= 0;
}

Expr simplify(const Expr &expr, std::span<const Expr> sizes) {
  if (const Atom *variable = expr.asVariable())
    return simplify(*variable, sizes);
  Expr sum = expr.constantTerm();
  for (const Term &term : expr.terms()) {
    Expr value = term.coefficient;
    for (const Atom &atom : term.factors)
      value *= simplify(atom, sizes);
    sum += value;
  }
  return sum;
}

std::optional<Expr> strideAlong(const Expr &address, unsigned dim) {
  const Atom variable{Kind::Dim, dim};
  Expr stride;
  for (const Term &term : address.terms()) {
    if (!Expr(term).usesDim(dim))
      continue;
    Expr slope = term.coefficient;
    unsigned moving = 0;
    for (const Atom &atom : term.factors) {
      if (!varies(atom))
        slope *= Expr(atom);
      else if (atom != variable || moving++)
        return std::nullopt;
    }
    stride += slope;
  }
  return stride;
}

double estimate(const Expr &expr) {
  double value = std::abs(double(expr.evaluate([](const Atom &) { return typicalSymbol; })));
  // Symbols seldom cancel in fact.
  return expr.isConstant() ? value : std::max(value, 2.0);
}

double estimate(std::span<const Expr> sizes) {
  double elements = 1;
  for (const Expr &size : sizes)
    elements *= estimate(size);
  return elements;
}

} // namespace llvmjit

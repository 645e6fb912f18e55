// Arithmetic on polynomials. Coefficients wrap on overflow, as the generated code's do.

#include "llvmjit/Support/Expr.h"

#include "llvmjit/Support/Bounds.h"

#include <algorithm>
#include <cassert>
#include <numeric>

namespace llvmjit {
namespace {

using Term = Expr::Term;

int64_t wrappingAdd(int64_t a, int64_t b) { return int64_t(uint64_t(a) + uint64_t(b)); }
int64_t wrappingMul(int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); }

int64_t divideDown(int64_t a, int64_t b) {
  // A guard may be evaluated before the guard that rules its divisor out.
  if (b == 0 || b == -1)
    return wrappingMul(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/// A graded order, so that long division terminates.
bool precedes(const Term &a, const Term &b) {
  if (a.factors.size() != b.factors.size())
    return a.factors.size() > b.factors.size();
  return a.factors < b.factors;
}

Expr operation(Atom::Kind kind, const Expr &a, const Expr &b) {
  return Expr(Atom{kind, 0, std::make_shared<const Atom::Operands>(Atom::Operands{a, b})});
}

/// `term / divisor`, if that leaves no remainder.
std::optional<Expr> divideTerm(const Term &term, const std::vector<Atom> &factors,
                               int64_t coefficient) {
  if ((coefficient != -1 && term.coefficient % coefficient) ||
      !std::ranges::includes(term.factors, factors))
    return std::nullopt;
  Term quotient{{}, divideDown(term.coefficient, coefficient)};
  std::ranges::set_difference(term.factors, factors, std::back_inserter(quotient.factors));
  return quotient.factors.empty() ? Expr(quotient.coefficient) : Expr(std::move(quotient));
}

int64_t commonDivisor(const Expr &expr) {
  int64_t divisor = 0;
  for (const Term &term : expr.terms())
    divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

std::string atomText(const Atom &atom) {
  static const char *const names[] = {"s", "n", "d", "i", "floordiv", "min", "max"};
  std::string name = names[static_cast<int>(atom.kind)];
  if (atom.isVariable())
    return name + std::to_string(atom.id);
  return name + "(" + atom.operands->first.str() + ", " + atom.operands->second.str() + ")";
}

} // namespace

std::strong_ordering Atom::operator<=>(const Atom &other) const {
  if (kind != other.kind || isVariable())
    return std::pair(kind, id) <=> std::pair(other.kind, other.id);
  if (operands == other.operands)
    return std::strong_ordering::equal;
  return *operands <=> *other.operands;
}

void Expr::normalize() {
  std::ranges::sort(summands, precedes);
  std::vector<Term> merged;
  merged.reserve(summands.size());
  for (Term &term : summands) {
    if (!merged.empty() && merged.back().factors == term.factors)
      merged.back().coefficient = wrappingAdd(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  std::erase_if(merged, [](const Term &term) { return term.coefficient == 0; });
  summands = std::move(merged);
}

Expr operator+(const Expr &a, const Expr &b) {
  Expr sum = a.isConstant() ? b : a;
  sum.offset = wrappingAdd(a.offset, b.offset);
  if (!a.isConstant() && !b.isConstant()) {
    sum.summands.insert(sum.summands.end(), b.summands.begin(), b.summands.end());
    sum.normalize();
  }
  return sum;
}

Expr operator*(const Expr &a, const Expr &b) {
  Expr result = wrappingMul(a.offset, b.offset);
  for (const auto &[scaled, by] : {std::pair(&a, b.offset), std::pair(&b, a.offset)})
    for (const Term &term : scaled->summands)
      if (int64_t coefficient = wrappingMul(term.coefficient, by))
        result.summands.push_back({term.factors, coefficient});
  if (a.isConstant() || b.isConstant())
    return result;
  for (const Term &left : a.summands) {
    for (const Term &right : b.summands) {
      Term term{{}, wrappingMul(left.coefficient, right.coefficient)};
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors));
      result.summands.push_back(std::move(term));
    }
  }
  result.normalize();
  return result;
}

// Long division splits `a` into `b * quotient + rest`; only `rest` stays under the division.
Expr floorDiv(const Expr &a, const Expr &b) {
  if (b == 0)
    return 0;
  Term lead = b.isConstant() ? Term{{}, b.offset} : b.summands.front();
  Expr quotient, rest = a;
  for (size_t i = 0; i < rest.summands.size();) {
    if (std::optional<Expr> step = divideTerm(rest.summands[i], lead.factors, lead.coefficient)) {
      quotient += *step;
      rest = rest - *step * b;
    } else {
      ++i;
    }
  }
  if (!b.isConstant())
    return rest == 0 ? quotient : quotient + operation(Atom::Kind::FloorDiv, rest, b);

  int64_t divisor = b.offset, whole = divideDown(rest.offset, divisor);
  quotient += whole;
  rest = rest - Expr(whole) * divisor;
  if (rest.isConstant())
    return quotient;
  if (divisor > 0) {
    int64_t common = std::gcd(commonDivisor(rest), divisor);
    for (Term &term : rest.summands)
      term.coefficient /= common;
    rest.offset /= common;
    divisor /= common;
    const Term &first = rest.summands.front();
    if (rest.summands.size() == 1 && first.coefficient == 1 && first.factors.size() == 1 &&
        first.factors[0].kind == Atom::Kind::FloorDiv) {
      const auto &[top, bottom] = *first.factors[0].operands;
      return quotient + floorDiv(top + bottom * rest.offset, bottom * divisor);
    }
  }
  return quotient + operation(Atom::Kind::FloorDiv, rest, divisor);
}

Expr min(const Expr &a, const Expr &b) {
  if (isNonNegative(b - a))
    return a;
  if (isNonNegative(a - b))
    return b;
  return operation(Atom::Kind::Min, std::min(a, b), std::max(a, b));
}

Expr max(const Expr &a, const Expr &b) {
  if (isNonNegative(a - b))
    return a;
  if (isNonNegative(b - a))
    return b;
  return operation(Atom::Kind::Max, std::min(a, b), std::max(a, b));
}

Expr applyOperation(Atom::Kind kind, const Expr &a, const Expr &b) {
  if (kind == Atom::Kind::FloorDiv)
    return floorDiv(a, b);
  return kind == Atom::Kind::Min ? min(a, b) : max(a, b);
}

const Atom *Expr::asVariable() const {
  if (offset || summands.size() != 1)
    return nullptr;
  const Term &term = summands.front();
  bool alone = term.coefficient == 1 && term.factors.size() == 1 && term.factors[0].isVariable();
  return alone ? term.factors.data() : nullptr;
}

void Expr::forEachVariable(const std::function<void(const Atom &)> &visit) const {
  for (const Term &term : summands) {
    for (const Atom &atom : term.factors) {
      if (atom.isVariable()) {
        visit(atom);
      } else {
        atom.operands->first.forEachVariable(visit);
        atom.operands->second.forEachVariable(visit);
      }
    }
  }
}

bool Expr::uses(Atom::Kind kind) const {
  bool found = false;
  forEachVariable([&](const Atom &atom) { found |= atom.kind == kind; });
  return found;
}

bool Expr::usesDim(unsigned id) const {
  bool found = false;
  forEachVariable([&](const Atom &atom) { found |= atom == Atom{Atom::Kind::Dim, id}; });
  return found;
}

Expr Expr::substitute(const std::function<std::optional<Expr>(const Atom &)> &replacement) const {
  Expr sum = offset;
  for (const Term &term : summands) {
    Expr value = term.coefficient;
    for (const Atom &atom : term.factors) {
      if (!atom.isVariable())
        value *= applyOperation(atom.kind, atom.operands->first.substitute(replacement),
                                atom.operands->second.substitute(replacement));
      else if (std::optional<Expr> replaced = replacement(atom))
        value *= *replaced;
      else
        value *= Expr(atom);
    }
    sum += value;
  }
  return sum;
}

Expr Expr::substituteDims(std::span<const Expr> dims) const {
  if (const Atom *atom = asVariable(); atom && atom->kind == Atom::Kind::Dim)
    return dims[atom->id];
  return substitute([&](const Atom &atom) {
    return atom.kind == Atom::Kind::Dim ? std::optional(dims[atom.id]) : std::nullopt;
  });
}

int64_t Expr::evaluate(const std::function<int64_t(const Atom &)> &valueOf) const {
  auto atomValue = [&](const Atom &atom) {
    if (atom.isVariable())
      return valueOf(atom);
    int64_t a = atom.operands->first.evaluate(valueOf), b = atom.operands->second.evaluate(valueOf);
    if (atom.kind == Atom::Kind::FloorDiv)
      return divideDown(a, b);
    return atom.kind == Atom::Kind::Min ? std::min(a, b) : std::max(a, b);
  };
  int64_t sum = offset;
  for (const Term &term : summands) {
    int64_t value = term.coefficient;
    for (const Atom &atom : term.factors)
      value = wrappingMul(value, atomValue(atom));
    sum = wrappingAdd(sum, value);
  }
  return sum;
}

std::string Expr::str() const {
  std::string text;
  auto append = [&](int64_t coefficient, const std::string &factors) {
    if (!text.empty())
      text += coefficient < 0 ? " - " : " + ";
    else if (coefficient < 0)
      text += "-";
    uint64_t magnitude = coefficient < 0 ? -uint64_t(coefficient) : coefficient;
    if (factors.empty() || magnitude != 1)
      text += std::to_string(magnitude) + (factors.empty() ? "" : " * ");
    text += factors;
  };
  for (const Term &term : summands) {
    std::string factors;
    for (const Atom &atom : term.factors)
      factors += (factors.empty() ? "" : " * ") + atomText(atom);
    append(term.coefficient, factors);
  }
  if (offset || text.empty())
    append(offset, "");
  return text;
}

size_t Expr::hash() const {
  size_t hash = offset;
  auto mix = [&](size_t value) { hash = (hash ^ value) * 0x9e3779b97f4a7c15 + (hash >> 29); };
  for (const Term &term : summands) {
    mix(term.coefficient);
    for (const Atom &atom : term.factors) {
      mix(size_t(atom.id) << 8 | size_t(atom.kind));
      if (!atom.isVariable())
        mix(atom.operands->first.hash() * 31 + atom.operands->second.hash());
    }
  }
  return hash;
}

Expr product(std::span<const Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies());
}

Expr dot(std::span<const Expr> a, std::span<const Expr> b) {
  assert(a.size() == b.size() && "ranks differ");
  return std::inner_product(a.begin(), a.end(), b.begin(), Expr(0));
}

Exprs identityMap(size_t rank) {
  Exprs map;
  map.reserve(rank);
  for (unsigned dim = 0; dim < rank; ++dim)
    map.push_back(Expr::dim(dim));
  return map;
}

std::string str(std::span<const Expr> exprs) {
  std::string text;
  for (const Expr &expr : exprs)
    text += (text.empty() ? "" : ", ") + expr.str();
  return "[" + text + "]";
}

bool Condition::evaluate(const int64_t *symbols) const {
  int64_t value = expr.evaluate(symbols);
  return kind == Kind::NonNegative ? value >= 0 : (value == 0) == (kind == Kind::Zero);
}

std::optional<bool> Condition::known() const {
  if (expr.isConstant())
    return evaluate(nullptr);
  if (isNonNegative(-expr - 1))
    return kind == Kind::NonZero;
  if (isNonNegative(kind == Kind::NonNegative ? expr : expr - 1))
    return kind != Kind::Zero;
  return std::nullopt;
}

Condition Condition::operator!() const {
  if (kind == Kind::NonNegative)
    return {-expr - 1, kind};
  return {expr, kind == Kind::Zero ? Kind::NonZero : Kind::Zero};
}

} // namespace llvmjit

// Symbolic integers: sizes, strides, offsets and index maps.
//
// An Expr is a polynomial in canonical form, so equal sums and products compare equal. There is no
// remainder operator: `a mod b` is `a - b * floordiv(a, b)`, which lets the divisions of a reshape
// cancel as soon as its indices are multiplied by compatible strides.
#pragma once

#include "llvmjit/Support/Export.h"

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace llvmjit {

class Expr;
using Exprs = std::vector<Expr>;

/// A factor of a polynomial: a variable, or an operation that polynomials cannot express.
struct LLVMJIT_EXPORT Atom {
  enum class Kind : uint8_t {
    Size,  ///< `s0`: a symbol of the graph that is at least 2.
    Int,   ///< `n0`: a symbol of the graph with any value. Numbered together with sizes.
    Dim,   ///< `d0`: a position along one dimension of the tensor being indexed.
    Index, ///< `i0`: an element of an index tensor.
    FloorDiv,
    Min,
    Max,
  };

  struct Operands;

  Kind kind;
  unsigned id = 0;
  std::shared_ptr<const Operands> operands = nullptr;

  bool isVariable() const { return !operands; }
  bool isSymbol() const { return kind == Kind::Size || kind == Kind::Int; }
  std::strong_ordering operator<=>(const Atom &other) const;
  bool operator==(const Atom &other) const { return (*this <=> other) == 0; }
};

class LLVMJIT_EXPORT Expr {
public:
  struct Term {
    std::vector<Atom> factors; ///< Sorted, never empty.
    int64_t coefficient;
    auto operator<=>(const Term &) const = default;
  };

  Expr(int64_t value = 0) : offset(value) {}
  explicit Expr(Atom atom) : summands{{{std::move(atom)}, 1}} {}
  explicit Expr(Term term) : summands{std::move(term)} {}
  static Expr size(unsigned id) { return Expr(Atom{Atom::Kind::Size, id}); }
  static Expr integer(unsigned id) { return Expr(Atom{Atom::Kind::Int, id}); }
  static Expr dim(unsigned id) { return Expr(Atom{Atom::Kind::Dim, id}); }
  static Expr index(unsigned id) { return Expr(Atom{Atom::Kind::Index, id}); }

  /// The terms that hold variables, highest degree first.
  const std::vector<Term> &terms() const { return summands; }
  int64_t constantTerm() const { return offset; }
  bool isConstant() const { return summands.empty(); }
  std::optional<int64_t> constant() const {
    return isConstant() ? std::optional(offset) : std::nullopt;
  }
  /// The variable that this expression is, or null.
  const Atom *asVariable() const;

  void forEachVariable(const std::function<void(const Atom &)> &visit) const;
  bool uses(Atom::Kind kind) const;
  bool usesDim(unsigned id) const;

  /// Replaces, all at once, each variable for which `replacement` has a value.
  Expr substitute(const std::function<std::optional<Expr>(const Atom &)> &replacement) const;
  Expr substituteDims(std::span<const Expr> dims) const;

  /// The value under `symbols`, which is indexed by symbol number. No `d` or `i` may remain.
  int64_t evaluate(const int64_t *symbols) const {
    return isConstant() ? offset : evaluate([=](const Atom &atom) { return symbols[atom.id]; });
  }
  int64_t evaluate(const std::function<int64_t(const Atom &)> &valueOf) const;

  std::string str() const;
  size_t hash() const;
  auto operator<=>(const Expr &) const = default;

  friend LLVMJIT_EXPORT Expr operator+(const Expr &a, const Expr &b);
  friend LLVMJIT_EXPORT Expr operator*(const Expr &a, const Expr &b);
  friend Expr operator-(const Expr &a) { return a * -1; }
  friend Expr operator-(const Expr &a, const Expr &b) { return a + -b; }
  Expr &operator+=(const Expr &other) { return *this = *this + other; }
  Expr &operator*=(const Expr &other) { return *this = *this * other; }
  friend LLVMJIT_EXPORT Expr floorDiv(const Expr &a, const Expr &b);

private:
  void normalize();

  std::vector<Term> summands;
  int64_t offset = 0;
};

struct Atom::Operands {
  Expr first, second;
  auto operator<=>(const Operands &) const = default;
};

/// Python's `a // b`. Dividing by the size of an empty tensor gives zero.
LLVMJIT_EXPORT Expr floorDiv(const Expr &a, const Expr &b);
inline Expr ceilDiv(const Expr &a, const Expr &b) { return floorDiv(a + b - 1, b); }
inline Expr mod(const Expr &a, const Expr &b) { return a - b * floorDiv(a, b); }
LLVMJIT_EXPORT Expr min(const Expr &a, const Expr &b);
LLVMJIT_EXPORT Expr max(const Expr &a, const Expr &b);
/// Applies the operation of a FloorDiv, Min or Max atom.
Expr applyOperation(Atom::Kind kind, const Expr &a, const Expr &b);

LLVMJIT_EXPORT Expr product(std::span<const Expr> factors);
Expr dot(std::span<const Expr> a, std::span<const Expr> b);
/// `d0, d1, ...`
Exprs identityMap(size_t rank);
std::string str(std::span<const Expr> exprs);

/// A comparison of an expression with zero.
struct LLVMJIT_EXPORT Condition {
  enum class Kind : uint8_t { Zero, NonZero, NonNegative };

  Expr expr;
  Kind kind;

  bool evaluate(const int64_t *symbols) const;
  /// The truth value, if it is the same for all values of the symbols and that can be shown.
  std::optional<bool> known() const;
  Condition operator!() const;
  auto operator<=>(const Condition &) const = default;
};

inline Condition eq(const Expr &a, const Expr &b) { return {a - b, Condition::Kind::Zero}; }
inline Condition ne(const Expr &a, const Expr &b) { return {a - b, Condition::Kind::NonZero}; }
inline Condition ge(const Expr &a, const Expr &b) { return {a - b, Condition::Kind::NonNegative}; }
inline Condition gt(const Expr &a, const Expr &b) { return ge(a - 1, b); }
inline Condition le(const Expr &a, const Expr &b) { return ge(b, a); }
inline Condition lt(const Expr &a, const Expr &b) { return gt(b, a); }

} // namespace llvmjit

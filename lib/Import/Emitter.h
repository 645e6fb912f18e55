// Tensor expressions that build trace ops as they are written, for the rules in Rules/.
//
// Operands broadcast as in PyTorch, with guards where sizes are symbolic. Element types never
// convert silently: the operands of one op have one type, and a C++ number takes that type. An
// operation that the dialect lacks for a type throws Declined.
#pragma once

#include "llvmjit/Import/SizeEnv.h"
#include "llvmjit/Support/Tensor.h"

#include "mlir/IR/Builders.h"

namespace llvmjit::importer {

/// A rule does not cover these arguments, so the operator is called in LibTorch.
struct Declined {
  std::string reason;
};

inline void require(bool condition, const char *otherwise) {
  if (!condition)
    throw Declined{otherwise};
}

class Emitter;
using Dims = std::vector<unsigned>;

/// A tensor value. It has sizes but no strides: the builder gives results eager's.
class Val {
public:
  Val() = default;
  Val(Emitter &emitter, mlir::Value value) : owner(&emitter), value(value) {}

  explicit operator bool() const { return bool(value); }
  Emitter &emitter() const { return *owner; }
  mlir::Value ir() const { return value; }

  DType dtype() const;
  /// Each size is a constant or at least 2, so `size == 1` and `size == 0` need no guard.
  const Exprs &sizes() const;
  const Expr &size(unsigned dim) const { return sizes()[dim]; }
  unsigned rank() const { return sizes().size(); }
  Expr numel() const { return product(sizes()); }

  Val to(DType type) const;
  /// A 0-d constant of this value's type.
  Val constant(double number) const;

  /// The result at `d0, d1, ...` is this value at `map`, where `iN` is the element of `indices[N]`
  /// (int64, broadcast to `sizes`). Every position read must be in range; see `checkIndex`.
  Val reindex(const Exprs &sizes, const Exprs &map, const std::vector<Val> &indices = {}) const;
  /// Likewise, but positions out of range are read from `otherwise`, broadcast to `sizes`.
  Val reindexOr(const Exprs &sizes, const Exprs &map, const Val &otherwise) const;
  Val broadcastTo(const Exprs &sizes) const;
  Val reshape(const Exprs &sizes) const;
  Val permute(const Dims &order) const;
  Val narrow(unsigned dim, const Expr &start, const Expr &length) const;
  /// Inserts dimensions of size one, which the result has at the ascending positions `dims`.
  Val unsqueeze(const Dims &dims) const;
  /// The same value, marked as a place where storing it contiguously may pay off.
  Val copy() const;

private:
  Emitter *owner = nullptr;
  mlir::Value value;
};

/// A tensor, or a C++ number that takes the type of the other operands.
struct Operand {
  Operand(Val tensor) : tensor(tensor) {}
  Operand(double number) : number(number) {}

  Val tensor;
  double number = 0;
};

class Emitter {
public:
  Emitter(mlir::MLIRContext *context, SizeEnv &sizes)
      : builder(context), loc(builder.getUnknownLoc()), sizes(sizes) {}

  Val constant(double number, DType type);
  /// A 0-d tensor with an integer's value, which may be symbolic.
  Val integer(const Expr &value, DType type = DType::I64);
  /// An int64 tensor whose element at `d0, d1, ...` is `expr`.
  Val index(const Exprs &sizes, const Expr &expr);
  Val undefined(const Exprs &sizes, DType type);
  /// The sizes that two shapes broadcast to.
  Exprs broadcast(const Exprs &a, const Exprs &b);

  mlir::OpBuilder builder;
  mlir::Location loc;
  SizeEnv &sizes;
};

/// The arithmetic op `trace.<name>`, such as `apply("exp", {x})`.
Val apply(llvm::StringRef name, llvm::ArrayRef<Operand> operands);

// On booleans, + is "or" and * is "and". On integers, / is `trace.div`: mind its undefined cases,
// also at positions that a later select discards.
Val operator+(const Operand &a, const Operand &b);
Val operator-(const Operand &a, const Operand &b);
Val operator*(const Operand &a, const Operand &b);
Val operator/(const Operand &a, const Operand &b);
Val operator-(const Val &a);
Val operator&(const Operand &a, const Operand &b);
Val operator|(const Operand &a, const Operand &b);
Val operator^(const Operand &a, const Operand &b);
Val operator~(const Val &a);
Val operator==(const Operand &a, const Operand &b);
Val operator!=(const Operand &a, const Operand &b);
Val operator<(const Operand &a, const Operand &b);
Val operator<=(const Operand &a, const Operand &b);
Val operator>(const Operand &a, const Operand &b);
Val operator>=(const Operand &a, const Operand &b);
/// By the name of a predicate, such as "lt".
Val compare(llvm::StringRef predicate, const Operand &a, const Operand &b);
/// At least one of the two choices must be a tensor.
Val where(const Val &condition, const Operand &onTrue, const Operand &onFalse);

/// `max` and `min` pass a NaN on, and on booleans are "any" and "all". `NanMax` passes over a NaN.
enum class Fold : uint8_t { Sum, Prod, Max, Min, NanMax };

/// Combines along the ascending `dims`, in the input's type, which must not be a half type. Later
/// passes unroll short reductions, split long ones and keep long float sums accurate.
Val reduce(Fold fold, const Val &input, const Dims &dims, bool keepDims = false);

/// A tensor and where a contraction reads it.
struct Factor {
  Val tensor;
  Exprs map;
};

/// Sums `lhs.tensor[lhs.map] * rhs.tensor[rhs.map]` over the last `summed` of `sizes`, none of
/// which is zero. The operands have one float type, and the result has its math type. Other things
/// being equal, the result's last dimension runs across vector lanes.
Val contract(const Factor &lhs, const Factor &rhs, const Exprs &sizes, unsigned summed);

/// Tells the op that made `reduction` of its `triangle`; see TraceOps.td.
Val markTriangle(const Val &reduction, unsigned column, unsigned row);

/// `dest` with the element of `value` at each `d0, d1, ...` stored to, or folded into, `dest[map]`.
/// `indices` read as in `reindex`, and are broadcast to the sizes of `value`. Without them no two
/// elements may go to one place; with them, they go in order.
Val update(const Val &dest, const Exprs &map, const Val &value,
           const std::vector<Val> &indices = {}, std::optional<Fold> fold = std::nullopt);

/// Unless every element of `condition` is true, the call is rerun uncompiled so that eager raises.
/// Ops created afterwards run only if it passed.
void check(const Val &condition);

/// Checks `index` against `size` and returns it as int64. With `wrap`, negative ones count from
/// the end.
Val checkIndex(const Val &index, const Expr &size, bool wrap);

} // namespace llvmjit::importer

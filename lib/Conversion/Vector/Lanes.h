// Scalar ops, loads and stores, carried out for several neighbouring iterations at once.
#pragma once

#include "mlir/IR/Builders.h"

namespace llvmjit {

/// One scalar of the original code, in every lane. It stays out of vector registers while it has a
/// simpler form.
struct Lanes {
  enum class Kind : uint8_t {
    /// `value` in each lane.
    Uniform,
    /// The index `value + lane * step`.
    Linear,
    /// True in the lanes from `value` up to `step`. Either may be null, for no limit.
    Range,
    /// The vector `value`.
    Varying,
  };

  Kind kind = Kind::Uniform;
  mlir::Value value = nullptr, step = nullptr;

  bool isUniform() const { return kind == Kind::Uniform; }
  static Lanes uniform(mlir::Value value) { return {Kind::Uniform, value}; }
  static Lanes varying(mlir::Value vector) { return {Kind::Varying, vector}; }
  /// The mask that leaves no lane out.
  static Lanes all() { return {Kind::Range}; }
  bool isAll() const { return kind == Kind::Range && !value && !step; }
};

class LaneBuilder {
public:
  LaneBuilder(mlir::OpBuilder &builder, mlir::Location loc, unsigned count)
      : builder(builder), loc(loc), count(count) {}

  mlir::Value index(int64_t value) const;
  mlir::Value toVector(const Lanes &lanes) const;

  Lanes add(const Lanes &a, const Lanes &b) const;
  Lanes multiply(const Lanes &a, const Lanes &b) const;
  /// `op`, which has one result and no regions, on other operands.
  Lanes apply(mlir::Operation *op, llvm::ArrayRef<Lanes> operands) const;
  /// The same on plain values, all scalars or all vectors of one length.
  mlir::Value applyTo(mlir::Operation *op, mlir::ValueRange operands) const;
  /// The index op `op` on operands that are uniform or linear, for the case that its result is so
  /// too. The test for that case is joined to `holds`, which may be null.
  std::optional<Lanes> applyIfLinear(mlir::Operation *op, const Lanes &a, const Lanes &b,
                                     mlir::Value &holds) const;
  Lanes select(const Lanes &mask, const Lanes &onTrue, const Lanes &onFalse) const;

  Lanes both(const Lanes &a, const Lanes &b) const;
  Lanes negate(const Lanes &mask) const;
  mlir::Value any(const Lanes &mask) const;
  /// Whether a Range with a limit leaves no lane out.
  mlir::Value every(const Lanes &range) const;

  /// Lanes outside `mask` touch no memory, unless the address is uniform.
  Lanes load(mlir::Value buffer, const Lanes &address, const Lanes &mask) const;
  void store(mlir::Value buffer, const Lanes &address, const Lanes &value, const Lanes &mask) const;

  /// Stores the first lane of each of two to four `parts` from `start` on, then the second, and so
  /// on. `mask` is a Range from the first lane.
  void storeInterleaved(mlir::Value buffer, mlir::Value start, llvm::ArrayRef<mlir::Value> parts,
                        const Lanes &mask) const;

  /// Combines the halves of `vector` by `op` until `remaining` lanes are left.
  mlir::Value foldHalves(mlir::Operation *op, mlir::Value vector, unsigned remaining) const;

  mlir::OpBuilder &builder;
  mlir::Location loc;
  unsigned count;

private:
  mlir::Value broadcast(mlir::Value scalar, unsigned lanes) const;
  mlir::Value iota(mlir::Type element, unsigned lanes, int64_t step = 1) const;
  mlir::Value rangeMask(mlir::Value from, mlir::Value to, unsigned lanes) const;
  std::optional<Lanes> compareWithZero(const Lanes &linear) const;
  std::pair<mlir::Value, mlir::Value> splitAddress(const Lanes &address) const;
};

} // namespace llvmjit

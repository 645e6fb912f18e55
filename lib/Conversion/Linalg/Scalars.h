// The elementwise ops of the trace dialect, on one element.
//
// In registers a boolean is an i1, and a half-precision number is the f32 that it equals. In memory
// they are an i8 and an i16, which every target can load and mask.
#pragma once

#include "Trace/Trace.h"

namespace llvmjit {

class Scalars {
public:
  Scalars(mlir::OpBuilder &builder, mlir::Location loc) : builder(builder), loc(loc) {}

  mlir::Type registerType(DType type) const;
  mlir::Type memoryType(DType type) const;
  mlir::Value fromMemory(mlir::Value stored, DType type) const;
  mlir::Value toMemory(mlir::Value value, DType type) const;

  mlir::Value constant(mlir::TypedAttr value) const;
  mlir::Value apply(trace::ElementwiseOpInterface op, mlir::ValueRange operands) const;
  /// Folds `value` into `stored`. Both that and the result are as in memory.
  mlir::Value combine(trace::Combiner combiner, mlir::Value stored, mlir::Value value,
                      DType type) const;

private:
  mlir::Value create(llvm::StringRef name, mlir::ValueRange operands, mlir::Type type = {}) const;
  mlir::Value integer(mlir::Type type, int64_t value) const;
  mlir::Value round(mlir::Value value, DType type) const;
  mlir::Value cast(mlir::Value value, DType from, DType to) const;
  mlir::Value compare(trace::Predicate predicate, mlir::Value a, mlir::Value b, DType type) const;

  mlir::OpBuilder &builder;
  mlir::Location loc;
};

} // namespace llvmjit

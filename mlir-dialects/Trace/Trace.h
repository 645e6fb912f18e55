// The trace dialect. TraceBase.td and TraceOps.td describe it.
#pragma once

#include "llvmjit/Support/Tensor.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace llvmjit {

// What MLIR needs to unique these in attributes.
llvm::hash_code hash_value(const Expr &expr);
llvm::hash_code hash_value(const Exprs &exprs);
llvm::hash_code hash_value(const Argument::List &arguments);

} // namespace llvmjit

namespace llvmjit::trace {

mlir::Type toElementType(mlir::MLIRContext *context, DType type);
DType toDType(mlir::Type type);
unsigned byteSize(DType type);

constexpr bool isUnsigned(DType type) { return type == DType::Bool || type == DType::U8; }

template <typename T> T selectByClass(DType type, T onFloat, T onSigned, T onUnsigned) {
  if (isFloat(type))
    return onFloat;
  return isUnsigned(type) ? onUnsigned : onSigned;
}

llvm::LogicalResult verifyArithmetic(mlir::Operation *op);

template <typename Op> struct Lazy : mlir::OpTrait::TraitBase<Op, Lazy> {};
template <typename Op> struct Reduction : mlir::OpTrait::TraitBase<Op, Reduction> {};
template <typename Op> struct SameAsAten : mlir::OpTrait::TraitBase<Op, SameAsAten> {};
template <typename Op> struct Arithmetic : mlir::OpTrait::TraitBase<Op, Arithmetic> {
  static llvm::LogicalResult verifyTrait(mlir::Operation *op) { return verifyArithmetic(op); }
};

} // namespace llvmjit::trace

#include "Trace/TraceDialect.h.inc"
#include "Trace/TraceEnums.h.inc"
#include "Trace/TraceInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Trace/TraceAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "Trace/TraceTypes.h.inc"
#define GET_OP_CLASSES
#include "Trace/TraceOps.h.inc"

namespace llvmjit::trace {

inline TensorType typeOf(mlir::Value value) { return llvm::cast<TensorType>(value.getType()); }

// Custom directives: the lists without the angle brackets of their attribute forms.
mlir::ParseResult parseExprs(mlir::AsmParser &parser, ExprsAttr &attribute);
void printExprs(mlir::AsmPrinter &printer, mlir::Operation *op, ExprsAttr attribute);
mlir::ParseResult parseArguments(mlir::AsmParser &parser, ArgumentsAttr &attribute);
void printArguments(mlir::AsmPrinter &printer, mlir::Operation *op, ArgumentsAttr attribute);

/// Whether `op` can leave the graph before its end, other than by an exception.
bool mayLeaveGraph(mlir::Operation *op);

/// `outer` read through `inner`: each `dN` of `outer` becomes `inner[N]`, and the result is
/// simplified for dimensions of the given `sizes`.
Exprs compose(const Exprs &outer, const Exprs &inner, const Exprs &sizes);

/// The value that changes nothing when it is combined with another.
mlir::TypedAttr getIdentity(Combiner combiner, mlir::Type elementType);

/// The elementwise op that combines two values. `nanmax` has none.
llvm::StringRef getCombiningOpName(Combiner combiner);

// Builders that fold and infer the result's type.
mlir::Value createConstant(mlir::OpBuilder &builder, mlir::Location loc, mlir::TypedAttr value);
mlir::Value createElementwise(mlir::OpBuilder &builder, mlir::Location loc, llvm::StringRef name,
                              mlir::ValueRange operands, mlir::Type elementType,
                              llvm::ArrayRef<mlir::NamedAttribute> attributes = {});
mlir::Value createCast(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value input, DType type);
mlir::Value createReindex(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value source,
                          const Exprs &sizes, const Exprs &map, mlir::ValueRange indices = {},
                          mlir::Value otherwise = {});
mlir::Value createReduce(mlir::OpBuilder &builder, mlir::Location loc, Combiner combiner,
                         mlir::Value input, llvm::ArrayRef<int32_t> dims);
/// The last `summed` of `sizes` are summed.
mlir::Value createContract(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value lhs,
                           const Exprs &lhsMap, mlir::Value rhs, const Exprs &rhsMap,
                           const Exprs &sizes, size_t summed);

} // namespace llvmjit::trace

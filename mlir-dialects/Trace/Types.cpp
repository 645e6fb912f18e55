// Element types, the tensor type, and the hashing of attribute parameters.

#include "Trace/Trace.h"

using namespace mlir;

namespace llvmjit {

llvm::hash_code hash_value(const Expr &expr) { return expr.hash(); }

llvm::hash_code hash_value(const Exprs &exprs) { return llvm::hash_combine_range(exprs); }

llvm::hash_code hash_value(const Argument::List &arguments) {
  llvm::hash_code hash = arguments.size();
  forEachLeaf(arguments, [&](const Argument &argument) {
    hash = llvm::hash_combine(hash, argument.value.index());
    if (const auto *expr = argument.getIf<Expr>())
      hash = llvm::hash_combine(hash, *expr);
    if (const auto *tensor = argument.getIf<TensorRef>(); tensor && tensor->view)
      hash = llvm::hash_combine(hash, tensor->view->sizes, tensor->view->offset);
  });
  return hash;
}

namespace trace {

unsigned byteSize(DType type) {
  static constexpr unsigned sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 0};
  return sizes[static_cast<int>(type)];
}

Type toElementType(MLIRContext *context, DType type) {
  Builder builder(context);
  switch (type) {
  case DType::Bool:
    return builder.getI1Type();
  case DType::U8:
    return builder.getIntegerType(8, /*isSigned=*/false);
  case DType::F16:
    return builder.getF16Type();
  case DType::BF16:
    return builder.getBF16Type();
  case DType::F32:
    return builder.getF32Type();
  case DType::F64:
    return builder.getF64Type();
  case DType::Opaque:
    return builder.getNoneType();
  default:
    return builder.getIntegerType(8 * byteSize(type));
  }
}

DType toDType(Type type) {
  if (type.isUnsignedInteger(8))
    return DType::U8;
  if (type.isSignlessInteger()) {
    for (DType candidate : {DType::I8, DType::I16, DType::I32, DType::I64})
      if (type.isInteger(8 * byteSize(candidate)))
        return candidate;
    return type.isInteger(1) ? DType::Bool : DType::Opaque;
  }
  if (type.isF32() || type.isF64())
    return type.isF32() ? DType::F32 : DType::F64;
  if (type.isF16() || type.isBF16())
    return type.isF16() ? DType::F16 : DType::BF16;
  return DType::Opaque;
}

TensorType TensorType::placed(const Exprs &strides) const {
  return get(getContext(), getSizesAttr(), getElementType(), ExprsAttr::get(getContext(), strides));
}

LogicalResult TensorType::verify(function_ref<InFlightDiagnostic()> emitError, ExprsAttr sizes,
                                 Type elementType, ExprsAttr strides) {
  if (toDType(elementType) == DType::Opaque && !isa<NoneType>(elementType))
    return emitError() << "unsupported element type " << elementType;
  if (strides && strides.getValue().size() != sizes.getValue().size())
    return emitError() << "expected one stride for each size";
  for (ExprsAttr list : {sizes, strides ? strides : sizes})
    for (const Expr &expr : list.getValue())
      if (expr.uses(Atom::Kind::Dim) || expr.uses(Atom::Kind::Index) ||
          expr.constant().value_or(0) < 0)
        return emitError() << "expected a size or stride, found " << expr.str();
  return success();
}

} // namespace trace
} // namespace llvmjit

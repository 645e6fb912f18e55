// What makes each op valid.

#include "Trace/Trace.h"

using namespace mlir;

namespace llvmjit::trace {
namespace {

LogicalResult verifySizes(Operation *op, Value operand, const Exprs &sizes, bool mayBeScalar) {
  const Exprs &actual = typeOf(operand).getSizes();
  if (actual == sizes || (mayBeScalar && actual.empty()))
    return success();
  return op->emitOpError("expected an operand of sizes ")
         << str(sizes) << ", found " << str(actual);
}

LogicalResult verifyElements(Operation *op, ValueRange values, Type expected) {
  for (Value value : values)
    if (Type actual = typeOf(value).getElementType(); actual != expected)
      return op->emitOpError("expected elements of type ") << expected << ", found " << actual;
  return success();
}

LogicalResult verifyComputed(Operation *op) {
  if (typeOf(op->getResult(0)).isPlaced())
    return op->emitOpError("expected a result without strides");
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (typeOf(value).getDType() == DType::Opaque)
      return op->emitOpError("cannot compute with an opaque tensor");
  return success();
}

LogicalResult verifyElementwise(Operation *op) {
  for (Value operand : op->getOperands())
    if (failed(verifySizes(op, operand, typeOf(op->getResult(0)).getSizes(), true)))
      return failure();
  return verifyComputed(op);
}

LogicalResult verifyVariables(Operation *op, const Expr &expr, size_t dims, size_t indices) {
  bool inScope = true;
  expr.forEachVariable([&](const Atom &atom) {
    inScope &= atom.isSymbol() || atom.id < (atom.kind == Atom::Kind::Dim ? dims : indices);
  });
  if (!inScope)
    return op->emitOpError("has ")
           << dims << " dimensions and " << indices << " index tensors, too few for " << expr.str();
  return success();
}

/// `map` leads from a tensor of `sizes` into `target`.
LogicalResult verifyMap(Operation *op, const Exprs &map, Value target, const Exprs &sizes,
                        ValueRange indices) {
  if (unsigned rank = typeOf(target).getRank(); map.size() != rank)
    return op->emitOpError("expected ") << rank << " expressions in the map, found " << map.size();
  for (const Expr &expr : map)
    if (failed(verifyVariables(op, expr, sizes.size(), indices.size())))
      return failure();
  for (Value index : indices)
    if (failed(verifySizes(op, index, sizes, true)))
      return failure();
  return verifyElements(op, indices, IntegerType::get(op->getContext(), 64));
}

template <typename ScatterOp> LogicalResult verifyScatter(ScatterOp op) {
  return failure(failed(verifyMap(op, op.getMap(), op.getDest(), typeOf(op.getValue()).getSizes(),
                                  op.getIndices())) ||
                 failed(verifyElements(op, op.getValue(), typeOf(op.getDest()).getElementType())));
}

LogicalResult verifyScalar(Operation *op, Value value, DType type) {
  return failure(failed(verifySizes(op, value, {}, false)) ||
                 failed(verifyElements(op, value, toElementType(op->getContext(), type))));
}

LogicalResult verifyTriangle(Operation *op, std::optional<ArrayRef<int32_t>> dims, size_t rank) {
  if (dims && (dims->size() != 2 || llvm::any_of(*dims, [&](size_t dim) { return dim >= rank; })))
    return op->emitOpError("expected a triangle of two dimensions below ") << rank;
  return success();
}

LogicalResult verifyArguments(Operation *op, const Argument::List &arguments) {
  bool inRange = true;
  forEachLeaf(arguments, [&](const Argument &argument) {
    const unsigned *id = tensorIdOf(argument);
    inRange &= !id || *id < op->getNumOperands();
  });
  return inRange ? success() : op->emitOpError("refers to an operand that it does not have");
}

} // namespace

LogicalResult verifyArithmetic(Operation *op) {
  TensorType type = typeOf(op->getResult(0));
  if (failed(verifyElementwise(op)) ||
      failed(verifyElements(op, op->getOperands(), type.getElementType())))
    return failure();
  if (cast<ElementwiseOpInterface>(op).getScalarOpName(type.getDType()).empty())
    return op->emitOpError("is not defined for ") << type.getElementType();
  return success();
}

LogicalResult GraphOp::verify() {
  for (Type type : getBody()->getArgumentTypes())
    if (auto tensor = dyn_cast<TensorType>(type); !tensor || !tensor.isPlaced())
      return emitOpError("expected arguments with strides, found ") << type;
  if (!isa<ReturnOp>(getBody()->back()))
    return emitOpError("must end with trace.return");
  for (unsigned number : getFrozen())
    if (number >= getBody()->getNumArguments())
      return emitOpError("has no argument ") << int32_t(number) << " to freeze";
  return success();
}

LogicalResult FrameOp::verify() {
  if (getBody()->getNumArguments() != 1 || !isa<WordType>(getBody()->getArgument(0).getType()))
    return emitOpError("expected one argument, a word");
  return success();
}

LogicalResult InspectOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom<FrameOp>(*this, getCalleeAttr()))
    return emitOpError("expected the name of a trace.frame, found ") << getCalleeAttr();
  return success();
}

LogicalResult ReturnOp::verify() { return verifyArguments(*this, getValues()); }

LogicalResult AssertOp::verify() { return verifyScalar(*this, getCondition(), DType::Bool); }

LogicalResult BindOp::verify() {
  const Atom *symbol = getSymbol().asVariable();
  if (!symbol || symbol->kind != Atom::Kind::Int)
    return emitOpError("expected a symbol such as n0, found ") << getSymbol().str();
  return verifyScalar(*this, getValue(), DType::I64);
}

LogicalResult CallOp::verify() {
  if (getWrites().size() > getNumResults())
    return emitOpError("expected a result for each operand that it writes");
  for (auto [operand, result] : llvm::zip(getWrites(), getWritten()))
    if (unsigned(operand) >= getNumOperands() || getOperand(operand).getType() != result.getType())
      return emitOpError("expected a written operand to have the type of its result");
  return verifyArguments(*this, getArgs());
}

LogicalResult ConstantOp::verify() {
  return failure(failed(verifyScalar(*this, getResult(), toDType(getValue().getType()))) ||
                 failed(verifyComputed(*this)));
}

LogicalResult IndexOp::verify() {
  return failure(failed(verifyVariables(*this, getExpr(), getType().getRank(), 0)) ||
                 failed(verifyElements(*this, getResult(), IntegerType::get(getContext(), 64))) ||
                 failed(verifyComputed(*this)));
}

LogicalResult CompareOp::verify() {
  return failure(failed(verifyElementwise(*this)) ||
                 failed(verifyElements(*this, getRhs(), getLhs().getType().getElementType())) ||
                 failed(verifyElements(*this, getResult(), IntegerType::get(getContext(), 1))));
}

LogicalResult SelectOp::verify() {
  return failure(
      failed(verifyElementwise(*this)) ||
      failed(verifyElements(*this, getCondition(), IntegerType::get(getContext(), 1))) ||
      failed(verifyElements(*this, getOperands().drop_front(), getType().getElementType())));
}

LogicalResult CastOp::verify() { return verifyElementwise(*this); }

LogicalResult CopyOp::verify() {
  return failure(failed(verifyElementwise(*this)) ||
                 failed(verifyElements(*this, getInput(), getType().getElementType())));
}

LogicalResult ReindexOp::verify() {
  TensorType type = getType();
  if (Value otherwise = getOtherwise())
    if (failed(verifySizes(*this, otherwise, type.getSizes(), true)) ||
        failed(verifyElements(*this, otherwise, type.getElementType())))
      return failure();
  return failure(failed(verifyMap(*this, getMap(), getSource(), type.getSizes(), getIndices())) ||
                 failed(verifyElements(*this, getSource(), type.getElementType())) ||
                 failed(verifyComputed(*this)));
}

LogicalResult ReduceOp::verify() {
  TensorType input = getInput().getType();
  Exprs kept = input.getSizes();
  int32_t limit = int32_t(input.getRank());
  for (int32_t dim : llvm::reverse(getDims())) {
    if (dim < 0 || dim >= limit)
      return emitOpError("expected ascending dimensions below ") << input.getRank();
    kept.erase(kept.begin() + (limit = dim));
  }
  if (kept != getType().getSizes())
    return emitOpError("expected a result of sizes ") << str(kept);
  if (isHalf(input.getDType()))
    return emitOpError("does not accumulate in ") << input.getElementType();
  return failure(failed(verifyElements(*this, getInput(), getType().getElementType())) ||
                 failed(verifyTriangle(*this, getTriangle(), input.getRank())) ||
                 failed(verifyComputed(*this)));
}

LogicalResult ContractOp::verify() {
  TensorType lhs = getLhs().getType();
  Exprs sizes = getSizes();
  if (!isFloat(lhs.getDType()))
    return emitOpError("is not defined for ") << lhs.getElementType();
  if (llvm::is_contained(sizes, Expr(0)))
    return emitOpError("expected sizes above zero, found ") << str(sizes);
  Type total = toElementType(getContext(), mathType(lhs.getDType()));
  return failure(failed(verifyMap(*this, getLhsMap(), getLhs(), sizes, {})) ||
                 failed(verifyMap(*this, getRhsMap(), getRhs(), sizes, {})) ||
                 failed(verifyElements(*this, getRhs(), lhs.getElementType())) ||
                 failed(verifyElements(*this, getResult(), total)) ||
                 failed(verifyTriangle(*this, getTriangle(), sizes.size())) ||
                 failed(verifyComputed(*this)));
}

LogicalResult UpdateOp::verify() {
  if (getType() != getDest().getType() && (getType().isPlaced() || getVisible()))
    return emitOpError("expected a result of the destination's type");
  if (getType().unplaced() != getDest().getType().unplaced())
    return emitOpError("expected a result of the destination's sizes and elements");
  return verifyScatter(*this);
}

LogicalResult WriteOp::verify() {
  if (!getDest().getType().isPlaced())
    return emitOpError("expected a destination with strides");
  return verifyScatter(*this);
}

LogicalResult MaterializeOp::verify() {
  if (getType().unplaced() != getInput().getType().unplaced())
    return emitOpError("expected a result of the operand's sizes and elements");
  return success();
}

LogicalResult KernelOp::verify() {
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getOperandTypes() != getResultTypes())
    return emitOpError("must end with a trace.yield of its results");
  return success();
}

LogicalResult LaunchOp::verify() {
  if (getOffsets().size() != getTensors().size())
    return emitOpError("expected one offset for each tensor");
  return success();
}

} // namespace llvmjit::trace

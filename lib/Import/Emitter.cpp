// Tensor expressions that build trace ops.

#include "Emitter.h"

#include "Strides.h"
#include "Trace/Trace.h"
#include "llvmjit/Jit/Target.h"
#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/SumOfProducts.h"

#include "llvm/ADT/TypeSwitch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace mlir;

namespace llvmjit::importer {
namespace {

constexpr int64_t maxElementwiseTerms = 4;

/// LibTorch is faster where it has instructions for bfloat16 that the generated code could not use,
/// and there is enough arithmetic for each element loaded.
bool suitsLibrary(const Factor &lhs, const Factor &rhs, const Exprs &sizes, unsigned summed) {
  const Target &target = Target::host();
  bool hasPairs = llvm::any_of(std::span(sizes).last(summed),
                               [](const Expr &size) { return mod(size, 2) == 0; });
  double products = estimate(sizes);
  return lhs.tensor.dtype() == DType::BF16 &&
         (target.hasMatrixUnit || (target.hasPairDot && !hasPairs)) && products >= 1 << 20 &&
         products >= 8 * std::max(estimate(lhs.tensor.sizes()), estimate(rhs.tensor.sizes()));
}

Type elementType(Emitter &emitter, DType type) {
  require(type != DType::Opaque, "generated code has no such dtype");
  return trace::toElementType(emitter.builder.getContext(), type);
}

/// As elementwise ops take their operands: 0-d, or with the result's sizes.
Value fit(const Val &value, const Exprs &sizes) {
  return value.rank() ? value.broadcastTo(sizes).ir() : value.ir();
}

SmallVector<Value> fitAll(ArrayRef<Val> values, const Exprs &sizes) {
  return llvm::map_to_vector(values, [&](const Val &value) { return fit(value, sizes); });
}

/// The operands as tensors of one element type.
SmallVector<Val> asTensors(ArrayRef<Operand> operands) {
  const auto *first = llvm::find_if(operands, [](const Operand &a) { return bool(a.tensor); });
  require(first != operands.end(), "no operand is a tensor");
  require(first->tensor.dtype() != DType::Opaque, "generated code has no such dtype");
  return llvm::map_to_vector(operands, [&](const Operand &operand) {
    require(!operand.tensor || operand.tensor.dtype() == first->tensor.dtype(), "dtypes differ");
    return operand.tensor ? operand.tensor : first->tensor.constant(operand.number);
  });
}

Val elementwise(StringRef name, ArrayRef<Val> operands, DType result,
                ArrayRef<NamedAttribute> attributes = {}) {
  Emitter &emitter = operands.front().emitter();
  Exprs sizes;
  for (const Val &operand : operands)
    sizes = emitter.broadcast(sizes, operand.sizes());
  Value value =
      trace::createElementwise(emitter.builder, emitter.loc, name, fitAll(operands, sizes),
                               elementType(emitter, result), attributes);
  return {emitter, value};
}

bool isBool(const Operand &a, const Operand &b) {
  const Val &tensor = a.tensor ? a.tensor : b.tensor;
  return tensor && tensor.dtype() == DType::Bool;
}

trace::Combiner toCombiner(Fold fold, DType type) {
  if (type == DType::Bool && (fold == Fold::Sum || fold == Fold::Prod))
    fold = fold == Fold::Sum ? Fold::Max : Fold::Min;
  return static_cast<trace::Combiner>(fold == Fold::NanMax && !isFloat(type) ? Fold::Max : fold);
}

} // namespace

DType Val::dtype() const { return trace::typeOf(value).getDType(); }

const Exprs &Val::sizes() const { return trace::typeOf(value).getSizes(); }

Val Val::to(DType type) const {
  require(dtype() != DType::Opaque && type != DType::Opaque, "generated code has no such dtype");
  return {*owner, trace::createCast(owner->builder, owner->loc, value, type)};
}

Val Val::constant(double number) const { return owner->constant(number, dtype()); }

Val Val::reindex(const Exprs &sizes, const Exprs &map, const std::vector<Val> &indices) const {
  require(dtype() != DType::Opaque, "generated code has no such dtype");
  return {*owner, trace::createReindex(owner->builder, owner->loc, value, sizes, map,
                                       fitAll(indices, sizes))};
}

Val Val::reindexOr(const Exprs &sizes, const Exprs &map, const Val &otherwise) const {
  asTensors({*this, otherwise});
  return {*owner, trace::createReindex(owner->builder, owner->loc, value, sizes, map, {},
                                       fit(otherwise, sizes))};
}

Val Val::broadcastTo(const Exprs &to) const {
  if (sizes() == to)
    return *this;
  // Extra leading dimensions of size one may be dropped, as `copy_` does.
  Exprs map(rank());
  for (unsigned dim = 0; dim < rank(); ++dim) {
    if (size(dim) == 1)
      continue;
    size_t target = dim + to.size() - rank();
    require(target < to.size() && owner->sizes.holds(eq(size(dim), to[target])), "sizes differ");
    map[dim] = Expr::dim(target);
  }
  return reindex(to, map);
}

Val Val::reshape(const Exprs &to) const {
  return reindex(to, reshapeMap(owner->sizes, sizes(), to));
}

Val Val::permute(const Dims &order) const {
  Exprs to, map(rank());
  for (unsigned dim : order) {
    map[dim] = Expr::dim(to.size());
    to.push_back(size(dim));
  }
  return reindex(to, map);
}

Val Val::narrow(unsigned dim, const Expr &start, const Expr &length) const {
  Exprs to = sizes(), map = identityMap(rank());
  to[dim] = owner->sizes.asSize(length);
  map[dim] += start;
  return reindex(to, map);
}

Val Val::unsqueeze(const Dims &dims) const {
  Exprs to = sizes();
  for (unsigned dim : dims)
    to.insert(to.begin() + dim, 1);
  return reshape(to);
}

Val Val::copy() const { return elementwise(trace::CopyOp::getOperationName(), *this, dtype()); }

Val Emitter::constant(double number, DType type) {
  if (type == DType::Bool)
    return integer(number != 0, type);
  // 2^63 is how the largest int64 arrives.
  if (!isFloat(type))
    return integer(number >= 0x1p63 ? INT64_MAX : int64_t(number), type);
  // c10::Half and c10::BFloat16 are made from a float.
  double rounded = type == DType::F64 ? number : float(number);
  return {*this,
          trace::createConstant(builder, loc, FloatAttr::get(elementType(*this, type), rounded))};
}

Val Emitter::integer(const Expr &value, DType type) {
  std::optional<int64_t> fixed = value.constant();
  if (!fixed)
    return index({}, value).to(type);
  if (isFloat(type))
    return constant(type == DType::F64 ? double(*fixed) : float(*fixed), type);
  Type element = elementType(*this, type);
  APInt bits(element.getIntOrFloatBitWidth(), type == DType::Bool ? *fixed != 0 : *fixed,
             /*isSigned=*/false, /*implicitTrunc=*/true);
  return {*this, trace::createConstant(builder, loc, IntegerAttr::get(element, bits))};
}

Val Emitter::index(const Exprs &to, const Expr &expr) {
  auto type = trace::TensorType::get(to, builder.getI64Type());
  return {*this, trace::IndexOp::create(builder, loc, type, expr)};
}

Val Emitter::undefined(const Exprs &to, DType type) {
  auto tensorType = trace::TensorType::get(to, elementType(*this, type));
  return {*this, trace::UndefinedOp::create(builder, loc, tensorType)};
}

Exprs Emitter::broadcast(const Exprs &a, const Exprs &b) {
  if (a.size() < b.size())
    return broadcast(b, a);
  Exprs result = a;
  for (auto [size, other] : llvm::zip(llvm::reverse(result), llvm::reverse(b))) {
    require(size == 1 || other == 1 || sizes.holds(eq(size, other)), "sizes differ");
    if (size == 1 || (other != 1 && other < size))
      size = other;
  }
  return result;
}

Val apply(StringRef name, ArrayRef<Operand> operands) {
  SmallVector<Val> tensors = asTensors(operands);
  DType type = tensors.front().dtype();
  Val result = elementwise(("trace." + name).str(), tensors, type);
  auto op = result.ir().getDefiningOp<trace::ElementwiseOpInterface>();
  if (op.getScalarOpName(type).empty()) {
    op->erase();
    throw Declined{("trace." + name + " is not defined for this dtype").str()};
  }
  return result;
}

Val operator+(const Operand &a, const Operand &b) {
  return isBool(a, b) ? a | b : apply("add", {a, b});
}
Val operator-(const Operand &a, const Operand &b) { return apply("sub", {a, b}); }
Val operator*(const Operand &a, const Operand &b) {
  return isBool(a, b) ? a & b : apply("mul", {a, b});
}
Val operator/(const Operand &a, const Operand &b) { return apply("div", {a, b}); }
Val operator-(const Val &a) { return isFloat(a.dtype()) ? apply("neg", {a}) : 0.0 - a; }
Val operator&(const Operand &a, const Operand &b) { return apply("bitwise_and", {a, b}); }
Val operator|(const Operand &a, const Operand &b) { return apply("bitwise_or", {a, b}); }
Val operator^(const Operand &a, const Operand &b) { return apply("bitwise_xor", {a, b}); }
Val operator~(const Val &a) { return a ^ -1.0; }
Val operator==(const Operand &a, const Operand &b) { return compare("eq", a, b); }
Val operator!=(const Operand &a, const Operand &b) { return compare("ne", a, b); }
Val operator<(const Operand &a, const Operand &b) { return compare("lt", a, b); }
Val operator<=(const Operand &a, const Operand &b) { return compare("le", a, b); }
Val operator>(const Operand &a, const Operand &b) { return compare("gt", a, b); }
Val operator>=(const Operand &a, const Operand &b) { return compare("ge", a, b); }

Val compare(StringRef predicate, const Operand &a, const Operand &b) {
  SmallVector<Val> operands = asTensors({a, b});
  NamedAttribute attribute("predicate",
                           trace::PredicateAttr::get(operands[0].ir().getContext(),
                                                     *trace::symbolizePredicate(predicate)));
  return elementwise(trace::CompareOp::getOperationName(), operands, DType::Bool, attribute);
}

Val where(const Val &condition, const Operand &onTrue, const Operand &onFalse) {
  SmallVector<Val> choices = asTensors({onTrue, onFalse});
  return elementwise(trace::SelectOp::getOperationName(),
                     {condition.to(DType::Bool), choices[0], choices[1]}, choices[0].dtype());
}

Val reduce(Fold fold, const Val &input, const Dims &dims, bool keepDims) {
  Emitter &emitter = input.emitter();
  DType type = input.dtype();
  require(type != DType::Opaque && !isHalf(type), "cannot accumulate in this dtype");
  SmallVector<int32_t> sorted(dims.begin(), dims.end());
  llvm::sort(sorted);
  Val result(emitter, trace::createReduce(emitter.builder, emitter.loc, toCombiner(fold, type),
                                          input.ir(), sorted));
  return keepDims ? result.unsqueeze({sorted.begin(), sorted.end()}) : result;
}

// With few terms, or with no element used twice, there is nothing to gain from registers, and
// elementwise ops fuse more freely.
Val contract(const Factor &lhs, const Factor &rhs, const Exprs &sizes, unsigned summed) {
  Emitter &emitter = lhs.tensor.emitter();
  DType type = asTensors({lhs.tensor, rhs.tensor}).front().dtype();
  require(isFloat(type), "it multiplies integers");
  require(!llvm::is_contained(sizes, Expr(0)), "an operand is empty");
  Expr terms = product(std::span(sizes).last(summed));
  require(!suitsLibrary(lhs, rhs, sizes, summed), "the library is faster for these sizes");
  // By operand, how many times each element is used.
  double reuse[2] = {1, 1};
  for (unsigned dim = 0; dim < sizes.size() - summed; ++dim) {
    auto moves = [&](const Expr &index) { return index.usesDim(dim); };
    if (bool isLeft = llvm::any_of(lhs.map, moves); isLeft != llvm::any_of(rhs.map, moves))
      reuse[isLeft] *= estimate(sizes[dim]);
  }
  auto [least, most] = std::minmax(reuse[0], reuse[1]);
  if (most > 1 && terms.constant().value_or(INT64_MAX) > (least > 8 ? 1 : maxElementwiseTerms))
    return {emitter, trace::createContract(emitter.builder, emitter.loc, lhs.tensor.ir(), lhs.map,
                                           rhs.tensor.ir(), rhs.map, sizes, summed)};
  return {emitter, createSumOfProducts(emitter.builder, emitter.loc, lhs.tensor.ir(), lhs.map,
                                       rhs.tensor.ir(), rhs.map, sizes, summed)};
}

Val markTriangle(const Val &reduction, unsigned column, unsigned row) {
  auto dims = reduction.emitter().builder.getDenseI32ArrayAttr({int32_t(column), int32_t(row)});
  llvm::TypeSwitch<Operation *>(reduction.ir().getDefiningOp())
      .Case<trace::ReduceOp, trace::ContractOp>([&](auto op) { op.setTriangleAttr(dims); });
  return reduction;
}

Val update(const Val &dest, const Exprs &map, const Val &value, const std::vector<Val> &indices,
           std::optional<Fold> fold) {
  asTensors({dest, value});
  Emitter &emitter = dest.emitter();
  if (trace::typeOf(value.ir()).isEmpty())
    return dest;
  MLIRContext *context = emitter.builder.getContext();
  auto combiner = fold ? trace::CombinerAttr::get(context, toCombiner(*fold, dest.dtype()))
                       : trace::CombinerAttr();
  Exprs simplified = trace::compose(map, identityMap(value.rank()), value.sizes());
  return {emitter, emitter.builder.createOrFold<trace::UpdateOp>(
                       emitter.loc, trace::typeOf(dest.ir()).unplaced(), dest.ir(), simplified,
                       value.ir(), fitAll(indices, value.sizes()), combiner)};
}

void check(const Val &condition) {
  Dims all(condition.rank());
  std::iota(all.begin(), all.end(), 0);
  Emitter &emitter = condition.emitter();
  trace::AssertOp::create(emitter.builder, emitter.loc,
                          reduce(Fold::Min, condition.to(DType::Bool), all).ir());
}

Val checkIndex(const Val &index, const Expr &size, bool wrap) {
  Val position = index.to(DType::I64), limit = index.emitter().integer(size);
  if (wrap)
    position = where(position < 0.0, position + limit, position);
  check((position >= 0.0) & (position < limit));
  return position;
}

} // namespace llvmjit::importer

// Chooses the vector axis by the cost of an element, counted in instructions.

#include "NestAnalysis.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <cmath>

using namespace mlir;

namespace llvmjit {
namespace {

constexpr unsigned maxLoops = 63, maxLanes = 64;
constexpr double functionCost = 20, horizontalCost = 10, transposeCost = 7;
/// What a loop is taken to run for when nothing limits it.
constexpr double unknownLength = 1024;
/// Of the transposed copies of a nest, which are on the stack.
constexpr double maxCopiedElements = 1 << 14;
/// Bodies up to these costs are unrolled four and two times, to hide the latency of their chains.
constexpr double lightBody = 12, mediumBody = 120;

/// How far an index moves for a step of `loop`, if that is a constant.
std::optional<int64_t> strideOf(const NestAnalysis &nest, Value index, unsigned loop) {
  if (!(nest.loopsOf(index) >> loop & 1))
    return 0;
  Operation *op = index.getDefiningOp();
  if (isa_and_nonnull<linalg::IndexOp>(op))
    return 1;
  if (!isa_and_nonnull<arith::AddIOp, arith::MulIOp>(op))
    return std::nullopt;
  std::optional<int64_t> b = strideOf(nest, op->getOperand(1), loop);
  bool isSum = isa<arith::AddIOp>(op);
  std::optional<int64_t> a =
      isSum ? strideOf(nest, op->getOperand(0), loop) : getConstantIntValue(op->getOperand(0));
  if (!a || !b)
    return std::nullopt;
  return isSum ? *a + *b : *a * *b;
}

/// The most iterations that a loop has, as far as is known.
double likelyLength(OpFoldResult length) {
  if (std::optional<int64_t> fixed = getConstantIntValue(length))
    return double(*fixed);
  if (auto shorter = cast<Value>(length).getDefiningOp<arith::MinSIOp>())
    return std::min(likelyLength(shorter.getLhs()), likelyLength(shorter.getRhs()));
  return unknownLength;
}

double arithmeticCost(Block &body) {
  double cost = 0;
  body.walk([&](Operation *op) {
    if (op->getNumResults() != 1 || op->getResult(0).getType().isIndex() ||
        isa<arith::ConstantOp>(op))
      return;
    StringRef name = op->getName().getStringRef();
    bool isFunction = name.starts_with("math.") && name != "math.fma" && name != "math.absf";
    cost += isFunction ? functionCost : 1;
  });
  return cost;
}

bool reduces(const NestAnalysis &nest) {
  return llvm::any_of(nest.operands, [](const auto &operand) { return operand.identity; });
}

bool isShuffled(std::optional<int64_t> stride) {
  return stride && *stride >= -1 && *stride <= maxShuffledStride;
}

/// The loop across which inputs are transposed when `axis` is the axis, and those inputs.
std::pair<unsigned, SmallVector<unsigned>> findTransposed(const NestAnalysis &nest, unsigned axis) {
  double columns = likelyLength(nest.lengths[axis]);
  for (unsigned loop = 0; loop < nest.lengths.size() && !reduces(nest) && !nest.forGpu; ++loop) {
    double rows = likelyLength(nest.lengths[loop]);
    if (!nest.isParallel[loop] || std::min(rows, columns) <= maxShuffledStride ||
        std::max(rows, columns) >= unknownLength)
      continue;
    SmallVector<unsigned> inputs;
    for (unsigned number = 0; number < nest.inputCount; ++number) {
      ArrayRef<OpFoldResult> strides = nest.operands[number].strides;
      if (strides[loop] && isOneInteger(strides[loop]) && strides[axis] &&
          !isShuffled(getConstantIntValue(strides[axis])) &&
          double(inputs.size() + 1) * rows * columns <= maxCopiedElements)
        inputs.push_back(number);
    }
    if (!inputs.empty())
      return {loop, inputs};
  }
  return {};
}

/// The loop that fills the gaps which `axis` leaves in every output, if there is a short one.
std::optional<unsigned> findInterleaved(const NestAnalysis &nest, unsigned axis) {
  auto outputs = ArrayRef(nest.operands).drop_front(nest.inputCount);
  if (nest.forGpu || outputs.empty() || reduces(nest) ||
      !nest.body->getOps<memref::StoreOp>().empty())
    return std::nullopt;
  for (unsigned loop = 0; loop < nest.lengths.size(); ++loop) {
    int64_t length = getConstantIntValue(nest.lengths[loop]).value_or(INT64_MAX);
    auto isFilled = [&](const NestAnalysis::Operand &output) {
      return output.strides[loop] && isOneInteger(output.strides[loop]) && output.strides[axis] &&
             isConstantIntValue(output.strides[axis], length);
    };
    if (loop != axis && length <= maxShuffledStride && llvm::all_of(outputs, isFilled))
      return loop;
  }
  return std::nullopt;
}

void planTransposes(NestAnalysis &nest) {
  auto [across, inputs] = findTransposed(nest, *nest.axis);
  if (inputs.empty())
    return;
  for (unsigned number : inputs)
    nest.operands[number].isTransposed = true;
  nest.across = across;
  llvm::erase(nest.order, across);
  nest.order.insert(nest.order.end() - 1, across);
  auto rows = uint64_t(likelyLength(nest.lengths[across]));
  uint64_t square = std::min<uint64_t>(nest.lanes, llvm::bit_ceil(rows));
  nest.copySquare = int64_t(square);
  nest.copyRows = int64_t(llvm::alignTo(rows, square));
  nest.copyPitch = int64_t(llvm::alignTo(uint64_t(likelyLength(nest.lengths[*nest.axis])), square));
}

/// Of all memory accesses in one iteration, when `loop` is the axis.
double memoryCost(const NestAnalysis &nest, unsigned loop) {
  double cost = 0;
  auto add = [&](std::optional<int64_t> stride, bool isStore) {
    int64_t step = stride.value_or(INT64_MAX);
    if (step == 0 || step == 1)
      cost += 1;
    else if (!isStore && isShuffled(stride))
      cost += 2.0 * double(std::abs(step));
    else
      cost += nest.lanes * (isStore ? 3 : 2);
  };
  SmallVector<unsigned> transposed = findTransposed(nest, loop).second;
  for (auto [number, operand] : llvm::enumerate(nest.operands)) {
    if (llvm::is_contained(transposed, number))
      cost += transposeCost;
    else if (number >= nest.inputCount && findInterleaved(nest, loop))
      cost += 3;
    else if (OpFoldResult stride = operand.strides[loop]; stride && !operand.identity)
      add(getConstantIntValue(stride), number >= nest.inputCount);
  }
  nest.body->walk([&](Operation *op) {
    if (isa<memref::LoadOp, memref::StoreOp>(op))
      add(strideOf(nest, op->getOperands().back(), loop), isa<memref::StoreOp>(op));
  });
  return cost;
}

/// In bits, of what is loaded or stored along with others. A total counts half, as it is stored
/// once.
unsigned widestElement(const NestAnalysis &nest) {
  unsigned widest = 16;
  for (const NestAnalysis::Operand &operand : nest.operands) {
    unsigned bits = cast<MemRefType>(operand.buffer.getType()).getElementTypeBitWidth();
    if (operand.identity ||
        llvm::any_of(operand.strides, [](OpFoldResult stride) { return bool(stride); }))
      widest = std::max(widest, operand.identity ? bits / 2 : bits);
  }
  nest.body->walk([&](memref::LoadOp load) {
    widest = std::max(widest, load.getType().getIntOrFloatBitWidth());
  });
  return widest;
}

void chooseAxis(NestAnalysis &nest, unsigned vectorBits) {
  bool reduces = llvmjit::reduces(nest);
  bool hasDoubles = false;
  nest.body->walk([&](Operation *op) {
    hasDoubles |= llvm::any_of(op->getOperandTypes(), [](Type type) { return type.isF64(); });
  });
  nest.lanes = vectorBits / (nest.forGpu ? widestElement(nest) : hasDoubles ? 64 : 32);

  double arithmetic = arithmeticCost(*nest.body), folded = 1;
  double best = arithmetic + double(nest.operands.size()) + 1;
  for (auto [length, isParallel] : llvm::zip(nest.lengths, nest.isParallel))
    folded *= isParallel ? 1 : likelyLength(length);
  for (unsigned loop = 0; loop < nest.lengths.size(); ++loop) {
    // Without a reduction, a loop that is not parallel has stores that must stay in order.
    if (!nest.isParallel[loop] && !reduces)
      continue;
    double length = likelyLength(nest.lengths[loop]);
    double cost = (arithmetic + memoryCost(nest, loop)) * std::ceil(length / nest.lanes) / length;
    cost += nest.isParallel[loop] ? 0 : horizontalCost / folded;
    if (cost <= best) {
      best = cost;
      nest.axis = loop;
    }
  }

  for (unsigned loop = 0; loop < nest.lengths.size(); ++loop)
    nest.order.push_back(loop);
  auto rank = [&](unsigned loop) {
    return std::pair(reduces && !nest.isParallel[loop], loop == nest.axis);
  };
  llvm::stable_sort(nest.order, [&](unsigned a, unsigned b) { return rank(a) < rank(b); });
  nest.firstReduced = reduces ? llvm::count(nest.isParallel, true) : nest.order.size();
  if (!nest.axis)
    return;

  double body = arithmetic + memoryCost(nest, *nest.axis);
  if ((nest.interleaved = findInterleaved(nest, *nest.axis))) {
    llvm::erase(nest.order, *nest.interleaved);
    nest.firstReduced = nest.order.size();
  }
  unsigned unroll = nest.forGpu ? 1 : reduces && body <= lightBody ? 4 : body <= mediumBody ? 2 : 1;
  auto length = uint64_t(likelyLength(nest.lengths[*nest.axis]));
  nest.lanes = std::min<uint64_t>(nest.lanes, llvm::bit_ceil(length));
  nest.mainLanes = nest.interleaved ? nest.lanes : std::min(nest.lanes * unroll, maxLanes);
  auto leavesLongTail = [&] { return length < 4 * nest.mainLanes && length % nest.mainLanes; };
  while (nest.mainLanes > nest.lanes && leavesLongTail())
    nest.mainLanes /= 2;
  if (!nest.interleaved)
    planTransposes(nest);
}

void findDependences(NestAnalysis &nest) {
  uint64_t all = (uint64_t(1) << nest.lengths.size()) - 1;
  for (auto [argument, operand] : llvm::zip(nest.body->getArguments(), nest.operands))
    for (auto [loop, stride] : llvm::enumerate(operand.strides))
      nest.dependences[argument] |= uint64_t(stride || operand.identity) << loop;
  DenseSet<Value> stored;
  nest.body->walk([&](memref::StoreOp store) { stored.insert(store.getMemRef()); });
  nest.body->walk([&](Operation *op) {
    uint64_t loops = 0;
    op->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        loops |= nest.loopsOf(operand) | (stored.contains(operand) ? all : 0);
    });
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      loops = uint64_t(1) << index.getDim();
    for (Value result : op->getResults())
      nest.dependences[result] = loops;
    nest.branches += isa<scf::IfOp>(op);
  });
}

} // namespace

double NestAnalysis::likelyLengthOf(unsigned loop) const { return likelyLength(lengths[loop]); }

FailureOr<NestAnalysis> NestAnalysis::analyze(Operation *op, unsigned vectorBits, bool forGpu) {
  auto generic = cast<linalg::GenericOp>(op);
  NestAnalysis nest;
  nest.forGpu = forGpu;
  nest.body = generic.getBody();
  nest.inputCount = generic.getInputs().size();
  for (utils::IteratorType type : generic.getIteratorTypesArray())
    nest.isParallel.push_back(type == utils::IteratorType::parallel);
  nest.lengths.resize(nest.isParallel.size());
  if (nest.lengths.size() > maxLoops)
    return op->emitOpError("expected at most ") << maxLoops << " loops";

  for (auto [value, map] : llvm::zip(op->getOperands(), generic.getIndexingMapsArray())) {
    auto view = value.getDefiningOp<memref::ReinterpretCastOp>();
    if (!view || !map.isProjectedPermutation())
      return op->emitOpError("expected each operand to be a memref.reinterpret_cast, "
                             "indexed by a projected permutation");
    Operand &operand = nest.operands.emplace_back();
    operand.buffer = view.getSource();
    operand.offset = view.getMixedOffsets().front();
    operand.strides.resize(nest.lengths.size());
    for (unsigned dim = 0; dim < map.getNumResults(); ++dim) {
      nest.lengths[map.getDimPosition(dim)] = view.getMixedSizes()[dim];
      if (OpFoldResult stride = view.getMixedStrides()[dim]; !isZeroInteger(stride))
        operand.strides[map.getDimPosition(dim)] = stride;
    }
    for (Operation *user : llvm::to_vector(value.getUsers())) {
      if (isa<linalg::FillOp>(user)) {
        operand.identity = user->getOperand(0);
        user->erase();
      }
    }
  }
  findDependences(nest);
  chooseAxis(nest, vectorBits);
  return nest;
}

} // namespace llvmjit

// Lays out the arena and ends the lives of tensors.
//
// The arena is a row of bins. A buffer takes the free bin closest to its size, and a bin is as
// large as its largest tenant, which keeps the plan right at every value of the symbols.

#include "Trace/Trace.h"
#include "llvmjit/Runtime/Abi.h"
#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

#include <map>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_PLANMEMORY
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

constexpr double maxSlack = 4;

class Planner {
public:
  explicit Planner(Block &body) : body(body) {}

  void run() {
    llvm::MapVector<Value, Operation *> lastUser;
    for (Operation &op : body) {
      for (Value result : op.getResults())
        lastUser[result] = &op;
      op.walk([&](Operation *inner) {
        for (Value operand : inner->getOperands())
          if (auto *entry = lastUser.find(operand); entry != lastUser.end())
            entry->second = &op;
      });
    }
    DenseMap<Operation *, SmallVector<Value>> dying;
    for (auto [value, op] : lastUser)
      dying[op].push_back(value);

    OpBuilder builder(body.getParentOp());
    for (Operation &op : llvm::make_early_inc_range(body.without_terminator())) {
      noteBoundSymbols(&op);
      if (auto alloc = dyn_cast<AllocOp>(op))
        assign(alloc);
      builder.setInsertionPointAfter(&op);
      auto call = dyn_cast<CallOp>(op);
      for (Value value : dying.lookup(&op)) {
        if (auto bin = binOf.find(value); bin != binOf.end())
          release(bin->second);
        else if (!call || !llvm::is_contained(call.getWritten(), value))
          FreeOp::create(builder, op.getLoc(), value);
      }
    }

    Exprs offsets = {0};
    for (const Bin &bin : bins)
      offsets.push_back(offsets.back() + ceilDiv(bin.bytes, bufferAlignment) * bufferAlignment);
    for (auto [value, bin] : binOf)
      value.getDefiningOp<AllocOp>().setOffsetAttr(
          ExprAttr::get(builder.getContext(), offsets[bin]));
    if (firstTenant) {
      builder.setInsertionPoint(firstTenant);
      ArenaOp::create(builder, firstTenant->getLoc(), offsets.back());
    }
  }

private:
  struct Bin {
    Expr bytes;
    unsigned tenants = 0;
  };

  void noteBoundSymbols(Operation *op) {
    auto note = [&](const Expr &symbol) { lateSymbols.insert(symbol.asVariable()->id); };
    if (auto bind = dyn_cast<BindOp>(op))
      note(bind.getSymbol());
    if (auto call = dyn_cast<CallOp>(op); call && call.getBindsAttr())
      llvm::for_each(call.getBindsAttr().getValue(), note);
  }

  void assign(AllocOp alloc) {
    trace::TensorType type = alloc.getType();
    Expr bytes = type.getLayout().extent() * byteSize(type.getDType());
    bool needsTensor = llvm::any_of(alloc->getUsers(), llvm::IsaPred<CallOp, ReturnOp>);
    bytes.forEachVariable([&](const Atom &symbol) { needsTensor |= lateSymbols.count(symbol.id); });
    std::optional<size_t> bin;
    if (Value old = alloc.getReuse()) {
      if (!binOf.contains(old))
        return;
      bin = binOf[old];
      alloc.getReuseMutable().clear();
    }
    if (needsTensor)
      return;
    if (!bin)
      bin = takeFreeBin(estimate(bytes));
    bins[*bin].bytes = max(bins[*bin].bytes, bytes);
    ++bins[*bin].tenants;
    binOf[alloc] = *bin;
    firstTenant = firstTenant ? firstTenant : alloc;
  }

  size_t takeFreeBin(double bytes) {
    auto best = freeBins.lower_bound(bytes);
    // A small buffer may live long, and would keep a large one from its bin.
    if (best != freeBins.end() && best->first <= maxSlack * bytes)
      return freeBins.extract(best).mapped();
    if (best != freeBins.begin())
      return freeBins.extract(std::prev(best)).mapped();
    bins.emplace_back();
    return bins.size() - 1;
  }

  void release(size_t bin) {
    if (--bins[bin].tenants == 0)
      freeBins.emplace(estimate(bins[bin].bytes), bin);
  }

  Block &body;
  std::vector<Bin> bins;
  std::multimap<double, size_t> freeBins;
  DenseMap<Value, size_t> binOf;
  /// Not known yet when the arena is reserved.
  DenseSet<unsigned> lateSymbols;
  Operation *firstTenant = nullptr;
};

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override { Planner(*getOperation().getBody()).run(); }
};

} // namespace
} // namespace llvmjit

// Views and mutation, turned into index maps and new values.

#include "TensorTable.h"

#include "Strides.h"
#include "Trace/Trace.h"
#include "llvmjit/Support/Bounds.h"

using namespace mlir;

namespace llvmjit::importer {

static Expr addressOf(const Layout &layout) {
  return layout.offset + dot(identityMap(layout.sizes.size()), layout.strides);
}

DType TensorTable::dtypeOf(unsigned id) { return trace::typeOf(storageOf(id).value).getDType(); }

unsigned TensorTable::addBase(Value value, const Layout &layout, bool ownsValue) {
  storages.push_back({value, layout, ownsValue ? value : Value()});
  return add({unsigned(storages.size() - 1), identityMap(layout.sizes.size()), layout, true});
}

unsigned TensorTable::addSnapshot(unsigned id) {
  storages.emplace_back(storageOf(id)).input.reset();
  Tensor tensor = tensors[id];
  tensor.storage = storages.size() - 1;
  return add(tensor);
}

unsigned TensorTable::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return tensors.size() - 1;
}

Tensor TensorTable::baseOf(unsigned id) {
  const Layout &layout = storageOf(id).layout;
  return {tensors[id].storage, identityMap(layout.sizes.size()), layout, true};
}

// A view's address is linear in its position, even where its map is not, so the strides are the
// differences between neighbours of the origin.
Tensor TensorTable::viewOf(const Tensor &parent, const View &view, const ObservedTensor &observed) {
  SizeEnv &env = emitter.sizes;
  size_t rank = view.sizes.size();
  auto addressAt = [&](const Exprs &position) {
    Exprs inParent = trace::compose(view.map, position, {});
    return parent.layout.offset + dot(inParent, parent.layout.strides);
  };
  Layout layout{view.sizes, Exprs(rank), addressAt(Exprs(rank))};
  for (size_t dim = 0; dim < rank; ++dim) {
    Exprs step(rank);
    step[dim] = 1;
    layout.strides[dim] = addressAt(step) - layout.offset;
  }
  if (llvm::is_contained(observed.sizes, 0)) {
    layout.strides = explainStrides(env, view.sizes, observed, false);
    if (int64_t at = observed.storageOffset - storages[parent.storage].startsAt;
        env.hint(layout.offset) != at)
      layout.offset = at;
  }
  explainIdleStrides(env, layout, observed);

  auto now = [&](const Exprs &exprs, const std::vector<int64_t> &values) {
    return llvm::equal(exprs, values, [&](const Expr &e, int64_t v) { return env.hint(e) == v; });
  };
  require(now(layout.sizes, observed.sizes) && now(layout.strides, observed.strides) &&
              env.hint(layout.offset) + storages[parent.storage].startsAt == observed.storageOffset,
          "the view is not where its rule puts it");
  return {parent.storage, trace::compose(parent.map, view.map, view.sizes), layout, false};
}

Val TensorTable::read(unsigned id) {
  const Tensor &tensor = tensors[id];
  const Storage &storage = storageOf(id);
  if (storage.lastWrite && storage.lastWriteLayout == tensor.layout)
    return {emitter, storage.lastWrite};
  Val base(emitter, storage.value);
  return tensor.isBase ? base : base.reindex(tensor.layout.sizes, tensor.map);
}

void TensorTable::checkWritable(unsigned id) {
  const Storage &storage = storageOf(id);
  if (storage.isShared)
    throw Uncompilable("it writes to memory that is also viewed as another dtype or layout");
  if (storage.input && dtypeOf(id) == DType::Opaque)
    throw Uncompilable("it writes to an input whose dtype generated code does not have");
  if (llvm::is_contained(tensors[id].layout.sizes, Expr(0)))
    return;
  if (mayOverlapItself(emitter.sizes, tensors[id].layout) ||
      mayOverlapItself(emitter.sizes, storage.layout))
    throw Uncompilable("it writes to a tensor whose elements may overlap");
}

void TensorTable::write(unsigned id, const Val &newValue) {
  checkWritable(id);
  const Tensor &tensor = tensors[id];
  Storage &storage = storageOf(id);
  const Exprs &sizes = storage.layout.sizes;
  Val value = newValue.to(dtypeOf(id)).broadcastTo(tensor.layout.sizes);
  Exprs map = tensor.map;

  SizeEnv &env = emitter.sizes;
  bool coversAll = tensor.isBase || (product(tensor.layout.sizes) == product(sizes) &&
                                     isDense(env, storage.layout) && isDense(env, tensor.layout));
  Value written = value.ir();
  if (coversAll && !tensor.isBase) {
    value = value.reindex(sizes, positionAt(env, tensor.layout, addressOf(storage.layout)));
    map = identityMap(sizes.size());
  }
  if (coversAll && !storage.input) {
    setPlaced(id, nullptr);
    storage.value = value.ir();
    storage.lastWrite = written;
    storage.lastWriteLayout = tensor.layout;
    return;
  }
  Value dest = place(id);
  setPlaced(id, trace::UpdateOp::create(emitter.builder, emitter.loc, dest.getType(), dest, map,
                                        value.ir(), ValueRange(), trace::CombinerAttr(),
                                        storage.input.has_value()));
}

void TensorTable::setPlaced(unsigned id, Value placed) {
  Storage &storage = storageOf(id);
  storage.value = storage.placed = placed;
  storage.lastWrite = nullptr;
  writes.push_back(tensors[id].storage);
}

Value TensorTable::materialize(Value value, const Exprs &strides) {
  return trace::MaterializeOp::create(emitter.builder, emitter.loc,
                                      trace::typeOf(value).placed(strides), value);
}

Value TensorTable::place(unsigned id) {
  Storage &storage = storageOf(id);
  if (!storage.placed)
    storage.placed = materialize(storage.value, storage.layout.strides);
  return storage.placed;
}

TensorRef TensorTable::refer(unsigned id, unsigned operand) const {
  return {operand, tensors[id].isBase ? std::nullopt : std::optional(tensors[id].layout)};
}

void TensorTable::forget(const llvm::SmallPtrSetImpl<Operation *> &erased, size_t storageCount) {
  for (Storage &storage : llvm::make_range(storages.begin(), storages.begin() + storageCount))
    if (storage.placed && erased.contains(storage.placed.getDefiningOp()))
      storage.placed = nullptr;
}

std::vector<unsigned> TensorTable::writtenInputs() const {
  std::vector<unsigned> inputs;
  for (const Storage &storage : storages)
    if (storage.input && !isa<BlockArgument>(storage.value))
      inputs.push_back(*storage.input);
  return inputs;
}

bool TensorTable::wroteOlder(size_t storageCount, size_t writeCount) const {
  return llvm::any_of(llvm::drop_begin(writes, writeCount),
                      [&](unsigned storage) { return storage < storageCount; });
}

} // namespace llvmjit::importer

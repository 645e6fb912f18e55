// A Blocking as a dictionary attribute.

#include "llvmjit/Transforms/Blocking.h"

using namespace mlir;

namespace llvmjit {

static constexpr StringLiteral attributeName = "blocking";

bool Blocking::isSet(trace::ContractOp op) { return op->hasAttr(attributeName); }

Blocking::Blocking(trace::ContractOp op) {
  auto fields = op->getAttrOfType<DictionaryAttr>(attributeName);
  auto number = [&](StringRef name) -> std::optional<unsigned> {
    auto found = fields.getAs<IntegerAttr>(name);
    return found ? std::optional(found.getInt()) : std::nullopt;
  };
  auto dims = [&](StringRef name) {
    return llvm::to_vector_of<unsigned, 6>(fields.getAs<DenseI32ArrayAttr>(name).asArrayRef());
  };
  order = dims("order");
  block = dims("block");
  mergedInto = dims("mergedInto");
  tile = fields.getAs<trace::ExprsAttr>("tile").getValue();
  axis = number("axis").value_or(axis);
  lanes = number("lanes").value_or(lanes);
  depth = number("depth").value_or(depth);
  fewestTiles = number("fewestTiles").value_or(fewestTiles);
  streamed = number("streamed");
  sumsPairs = fields.contains("sumsPairs");
}

void Blocking::setOn(trace::ContractOp op) const {
  Builder builder(op);
  NamedAttrList fields;
  auto number = [&](StringRef name, unsigned value) {
    fields.append(name, builder.getI64IntegerAttr(value));
  };
  auto dims = [&](StringRef name, const Dims &values) {
    fields.append(name, builder.getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(values)));
  };
  dims("order", order);
  dims("block", block);
  dims("mergedInto", mergedInto);
  fields.append("tile", trace::ExprsAttr::get(op.getContext(), tile));
  number("axis", axis);
  number("lanes", lanes);
  number("fewestTiles", fewestTiles);
  if (depth)
    number("depth", depth);
  if (streamed)
    number("streamed", *streamed);
  if (sumsPairs)
    fields.append("sumsPairs", builder.getUnitAttr());
  op->setAttr(attributeName, fields.getDictionary(op.getContext()));
}

} // namespace llvmjit

// The trace dialect, its type, its attributes and its interfaces.

#ifndef LLVMJIT_TRACE_BASE
#define LLVMJIT_TRACE_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Trace_Dialect : Dialect {
  let name = "trace";
  let cppNamespace = "::llvmjit::trace";
  let summary = "What one call of a PyTorch program did";
  let description = [{
    A `trace.graph` is straight-line code on immutable tensors whose sizes are polynomials in the
    graph's symbols. Views and mutation are gone by the time a graph exists: a view is an index map
    and a write makes a new value. After `--trace-bufferize`, a tensor with strides names memory,
    and `trace.write` changes it.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Trace_Attr<string name, string attrMnemonic> : AttrDef<Trace_Dialect, name> {
  let mnemonic = attrMnemonic;
  let hasCustomAssemblyFormat = 1;
}

class Trace_ByReference<string type> : AttrOrTypeParameter<type, ""> {
  let cppAccessorType = "const " # type # " &";
}

def Trace_ExprAttr : Trace_Attr<"Expr", "expr"> {
  let summary = "A symbolic integer: `<2 * s0 + 1>`";
  let parameters = (ins Trace_ByReference<"::llvmjit::Expr">:$value);
  let returnType = "const ::llvmjit::Expr &";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::llvmjit::trace::ExprAttr::get($_builder.getContext(), $0)";
}

def Trace_ExprsAttr : Trace_Attr<"Exprs", "exprs"> {
  let summary = "A list of symbolic integers: `[d0, s0 - d1]`";
  let parameters = (ins Trace_ByReference<"::llvmjit::Exprs">:$value);
  let returnType = "const ::llvmjit::Exprs &";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::llvmjit::trace::ExprsAttr::get($_builder.getContext(), $0)";
}

// An optional cannot hold the reference that these attributes' getters return.
class Trace_Optional<AttrDef attr> : Attr<attr.predicate, attr.summary> {
  let isOptional = 1;
  let storageType = attr.storageType;
  let returnType = attr.storageType;
  let convertFromStorage = "$_self";
}

def Trace_ArgumentsAttr : Trace_Attr<"Arguments", "arguments"> {
  let summary = "The arguments of a library call, or the results of a graph";
  let description = [{
    `tensor 0` is the op's first operand, `view 0 [2, 3] [1, 2] + 4` a view of it by sizes, strides
    and offset, `item 0` its one element as a Python float, and `object 0` a value that the host
    keeps. The rest are `none`, `true`, `false`, `float 1.5`, strings, integer expressions and lists.
  }];
  let parameters = (ins Trace_ByReference<"::llvmjit::Argument::List">:$value);
  let returnType = "const ::llvmjit::Argument::List &";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::llvmjit::trace::ArgumentsAttr::get($_builder.getContext(), $0)";
}

def Trace_Tensor : TypeDef<Trace_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "tensor";
  let description = [{
    `!trace.tensor<[s0, 4], f32>` is a value that may never exist in memory.
    `!trace.tensor<[s0, 4], f32, [1, s0]>` is *placed*: it lies in memory at those strides.
    A size that is not a constant is never zero. The element type `none` marks a tensor that only
    LibTorch can read.
  }];
  let parameters = (ins "ExprsAttr":$sizesAttr, "::mlir::Type":$elementType,
                        OptionalParameter<"ExprsAttr">:$stridesAttr);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let builders = [
    TypeBuilderWithInferredContext<(ins "const Exprs &":$sizes, "::mlir::Type":$elementType), [{
      ::mlir::MLIRContext *context = elementType.getContext();
      return $_get(context, ExprsAttr::get(context, sizes), elementType, ExprsAttr());
    }]>
  ];
  let extraClassDeclaration = [{
    const Exprs &getSizes() const { return getSizesAttr().getValue(); }
    const Exprs &getStrides() const { return getStridesAttr().getValue(); }
    unsigned getRank() const { return getSizes().size(); }
    bool isPlaced() const { return bool(getStridesAttr()); }
    bool isEmpty() const { return llvm::is_contained(getSizes(), Expr(0)); }
    DType getDType() const { return toDType(getElementType()); }
    Layout getLayout() const { return {getSizes(), getStrides()}; }
    TensorType placed(const Exprs &strides) const;
    TensorType unplaced() const { return get(getContext(), getSizesAttr(), getElementType(), {}); }
  }];
}

def Trace_Word : TypeDef<Trace_Dialect, "Word"> {
  let mnemonic = "word";
  let summary = "machine word";
  let description = "A pointer to a Python object, or an integer of that width.";
}

def Trace_PlacedTensor : Type<
    And<[Trace_Tensor.predicate, CPred<"::llvm::cast<TensorType>($_self).isPlaced()">]>,
    "tensor with strides", "::llvmjit::trace::TensorType">;

class Trace_Enum<string name, list<string> cases> : I32EnumAttr<name, "", !foreach(
    i, !range(cases), I32EnumAttrCase<cases[i], i>)> {
  let cppNamespace = "::llvmjit::trace";
}

// On floats, every comparison with a NaN is false, except `ne`.
def Trace_Predicate : Trace_Enum<"Predicate", ["eq", "ne", "lt", "le", "gt", "ge"]>;

// `max` and `min` pass a NaN on; `nanmax` passes over it, and is cheaper.
def Trace_Combiner : Trace_Enum<"Combiner", ["sum", "prod", "max", "min", "nanmax"]>;

// In the order of Condition::Kind.
def Trace_Test : Trace_Enum<"Test", ["zero", "nonzero", "nonnegative"]>;

def Trace_ElementwiseOpInterface : OpInterface<"ElementwiseOpInterface"> {
  let cppNamespace = "::llvmjit::trace";
  let description = "An op whose result at each position depends on its operands there alone.";
  let methods = [
    InterfaceMethod<"The scalar op for elements of `type`; empty if there is no single one.",
                    "::llvm::StringRef", "getScalarOpName", (ins "::llvmjit::DType":$type)>,
    InterfaceMethod<"Roughly, the vector instructions it takes.", "unsigned", "getCost">,
  ];
}

#endif

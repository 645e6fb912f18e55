// The ops of the trace dialect.

#ifndef LLVMJIT_TRACE_OPS
#define LLVMJIT_TRACE_OPS

include "Trace/TraceBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Trace_Op<string mnemonic, list<Trait> traits = []> : Op<Trace_Dialect, mnemonic, traits>;

class Trace_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::llvmjit::trace"; }

// An element of the result can be computed wherever it is needed, so the op costs no memory.
def Trace_Lazy : TraitList<[Pure, Trace_Trait<"Lazy">]>;

// The ATen operator of the same name is this op on its arguments, converted to the result's type.
def Trace_SameAsAten : Trace_Trait<"SameAsAten">;

//===-- Graphs --------------------------------------------------------------------------------===//

def Trace_GraphOp : Trace_Op<"graph", [IsolatedFromAbove, SingleBlock, Symbol]> {
  let summary = "A recorded function";
  let description = [{
    The caller binds the symbols that the argument types mention, and any other that no op binds.

    The arguments listed in `frozen` keep their values from call to call. A graph named by `folder`
    takes those, and its results are this graph's last arguments.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       DefaultValuedOptionalAttr<DenseI32ArrayAttr, "{}">:$frozen,
                       OptionalAttr<FlatSymbolRefAttr>:$folder);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Trace_ReturnOp : Trace_Op<"return", [Terminator, HasParent<"GraphOp">]> {
  let summary = "Hands tensors, views of them and numbers to the caller";
  let arguments = (ins Variadic<Trace_PlacedTensor>:$tensors, Trace_ArgumentsAttr:$values);
  let assemblyFormat = [{
    `(` $tensors `)` custom<Arguments>($values) attr-dict (`:` type($tensors)^)?
  }];
  let hasVerifier = 1;
}

def Trace_GuardOp : Trace_Op<"guard"> {
  let summary = "Leaves the graph, which then does not fit this call, unless the symbols pass";
  let arguments = (ins Trace_Test:$test, Trace_ExprAttr:$expr);
  let assemblyFormat = "$test $expr attr-dict";
}

def Trace_AssertOp : Trace_Op<"assert"> {
  let summary = "Leaves the graph unless a 0-d boolean is true";
  let description = [{
    With `guard`, the graph does not fit this call. Otherwise eager would raise here, and the
    caller reruns the program uncompiled so that it does.
  }];
  let arguments = (ins Trace_Tensor:$condition, UnitAttr:$guard);
  let assemblyFormat = "(`guard` $guard^)? $condition attr-dict `:` qualified(type($condition))";
  let hasVerifier = 1;
}

def Trace_BindOp : Trace_Op<"bind"> {
  let summary = "Gives a symbol the value of a 0-d int64 tensor";
  let arguments = (ins Trace_Tensor:$value, Trace_ExprAttr:$symbol);
  let assemblyFormat = "$symbol `=` $value attr-dict `:` qualified(type($value))";
  let hasVerifier = 1;
}

def Trace_CallOp : Trace_Op<"call"> {
  let summary = "Calls an operator in LibTorch";
  let description = [{
    `writes` lists the operands that the operator changes. Their new values are the last results,
    in that order; the others are the tensors that the operator returns.

    - `binds`: the symbols that take their values from the results' sizes and strides.
    - `unpredictable`: the results may not have the types given, and the graph is then left.
    - `aliasing`: operands and results may share memory, or be kept, so none is overwritten later.
    - `visible`: the operator acts on the world. It writes to the operands' own memory, and nothing
      that can leave the graph follows it.
    - `reruns`: if it throws, the graph is left, and the caller reruns the program uncompiled. That
      makes the writes that were deferred past it, and reaches the program's own handlers.
    - `removable`: it cannot fail and has no effects, so it goes if its results are unused.
    - `autocast`: the element type of the autocast region in which it runs.
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Trace_PlacedTensor>:$tensors,
                       Trace_ArgumentsAttr:$args,
                       DefaultValuedOptionalAttr<DenseI32ArrayAttr, "{}">:$writes,
                       Trace_Optional<Trace_ExprsAttr>:$binds, UnitAttr:$unpredictable,
                       UnitAttr:$aliasing, UnitAttr:$visible, UnitAttr:$reruns,
                       UnitAttr:$removable, OptionalAttr<TypeAttr>:$autocast);
  let results = (outs Variadic<Trace_PlacedTensor>:$results);
  let assemblyFormat = [{
    $callee `(` $tensors `)` custom<Arguments>($args) attr-dict
    `:` functional-type($tensors, $results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::ResultRange getReturned() { return getResults().drop_back(getWrites().size()); }
    ::mlir::ResultRange getWritten() { return getResults().take_back(getWrites().size()); }
  }];
}

//===-- Sources -------------------------------------------------------------------------------===//

def Trace_ConstantOp : Trace_Op<"constant", [Trace_Lazy]> {
  let summary = "A 0-d tensor with a fixed value";
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs Trace_Tensor:$result);
  let assemblyFormat = "$value attr-dict `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Trace_IndexOp : Trace_Op<"index", [Trace_Lazy]> {
  let summary = "An int64 tensor whose element at `d0, d1, ...` is an expression";
  let arguments = (ins Trace_ExprAttr:$expr);
  let results = (outs Trace_Tensor:$result);
  let assemblyFormat = "$expr attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Trace_UndefinedOp : Trace_Op<"undefined", [Trace_Lazy]> {
  let summary = "A tensor whose elements do not matter, as from `torch.empty`";
  let results = (outs Trace_Tensor:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

//===-- Elementwise ops -----------------------------------------------------------------------===//

// An operand has the result's sizes or none at all. `float`, `signed` and `unsigned` name the
// scalar op for each class of element; booleans are unsigned.
class Trace_Elementwise<string mnemonic, string float, string signed, string unsigned, int cost,
                        list<Trait> traits = []>
    : Trace_Op<mnemonic, traits # [Trace_Lazy, Trace_ElementwiseOpInterface]> {
  let results = (outs Trace_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, $result)";
  let extraClassDeclaration = [{
    unsigned getCost() { return }] # cost # [{; }
    ::llvm::StringRef getScalarOpName(DType type) {
      return selectByClass(type, "}] # float # [{", "}] # signed # [{", "}] # unsigned # [{");
    }
  }];
}

// All operands have the result's element type, for which there must be a scalar op.
class Trace_Arithmetic<string mnemonic, string float, string signed, string unsigned, int cost,
                       list<Trait> traits>
    : Trace_Elementwise<mnemonic, float, signed, unsigned, cost,
                        traits # [Trace_Trait<"Arithmetic">]>;

class Trace_Unary<string mnemonic, string float, int cost, string signed = "",
                  list<Trait> traits = [Trace_SameAsAten]>
    : Trace_Arithmetic<mnemonic, float, signed, "", cost, traits> {
  let arguments = (ins Trace_Tensor:$input);
}

class Trace_Binary<string mnemonic, string float, string signed = "", string unsigned = signed,
                   int cost = 1, list<Trait> traits = []>
    : Trace_Arithmetic<mnemonic, float, signed, unsigned, cost, traits> {
  let arguments = (ins Trace_Tensor:$lhs, Trace_Tensor:$rhs);
}

class Trace_Function<string name, int cost = 20> : Trace_Unary<name, "math." # name, cost>;

def Trace_AbsOp : Trace_Unary<"abs", "math.absf", 1, "math.absi">;
def Trace_NegOp : Trace_Unary<"neg", "arith.negf", 1>;
def Trace_RoundOp : Trace_Unary<"round", "math.roundeven", 1>;
def Trace_CeilOp : Trace_Function<"ceil", 1>;
def Trace_FloorOp : Trace_Function<"floor", 1>;
def Trace_TruncOp : Trace_Function<"trunc", 1>;
def Trace_SqrtOp : Trace_Function<"sqrt", 8>;
def Trace_RsqrtOp : Trace_Function<"rsqrt", 12>;
def Trace_ExpOp : Trace_Function<"exp", 14>;
def Trace_Exp2Op : Trace_Function<"exp2", 14>;
def Trace_Expm1Op : Trace_Function<"expm1">;
def Trace_LogOp : Trace_Function<"log">;
def Trace_Log2Op : Trace_Function<"log2">;
def Trace_Log10Op : Trace_Function<"log10">;
def Trace_Log1pOp : Trace_Function<"log1p">;
def Trace_ErfOp : Trace_Function<"erf">;
def Trace_ErfcOp : Trace_Function<"erfc", 40>;
def Trace_SinOp : Trace_Function<"sin">;
def Trace_CosOp : Trace_Function<"cos">;
def Trace_TanOp : Trace_Function<"tan", 30>;
def Trace_AsinOp : Trace_Function<"asin", 30>;
def Trace_AcosOp : Trace_Function<"acos", 30>;
def Trace_AtanOp : Trace_Function<"atan", 30>;
def Trace_SinhOp : Trace_Function<"sinh", 30>;
def Trace_CoshOp : Trace_Function<"cosh", 30>;
def Trace_TanhOp : Trace_Function<"tanh">;
def Trace_AsinhOp : Trace_Function<"asinh", 40>;
def Trace_AcoshOp : Trace_Function<"acosh", 40>;
def Trace_AtanhOp : Trace_Function<"atanh", 40>;

def Trace_AddOp : Trace_Binary<"add", "arith.addf", "arith.addi">;
def Trace_SubOp : Trace_Binary<"sub", "arith.subf", "arith.subi">;
def Trace_MulOp : Trace_Binary<"mul", "arith.mulf", "arith.muli">;
// On integers these two truncate, and give any value for a divisor of 0. A signed -1 is undefined.
def Trace_DivOp : Trace_Binary<"div", "arith.divf", "arith.divsi", "arith.divui", 6>;
def Trace_RemOp : Trace_Binary<"rem", "arith.remf", "arith.remsi", "arith.remui", 60>;
// Undefined for a count below zero or of the type's width and more.
def Trace_ShiftLeftOp : Trace_Binary<"shift_left", "", "arith.shli">;
def Trace_ShiftRightOp : Trace_Binary<"shift_right", "", "arith.shrsi", "arith.shrui">;
def Trace_PowOp : Trace_Binary<"pow", "math.powf", "", "", 80>;

class Trace_AtenBinary<string mnemonic, string float, string signed = "", string unsigned = signed,
                       int cost = 1>
    : Trace_Binary<mnemonic, float, signed, unsigned, cost, [Trace_SameAsAten]>;

def Trace_AndOp : Trace_AtenBinary<"bitwise_and", "", "arith.andi">;
def Trace_OrOp : Trace_AtenBinary<"bitwise_or", "", "arith.ori">;
def Trace_XorOp : Trace_AtenBinary<"bitwise_xor", "", "arith.xori">;
def Trace_MaximumOp : Trace_AtenBinary<"maximum", "arith.maximumf", "arith.maxsi", "arith.maxui">;
def Trace_MinimumOp : Trace_AtenBinary<"minimum", "arith.minimumf", "arith.minsi", "arith.minui">;
def Trace_CopySignOp : Trace_AtenBinary<"copysign", "math.copysign">;
def Trace_Atan2Op : Trace_AtenBinary<"atan2", "math.atan2", "", "", 40>;

// No other op rounds less often than written, so an expression has the same bits wherever it is
// recomputed.
def Trace_FmaOp : Trace_Arithmetic<"fma", "math.fma", "", "", 1, []> {
  let summary = "`a * b + c`, rounded once";
  let arguments = (ins Trace_Tensor:$a, Trace_Tensor:$b, Trace_Tensor:$c);
}

def Trace_CompareOp : Trace_Elementwise<"compare", "", "", "", 1> {
  let arguments = (ins Trace_Predicate:$predicate, Trace_Tensor:$lhs, Trace_Tensor:$rhs);
  let assemblyFormat = "$predicate operands attr-dict `:` functional-type(operands, $result)";
  let hasVerifier = 1;
}

def Trace_SelectOp : Trace_Elementwise<"select", "arith.select", "arith.select", "arith.select", 1> {
  let arguments = (ins Trace_Tensor:$condition, Trace_Tensor:$onTrue, Trace_Tensor:$onFalse);
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Trace_CastOp : Trace_Elementwise<"cast", "", "", "", 1> {
  let summary = "Converts elements as `c10::convert` does";
  let arguments = (ins Trace_Tensor:$input);
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Trace_CopyOp : Trace_Elementwise<"copy", "", "", "", 0> {
  let summary = "Its operand, at a point where eager made a copy and where one may pay off";
  let arguments = (ins Trace_Tensor:$input);
  let hasVerifier = 1;
  let hasFolder = 1;
}

//===-- Data movement and reductions ----------------------------------------------------------===//

def Trace_ReindexOp : Trace_Op<"reindex", [Trace_Lazy, AttrSizedOperandSegments]> {
  let summary = "Reads its source through an index map";
  let description = [{
    The result at `d0, d1, ...` is `source[map]`. In the map, `iN` is the element of the Nth of
    `indices`, int64 tensors with the result's sizes. Positions outside the source are read from
    `otherwise`, which has the result's sizes or none; without it there are no such positions.

    This one op is permute, slice, expand, reshape, flip, unfold, gather and embedding and, with
    `otherwise`, pad and cat.
  }];
  let arguments = (ins Trace_Tensor:$source, Trace_ExprsAttr:$map, Variadic<Trace_Tensor>:$indices,
                       Optional<Trace_Tensor>:$otherwise);
  let results = (outs Trace_Tensor:$result);
  let assemblyFormat = [{
    $source `` custom<Exprs>($map) (`with` `(` $indices^ `)`)? (`else` $otherwise^)? attr-dict
    `:` qualified(type($source)) (`with` `(` type($indices)^ `)`)?
    (`else` qualified(type($otherwise))^)? `->` qualified(type($result))
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

// `triangle` is two dimensions, a column and a row. Where the column is past the row, the terms
// change nothing or, if the column is one of the result's, no one looks at the result.
class Trace_Reduction<string mnemonic, dag ownArguments>
    : Trace_Op<mnemonic, [Pure, Trace_Trait<"Reduction">]> {
  let arguments = !con(ownArguments, (ins OptionalAttr<DenseI32ArrayAttr>:$triangle));
  let results = (outs Trace_Tensor:$result);
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Trace_ReduceOp : Trace_Reduction<"reduce",
    (ins Trace_Combiner:$combiner, Trace_Tensor:$input, DenseI32ArrayAttr:$dims)> {
  let summary = "Combines, in any order, the elements along `dims`, which the result lacks";
  let assemblyFormat = [{
    $combiner $input `over` $dims attr-dict
    `:` qualified(type($input)) `->` qualified(type($result))
  }];
}

def Trace_ContractOp : Trace_Reduction<"contract",
    (ins Trace_Tensor:$lhs, Trace_ExprsAttr:$lhsMap, Trace_Tensor:$rhs, Trace_ExprsAttr:$rhsMap,
         Trace_ExprsAttr:$terms)> {
  let summary = "Sums `lhs[lhsMap] * rhs[rhsMap]`, in any order and with fused multiply-add";
  let description = [{
    The maps read the result's dimensions, then those that are summed, whose sizes are `terms`.
    The operands have one float type, and the result has the type that PyTorch sums those in.

    This one op is every matrix product and convolution.
  }];
  let assemblyFormat = [{
    $lhs `` custom<Exprs>($lhsMap) `*` $rhs `` custom<Exprs>($rhsMap) `over` custom<Exprs>($terms)
    attr-dict `:` functional-type(operands, $result)
  }];
  let extraClassDeclaration = [{
    /// Of the result's dimensions, then of those that are summed.
    Exprs getSizes();
    const Exprs &getMap(unsigned operand) { return operand ? getRhsMap() : getLhsMap(); }
    void read(unsigned operand, ::mlir::Value tensor, const Exprs &map);
  }];
}

// The element of `value` at `d0, d1, ...` goes to `dest[map]`, where the map reads as in
// `trace.reindex`. It replaces the old element or is combined with it. Without `indices` no two
// elements go to one place; with them, they go in order.
class Trace_Scatter<string mnemonic, list<Trait> traits, dag extraArguments, string prefix,
                    string suffix> : Trace_Op<mnemonic, traits> {
  let arguments = !con((ins Trace_Tensor:$dest, Trace_ExprsAttr:$map, Trace_Tensor:$value,
                            Variadic<Trace_Tensor>:$indices,
                            OptionalAttr<Trace_Combiner>:$combiner), extraArguments);
  let assemblyFormat = prefix # [{
    $dest `` custom<Exprs>($map) (`with` `(` $indices^ `)`)? ($combiner^)? `=` $value attr-dict
    `:` qualified(type($dest)) (`with` `(` type($indices)^ `)`)? `=` qualified(type($value))
  }] # suffix;
  let hasVerifier = 1;
}

def Trace_UpdateOp : Trace_Scatter<"update", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>],
    (ins UnitAttr:$visible), "(`visible` $visible^)?", "`->` qualified(type($result))"> {
  let summary = "`dest` with some of its elements changed";
  let description = [{
    With `visible`, `dest` is the caller's memory, and the change is made there.
  }];
  let results = (outs Trace_Tensor:$result);
  let hasFolder = 1;
  let extraClassDeclaration = [{
    /// Whether `value` replaces all of `dest`, position by position.
    bool overwritesAll();
  }];
}

def Trace_MaterializeOp : Trace_Op<"materialize"> {
  let summary = "Stores a value in memory of its own";
  let description = "With `anyLayout`, only kernels read it, so its strides may yet be changed.";
  let arguments = (ins Trace_Tensor:$input, UnitAttr:$anyLayout);
  let results = (outs Res<Trace_PlacedTensor, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $input attr-dict `:` qualified(type($input)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

//===-- Kernels and memory --------------------------------------------------------------------===//

def Trace_KernelOp : Trace_Op<"kernel", [SingleBlock, NoRegionArguments]> {
  let summary = "Stages that run as one loop nest";
  let description = [{
    A stage is a `trace.materialize`, `trace.update` or `trace.write` with the ops that feed it.
    Its `shared` attribute names one of its dimensions for each loop that all stages share. An
    iteration of those loops reads only what the same iteration wrote, so they run in parallel.
  }];
  let results = (outs Variadic<Trace_PlacedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` `(` type($results)^ `)`)? $region attr-dict";
  let hasVerifier = 1;
}

def Trace_YieldOp : Trace_Op<"yield", [Terminator, HasParent<"KernelOp">]> {
  let summary = "Names the stages whose results are used after the kernel";
  let arguments = (ins Variadic<Trace_PlacedTensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Trace_AllocOp : Trace_Op<"alloc"> {
  let summary = "New memory";
  let description = [{
    In a kernel, scratch memory for one iteration of the shared loops. Elsewhere, the bytes at
    `offset` in the graph's arena or, without an offset, a LibTorch tensor. It may be the memory
    of `reuse`: the kernel that fills the one reads each element of the other just before.
  }];
  let arguments = (ins Trace_Optional<Trace_ExprAttr>:$offset, Optional<Trace_PlacedTensor>:$reuse);
  let results = (outs Res<Trace_PlacedTensor, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    (`at` $offset^)? (`reuse` `(` $reuse^ `:` qualified(type($reuse)) `)`)? attr-dict
    `:` qualified(type($result))
  }];
}

def Trace_ArenaOp : Trace_Op<"arena"> {
  let summary = "Reserves the bytes that `trace.alloc` offsets refer to";
  let arguments = (ins Trace_ExprAttr:$bytes);
  let assemblyFormat = "$bytes attr-dict";
}

def Trace_FreeOp : Trace_Op<"free"> {
  let summary = "Drops the graph's reference to a LibTorch tensor";
  let arguments = (ins Trace_PlacedTensor:$tensor);
  let assemblyFormat = "$tensor attr-dict `:` qualified(type($tensor))";
}

def Trace_WriteOp : Trace_Scatter<"write", [HasParent<"KernelOp">], (ins), "", ""> {
  let summary = "Changes elements of `dest` in memory";
}

def Trace_LaunchOp : Trace_Op<"launch"> {
  let summary = "Runs the tiles of an outlined kernel, on threads if that pays";
  let description = [{
    The kernel receives each tensor from the matching element of `offsets` on, then the values of
    `symbols`. `work` is the cost of all tiles, in the units of the elementwise ops' costs;
    `scratch` is the bytes that each thread needs.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Trace_PlacedTensor>:$tensors,
                       Trace_ExprsAttr:$offsets, Trace_ExprsAttr:$symbols, Trace_ExprAttr:$tiles,
                       Trace_ExprAttr:$work, Trace_ExprAttr:$scratch);
  let assemblyFormat = [{
    $kernel `(` $tensors `)` `offsets` custom<Exprs>($offsets) `symbols` custom<Exprs>($symbols)
    `tiles` $tiles `work` $work `scratch` $scratch attr-dict `:` type($tensors)
  }];
  let hasVerifier = 1;
}

include "Trace/FrameOps.td"

#endif

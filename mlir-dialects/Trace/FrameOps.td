// The Python side of a trace: where its inputs come from, its guards, its effects and its exit.
//
// These ops know machine words, not Python. The host supplies field offsets and helper functions,
// and keeps every constant in a *table*. So the code holds no address and can be cached on disk,
// and one function guards all objects of the same shape, each with its own part of the table.

#ifndef LLVMJIT_TRACE_FRAME_OPS
#define LLVMJIT_TRACE_FRAME_OPS

def Trace_FrameOp : Trace_Op<"frame", [IsolatedFromAbove, SingleBlock, NoTerminator, Symbol]> {
  let summary = "A function of one word, which a failed guard leaves";
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

class Trace_InFrame<string mnemonic, list<Trait> traits = []>
    : Trace_Op<mnemonic, traits # [ParentOneOf<["FrameOp", "UnlessCachedOp"]>]>;

def Trace_FieldOp : Trace_InFrame<"field"> {
  let summary = "The word, or with `narrow` the 32 bits, at a byte offset from `object`";
  let arguments = (ins Trace_Word:$object, StrAttr:$label, I64Attr:$offset, UnitAttr:$narrow);
  let results = (outs Trace_Word:$result);
  let assemblyFormat = "$label `of` $object `at` $offset (`narrow` $narrow^)? attr-dict";
}

def Trace_SlotOp : Trace_InFrame<"slot"> {
  let summary = "A word of the table";
  let arguments = (ins I32Attr:$slot, StrAttr:$label);
  let results = (outs Trace_Word:$result);
  let assemblyFormat = "$slot $label attr-dict";
}

def Trace_KeepOp : Trace_InFrame<"keep"> {
  let summary = "Stores a word in the table";
  let arguments = (ins Trace_Word:$value, I32Attr:$slot);
  let assemblyFormat = "$value `in` $slot attr-dict";
}

def Trace_ExpectOp : Trace_InFrame<"expect"> {
  let summary = "A guard: leaves, blaming a slot, unless `value` is (or `differs` from) `other`";
  let description = "Without `other`, it is compared with zero.";
  let arguments = (ins Trace_Word:$value, Optional<Trace_Word>:$other, UnitAttr:$differs,
                       I32Attr:$blame, StrAttr:$label);
  let assemblyFormat = [{
    $label $value (`differs` $differs^):(`is`)? ($other^):(`null`)? `blame` $blame attr-dict
  }];
}

def Trace_InvokeOp : Trace_InFrame<"invoke"> {
  let summary = "Calls one of the host's helpers, such as a dictionary lookup";
  let arguments = (ins StrAttr:$label, I32Attr:$helper, Variadic<Trace_Word>:$args);
  let results = (outs Trace_Word:$result);
  let assemblyFormat = "$label `helper` $helper `(` $args `)` attr-dict";
}

def Trace_UnlessCachedOp : Trace_InFrame<"unless_cached", [SingleBlock, NoTerminator,
                                                           NoRegionArguments]> {
  let summary = "Guards that are skipped while `version`, if not zero, is the one they last passed";
  let arguments = (ins Trace_Word:$version, I32Attr:$slot);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$version `in` $slot attr-dict-with-keyword $region";
}

def Trace_InspectOp : Trace_InFrame<"inspect", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs another frame function on `object`, with the table from `slot` on";
  let arguments = (ins FlatSymbolRefAttr:$callee, Trace_Word:$object, I32Attr:$slot);
  let assemblyFormat = "$callee `(` $object `)` `from` $slot attr-dict";
}

// The helper receives an array of the values and their count. If it returns zero, it has failed.
class Trace_ArrayCall<string mnemonic> : Trace_InFrame<mnemonic> {
  let arguments = (ins StrAttr:$label, I32Attr:$helper, Variadic<Trace_Word>:$values);
  let assemblyFormat = "$label `helper` $helper `(` $values `)` attr-dict";
}

def Trace_EffectOp : Trace_ArrayCall<"effect"> {
  let summary = "Calls a Python object, the first value, to build an object or change one";
  let results = (outs Trace_Word:$result);
}

def Trace_ExitOp : Trace_ArrayCall<"exit"> {
  let summary = "Hands the live state of the Python frames to whatever runs next";
}

#endif

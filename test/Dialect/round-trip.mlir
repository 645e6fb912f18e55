// RUN: trace-opt %s --split-input-file | trace-opt --split-input-file | FileCheck %s
// RUN: trace-opt %s --split-input-file --mlir-print-op-generic | trace-opt --split-input-file \
// RUN:   | FileCheck %s

// CHECK-LABEL: trace.graph @types
//  CHECK-SAME:   !trace.tensor<[], i1, []>
//  CHECK-SAME:   !trace.tensor<[s0, 0], ui8, [1, 1]>
//  CHECK-SAME:   !trace.tensor<[s0, s1], bf16, [2 * s1, 0]>
//  CHECK-SAME:   !trace.tensor<[3], none, [1]>) attributes {note = "kept"}
trace.graph @types(%a: !trace.tensor<[], i1, []>, %b: !trace.tensor<[s0, 0], ui8, [1, 1]>,
                   %c: !trace.tensor<[s0, s1], bf16, [2 * s1, 0]>,
                   %d: !trace.tensor<[3], none, [1]>) attributes {note = "kept"} {
  // CHECK: trace.return() []
  trace.return() []
}

// -----

// An expression is kept in one normal form.
// CHECK-LABEL: trace.graph @expressions
//  CHECK-NEXT:   trace.guard zero <3 * s0 + 1>
//  CHECK-NEXT:   trace.guard nonzero <0>
//  CHECK-NEXT:   trace.guard nonnegative <-s0 * s1 + 7>
//  CHECK-NEXT:   trace.guard zero <floordiv(s0, 2)>
//  CHECK-NEXT:   trace.guard zero <min(64, s0)>
//  CHECK-NEXT:   trace.guard zero <max(0, n1)>
//  CHECK-NEXT:   trace.guard zero <-4>
trace.graph @expressions() {
  trace.guard zero <1 + s0 * 2 + s0>
  trace.guard nonzero <s0 * s1 - s1 * s0>
  trace.guard nonnegative <7 - s1 * s0>
  trace.guard zero <floordiv(s0, 2)>
  trace.guard zero <min(s0, 64)>
  trace.guard zero <max(n1, 0)>
  trace.guard zero <floordiv(-7, 2)>
  trace.return() []
}

// -----

!flag = !trace.tensor<[], i1, []>
!count = !trace.tensor<[], i64, []>
// CHECK-LABEL: trace.graph @checks
//  CHECK-NEXT:   trace.assert %arg0 : !trace.tensor<[], i1, []>
//  CHECK-NEXT:   trace.assert guard %arg0 :
//  CHECK-NEXT:   trace.bind <n0> = %arg1 : !trace.tensor<[], i64, []>
trace.graph @checks(%flag: !flag, %count: !count) {
  trace.assert %flag : !flag
  trace.assert guard %flag : !flag
  trace.bind <n0> = %count : !count
  trace.return() []
}

// -----

!x = !trace.tensor<[6], f32, [1]>
!found = !trace.tensor<[s0], i64, [1]>
// CHECK-LABEL: trace.graph @calls
//  CHECK-NEXT:   trace.call "my::op"(%arg0) [tensor 0, view 0 [2, 2] [1, 2] + 1, item 0, object 3]
//  CHECK-NEXT:   trace.call "my::op"()
//  CHECK-SAME:     [none, true, false, float -1.500000e+00, "text", -2, {{\[}}[], [1, s1]]]
//  CHECK-NEXT:   %[[R:.*]]:2 = trace.call "my::op.out"(%arg0) [tensor 0]
//  CHECK-SAME:     {aliasing, autocast = bf16, binds = #trace.exprs<[s0]>, reruns, unpredictable,
//  CHECK-SAME:     visible, writes = array<i32: 0>}
//  CHECK-NEXT:   trace.return(%[[R]]#0) [tensor 0, 2 * s0]
trace.graph @calls(%x: !x) {
  trace.call "my::op"(%x) [tensor 0, view 0 [2, 2] [1, 2] + 1, item 0, object 3] : (!x) -> ()
  trace.call "my::op"() [none, true, false, float -1.5, "text", -2, [[], [1, s1]]] : () -> ()
  %0:2 = trace.call "my::op.out"(%x) [tensor 0] {
    aliasing, autocast = bf16, binds = #trace.exprs<[s0]>, reruns, unpredictable, visible,
    writes = array<i32: 0>
  } : (!x) -> (!found, !x)
  trace.return(%0#0) [tensor 0, 2 * s0] : !found
}

// -----

// CHECK-LABEL: trace.graph @sources
//  CHECK-NEXT:   trace.constant -0.000000e+00 : f32 -> !trace.tensor<[], f32>
//  CHECK-NEXT:   trace.constant true -> !trace.tensor<[], i1>
//  CHECK-NEXT:   trace.index <d0 - d1> : !trace.tensor<[3, s0], i64>
//  CHECK-NEXT:   trace.undefined : !trace.tensor<[2], f16>
trace.graph @sources() {
  %0 = trace.constant -0.0 : f32 -> !trace.tensor<[], f32>
  %1 = trace.constant true -> !trace.tensor<[], i1>
  %2 = trace.index <d0 - d1> : !trace.tensor<[3, s0], i64>
  %3 = trace.undefined : !trace.tensor<[2], f16>
  trace.return() []
}

// -----

!f = !trace.tensor<[4], f32>
!i = !trace.tensor<[4], i32>
!b = !trace.tensor<[4], i1>
// CHECK-LABEL: trace.graph @elementwise
trace.graph @elementwise() {
  %f = trace.undefined : !f
  %i = trace.undefined : !i
  %abs = trace.abs %f : (!f) -> !f // CHECK: trace.abs %0 :
  %neg = trace.neg %f : (!f) -> !f // CHECK: trace.neg %0 :
  %round = trace.round %f : (!f) -> !f // CHECK: trace.round %0 :
  %ceil = trace.ceil %f : (!f) -> !f // CHECK: trace.ceil %0 :
  %floor = trace.floor %f : (!f) -> !f // CHECK: trace.floor %0 :
  %trunc = trace.trunc %f : (!f) -> !f // CHECK: trace.trunc %0 :
  %sqrt = trace.sqrt %f : (!f) -> !f // CHECK: trace.sqrt %0 :
  %rsqrt = trace.rsqrt %f : (!f) -> !f // CHECK: trace.rsqrt %0 :
  %exp = trace.exp %f : (!f) -> !f // CHECK: trace.exp %0 :
  %exp2 = trace.exp2 %f : (!f) -> !f // CHECK: trace.exp2 %0 :
  %expm1 = trace.expm1 %f : (!f) -> !f // CHECK: trace.expm1 %0 :
  %log = trace.log %f : (!f) -> !f // CHECK: trace.log %0 :
  %log2 = trace.log2 %f : (!f) -> !f // CHECK: trace.log2 %0 :
  %log10 = trace.log10 %f : (!f) -> !f // CHECK: trace.log10 %0 :
  %log1p = trace.log1p %f : (!f) -> !f // CHECK: trace.log1p %0 :
  %erf = trace.erf %f : (!f) -> !f // CHECK: trace.erf %0 :
  %erfc = trace.erfc %f : (!f) -> !f // CHECK: trace.erfc %0 :
  %sin = trace.sin %f : (!f) -> !f // CHECK: trace.sin %0 :
  %cos = trace.cos %f : (!f) -> !f // CHECK: trace.cos %0 :
  %tan = trace.tan %f : (!f) -> !f // CHECK: trace.tan %0 :
  %asin = trace.asin %f : (!f) -> !f // CHECK: trace.asin %0 :
  %acos = trace.acos %f : (!f) -> !f // CHECK: trace.acos %0 :
  %atan = trace.atan %f : (!f) -> !f // CHECK: trace.atan %0 :
  %sinh = trace.sinh %f : (!f) -> !f // CHECK: trace.sinh %0 :
  %cosh = trace.cosh %f : (!f) -> !f // CHECK: trace.cosh %0 :
  %tanh = trace.tanh %f : (!f) -> !f // CHECK: trace.tanh %0 :
  %asinh = trace.asinh %f : (!f) -> !f // CHECK: trace.asinh %0 :
  %acosh = trace.acosh %f : (!f) -> !f // CHECK: trace.acosh %0 :
  %atanh = trace.atanh %f : (!f) -> !f // CHECK: trace.atanh %0 :
  %copy = trace.copy %f : (!f) -> !f // CHECK: trace.copy %0 :
  %add = trace.add %f, %f : (!f, !f) -> !f // CHECK: trace.add %0, %0 :
  %sub = trace.sub %f, %f : (!f, !f) -> !f // CHECK: trace.sub %0, %0 :
  %mul = trace.mul %f, %f : (!f, !f) -> !f // CHECK: trace.mul %0, %0 :
  %div = trace.div %f, %f : (!f, !f) -> !f // CHECK: trace.div %0, %0 :
  %rem = trace.rem %f, %f : (!f, !f) -> !f // CHECK: trace.rem %0, %0 :
  %pow = trace.pow %f, %f : (!f, !f) -> !f // CHECK: trace.pow %0, %0 :
  %maximum = trace.maximum %f, %f : (!f, !f) -> !f // CHECK: trace.maximum %0, %0 :
  %minimum = trace.minimum %f, %f : (!f, !f) -> !f // CHECK: trace.minimum %0, %0 :
  %copysign = trace.copysign %f, %f : (!f, !f) -> !f // CHECK: trace.copysign %0, %0 :
  %atan2 = trace.atan2 %f, %f : (!f, !f) -> !f // CHECK: trace.atan2 %0, %0 :
  %shift_left = trace.shift_left %i, %i : (!i, !i) -> !i // CHECK: trace.shift_left %1, %1 :
  %shift_right = trace.shift_right %i, %i : (!i, !i) -> !i // CHECK: trace.shift_right %1, %1 :
  %bitwise_and = trace.bitwise_and %i, %i : (!i, !i) -> !i // CHECK: trace.bitwise_and %1, %1 :
  %bitwise_or = trace.bitwise_or %i, %i : (!i, !i) -> !i // CHECK: trace.bitwise_or %1, %1 :
  %bitwise_xor = trace.bitwise_xor %i, %i : (!i, !i) -> !i // CHECK: trace.bitwise_xor %1, %1 :
  // CHECK: trace.fma %0, %0, %0 :
  %fma = trace.fma %f, %f, %f : (!f, !f, !f) -> !f
  // CHECK: %[[LESS:.*]] = trace.compare le %1, %1 :
  %less = trace.compare le %i, %i : (!i, !i) -> !b
  // CHECK: trace.select %[[LESS]], %0, %0 :
  %select = trace.select %less, %f, %f : (!b, !f, !f) -> !f
  // CHECK: trace.cast %0 : (!trace.tensor<[4], f32>) -> !trace.tensor<[4], i32>
  %cast = trace.cast %f : (!f) -> !i
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
!i = !trace.tensor<[4], i64, [1]>
// CHECK-LABEL: trace.graph @movement
//  CHECK-NEXT:   %[[A:.*]] = trace.reindex %arg0[-d0 + 3] :
//  CHECK-NEXT:   trace.reindex %arg0[i0] with(%arg1) else %[[A]] :
//  CHECK-NEXT:   trace.reduce nanmax %arg0 over [0] : {{.*}} -> !trace.tensor<[], f32>
//  CHECK-NEXT:   trace.update %arg0[i0] with(%arg1) sum = %[[A]] :
//  CHECK-NEXT:   trace.update visible %arg0[d0] = %[[A]] :
//  CHECK-NEXT:   trace.materialize %[[A]] : {{.*}} -> !trace.tensor<[4], f32, [1]>
trace.graph @movement(%x: !x, %i: !i) {
  %0 = trace.reindex %x[3 - d0] : !x -> !v
  %1 = trace.reindex %x[i0] with(%i) else %0 : !x with(!i) else !v -> !v
  %2 = trace.reduce nanmax %x over [0] : !x -> !trace.tensor<[], f32>
  %3 = trace.update %x[i0] with(%i) sum = %0 : !x with(!i) = !v -> !v
  %4 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  %5 = trace.materialize %0 : !v -> !x
  trace.return() []
}

// -----

!x = !trace.tensor<[s0], f32, [1]>
// CHECK-LABEL: trace.graph @kernels
//  CHECK-NEXT:   trace.arena <4 * s0 + 64>
//  CHECK-NEXT:   %[[A:.*]] = trace.alloc at <64> :
//  CHECK-NEXT:   %[[B:.*]] = trace.alloc reuse(%[[A]] :
//  CHECK-NEXT:   trace.kernel -> (!trace.tensor<[s0], f32, [1]>) {
//  CHECK-NEXT:     trace.write %[[A]][d0] max = %arg0 {shared = array<i32: 0>} :
//  CHECK-NEXT:     trace.yield %[[A]] :
//       CHECK:   trace.launch @k(%[[A]], %[[B]]) offsets [0, 1] symbols [s0]
//  CHECK-SAME:     tiles <2> work <8 * s0> scratch <0> :
//  CHECK-NEXT:   trace.free %[[B]] :
trace.graph @kernels(%x: !x) {
  trace.arena <4 * s0 + 64>
  %0 = trace.alloc at <64> : !x
  %1 = trace.alloc reuse(%0 : !x) : !x
  %2 = trace.kernel -> (!x) {
    trace.write %0[d0] max = %x {shared = array<i32: 0>} : !x = !x
    trace.yield %0 : !x
  }
  trace.launch @k(%0, %1) offsets [0, 1] symbols [s0] tiles <2> work <8 * s0> scratch <0> : !x, !x
  trace.free %1 : !x
  trace.return() []
}

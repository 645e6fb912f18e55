// RUN: trace-opt %s --split-input-file --verify-diagnostics --convert-graph-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=trace.

// The statuses and the order of the hooks are those of Runtime/Abi.h.

// CHECK-LABEL: llvm.func @failed_guard_is_a_mismatch
//       CHECK:   %[[HOLDS:.*]] = llvm.icmp "sge"
//  CHECK-NEXT:   %[[MISMATCH:.*]] = llvm.mlir.constant(1 : i32)
//  CHECK-NEXT:   llvm.cond_br %[[HOLDS]], ^{{.*}}, ^[[EXIT:.*]](%[[MISMATCH]] : i32)
//       CHECK:   %[[DONE:.*]] = llvm.mlir.constant(0 : i32)
//  CHECK-NEXT:   llvm.br ^[[EXIT]](%[[DONE]] : i32)
trace.graph @failed_guard_is_a_mismatch() {
  trace.guard nonnegative <s0 - 3>
  trace.return() []
}

// -----

!flag = !trace.tensor<[], i1, []>
// CHECK-LABEL: llvm.func @failed_assertion_is_a_rerun
//       CHECK:   %[[RAISES:.*]] = llvm.mlir.constant(2 : i32)
//  CHECK-NEXT:   llvm.cond_br %{{.*}}(%[[RAISES]] : i32)
//       CHECK:   %[[MISMATCH:.*]] = llvm.mlir.constant(1 : i32)
//  CHECK-NEXT:   llvm.cond_br %{{.*}}(%[[MISMATCH]] : i32)
trace.graph @failed_assertion_is_a_rerun(%ok: !flag) {
  trace.assert %ok : !flag
  trace.assert guard %ok : !flag
  trace.return() []
}

// -----

// CHECK-LABEL: llvm.func @bind_stores_the_symbol
//       CHECK:   %[[SYMBOL:.*]] = llvm.getelementptr %arg2[3]
//  CHECK-NEXT:   llvm.store %{{.*}}, %[[SYMBOL]] : i64
trace.graph @bind_stores_the_symbol(%count: !trace.tensor<[], i64, []>) {
  trace.bind <n3> = %count : !trace.tensor<[], i64, []>
  trace.return() []
}

// -----

!x = !trace.tensor<[16], f32, [1]>
// CHECK-LABEL: llvm.func @hooks
//  CHECK-SAME:     (%[[FRAME:[^:]*]]: !llvm.ptr, %{{[^:]*}}: !llvm.ptr, %{{[^:]*}}: !llvm.ptr,
//  CHECK-SAME:      %[[HOOKS:[^:]*]]: !llvm.ptr, %{{[^:]*}}: !llvm.ptr) -> i32
//       CHECK:   llvm.getelementptr %[[HOOKS]][3]
//       CHECK:   llvm.getelementptr %[[HOOKS]][1]
//       CHECK:   llvm.getelementptr %[[HOOKS]][4]
//       CHECK:   llvm.getelementptr %[[HOOKS]][0]
//       CHECK:   %[[STATUS:.*]] = llvm.call %{{.*}}(%[[FRAME]],
//       CHECK:   llvm.cond_br %{{.*}}(%[[STATUS]] : i32)
//       CHECK:   llvm.getelementptr %[[HOOKS]][2]
trace.graph @hooks() {
  trace.arena <100000000>
  %0 = trace.alloc at <0> : !x
  %1 = trace.alloc : !x
  trace.launch @k(%0, %1) offsets [0, 0] symbols [] tiles <9> work <1000000000> scratch <0> : !x, !x
  %2 = trace.call "my::op"(%1) [tensor 0] : (!x) -> !x
  trace.free %1 : !x
  trace.return(%2) [tensor 0] : !x
}

// -----

trace.graph @not_outlined() {
  // expected-error @+1 {{is still in the graph; run --convert-trace-to-linalg first}}
  %0 = trace.undefined : !trace.tensor<[4], f32>
  trace.return() []
}

// -----

!x = !trace.tensor<[16], f32, [1]>
// CHECK-LABEL: llvm.func @kernels_share_one_join
//  CHECK-SAME:     (%{{[^:]*}}: !llvm.ptr, %{{[^:]*}}: !llvm.ptr, %{{[^:]*}}: !llvm.ptr,
//  CHECK-SAME:      %[[HOOKS:[^:]*]]: !llvm.ptr, %{{[^:]*}}: !llvm.ptr) -> i32
//       CHECK:   llvm.getelementptr %[[HOOKS]][4]
//   CHECK-NOT:   llvm.getelementptr %[[HOOKS]][5]
//       CHECK:   llvm.getelementptr %[[HOOKS]][4]
//       CHECK:   llvm.getelementptr %[[HOOKS]][5]
trace.graph @kernels_share_one_join(%x: !x) {
  trace.launch @k(%x) offsets [0] symbols [] tiles <9> work <1000000000> scratch <0> : !x
  trace.launch @k(%x) offsets [0] symbols [] tiles <1> work <1> scratch <0> : !x
  trace.return() []
}

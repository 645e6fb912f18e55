// RUN: trace-opt %s --split-input-file --convert-trace-to-linalg | FileCheck %s

!x = !trace.tensor<[s0, 64], f32, [64, 1]>
!v = !trace.tensor<[s0, 64], f32>
!rows = !trace.tensor<[s0], f32>
// CHECK-LABEL: trace.graph @softmax_is_one_kernel
//  CHECK-NEXT:   %[[OUT:.*]] = trace.alloc :
//  CHECK-NEXT:   trace.launch @{{.*}}(%arg0, %[[OUT]]) offsets [0, 0] symbols [s0]
//  CHECK-NEXT:   trace.return(%[[OUT]])
//       CHECK: func.func
//       CHECK:   linalg.generic {{.*}}"reduction"
//       CHECK:     math.exp
//       CHECK:   linalg.generic
//       CHECK:     arith.divf
trace.graph @softmax_is_one_kernel(%x: !x) {
  %0 = trace.exp %x : (!x) -> !v
  %1 = trace.reduce sum %0 over [1] : !v -> !rows
  %2 = trace.reindex %1[d0] : !rows -> !v
  %3 = trace.div %0, %2 : (!v, !v) -> !v
  %4 = trace.materialize %3 : !v -> !x
  trace.return(%4) [tensor 0] : !x
}

// -----

!x = !trace.tensor<[64], f32, [1]>
!v = !trace.tensor<[64], f32>
!flag = !trace.tensor<[], i1, []>
// CHECK-LABEL: trace.graph @write_is_in_place_and_after_the_check
//  CHECK-NEXT:   trace.assert
//  CHECK-NEXT:   trace.launch @{{.*}}(%arg0
//  CHECK-NEXT:   trace.return
trace.graph @write_is_in_place_and_after_the_check(%x: !x, %ok: !flag) {
  %0 = trace.neg %x : (!x) -> !v
  %1 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  trace.assert %ok : !flag
  trace.return() []
}

// -----

!x = !trace.tensor<[0], f32, [1]>
!v = !trace.tensor<[0], f32>
// CHECK-LABEL: trace.graph @empty_result_needs_no_kernel
//  CHECK-NEXT:   trace.alloc
//  CHECK-NEXT:   trace.return
//   CHECK-NOT: func.func
trace.graph @empty_result_needs_no_kernel(%x: !x) {
  %0 = trace.neg %x : (!x) -> !v
  %1 = trace.materialize %0 : !v -> !x
  trace.return(%1) [tensor 0] : !x
}

// RUN: trace-opt %s --trace-fuse | FileCheck %s

!x = !trace.tensor<[512, 512], f32, [512, 1]>
!v = !trace.tensor<[512, 512], f32>
!row = !trace.tensor<[512], f32, [1]>
!line = !trace.tensor<[512], f32>

// CHECK-LABEL: @reduction_and_its_user_share_the_rows
//  CHECK-NEXT:   trace.kernel -> (!trace.tensor<[512, 512], f32, [512, 1]>) {
//       CHECK:     trace.materialize %{{.*}} {shared = array<i32: 0>}
//   CHECK-NOT:     trace.kernel
//       CHECK:     %[[OUT:.*]] = trace.materialize %{{.*}} {shared = array<i32: 0>}
//  CHECK-NEXT:     trace.yield %[[OUT]] :
trace.graph @reduction_and_its_user_share_the_rows(%x: !x) {
  %0 = trace.reduce sum %x over [1] : !x -> !line
  %1 = trace.materialize %0 : !line -> !row
  %2 = trace.reindex %1[d0] : !row -> !v
  %3 = trace.div %x, %2 : (!x, !v) -> !v
  %4 = trace.materialize %3 : !v -> !x
  trace.return(%4) [tensor 0] : !x
}

// CHECK-LABEL: @siblings_share_a_kernel
//  CHECK-NEXT:   :2 = trace.kernel
//   CHECK-NOT:   trace.kernel
//       CHECK:   trace.return
trace.graph @siblings_share_a_kernel(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.materialize %0 : !v -> !x
  %2 = trace.cos %x : (!x) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%1, %3) [tensor 0, tensor 1] : !x, !x
}

//   CHECK-LABEL: @reader_of_other_iterations_waits
// CHECK-COUNT-2:   trace.kernel
trace.graph @reader_of_other_iterations_waits(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.materialize %0 : !v -> !x
  %2 = trace.reindex %1[d1, d0] : !x -> !v
  %3 = trace.add %1, %2 : (!x, !v) -> !v
  %4 = trace.materialize %3 : !v -> !x
  trace.return(%4) [tensor 0] : !x
}

// CHECK-LABEL: @kernels_do_not_cross_a_call
//       CHECK:   %[[FIRST:.*]] = trace.kernel
//       CHECK:   %[[CALL:.*]] = trace.call "my::op"(%[[FIRST]])
//  CHECK-NEXT:   trace.kernel
//  CHECK-NEXT:     trace.add %[[FIRST]], %[[CALL]]
trace.graph @kernels_do_not_cross_a_call(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.materialize %0 : !v -> !x
  %2 = trace.call "my::op"(%1) [tensor 0] : (!x) -> !x
  %3 = trace.add %1, %2 : (!x, !x) -> !v
  %4 = trace.materialize %3 : !v -> !x
  trace.return(%4) [tensor 0] : !x
}

!index = !trace.tensor<[512], i64, [1]>
// Two elements may go to one place, so the loop cannot be shared among threads.
// CHECK-LABEL: @scatter_shares_no_loop
//       CHECK:   trace.update visible {{.*}} {shared = array<i32>}
trace.graph @scatter_shares_no_loop(%x: !row, %y: !row, %index: !index) {
  %0 = trace.update visible %x[i0] with(%index) sum = %y : !row with(!index) = !row -> !row
  trace.return() []
}

// RUN: trace-opt %s --trace-place-values | FileCheck %s

!x = !trace.tensor<[512, 512], f32, [512, 1]>
!v = !trace.tensor<[512, 512], f32>
!row = !trace.tensor<[512], f32, [1]>
!line = !trace.tensor<[512], f32>

// CHECK-LABEL: @chain_is_not_stored
//  CHECK-NEXT:   trace.exp
//  CHECK-NEXT:   trace.reindex
//  CHECK-NEXT:   trace.sin
//  CHECK-NEXT:   trace.materialize
//  CHECK-NEXT:   trace.return
trace.graph @chain_is_not_stored(%x: !x) {
  %0 = trace.exp %x : (!x) -> !v
  %1 = trace.reindex %0[d1, d0] : !v -> !v
  %2 = trace.sin %1 : (!v) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// CHECK-LABEL: @reduction_is_stored
//  CHECK-NEXT:   %[[SUM:.*]] = trace.reduce
//  CHECK-NEXT:   %[[STORED:.*]] = trace.materialize %[[SUM]]
//  CHECK-NEXT:   trace.sqrt %[[STORED]]
trace.graph @reduction_is_stored(%x: !x) {
  %0 = trace.reduce sum %x over [1] : !x -> !line
  %1 = trace.sqrt %0 : (!line) -> !line
  %2 = trace.materialize %1 : !line -> !row
  trace.return(%2) [tensor 0] : !row
}

// CHECK-LABEL: @costly_value_is_stored_before_a_broadcast
//  CHECK-NEXT:   %[[POWER:.*]] = trace.pow
//  CHECK-NEXT:   %[[STORED:.*]] = trace.materialize %[[POWER]]
//  CHECK-NEXT:   trace.reindex %[[STORED]][d1]
trace.graph @costly_value_is_stored_before_a_broadcast(%x: !x, %row: !row) {
  %0 = trace.pow %row, %row : (!row, !row) -> !line
  %1 = trace.reindex %0[d1] : !line -> !v
  %2 = trace.mul %x, %1 : (!x, !v) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// CHECK-LABEL: @cheap_value_is_recomputed
//  CHECK-NEXT:   %[[NEG:.*]] = trace.neg
//   CHECK-NOT:   trace.materialize %[[NEG]]
//       CHECK:   trace.return
trace.graph @cheap_value_is_recomputed(%x: !x) {
  %0 = trace.neg %x : (!x) -> !v
  %1 = trace.sin %0 : (!v) -> !v
  %2 = trace.materialize %1 : !v -> !x
  %3 = trace.cos %0 : (!v) -> !v
  %4 = trace.materialize %3 : !v -> !x
  trace.return(%2, %4) [tensor 0, tensor 1] : !x, !x
}

// CHECK-LABEL: @old_value_is_saved_before_a_write
//       CHECK:   trace.materialize
//       CHECK:   trace.update visible %arg0
//   CHECK-NOT:   %arg0
//       CHECK:   trace.return
trace.graph @old_value_is_saved_before_a_write(%x: !x, %y: !x) {
  %0 = trace.neg %x : (!x) -> !v
  %1 = trace.update visible %x[d0, d1] = %y : !x = !x -> !x
  %2 = trace.add %0, %1 : (!v, !x) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// CHECK-LABEL: @transpose_onto_itself_goes_through_a_copy
//       CHECK:   trace.materialize
//       CHECK:   trace.update visible %arg0
trace.graph @transpose_onto_itself_goes_through_a_copy(%x: !x) {
  %0 = trace.reindex %x[d1, d0] : !x -> !v
  %1 = trace.update visible %x[d0, d1] = %0 : !x = !v -> !x
  trace.return() []
}

!number = !trace.tensor<[], f32, []>
!flag = !trace.tensor<[], i1>
// CHECK-LABEL: @asserted_value_is_stored
//       CHECK:   %[[STORED:.*]] = trace.materialize
//  CHECK-NEXT:   trace.assert %[[STORED]]
trace.graph @asserted_value_is_stored(%x: !number) {
  %0 = trace.compare eq %x, %x : (!number, !number) -> !flag
  trace.assert %0 : !flag
  trace.return() []
}

// RUN: trace-opt %s --trace-fold-weights | FileCheck %s

!x = !trace.tensor<[64], f32, [1]>
!v = !trace.tensor<[64], f32>

// CHECK-LABEL: @stored_value_becomes_an_argument
//  CHECK-SAME:     folder = @stored_value_becomes_an_argument_folder, frozen = array<i32: 2>
//  CHECK-NEXT:   trace.mul %arg0, %arg3
// CHECK-LABEL: @stored_value_becomes_an_argument_folder(%arg0:
//  CHECK-NEXT:   trace.exp %arg0
//  CHECK-NEXT:   %[[STORED:.*]] = trace.materialize
//  CHECK-NEXT:   trace.return(%[[STORED]])
trace.graph @stored_value_becomes_an_argument(%x: !x, %unused: !x, %w: !x)
    attributes {frozen = array<i32: 1, 2>} {
  %0 = trace.exp %w : (!x) -> !v
  %1 = trace.materialize %0 : !v -> !x
  %2 = trace.mul %x, %1 : (!x, !x) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// CHECK-LABEL: @result_is_not_folded
//   CHECK-NOT:   folder
//       CHECK:   trace.exp
trace.graph @result_is_not_folded(%w: !x) attributes {frozen = array<i32: 0>} {
  %0 = trace.exp %w : (!x) -> !v
  %1 = trace.materialize %0 : !v -> !x
  trace.return(%1) [tensor 0] : !x
}

// CHECK-LABEL: @symbols_are_not_folded
//   CHECK-NOT:   folder
trace.graph @symbols_are_not_folded(%x: !x, %w: !x) attributes {frozen = array<i32: 1>} {
  %0 = trace.reindex %w[n0] : !x -> !v
  %1 = trace.materialize %0 : !v -> !x
  %2 = trace.mul %x, %1 : (!x, !x) -> !v
  %3 = trace.materialize %2 : !v -> !x
  trace.return(%3) [tensor 0] : !x
}

// RUN: trace-opt %s --trace-defer-writes | FileCheck %s

!x = !trace.tensor<[s0], f32, [1]>
!v = !trace.tensor<[s0], f32>
!flag = !trace.tensor<[], i1, []>
!count = !trace.tensor<[], i64, []>

// CHECK-LABEL: @write_moves_past_an_assertion
//       CHECK:   %[[SIN:.*]] = trace.sin
//   CHECK-NOT:   visible
//       CHECK:   trace.assert
//  CHECK-NEXT:   trace.update visible %arg0[d0] = %[[SIN]]
trace.graph @write_moves_past_an_assertion(%x: !x, %ok: !flag) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  trace.assert %ok : !flag
  trace.return() []
}

// CHECK-LABEL: @call_sees_the_deferred_value
//       CHECK:   %[[SIN:.*]] = trace.sin
//       CHECK:   %[[COPY:.*]] = trace.materialize %[[SIN]]
//       CHECK:   trace.call "my::op"(%[[COPY]]) [tensor 0] {reruns, unpredictable}
//  CHECK-NEXT:   trace.update visible %arg0[d0]
trace.graph @call_sees_the_deferred_value(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  %2 = trace.call "my::op"(%1) [tensor 0] {unpredictable} : (!x) -> !x
  trace.return(%2) [tensor 0] : !x
}

// CHECK-LABEL: @guards_move_up_to_their_symbols
//  CHECK-NEXT:   trace.guard nonnegative <s0 - 3>
//  CHECK-NEXT:   trace.bind <n1>
//  CHECK-NEXT:   trace.guard nonzero <n1>
//  CHECK-NEXT:   trace.sin
//  CHECK-NEXT:   trace.update visible
trace.graph @guards_move_up_to_their_symbols(%x: !x, %count: !count) {
  trace.bind <n1> = %count : !count
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  trace.guard nonzero <n1>
  trace.guard nonnegative <s0 - 3>
  trace.return() []
}

// CHECK-LABEL: @repeated_assertion_is_dropped
//  CHECK-NEXT:   trace.assert
//  CHECK-NEXT:   trace.return
trace.graph @repeated_assertion_is_dropped(%ok: !flag) {
  trace.assert %ok : !flag
  trace.assert %ok : !flag
  trace.return() []
}

// CHECK-LABEL: @unseen_write_is_dropped
//  CHECK-NEXT:   %[[SIN:.*]] = trace.sin %arg0
//  CHECK-NEXT:   %[[COS:.*]] = trace.cos %[[SIN]]
//  CHECK-NEXT:   trace.update visible %arg0[d0] = %[[COS]]
//  CHECK-NEXT:   trace.return
trace.graph @unseen_write_is_dropped(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  %2 = trace.cos %1 : (!x) -> !v
  %3 = trace.update visible %1[d0] = %2 : !x = !v -> !x
  trace.return() []
}

// If the call throws, the caller sees the first write.
// CHECK-LABEL: @write_before_a_call_stays
//       CHECK:   trace.update visible
//  CHECK-NEXT:   trace.call "my::op"() [] :
//  CHECK-NEXT:   trace.update visible
trace.graph @write_before_a_call_stays(%x: !x) {
  %0 = trace.sin %x : (!x) -> !v
  %1 = trace.update visible %x[d0] = %0 : !x = !v -> !x
  %2 = trace.call "my::op"() [] : () -> !x
  %3 = trace.update visible %1[d0] = %2 : !x = !x -> !x
  trace.return() []
}

// CHECK-LABEL: @assertion_moves_before_a_partial_write
//       CHECK:   trace.compare
//  CHECK-NEXT:   trace.assert
//  CHECK-NEXT:   trace.update visible %arg0[0]
!one = !trace.tensor<[], f32, []>
trace.graph @assertion_moves_before_a_partial_write(%cache: !x, %item: !one) {
  %0 = trace.update visible %cache[0] = %item : !x = !one -> !x
  %1 = trace.compare eq %item, %item : (!one, !one) -> !trace.tensor<[], i1>
  trace.assert %1 : !trace.tensor<[], i1>
  trace.return() []
}

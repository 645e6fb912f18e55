// RUN: trace-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected arguments with strides, found '!trace.tensor<[4], f32>'}}
trace.graph @unplaced_argument(%v: !trace.tensor<[4], f32>) {
  trace.return() []
}

// -----

// The pass pipelines' dialects are registered, so their terminators parse.
// expected-error @+1 {{must end with trace.return}}
trace.graph @other_terminator() {
  llvm.unreachable
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @result_out_of_range(%x: !x) {
  // expected-error @+1 {{refers to an operand that it does not have}}
  trace.return(%x) [tensor 1] : !x
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @argument_out_of_range(%x: !x) {
  // expected-error @+1 {{refers to an operand that it does not have}}
  trace.call "my::op"(%x) [[tensor 0, item 1]] : (!x) -> ()
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @write_without_result(%x: !x) {
  // expected-error @+1 {{expected a result for each operand that it writes}}
  trace.call "my::op"(%x) [tensor 0] {writes = array<i32: 0>} : (!x) -> ()
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!w = !trace.tensor<[5], f32, [1]>
trace.graph @write_changes_type(%x: !x) {
  // expected-error @+1 {{expected a written operand to have the type of its result}}
  %0 = trace.call "my::op"(%x) [tensor 0] {writes = array<i32: 0>} : (!x) -> !w
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @write_out_of_range(%x: !x) {
  // expected-error @+1 {{expected a written operand to have the type of its result}}
  %0 = trace.call "my::op"(%x) [tensor 0] {writes = array<i32: 1>} : (!x) -> !x
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @assert_on_many(%x: !x) {
  // expected-error @+1 {{expected an operand of sizes [], found [4]}}
  trace.assert %x : !x
  trace.return() []
}

// -----

!c = !trace.tensor<[], i64, []>
trace.graph @assert_on_integer(%c: !c) {
  // expected-error @+1 {{expected elements of type 'i1', found 'i64'}}
  trace.assert %c : !c
  trace.return() []
}

// -----

!c = !trace.tensor<[], i64, []>
trace.graph @bind_to_size(%c: !c) {
  // expected-error @+1 {{expected a symbol such as n0, found s0}}
  trace.bind <s0> = %c : !c
  trace.return() []
}

// -----

!s = !trace.tensor<[], f32>
trace.graph @constant_of_other_type() {
  // expected-error @+1 {{expected elements of type 'f64', found 'f32'}}
  %0 = trace.constant 1.0 : f64 -> !s
  trace.return() []
}

// -----

trace.graph @index_out_of_scope() {
  // expected-error @+1 {{has 1 dimensions and 0 index tensors, too few for d1}}
  %0 = trace.index <d1> : !trace.tensor<[4], i64>
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
!w = !trace.tensor<[5], f32, [1]>
trace.graph @implicit_broadcast(%x: !x, %w: !w) {
  // expected-error @+1 {{expected an operand of sizes [4], found [5]}}
  %0 = trace.add %x, %w : (!x, !w) -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
!i = !trace.tensor<[4], i32, [1]>
trace.graph @implicit_promotion(%x: !x, %i: !i) {
  // expected-error @+1 {{expected elements of type 'f32', found 'i32'}}
  %0 = trace.add %x, %i : (!x, !i) -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @placed_result(%x: !x) {
  // expected-error @+1 {{expected a result without strides}}
  %0 = trace.neg %x : (!x) -> !x
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
trace.graph @no_scalar_op(%x: !x) {
  // expected-error @+1 {{is not defined for 'f32'}}
  %0 = trace.shift_left %x, %x : (!x, !x) -> !v
  trace.return() []
}

// -----

!v = !trace.tensor<[4], f32>
!o = !trace.tensor<[4], none, [1]>
trace.graph @opaque_operand(%o: !o) {
  // expected-error @+1 {{cannot compute with an opaque tensor}}
  %0 = trace.cast %o : (!o) -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!i = !trace.tensor<[4], i32, [1]>
!b = !trace.tensor<[4], i1>
trace.graph @compare_mixed(%x: !x, %i: !i) {
  // expected-error @+1 {{expected elements of type 'f32', found 'i32'}}
  %0 = trace.compare lt %x, %i : (!x, !i) -> !b
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
trace.graph @select_by_float(%x: !x) {
  // expected-error @+1 {{expected elements of type 'i1', found 'f32'}}
  %0 = trace.select %x, %x, %x : (!x, !x, !x) -> !v
  trace.return() []
}

// -----

!v = !trace.tensor<[4], f32>
!i = !trace.tensor<[4], i32, [1]>
trace.graph @copy_converts(%i: !i) {
  // expected-error @+1 {{expected elements of type 'f32', found 'i32'}}
  %0 = trace.copy %i : (!i) -> !v
  trace.return() []
}

// -----

!v = !trace.tensor<[4], f32>
!m = !trace.tensor<[4, 5], f32, [5, 1]>
trace.graph @short_map(%m: !m) {
  // expected-error @+1 {{expected 2 expressions in the map, found 1}}
  %0 = trace.reindex %m[d0] : !m -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
trace.graph @missing_index_tensor(%x: !x) {
  // expected-error @+1 {{has 1 dimensions and 0 index tensors, too few for i0}}
  %0 = trace.reindex %x[i0] : !x -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
!i = !trace.tensor<[4], i32, [1]>
trace.graph @narrow_indices(%x: !x, %i: !i) {
  // expected-error @+1 {{expected elements of type 'i64', found 'i32'}}
  %0 = trace.reindex %x[i0] with(%i) : !x with(!i) -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!u = !trace.tensor<[5], f32>
trace.graph @otherwise_of_other_sizes(%x: !x) {
  // expected-error @+1 {{expected an operand of sizes [5], found [4]}}
  %0 = trace.reindex %x[d0] else %x : !x else !x -> !u
  trace.return() []
}

// -----

!s = !trace.tensor<[], f32>
!m = !trace.tensor<[4, 5], f32, [5, 1]>
trace.graph @descending_dims(%m: !m) {
  // expected-error @+1 {{expected ascending dimensions below 2}}
  %0 = trace.reduce sum %m over [1, 0] : !m -> !s
  trace.return() []
}

// -----

!v = !trace.tensor<[4], f32>
!m = !trace.tensor<[4, 5], f32, [5, 1]>
trace.graph @wrong_dims_kept(%m: !m) {
  // expected-error @+1 {{expected a result of sizes [5]}}
  %0 = trace.reduce sum %m over [0] : !m -> !v
  trace.return() []
}

// -----

!h = !trace.tensor<[4], f16, [1]>
trace.graph @half_accumulator(%h: !h) {
  // expected-error @+1 {{does not accumulate in 'f16'}}
  %0 = trace.reduce sum %h over [0] : !h -> !trace.tensor<[], f16>
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!v = !trace.tensor<[4], f32>
trace.graph @visible_update_unplaced(%x: !x) {
  // expected-error @+1 {{expected a result of the destination's type}}
  %0 = trace.update visible %x[d0] = %x : !x = !x -> !v
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!u = !trace.tensor<[5], f32>
trace.graph @update_resizes(%x: !x) {
  // expected-error @+1 {{expected a result of the destination's sizes and elements}}
  %0 = trace.update %x[d0] = %x : !x = !x -> !u
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
!w = !trace.tensor<[5], f32, [1]>
trace.graph @materialize_resizes(%x: !x) {
  // expected-error @+1 {{expected a result of the operand's sizes and elements}}
  %0 = trace.materialize %x : !x -> !w
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @kernel_yields_too_little() {
  // expected-error @+1 {{must end with a trace.yield of its results}}
  %0 = trace.kernel -> (!x) {
    trace.yield
  }
  trace.return() []
}

// -----

!v = !trace.tensor<[4], f32>
trace.graph @write_to_a_value() {
  %v = trace.undefined : !v
  trace.kernel {
    // expected-error @+1 {{expected a destination with strides}}
    trace.write %v[d0] = %v : !v = !v
    trace.yield
  }
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @missing_offset(%x: !x) {
  // expected-error @+1 {{expected one offset for each tensor}}
  trace.launch @k(%x) offsets [] symbols [] tiles <1> work <1> scratch <0> : !x
  trace.return() []
}

// -----

!x = !trace.tensor<[4], i32, [1]>
trace.graph @contraction_of_integers(%x: !x) {
  // expected-error @+1 {{is not defined for 'i32'}}
  %0 = trace.contract %x[d0] * %x[d0] over [4] : (!x, !x) -> !trace.tensor<[], i32>
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @empty_contraction(%x: !x) {
  // expected-error @+1 {{expected sizes above zero, found [0]}}
  %0 = trace.contract %x[d0] * %x[d0] over [0] : (!x, !x) -> !trace.tensor<[], f32>
  trace.return() []
}

// -----

!x = !trace.tensor<[4], f32, [1]>
trace.graph @triangle_out_of_range(%x: !x) {
  // expected-error @+1 {{expected a triangle of two dimensions below 1}}
  %0 = trace.reduce sum %x over [0] {triangle = array<i32: 0, 1>} : !x -> !trace.tensor<[], f32>
  trace.return() []
}

// -----

// expected-error @+1 {{has no argument 0 to freeze}}
trace.graph @missing_frozen_argument() attributes {frozen = array<i32: 0>} {
  trace.return() []
}

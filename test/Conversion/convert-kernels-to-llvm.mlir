// RUN: trace-opt %s --split-input-file --verify-diagnostics --convert-kernels-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=unrealized_conversion_cast

// CHECK-LABEL: llvm.func @arguments_are_unpacked
//  CHECK-SAME:     (%[[PACKED:.*]]: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64, %{{.*}}: !llvm.ptr)
//       CHECK:   %[[FIRST:.*]] = llvm.getelementptr %[[PACKED]][0]
//  CHECK-NEXT:   llvm.load %[[FIRST]] : !llvm.ptr -> !llvm.ptr
//       CHECK:   %[[SECOND:.*]] = llvm.getelementptr %[[PACKED]][1]
//  CHECK-NEXT:   llvm.load %[[SECOND]] : !llvm.ptr -> i64
//       CHECK:   llvm.cond_br
//       CHECK:   llvm.store %{{.*}} : vector<8xf32>, !llvm.ptr
func.func @arguments_are_unpacked(%begin: index, %end: index, %scratch: memref<?xi8>,
                                  %out: memref<?xf32>, %step: index) {
  %ones = arith.constant dense<1.0> : vector<8xf32>
  scf.for %i = %begin to %end step %step {
    vector.store %ones, %out[%i] : memref<?xf32>, vector<8xf32>
  }
  return
}

// -----

// Eager gives some integer for a NaN, where LLVM gives poison.
// CHECK-LABEL: llvm.func @conversion_to_integer_is_frozen
//       CHECK:   %[[RAW:.*]] = llvm.fptosi
//  CHECK-NEXT:   %[[FROZEN:.*]] = llvm.freeze %[[RAW]]
//       CHECK:   llvm.store %[[FROZEN]]
func.func @conversion_to_integer_is_frozen(%begin: index, %end: index, %scratch: memref<?xi8>,
                                           %x: memref<?xf32>, %out: memref<?xi32>) {
  %0 = memref.load %x[%begin] : memref<?xf32>
  %1 = arith.fptosi %0 : f32 to i32
  memref.store %1, %out[%begin] : memref<?xi32>
  return
}

// -----

// expected-error @+1 {{expected the arguments of an outlined kernel}}
func.func @not_a_kernel(%x: f32) {
  return
}

// RUN: trace-opt %s --split-input-file --verify-diagnostics --convert-kernels-to-gpu | FileCheck %s

// CHECK-LABEL: gpu.func @each_block_has_its_own_scratch
//       CHECK:   %[[BLOCK:.*]] = gpu.block_id x
//       CHECK:   %[[OWN:.*]] = arith.muli %[[BLOCK]], %arg0
//  CHECK-NEXT:   %[[SHIFT:.*]] = arith.addi %[[OWN]], %arg3
//  CHECK-NEXT:   memref.view %arg2[%[[SHIFT]]]
func.func @each_block_has_its_own_scratch(%begin: index, %end: index, %scratch: memref<?xi8>,
                                          %size: index) {
  %row = memref.view %scratch[%size][%size] : memref<?xi8> to memref<?xf32>
  scf.for %tile = %begin to %end step %size {
  }
  return
}

// -----

// expected-error @+1 {{expected an outlined kernel, with one loop over its tiles}}
func.func @not_a_kernel() {
  return
}

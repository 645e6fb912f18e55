// RUN: trace-opt %s --split-input-file --verify-diagnostics --trace-vectorize=vector-bits=512 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,WIDE
// RUN: trace-opt %s --split-input-file --verify-diagnostics --trace-vectorize=vector-bits=128 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NARROW

!flat = memref<?xf32>
!view = memref<?xf32, strided<[1]>>
#same = affine_map<(d0) -> (d0)>
// CHECK-LABEL: func @only_the_tail_is_masked
//       CHECK:   scf.for
//   CHECK-NOT:     mask
//       CHECK:     vector.load
//        WIDE:     math.sin %{{.*}} : vector<{{16|32|64}}xf32>
//      NARROW:     math.sin %{{.*}} : vector<{{4|8}}xf32>
//       CHECK:     vector.store
//       CHECK:   vector.maskedload
//       CHECK:   vector.maskedstore
//   CHECK-NOT:   linalg.
func.func @only_the_tail_is_masked(%x: !flat, %y: !flat, %n: index) {
  %in = memref.reinterpret_cast %x to offset: [0], sizes: [%n], strides: [1] : !flat to !view
  %out = memref.reinterpret_cast %y to offset: [0], sizes: [%n], strides: [1] : !flat to !view
  linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%in : !view) outs(%out : !view) {
  ^bb0(%a: f32, %old: f32):
    %0 = math.sin %a : f32
    linalg.yield %0 : f32
  }
  return
}

// -----

!flat = memref<?xf32>
!rows = memref<?x1024xf32, strided<[1024, 1]>>
!sums = memref<?xf32, strided<[1]>>
#same = affine_map<(d0, d1) -> (d0, d1)>
#row = affine_map<(d0, d1) -> (d0)>
// CHECK-LABEL: func @row_sum_combines_its_lanes_once
//   CHECK-NOT:   {{mask|linalg\.}}
//       CHECK:   scf.for {{.*}} iter_args
//       CHECK:     arith.addf %{{.*}} : vector<{{[0-9]+}}xf32>
//       CHECK:     scf.yield
//       CHECK:   {{vector.reduction|vector.shuffle}}
//       CHECK:   memref.store
func.func @row_sum_combines_its_lanes_once(%x: !flat, %y: !flat, %n: index) {
  %in = memref.reinterpret_cast %x to offset: [0], sizes: [%n, 1024], strides: [1024, 1]
      : !flat to !rows
  %out = memref.reinterpret_cast %y to offset: [0], sizes: [%n], strides: [1] : !flat to !sums
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%out : !sums)
  linalg.generic {indexing_maps = [#same, #row], iterator_types = ["parallel", "reduction"]}
      ins(%in : !rows) outs(%out : !sums) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.addf %sum, %a : f32
    linalg.yield %0 : f32
  }
  return
}

// -----

!flat = memref<?xf32>
!rows = memref<?x1024xf32, strided<[1024, 1]>>
!sums = memref<1024xf32, strided<[1]>>
#same = affine_map<(d0, d1) -> (d0, d1)>
#column = affine_map<(d0, d1) -> (d1)>
// CHECK-LABEL: func @column_sum_keeps_a_column_in_each_lane
//   CHECK-NOT:   {{gather|vector.reduction|vector.shuffle}}
//       CHECK:   vector.store %{{.*}} vector<{{[0-9]+}}xf32>
func.func @column_sum_keeps_a_column_in_each_lane(%x: !flat, %y: !flat, %n: index) {
  %in = memref.reinterpret_cast %x to offset: [0], sizes: [%n, 1024], strides: [1024, 1]
      : !flat to !rows
  %out = memref.reinterpret_cast %y to offset: [0], sizes: [1024], strides: [1] : !flat to !sums
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%out : !sums)
  linalg.generic {indexing_maps = [#same, #column], iterator_types = ["reduction", "parallel"]}
      ins(%in : !rows) outs(%out : !sums) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.addf %sum, %a : f32
    linalg.yield %0 : f32
  }
  return
}

// -----

func.func @operand_is_not_a_view(%out: memref<8xf32>) {
  // expected-error @+1 {{expected each operand to be a memref.reinterpret_cast}}
  linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
      outs(%out : memref<8xf32>) {
  ^bb0(%old: f32):
    linalg.yield %old : f32
  }
  return
}

// -----

!deep = memref<
  1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x
  1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
#same = affine_map<(
  d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10, d11, d12, d13, d14, d15, d16, d17, d18, d19, d20,
  d21, d22, d23, d24, d25, d26, d27, d28, d29, d30, d31, d32, d33, d34, d35, d36, d37, d38, d39,
  d40, d41, d42, d43, d44, d45, d46, d47, d48, d49, d50, d51, d52, d53, d54, d55, d56, d57, d58,
  d59, d60, d61, d62, d63
) -> (
  d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10, d11, d12, d13, d14, d15, d16, d17, d18, d19, d20,
  d21, d22, d23, d24, d25, d26, d27, d28, d29, d30, d31, d32, d33, d34, d35, d36, d37, d38, d39,
  d40, d41, d42, d43, d44, d45, d46, d47, d48, d49, d50, d51, d52, d53, d54, d55, d56, d57, d58,
  d59, d60, d61, d62, d63
)>
#loops = [
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel",
  "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel", "parallel"
]
func.func @too_many_loops(%out: !deep) {
  // expected-error @+1 {{expected at most 63 loops}}
  linalg.generic {indexing_maps = [#same], iterator_types = #loops} outs(%out : !deep) {
  ^bb0(%old: f32):
    linalg.yield %old : f32
  }
  return
}

// RUN: trace-opt %s --split-input-file --trace-expand-math | FileCheck %s

// The clamps are selects, which lower to one instruction and let NaN through.
// CHECK-LABEL: func @tanh_clamps_with_selects
//  CHECK-SAME:   (%[[X:.*]]: vector<16xf32>)
//       CHECK:   %[[ABOVE:.*]] = arith.cmpf olt, %{{.*}}, %[[X]]
//       CHECK:   arith.select %[[ABOVE]], %{{.*}}, %[[X]]
//   CHECK-NOT:   {{arith.min|arith.max|fastmath}}
//       CHECK:   %[[RESULT:.*]] = arith.divf
//  CHECK-NEXT:   return %[[RESULT]]
func.func @tanh_clamps_with_selects(%x: vector<16xf32>) -> vector<16xf32> {
  %0 = math.tanh %x : vector<16xf32>
  return %0 : vector<16xf32>
}

// -----

// CHECK-LABEL: func @no_branches_or_calls
//   CHECK-NOT:   {{scf\.|call @|math\.(a?(sin|cos|tan)|erf|exp|log|pow|rsqrt)}}
//       CHECK:   return
func.func @no_branches_or_calls(%x: vector<8xf32>, %y: f64) -> (vector<8xf32>, f64) {
  %0 = math.exp %x : vector<8xf32>
  %1 = math.exp2 %0 : vector<8xf32>
  %2 = math.expm1 %1 : vector<8xf32>
  %3 = math.log %2 : vector<8xf32>
  %4 = math.log2 %3 : vector<8xf32>
  %5 = math.log10 %4 : vector<8xf32>
  %6 = math.log1p %5 : vector<8xf32>
  %7 = math.erf %6 : vector<8xf32>
  %8 = math.rsqrt %7 : vector<8xf32>
  %9 = math.powf %8, %x : vector<8xf32>
  %10 = math.erfc %y : f64
  %11 = math.asin %10 : f64
  %12 = math.acos %11 : f64
  %13 = math.atan %12 : f64
  %14 = math.atan2 %13, %y : f64
  %15 = math.sinh %14 : f64
  %16 = math.cosh %15 : f64
  %17 = math.asinh %16 : f64
  %18 = math.acosh %17 : f64
  %19 = math.atanh %18 : f64
  %20 = math.powf %19, %y : f64
  return %9, %20 : vector<8xf32>, f64
}

// -----

//       CHECK: func private @sinf(f32) -> f32
//   CHECK-NOT: func private
// CHECK-LABEL: func @large_arguments_go_to_libm
//  CHECK-SAME:   (%[[X:.*]]: vector<4xf32>)
//       CHECK:   vector.reduction <or>, %[[RARE:[^ ]*]]
//       CHECK:   scf.if
//       CHECK:     %[[SLOW:.*]] = scf.for %[[LANE:[^ ]*]] =
//       CHECK:       %[[INPUT:.*]] = vector.extract %[[X]][%[[LANE]]]
//       CHECK:       call @sinf(%[[INPUT]])
//       CHECK:     arith.select %[[RARE]], %[[SLOW]], %[[USUAL:[^ ]*]]
//       CHECK:   else
//  CHECK-NEXT:     scf.yield %[[USUAL]]
//       CHECK:   call @sinf
func.func @large_arguments_go_to_libm(%x: vector<4xf32>) -> vector<4xf32> {
  %0 = math.sin %x : vector<4xf32>
  %1 = math.sin %0 : vector<4xf32>
  return %1 : vector<4xf32>
}

// -----

//   CHECK-DAG: func private @cos(f64) -> f64
//   CHECK-DAG: func private @tan(f64) -> f64
// CHECK-LABEL: func @scalars_in_a_region
//   CHECK-NOT:   {{vector\.|scf.for}}
//       CHECK:   call @cos(
//   CHECK-NOT:   {{vector\.|scf.for}}
//       CHECK:   call @tan(
func.func @scalars_in_a_region(%condition: i1, %x: f64) -> f64 {
  %0 = scf.if %condition -> f64 {
    %1 = math.cos %x : f64
    scf.yield %1 : f64
  } else {
    %1 = math.tan %x : f64
    scf.yield %1 : f64
  }
  return %0 : f64
}

// -----

// CHECK-LABEL: func @unchanged
//  CHECK-NEXT:   math.sqrt
//  CHECK-NEXT:   math.floor
//  CHECK-NEXT:   math.exp %{{.*}} : tensor<4xf32>
//  CHECK-NEXT:   math.exp %{{.*}} : f16
//  CHECK-NEXT:   return
func.func @unchanged(%x: f32, %tensor: tensor<4xf32>, %half: f16) -> (f32, tensor<4xf32>, f16) {
  %0 = math.sqrt %x : f32
  %1 = math.floor %0 : f32
  %2 = math.exp %tensor : tensor<4xf32>
  %3 = math.exp %half : f16
  return %1, %2, %3 : f32, tensor<4xf32>, f16
}

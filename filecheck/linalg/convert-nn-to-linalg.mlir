// RUN: tenfold-opt %s --split-input-file -p convert-nn-to-linalg | filecheck %s
// RUN: tenfold-opt %s --split-input-file -p select-schedules,fuse-kernels,convert-nn-to-linalg | filecheck %s --check-prefix=FUSED

// A sum of products is a contraction. Constants are exact, and the inputs keep their names.
// CHECK-LABEL: func.func @main(%0: tensor<?x4xf32> {ml_program.identifier = "x"}) -> (tensor<?x2xf32>
// CHECK:       %[[N:.*]] = tensor.dim %0
// CHECK:       %[[W:.*]] = arith.constant dense<{{.*}}[0.000000e+00, -0.000000e+00], [0x7f800000, 0x7fc00000]]> : tensor<4x2xf32>
// CHECK:       tensor.empty(%[[N]]) : tensor<?x2xf32>
// CHECK:       linalg.fill
// CHECK:       linalg.generic {{.*}} -> (d0, d2)>, {{.*}} -> (d2, d1)>, {{.*}} -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%0, %[[W]] :
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  arith.mulf
// CHECK-NEXT:  arith.addf
// CHECK-NEXT:  linalg.yield
// FUSED:       "parallel", "parallel", "reduction"
// FUSED:       math.tanh
func.func @main(%x: !nn.tensor<[n, 4], f32>) -> !nn.tensor<[n, 2], f32> {
  %w = nn.constant 4x2xf32[1.0, 2.0, 3.0, 4.0, 0.0, -0.0, inf, nan]
  %m = nn.matmul %x, %w {my.device = "npu"}
  %y = nn.tanh %m
  func.return %y : !nn.tensor<[n, 2], f32>
}

// -----

// A conv's input is padded, and its groups get a loop. What it needs of sizes is asserted.
// CHECK-LABEL: func.func @main
// CHECK:       cf.assert %{{.*}}, "{{.*}}a window of 3 does not fit in a size of w; the model needs w >= 1"
// CHECK:       tensor.pad %0 low[0, 0, 1] high[0, 0, 1]
// CHECK:       tensor.expand_shape {{.*}} into tensor<?x2x3x?xf32>
// CHECK:       tensor.expand_shape {{.*}} into tensor<2x2x3x3xf32>
// CHECK:       linalg.generic {{.*}} -> (d0, d1, d5, (d3 + d4))>, {{.*}} -> (d1, d2, d5, d4)>
// CHECK:       tensor.collapse_shape {{.*}} into tensor<?x4x?xf32>
func.func @conv(%x: !nn.tensor<[n, 6, w], f32>, %f: !nn.tensor<[4, 3, 3], f32>)
    -> !nn.tensor<[n, 4, w], f32> {
  %y = nn.conv %x, %f {window = <kernel = [3], pads = [1, 1]>, groups = 2}
  func.return %y : !nn.tensor<[n, 4, w], f32>
}

// -----

// Attention computes its scores once, and both of its products are contractions.
// CHECK-LABEL: func.func @main
// CHECK:       cf.assert %{{.*}}, "input 'v' must have the shape [t, 5]"
// CHECK:       "parallel", "parallel", "reduction"]} ins(%{{.*}}, %1 :
// CHECK-NOT:   , %1 :
// CHECK:       arith.maximumf
// CHECK-NOT:   , %1 :
// CHECK:       "parallel", "parallel", "reduction"]} ins(%{{.*}}, %2 : tensor<?x?xf32>, tensor<?x5xf32>)
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  arith.mulf
func.func @main(%q: !nn.tensor<[s, 8], f32>, %k: !nn.tensor<[t, 8], f32>, %v: !nn.tensor<[t, 5], f32>)
    -> !nn.tensor<[s, 5], f32> {
  %y = nn.attention %q, %k, %v {scale = 0.5}
  func.return %y : !nn.tensor<[s, 5], f32>
}

// -----

// Ops that move data need no generic, and a tensor that only gives its shape is not computed.
// CHECK-LABEL: func.func @main
// CHECK-NOT:   linalg
// CHECK:       tensor.extract_slice %0[0, 1] [%{{.*}}, 3] [1, 2]
// CHECK-NEXT:  tensor.concat dim(1)
// CHECK-NEXT:  tensor.collapse_shape
// CHECK-NEXT:  func.return
func.func @main(%x: !nn.tensor<[n, 6], f16>) -> !nn.tensor<[9 * n], f16> {
  %size = nn.shape %x
  %odd = nn.slice %x {axis = 1, start = 1, size = 3, step = 2}
  %both = nn.concat %x, %odd {axis = 1}
  %y = nn.reshape %both, sources %size {shape = [9 * n]}
  func.return %y : !nn.tensor<[9 * n], f16>
}

// -----

// Indices are checked before they are used. Only the signature has unsigned types.
// CHECK-LABEL: func.func @main(%0: tensor<7x4xui8>
// CHECK:       %[[X:.*]] = tensor.bitcast %0 : tensor<7x4xui8> to tensor<7x4xi8>
// CHECK:       iterator_types = ["reduction"]} ins(%1 : tensor<3xi64>)
// CHECK:       cf.assert %{{.*}}, "{{.*}}an index is out of range"
// CHECK:       tensor.extract %[[X]]
// CHECK:       tensor.bitcast %{{.*}} : tensor<3x4xi8> to tensor<3x4xui8>
func.func @main(%x: !nn.tensor<[7, 4], ui8>, %i: !nn.tensor<[3], i64>) -> !nn.tensor<[3, 4], ui8> {
  %y = nn.gather %x, %i {axis = 0}
  func.return %y : !nn.tensor<[3, 4], ui8>
}

// -----

// Sequential work is a loop that carries its result and its variables.
// CHECK-LABEL: func.func @main
// CHECK:       scf.for {{.*}} -> (tensor<5xf32>, f32)
// CHECK:       arith.addf
// CHECK:       tensor.insert_slice
func.func @main(%x: !nn.tensor<[5], f32>) -> !nn.tensor<[5], f32> {
  %y = nn.cumulate %x {kind = sum, axis = 0}
  func.return %y : !nn.tensor<[5], f32>
}

// -----

// A call of a library is exported as what it computes.
// CHECK-LABEL: func.func @main
// CHECK:       math.exp
// CHECK:       arith.negf
func.func @main(%x: !nn.tensor<[n], f32>) -> (!nn.tensor<[n], f32>, !nn.tensor<[n], f32>) {
  %y, %z = nn.extern %x {backend = "vendor"} body(%a: !nn.tensor<[n], f32>) {
    %e = nn.exp %a
    %m = nn.neg %e
    nn.yield %e, %m
  }
  func.return %y, %z : !nn.tensor<[n], f32>, !nn.tensor<[n], f32>
}

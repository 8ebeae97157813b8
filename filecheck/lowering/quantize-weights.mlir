// RUN: tenfold-opt %s -p 'quantize-weights{target=x86-64-v3 precision=int4}' | filecheck %s
// RUN: tenfold-opt %s -p 'keep-float{keep_float=w},quantize-weights{precision=int4}' | filecheck %s --check-prefix KEPT

// KEPT: nn.float_weights = ["w"]
func.func @main(%ids: !nn.tensor<[n], i64>) -> !nn.tensor<[n, 80], f32> {
  %table = nn.weight "table" : 100x64xf32
  %w = nn.weight "w" : 64x80xf32
  // CHECK: nn.gather {{.*}} : !nn.tensor<[n, 64], ui8>
  // CHECK: nn.dequantize_blocks {{.*}} {size = 64, bits = 8, block = 64}
  %e = nn.gather %table, %ids {axis = 0}
  // CHECK: nn.block_matmul {{.*}} zero_points {{.*}} {bits = 4, block = 32, rounded = true}
  // KEPT: nn.matmul
  %y = nn.matmul %e, %w
  func.return %y : !nn.tensor<[n, 80], f32>
}

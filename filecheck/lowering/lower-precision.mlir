// RUN: tenfold-opt %s -p 'lower-precision{target="x86-64-v4-vnni" precision=half}' | filecheck %s
// RUN: tenfold-opt %s -p 'lower-precision{target="x86-64-v3" precision=int8}' | filecheck %s --check-prefix=BYTES
// RUN: tenfold-opt %s -p 'lower-precision{target=generic precision=int8}' --remarks 2>&1 | filecheck %s --check-prefix=FLOATS

// CHECK: nn.block_matmul %x, {{.*}} {bits = 13, block = 192, rounded = true} : !nn.tensor<[n, 128, 256], f32>
// BYTES: nn.block_matmul %x, {{.*}} {bits = 7, block = 128, rounded = true}
// FLOATS: nn.matmul stays in floats, which are as fast on this target
func.func @main(%x: !nn.tensor<[n, 128, 384], f32>) -> !nn.tensor<[n, 128, 256], f32> {
  %w = nn.weight "w" : 384x256xf32
  %y = nn.matmul %x, %w
  func.return %y : !nn.tensor<[n, 128, 256], f32>
}

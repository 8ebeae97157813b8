// RUN: tenfold-opt %s -p 'round-products{target=cuda-sm90},select-schedules' | filecheck %s
// RUN: tenfold-opt %s -p 'round-products{target=cuda-sm90 precision=float},select-schedules{target=cuda-sm90 precision=float}' | filecheck %s --check-prefix=FLOAT
// RUN: tenfold-opt %s -p 'lower{target=cuda-sm90 precision=int8}' -t cuda | filecheck %s --check-prefix=BYTES

// Only a product reads %h. An addition reads %stream too, so that stays in f32.
// CHECK:      %stream = nn.exp %x
// CHECK-NEXT: nn.matmul %stream, {{.*}} operands = f16, weights = f16>
// CHECK-NEXT: %h = nn.relu
// CHECK-NEXT: %[[HALF:.*]] = nn.cast %h {to = f16}
// CHECK-NEXT: %[[WIDE:.*]] = nn.cast %[[HALF]] {to = f32}
// CHECK-NEXT: nn.matmul %[[WIDE]], {{.*}} operands = f16
// CHECK-NEXT: nn.add

// FLOAT-NOT: f16
// FLOAT:     operands = tf32
// FLOAT-NOT: f16

// BYTES: k32.s32.s8.s8
// BYTES: k_tiled_rounded_blocks
builtin.module attributes {nn.half_products} {
  func.func @main(%x: !nn.tensor<[256, 256], f32>) -> !nn.tensor<[256, 256], f32> {
    %w = nn.weight "w" : 256x256xf32
    %stream = nn.exp %x
    %0 = nn.matmul %stream, %w
    %h = nn.relu %0
    %1 = nn.matmul %h, %w
    %y = nn.add %1, %stream
    func.return %y : !nn.tensor<[256, 256], f32>
  }
}

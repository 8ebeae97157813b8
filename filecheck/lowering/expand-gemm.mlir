// RUN: tenfold-opt %s --split-input-file -p 'expand-gemm{target=x86-64-v3}' --verify-diagnostics | filecheck %s

// Four rows of three vectors are twelve sums. Both products share the routines.
// CHECK: loop.kernel "tile_4x24"
// CHECK: loop.local 12 : 8xf32
// CHECK: loop.for k = 0 to steps {
// CHECK-COUNT-3: loop.load {{.*}} : 8xf32
// CHECK-NEXT: loop.for r = 0 to 4 unroll true {
// CHECK: loop.splat
// CHECK-COUNT-3: loop.fma
// CHECK: loop.kernel "product_4x24"
// CHECK-NOT: loop.kernel "product
// CHECK: loop.kernel "twice"
// CHECK-NEXT: loop.call "product_4x24"(%a{{.*}}) [m, 2, 64, 64, 48, 3072, 0]
// CHECK-NEXT: loop.call "product_4x24"(%a{{.*}}) [m, 1, 8, 64, 48, 292, 1]
loop.kernel "twice" [m] (%a: !loop.buffer<f32>, %b: !loop.buffer<f32>, %c: !loop.buffer<f32>) {
  loop.gemm %a, %b, %c tile 4x24 rows m panels 2 depth 64 strides [64, 48]
  loop.gemm %a, %b, %c tile 4x24 rows m panels 1 depth 8 strides [64, 48] accumulate 1 prefetch 100
}

// -----

// CHECK: loop.kernel "tile_2x16_ui8_i8"
// CHECK: loop.for k = 0 to steps {
// CHECK: loop.repeat {{.*}} : 32xui8
// CHECK: loop.dot {{.*}} saturate true : 8xi32
loop.kernel "bytes" [m] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>, %c: !loop.buffer<i32>) {
  loop.gemm %a, %b, %c tile 2x16 format <lhs = ui8, rhs = i8, group = 4, saturate = true> rows m panels 1 depth 64 strides [64, 16]
}

// -----

loop.kernel "large" [m] (%a: !loop.buffer<f32>, %b: !loop.buffer<f32>, %c: !loop.buffer<f32>) {
  // expected-error @below {{the tile 6x64 needs 56 registers, and x86-64-v3 has 16}}
  loop.gemm %a, %b, %c tile 6x64 rows m panels 1 depth 64 strides [64, 64]
}

// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=generic},fuse-kernels,bufferize' --verify-roundtrip | filecheck %s

// A kernel's body is still nn, and says which inputs are weights. Equal layers share it.
// CHECK: loop.kernel "matmul" [m]
// CHECK-NEXT: loop.compute (%x, %w) into (%y) weights [1] (%[[X:.*]]: !nn.tensor<[m, 8], f32>, %[[W:.*]]: !nn.tensor<[8, 8], f32>) {
// CHECK-NEXT: nn.matmul %[[X]], %[[W]] {schedule = #nn.schedule<matmul, tile = 3x4
// CHECK-NEXT: nn.relu
// CHECK-NEXT: nn.yield
// CHECK-NOT: loop.kernel
// CHECK: loop.entry {{.*}} target "generic"
// CHECK-NEXT: %[[Y:.*]] = loop.output 0 : f32
// CHECK-NEXT: %[[T:.*]] = loop.alloc 8 * m : f32
// CHECK-NEXT: %[[A:.*]] = loop.weight "a"
// CHECK-NEXT: loop.call "matmul"(%[[T]], %x_1, %[[A]]) [m]
// CHECK-NEXT: %[[B:.*]] = loop.weight "b"
// CHECK-NEXT: loop.call "matmul"(%[[Y]], %[[T]], %[[B]]) [m]
func.func @main(%x: !nn.tensor<[m, 8], f32>) -> !nn.tensor<[m, 8], f32> {
  %a = nn.weight "a" : 8x8xf32
  %b = nn.weight "b" : 8x8xf32
  %0 = nn.matmul %x, %a
  %1 = nn.relu %0
  %2 = nn.matmul %1, %b
  %3 = nn.relu %2
  func.return %3 : !nn.tensor<[m, 8], f32>
}

// -----

// A reshape is a view, and a value that is returned twice is copied once.
// CHECK: loop.entry
// CHECK-NEXT: loop.guard n <= 64
// CHECK-NEXT: %[[FIRST:.*]] = loop.output 0
// CHECK-NEXT: %[[SECOND:.*]] = loop.output 1
// CHECK-NEXT: loop.call "cumulate"(%[[FIRST]], %x
// CHECK-NEXT: loop.call "copy_f32"(%[[SECOND]], %[[FIRST]]) [2 * n]
func.func @main(%x: !nn.tensor<[n, 2], f32>) -> (!nn.tensor<[2 * n], f32>, !nn.tensor<[2 * n], f32>) {
  nn.guard n <= 64
  %0 = nn.reshape %x {shape = [2 * n]}
  %1 = nn.cumulate %0 {kind = sum, axis = 0}
  func.return %1, %1 : !nn.tensor<[2 * n], f32>, !nn.tensor<[2 * n], f32>
}

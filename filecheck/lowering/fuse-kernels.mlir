// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=x86-64-v3},fuse-kernels' | filecheck %s

// CHECK-LABEL: @chain_that_nobody_named
// CHECK-NEXT: nn.fused %x
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce
// CHECK-NEXT: nn.yield
func.func @chain_that_nobody_named(%x: !nn.tensor<[m, n], f32>) -> !nn.tensor<[n, 1], f32> {
  %0 = nn.transpose %x {perm = [1, 0]}
  %1 = nn.tanh %0
  %2 = nn.mul %1, %1
  %3 = nn.reduce %2 {kind = sum, axes = [1]}
  func.return %3 : !nn.tensor<[n, 1], f32>
}

// -----

// A broadcast would compute each exp many times.
// CHECK-LABEL: @broadcast_work_is_stored
// CHECK-NOT: nn.fused
func.func @broadcast_work_is_stored(%x: !nn.tensor<[64, 9], f32>, %v: !nn.tensor<[9], f32>) -> !nn.tensor<[64, 9], f32> {
  %0 = nn.exp %v
  %1 = nn.add %x, %0
  func.return %1 : !nn.tensor<[64, 9], f32>
}

// -----

// CHECK-LABEL: @returned_value_is_stored
// CHECK-NOT: nn.fused
func.func @returned_value_is_stored(%x: !nn.tensor<[9], f32>) -> (!nn.tensor<[9], f32>, !nn.tensor<[9], f32>) {
  %0 = nn.exp %x
  %1 = nn.neg %0
  func.return %0, %1 : !nn.tensor<[9], f32>, !nn.tensor<[9], f32>
}

// -----

// An activation follows the product before it, and does not lead the one after.
// CHECK-LABEL: @epilogue
// CHECK: nn.fused
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: nn.gelu
// CHECK-NEXT: nn.yield
// CHECK: nn.fused
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: nn.add
func.func @epilogue(%x: !nn.tensor<[999, 16], f32>) -> !nn.tensor<[999, 16], f32> {
  %w = nn.weight "w" : 16x16xf32
  %0 = nn.matmul %x, %w
  %1 = nn.gelu %0
  %2 = nn.matmul %1, %w
  %3 = nn.add %2, %x
  func.return %3 : !nn.tensor<[999, 16], f32>
}

// -----

// Patches are never stored, however many kernels read them.
// CHECK-LABEL: @unfold
// CHECK: nn.fused %x
// CHECK-NEXT: nn.unfold
// CHECK-NEXT: nn.reduce
// CHECK: nn.fused %x
// CHECK-NEXT: nn.unfold
// CHECK-NEXT: nn.tanh
func.func @unfold(%x: !nn.tensor<[1, 4, 4, 3], f32>) -> (!nn.tensor<[1, 9, 1], f32>, !nn.tensor<[1, 9, 12], f32>) {
  %0 = nn.unfold %x {window = <kernel = [2, 2]>, layout = nhwc}
  %1 = nn.reduce %0 {kind = max, axes = [2]}
  %2 = nn.tanh %0
  func.return %1, %2 : !nn.tensor<[1, 9, 1], f32>, !nn.tensor<[1, 9, 12], f32>
}

// -----

// CHECK-LABEL: @size_gets_no_kernel
// CHECK-NEXT: nn.fused %x
// CHECK-NEXT: nn.generate_shape
// CHECK-NEXT: nn.cast
// CHECK-NEXT: nn.div
func.func @size_gets_no_kernel(%x: !nn.tensor<[h, w], f32>) -> !nn.tensor<[h, w], f32> {
  %0 = nn.generate_shape {values = [4 * h * w], shape = []}
  %1 = nn.cast %0 {to = f32}
  %2 = nn.div %x, %1
  func.return %2 : !nn.tensor<[h, w], f32>
}

// Each built-in schedule: where it is selected, and the loops that it writes.
// RUN: tenfold-opt %s --split-input-file -p 'prepare-integers{target=x86-64-v3},select-schedules{target=x86-64-v3},fuse-kernels,bufferize,expand-schedules' | filecheck %s

// CHECK-LABEL: schedule "matmul, tile = 6x16, block = 96x32"
// A right operand that is no weight is packed by a nest.
// CHECK: loop.nest
// CHECK: loop.gemm {{.*}} tile 6x16
func.func @matmul(%a: !nn.tensor<[20, 8], f32>, %b: !nn.tensor<[8, 32], f32>) -> !nn.tensor<[20, 32], f32> {
  %0 = nn.matmul %a, %b
  func.return %0 : !nn.tensor<[20, 32], f32>
}

// -----

// CHECK-LABEL: schedule "matmul, integers = words, tile = 6x16
// CHECK: loop.gemm {{.*}} format <lhs = i16, rhs = i16, group = 2>
func.func @integer_matmul(%a: !nn.tensor<[20, 8], ui8>, %b: !nn.tensor<[8, 32], i8>) -> !nn.tensor<[20, 32], i32> {
  %0 = nn.integer_matmul %a, %b
  func.return %0 : !nn.tensor<[20, 32], i32>
}

// -----

// CHECK-LABEL: schedule "conv, tile = 6x16
// Patches of 3 x 3 x 8 are copied.
// CHECK: loop.nest [{{.*}} to 3, {{.*}} to 3, {{.*}} to 8]
// CHECK: loop.gemm {{.*}} depth 72
func.func @conv(%x: !nn.tensor<[1, 9, 9, 8], f32>) -> !nn.tensor<[1, 4, 4, 256], f32> {
  %w = nn.weight "w" : 256x8x3x3xf32
  %0 = nn.conv %x, %w {window = <kernel = [3, 3], strides = [2, 2]>, layout = nhwc}
  func.return %0 : !nn.tensor<[1, 4, 4, 256], f32>
}

// -----

// CHECK-LABEL: schedule "direct_conv, tile = 6x16
// Three rows of taps are read where they lie in the band.
// CHECK: loop.gemm {{.*}} depth 72 {{.*}} run 24 jump 272
func.func @direct_conv(%x: !nn.tensor<[1, 34, 34, 8], f32>) -> !nn.tensor<[1, 32, 32, 16], f32> {
  %w = nn.weight "w" : 16x8x3x3xf32
  %0 = nn.conv %x, %w {window = <kernel = [3, 3]>, layout = nhwc}
  func.return %0 : !nn.tensor<[1, 32, 32, 16], f32>
}

// -----

// CHECK-LABEL: schedule "winograd, outputs = 4
// CHECK: loop.call "winograd_input_6"
// CHECK: loop.for p{{[0-9]*}} = 0 to 36 {
// CHECK: loop.gemm {{.*}} depth 64
// CHECK: loop.call "winograd_output_6x
func.func @winograd(%x: !nn.tensor<[1, 34, 34, 64], f32>) -> !nn.tensor<[1, 32, 32, 64], f32> {
  %w = nn.weight "w" : 64x64x3x3xf32
  %0 = nn.conv %x, %w {window = <kernel = [3, 3]>, layout = nhwc}
  func.return %0 : !nn.tensor<[1, 32, 32, 64], f32>
}

// -----

// CHECK-LABEL: schedule "integer_winograd, outputs = 2, tile = 6x16, block = {{.*}}"
// CHECK: loop.for p{{[0-9]*}} = 0 to 16 {
// CHECK: loop.gemm {{.*}} format <lhs = i16, rhs = i16, group = 2>
func.func @integer_winograd(%x: !nn.tensor<[1, 18, 18, 32], ui8>) -> !nn.tensor<[1, 16, 16, 32], i32> {
  %w = nn.weight "w" : 32x32x3x3xi8
  %0 = nn.integer_conv %x, %w {window = <kernel = [3, 3]>, layout = nhwc}
  func.return %0 : !nn.tensor<[1, 16, 16, 32], i32>
}

// -----

// CHECK-LABEL: schedule "depthwise, tile = 6x16
// The 1x1 conv fills the band.
// CHECK: loop.gemm {{.*}} depth 8
// CHECK: loop.reduce sum [{{.*}} to 3, {{.*}} to 3]
// CHECK-NOT: loop.kernel
// CHECK: loop.entry
func.func @depthwise(%x: !nn.tensor<[1, 18, 18, 8], f32>) -> !nn.tensor<[1, 16, 16, 64], f32> {
  %wide = nn.weight "wide" : 64x8x1x1xf32
  %w = nn.weight "w" : 64x1x3x3xf32
  %0 = nn.conv %x, %wide {window = <kernel = [1, 1]>, layout = nhwc}
  %1 = nn.conv %0, %w {window = <kernel = [3, 3]>, groups = 64, layout = nhwc}
  func.return %1 : !nn.tensor<[1, 16, 16, 64], f32>
}

// -----

// CHECK-LABEL: schedule "attention, tile = 6x16, value_tile = 6x16, queries = 48"
// CHECK: loop.gemm {{.*}} depth 32
// CHECK: loop.reduce larger
// CHECK: loop.reduce sum
// CHECK: loop.gemm {{.*}} depth t
func.func @attention(%q: !nn.tensor<[4, t, 32], f32>, %k: !nn.tensor<[4, t, 32], f32>, %m: !nn.tensor<[t, t], f32>) -> !nn.tensor<[4, t, 32], f32> {
  %0 = nn.attention %q, %k, %k, mask %m {scale = 0.5}
  func.return %0 : !nn.tensor<[4, t, 32], f32>
}

// -----

// CHECK-LABEL: schedule "attention_by_columns, tile = 6x16"
// CHECK: loop.gemm {{.*}} rows t panels 1 depth 32
// CHECK: loop.nest [{{.*}} to 16]
// CHECK: loop.reduce larger
// CHECK: loop.gemm {{.*}} rows 32 panels 1 depth t
func.func @attention_by_columns(%q: !nn.tensor<[4, t, 32], f32>, %k: !nn.tensor<[4, t, 32], f32>) -> !nn.tensor<[4, t, 32], f32> {
  %0 = nn.attention %q, %k, %k {scale = 0.5}
  func.return %0 : !nn.tensor<[4, t, 32], f32>
}

// -----

// CHECK-LABEL: schedule "softmax"
// CHECK: loop.reduce larger [{{.*}} to 100]
// CHECK: loop.reduce sum [{{.*}} to 100]
// CHECK: loop.nest [{{.*}} to 100]
func.func @softmax(%x: !nn.tensor<[n, 100], f32>) -> !nn.tensor<[n, 100], f32> {
  %0 = nn.softmax %x {axis = 1}
  func.return %0 : !nn.tensor<[n, 100], f32>
}

// -----

// CHECK-LABEL: schedule "pool, cells = 4096"
// CHECK: loop.reduce max [{{r[0-9]*}} to 3]
// CHECK: loop.reduce max [{{r[0-9]*}} to 5]
func.func @pool(%x: !nn.tensor<[1, 2, 34, 36], f32>) -> !nn.tensor<[1, 2, 32, 32], f32> {
  %0 = nn.pool %x {kind = max, window = <kernel = [3, 5]>}
  func.return %0 : !nn.tensor<[1, 2, 32, 32], f32>
}

// -----

// CHECK-LABEL: schedule "moments"
// Each channel, and then each group.
// CHECK: loop.nest [{{.*}} to 32] parallel true
// CHECK: loop.nest [{{.*}} to 4, {{.*}} to 8] schedule <unroll = [], lanes = none> {
func.func @moments(%x: !nn.tensor<[1, 9, 9, 32], f32>) -> !nn.tensor<[2, 1, 32], f32> {
  %0 = nn.group_moments %x {groups = 4, epsilon = 1e-05}
  func.return %0 : !nn.tensor<[2, 1, 32], f32>
}

// -----

// CHECK-LABEL: loop.kernel "matmul"
// CHECK-NEXT: loop.nest [{{.*}} to 20, {{.*}} to 32] parallel true
// CHECK-NEXT: loop.reduce sum [{{.*}} to 8]
func.func @generic(%a: !nn.tensor<[20, 8], f32>, %b: !nn.tensor<[8, 32], f32>) -> !nn.tensor<[20, 32], f32> {
  %0 = nn.matmul %a, %b {schedule = #nn.schedule<generic>}
  func.return %0 : !nn.tensor<[20, 32], f32>
}

// -----

// CHECK-LABEL: schedule "block_matmul, staging = shared, scales = f32, tile = 5x16
// Each block of a row is rounded, and the weights reach the product as they are stored.
// CHECK: loop.reduce larger [{{.*}} to 32]
// CHECK: loop.gemm {{.*}} format <lhs = i8, rhs = ui8, group = 8, saturate = true, bits = 4, block = 32> scales
func.func @block_matmul(%x: !nn.tensor<[m, 64], f32>) -> !nn.tensor<[m, 32], f32> {
  %data = nn.weight "data" : 32x32xui8
  %scales = nn.weight "scales" : 32x2xf32
  %w = nn.dequantize_blocks %data, %scales {size = 64, bits = 4, block = 32, int8_products = true}
  %t = nn.transpose %w {perm = [1, 0]}
  %0 = nn.matmul %x, %t
  func.return %0 : !nn.tensor<[m, 32], f32>
}

// -----

// CHECK-LABEL: schedule "grouped
// The 8 groups fill the lanes, and each sums over its taps and its 2 channels.
// CHECK: loop.reduce sum [{{.*}} to 3, {{.*}} to 3, {{.*}} to 2]
func.func @grouped(%x: !nn.tensor<[1, 20, 20, 16], f32>) -> !nn.tensor<[1, 18, 18, 16], f32> {
  %w = nn.weight "w" : 16x2x3x3xf32
  %0 = nn.conv %x, %w {window = <kernel = [3, 3]>, groups = 8, layout = nhwc}
  func.return %0 : !nn.tensor<[1, 18, 18, 16], f32>
}

// -----

// CHECK-LABEL: schedule "pad"
// The middle of each row, and then both borders.
// CHECK: loop.nest [{{.*}} to 4, {{.*}} to 40]
// CHECK: loop.nest [{{.*}} to 4, {{.*}} to 2]
// CHECK: loop.nest [{{.*}} to 4, {{.*}} to 3]
func.func @pad(%x: !nn.tensor<[4, 40], f32>) -> !nn.tensor<[4, 45], f32> {
  %0 = nn.pad %x {before = [0, 2], after = [0, 3], mode = reflect}
  func.return %0 : !nn.tensor<[4, 45], f32>
}

// -----

// CHECK-LABEL: schedule "cumulate"
// CHECK: loop.for {{.*}} to 9
// CHECK-NEXT: loop.nest [{{.*}} to 40]
func.func @cumulate(%x: !nn.tensor<[9, 40], f32>) -> !nn.tensor<[9, 40], f32> {
  %0 = nn.cumulate %x {kind = sum, axis = 0}
  func.return %0 : !nn.tensor<[9, 40], f32>
}

// -----

// CHECK-LABEL: schedule "one_row"
// Eight rows of the matrix at a time.
// CHECK: loop.for {{.*}} to 3
// CHECK-NEXT: loop.nest [{{.*}} to 600]
func.func @one_row(%a: !nn.tensor<[1, 24], f32>, %b: !nn.tensor<[24, 600], f32>) -> !nn.tensor<[1, 600], f32> {
  %0 = nn.matmul %a, %b
  func.return %0 : !nn.tensor<[1, 600], f32>
}

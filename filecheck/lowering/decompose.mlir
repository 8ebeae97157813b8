// RUN: tenfold-opt %s --split-input-file -p decompose | filecheck %s

// CHECK-LABEL: @group_norm_in_parts
// CHECK: nn.group_moments %x, scale %g {groups = 2, epsilon = 1e-05} : !nn.tensor<[2, n, 8], f32>
// CHECK: nn.sub %x
// CHECK-NEXT: nn.mul
// CHECK-NOT: nn.group_norm
func.func @group_norm_in_parts(%x: !nn.tensor<[n, h, 8], f32>, %g: !nn.tensor<[8], f32>) -> !nn.tensor<[n, h, 8], f32> {
  %y = nn.group_norm %x, scale %g {groups = 2, epsilon = 1e-05, layout = nhwc}
  func.return %y : !nn.tensor<[n, h, 8], f32>
}

// -----

// CHECK-LABEL: @lone_pool_keeps_its_layout
// CHECK-NOT: nn.transpose
// CHECK: nn.pool %x {kind = max, window = <kernel = [2]>} :
// CHECK-NOT: nn.transpose
func.func @lone_pool_keeps_its_layout(%x: !nn.tensor<[1, 8, 9], f32>) -> !nn.tensor<[1, 8, 8], f32> {
  %a = nn.transpose %x {perm = [0, 2, 1]}
  %p = nn.pool %a {kind = max, window = <kernel = [2]>, layout = nhwc}
  %y = nn.transpose %p {perm = [0, 2, 1]}
  func.return %y : !nn.tensor<[1, 8, 8], f32>
}

// -----

// CHECK-LABEL: @padded_pool_stays_channels_last
// CHECK: nn.pool {{.*}} layout = nhwc
func.func @padded_pool_stays_channels_last(%x: !nn.tensor<[1, 8, 9], f32>) -> !nn.tensor<[1, 8, 9], f32> {
  %a = nn.transpose %x {perm = [0, 2, 1]}
  %p = nn.pool %a {kind = max, window = <kernel = [2], pads = [0, 1]>, layout = nhwc}
  %y = nn.transpose %p {perm = [0, 2, 1]}
  func.return %y : !nn.tensor<[1, 8, 9], f32>
}

// -----

// CHECK-LABEL: @patches_times_a_constant
// CHECK-NOT: nn.unfold
// CHECK: nn.conv %x, %{{.*}} {window = <kernel = [2, 2]>, layout = nhwc} : !nn.tensor<[1, 3, 3, 50], f32>
func.func @patches_times_a_constant(%x: !nn.tensor<[1, 4, 4, 3], f32>) -> !nn.tensor<[1, 9, 50], f32> {
  %w = nn.weight "w" : 12x50xf32
  %u = nn.unfold %x {window = <kernel = [2, 2]>, layout = nhwc}
  %y = nn.matmul %u, %w
  func.return %y : !nn.tensor<[1, 9, 50], f32>
}

// -----

// CHECK-LABEL: @patches_times_an_input
// CHECK: nn.unfold
// CHECK-NEXT: nn.matmul
func.func @patches_times_an_input(%x: !nn.tensor<[1, 4, 4, 3], f32>, %w: !nn.tensor<[12, 5], f32>) -> !nn.tensor<[1, 9, 5], f32> {
  %u = nn.unfold %x {window = <kernel = [2, 2]>, layout = nhwc}
  %y = nn.matmul %u, %w
  func.return %y : !nn.tensor<[1, 9, 5], f32>
}

// -----

// The query comes from another tensor, so only the key and the value merge.
// CHECK-LABEL: @projections
// CHECK: nn.matmul %x, %{{.*}} : !nn.tensor<[s, 16], f32>
// CHECK: nn.weight concat("k" : 16x16xf32, "v" : 16x16xf32) {axis = 1}
// CHECK: nn.matmul %c, %{{.*}} : !nn.tensor<[t, 32], f32>
// CHECK-NOT: nn.matmul
func.func @projections(%x: !nn.tensor<[s, 16], f32>, %c: !nn.tensor<[t, 16], f32>) -> !nn.tensor<[s, 16], f32> {
  %wq = nn.weight "q" : 16x16xf32
  %wk = nn.weight "k" : 16x16xf32
  %wv = nn.weight "v" : 16x16xf32
  %q = nn.matmul %x, %wq
  %k = nn.matmul %c, %wk
  %v = nn.matmul %c, %wv
  %y = nn.attention %q, %k, %v {scale = 0.25}
  func.return %y : !nn.tensor<[s, 16], f32>
}

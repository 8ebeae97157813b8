// RUN: tenfold-opt %s --split-input-file -p fuse-resblock | filecheck %s

// CHECK-LABEL: @with_time_skip_and_scale(
// CHECK: %y = nn.resblock %x, %f1, %f2, time %t, time_weight %tw, skip_filter %skip {groups = [2, 3], epsilons = [1e-05, 0.001], window1 = <kernel = [3, 3], pads = [1, 1, 1, 1]>, window2 = <kernel = [3, 3], pads = [1, 1, 1, 1]>, skip_window = <kernel = [1, 1]>, output_scale = 0.5}
// CHECK-NEXT: func.return %y
func.func @with_time_skip_and_scale(
    %x: !nn.tensor<[n, 4, h, w], f32>, %t: !nn.tensor<[m, 3], f32>,
    %f1: !nn.tensor<[6, 4, 3, 3], f32>, %f2: !nn.tensor<[6, 6, 3, 3], f32>,
    %skip: !nn.tensor<[6, 4, 1, 1], f32>, %tw: !nn.tensor<[3, 6], f32>
) -> !nn.tensor<[broadcast(m, n), 6, h, w], f32> {
  %n1 = nn.group_norm %x {groups = 2, epsilon = 1e-05}
  %s1 = nn.silu %n1
  %c1 = nn.conv %s1, %f1 {window = <kernel = [3, 3], pads = [1, 1, 1, 1]>}
  %st = nn.silu %t
  %rows = nn.matmul %st, %tw
  %time = nn.reshape %rows {shape = [m, 6, 1, 1]}
  %sum = nn.add %time, %c1
  %n2 = nn.group_norm %sum {groups = 3, epsilon = 0.001}
  %s2 = nn.silu %n2
  %c2 = nn.conv %s2, %f2 {window = <kernel = [3, 3], pads = [1, 1, 1, 1]>}
  %c3 = nn.conv %x, %skip {window = <kernel = [1, 1]>}
  %r = nn.add %c3, %c2
  %two = nn.constant f32[2.0]
  %y = nn.div %r, %two
  func.return %y : !nn.tensor<[broadcast(m, n), 6, h, w], f32>
}

// -----

// CHECK-LABEL: @a_scale_per_channel_stays_outside(
// CHECK: %r = nn.resblock %x, %f, %f {groups = [1, 1], epsilons = [1e-05, 1e-05], window1 = <kernel = [1]>, window2 = <kernel = [1]>}
// CHECK-NEXT: %scales = nn.constant 2x1xf32[2.0, 3.0]
// CHECK-NEXT: %y = nn.mul %r, %scales
// CHECK-NEXT: func.return %y
func.func @a_scale_per_channel_stays_outside(
    %x: !nn.tensor<[n, 2, l], f32>, %f: !nn.tensor<[2, 2, 1], f32>
) -> !nn.tensor<[n, 2, l], f32> {
  %n1 = nn.group_norm %x {groups = 1, epsilon = 1e-05}
  %s1 = nn.silu %n1
  %c1 = nn.conv %s1, %f {window = <kernel = [1]>}
  %n2 = nn.group_norm %c1 {groups = 1, epsilon = 1e-05}
  %s2 = nn.silu %n2
  %c2 = nn.conv %s2, %f {window = <kernel = [1]>}
  %r = nn.add %c2, %x
  %scales = nn.constant 2x1xf32[2.0, 3.0]
  %y = nn.mul %r, %scales
  func.return %y : !nn.tensor<[n, 2, l], f32>
}

// -----

// CHECK-LABEL: @residual_of_another_tensor(
// CHECK-NOT: nn.resblock
// CHECK: func.return
func.func @residual_of_another_tensor(
    %x: !nn.tensor<[n, 2, l], f32>, %z: !nn.tensor<[n, 2, l], f32>, %f: !nn.tensor<[2, 2, 1], f32>
) -> !nn.tensor<[n, 2, l], f32> {
  %n1 = nn.group_norm %x {groups = 1, epsilon = 1e-05}
  %s1 = nn.silu %n1
  %c1 = nn.conv %s1, %f {window = <kernel = [1]>}
  %n2 = nn.group_norm %c1 {groups = 1, epsilon = 1e-05}
  %s2 = nn.silu %n2
  %c2 = nn.conv %s2, %f {window = <kernel = [1]>}
  %y = nn.add %c2, %z
  func.return %y : !nn.tensor<[n, 2, l], f32>
}

// RUN: tenfold-opt %s --split-input-file -p recognize | filecheck %s

// CHECK-LABEL: @layer_norm(
// CHECK-NEXT: %gamma = nn.constant 3xf32[1.0, 2.0, 3.0]
// CHECK-NEXT: %0 = nn.constant 3xf32[4.0, 5.0, 6.0]
// CHECK-NEXT: %y = nn.layer_norm %x, scale %gamma, bias %0 {axis = 1, epsilon = 0.125}
// CHECK-NEXT: func.return %y
func.func @layer_norm(%x: !nn.tensor<[n, 3], f32>) -> !nn.tensor<[n, 3], f32> {
  %two = nn.constant f32[2.0]
  %epsilon = nn.constant f32[0.125]
  %gamma = nn.constant 3xf32[1.0, 2.0, 3.0]
  %beta = nn.constant 1x3xf32[4.0, 5.0, 6.0]
  %mean = nn.reduce %x {kind = mean, axes = [1]}
  %d = nn.sub %x, %mean
  %squares = nn.pow %d, %two
  %variance = nn.reduce %squares {kind = mean, axes = [1]}
  %v = nn.add %variance, %epsilon
  %deviation = nn.sqrt %v
  %z = nn.div %d, %deviation
  %s = nn.mul %z, %gamma
  %y = nn.add %s, %beta
  func.return %y : !nn.tensor<[n, 3], f32>
}

// -----

// CHECK-LABEL: @rms_norm(
// CHECK-NEXT: %y = nn.rms_norm %x {axis = 1, epsilon = 0.125}
// CHECK-NEXT: func.return %y
func.func @rms_norm(%x: !nn.tensor<[n, 2, 3], f32>) -> !nn.tensor<[n, 2, 3], f32> {
  %one = nn.constant f32[1.0]
  %epsilon = nn.constant f32[0.125]
  %squares = nn.mul %x, %x
  %mean = nn.reduce %squares {kind = mean, axes = [1, 2]}
  %v = nn.add %epsilon, %mean
  %root = nn.sqrt %v
  %inverse = nn.div %one, %root
  %y = nn.mul %inverse, %x
  func.return %y : !nn.tensor<[n, 2, 3], f32>
}

// -----

// CHECK-LABEL: @not_the_last_axis(
// CHECK-NOT: nn.rms_norm
// CHECK: func.return
func.func @not_the_last_axis(%x: !nn.tensor<[3, n], f32>) -> !nn.tensor<[3, n], f32> {
  %epsilon = nn.constant f32[0.125]
  %squares = nn.mul %x, %x
  %mean = nn.reduce %squares {kind = mean, axes = [0]}
  %v = nn.add %mean, %epsilon
  %root = nn.sqrt %v
  %y = nn.div %x, %root
  func.return %y : !nn.tensor<[3, n], f32>
}

// -----

// CHECK-LABEL: @mean_of_another_axis(
// CHECK-NOT: nn.layer_norm
// CHECK: func.return
func.func @mean_of_another_axis(%x: !nn.tensor<[3, 3], f32>) -> !nn.tensor<[3, 3], f32> {
  %mean = nn.reduce %x {kind = mean, axes = [0]}
  %d = nn.sub %x, %mean
  %y = nn.rms_norm %d {axis = 1, epsilon = 0.125}
  func.return %y : !nn.tensor<[3, 3], f32>
}

// -----

// CHECK-LABEL: @group_norm(
// CHECK-NEXT: %0 = nn.constant 4xf32[1.0, 2.0, 3.0, 4.0]
// CHECK-NEXT: %1 = nn.constant 4xf32[5.0, 6.0, 7.0, 8.0]
// CHECK-NEXT: %y = nn.group_norm %x, scale %0, bias %1 {groups = 2, epsilon = 0.125}
// CHECK-NEXT: func.return %y
func.func @group_norm(%x: !nn.tensor<[n, 4, h, w], f32>) -> !nn.tensor<[n, 4, h, w], f32> {
  %ones = nn.constant 2xf32[1.0, 1.0]
  %zeros = nn.constant 2xf32[0.0, 0.0]
  %gamma = nn.constant 4x1x1xf32[1.0, 2.0, 3.0, 4.0]
  %beta = nn.constant 4x1x1xf32[5.0, 6.0, 7.0, 8.0]
  %g = nn.reshape %x {shape = [n, 2, 2 * h * w]}
  %i = nn.group_norm %g, scale %ones, bias %zeros {groups = 2, epsilon = 0.125}
  %r = nn.reshape %i {shape = [n, 4, h, w]}
  %s = nn.mul %r, %gamma
  %y = nn.add %s, %beta
  func.return %y : !nn.tensor<[n, 4, h, w], f32>
}

// -----

// CHECK-LABEL: @group_norm_with_a_scale_per_group(
// CHECK-NEXT: %0 = nn.constant 4xf32[2.0, 2.0, 3.0, 3.0]
// CHECK-NEXT: %1 = nn.constant 4xf32[0.0, 0.0, 1.0, 1.0]
// CHECK-NEXT: %y = nn.group_norm %x, scale %0, bias %1 {groups = 2, epsilon = 0.125}
// CHECK-NEXT: func.return %y
func.func @group_norm_with_a_scale_per_group(%x: !nn.tensor<[n, 4, l], f32>)
    -> !nn.tensor<[n, 4, l], f32> {
  %scales = nn.constant 2xf32[2.0, 3.0]
  %shifts = nn.constant 2xf32[0.0, 1.0]
  %g = nn.reshape %x {shape = [n, 2, 2 * l]}
  %i = nn.group_norm %g, scale %scales, bias %shifts {groups = 2, epsilon = 0.125}
  %y = nn.reshape %i {shape = [n, 4, l]}
  func.return %y : !nn.tensor<[n, 4, l], f32>
}

// -----

// CHECK-LABEL: @as_many_groups_as_channels(
// CHECK-NEXT: %y = nn.group_norm %x {groups = 2, epsilon = 0.125}
// CHECK-NEXT: func.return %y
func.func @as_many_groups_as_channels(%x: !nn.tensor<[n, 2, h, w], f32>)
    -> !nn.tensor<[n, 2, h, w], f32> {
  %g = nn.reshape %x {shape = [n, 2, h * w]}
  %i = nn.group_norm %g {groups = 2, epsilon = 0.125}
  %y = nn.reshape %i {shape = [n, 2, h, w]}
  func.return %y : !nn.tensor<[n, 2, h, w], f32>
}

// -----

// CHECK-LABEL: @groups_that_split_a_channel(
// CHECK-NEXT: %g = nn.reshape %x {shape = [n, 2, 6]}
// CHECK-NEXT: %i = nn.group_norm %g {groups = 2, epsilon = 0.125}
// CHECK-NEXT: %y = nn.reshape %i {shape = [n, 3, 4]}
// CHECK-NEXT: func.return %y
func.func @groups_that_split_a_channel(%x: !nn.tensor<[n, 3, 4], f32>)
    -> !nn.tensor<[n, 3, 4], f32> {
  %g = nn.reshape %x {shape = [n, 2, 6]}
  %i = nn.group_norm %g {groups = 2, epsilon = 0.125}
  %y = nn.reshape %i {shape = [n, 3, 4]}
  func.return %y : !nn.tensor<[n, 3, 4], f32>
}

// -----

// CHECK-LABEL: @as_tensorflow_rearranges_it(
// CHECK: %y = nn.layer_norm %x, scale %gamma, bias %beta {axis = 1, epsilon = 0.125}
// CHECK-NEXT: func.return %y
func.func @as_tensorflow_rearranges_it(%x: !nn.tensor<[n, 3], f32>) -> !nn.tensor<[n, 3], f32> {
  %one = nn.constant f32[1.0]
  %epsilon = nn.constant f32[0.125]
  %gamma = nn.constant 3xf32[1.0, 2.0, 3.0]
  %beta = nn.constant 3xf32[4.0, 5.0, 6.0]
  %mean = nn.reduce %x {kind = mean, axes = [1]}
  %d = nn.sub %x, %mean
  %squares = nn.mul %d, %d
  %variance = nn.reduce %squares {kind = mean, axes = [1]}
  %v = nn.add %variance, %epsilon
  %deviation = nn.sqrt %v
  %inverse = nn.div %one, %deviation
  %factor = nn.mul %inverse, %gamma
  %moved = nn.mul %mean, %factor
  %shift = nn.sub %beta, %moved
  %scaled = nn.mul %x, %factor
  %y = nn.add %scaled, %shift
  func.return %y : !nn.tensor<[n, 3], f32>
}

// -----

// CHECK-LABEL: @a_rearranged_norm_that_shifts_by_another_mean(
// CHECK-NOT: _norm %
func.func @a_rearranged_norm_that_shifts_by_another_mean(
    %x: !nn.tensor<[n, 3], f32>, %beta: !nn.tensor<[3], f32>
) -> !nn.tensor<[n, 3], f32> {
  %exponent = nn.constant f32[-0.5]
  %epsilon = nn.constant f32[0.125]
  %mean = nn.reduce %x {kind = mean, axes = [1]}
  %other = nn.reduce %x {kind = mean, axes = [0]}
  %d = nn.sub %x, %mean
  %squares = nn.mul %d, %d
  %variance = nn.reduce %squares {kind = mean, axes = [1]}
  %v = nn.add %variance, %epsilon
  %factor = nn.pow %v, %exponent
  %moved = nn.mul %other, %factor
  %shift = nn.sub %beta, %moved
  %scaled = nn.mul %x, %factor
  %y = nn.add %scaled, %shift
  func.return %y : !nn.tensor<[n, 3], f32>
}

// -----

// CHECK-LABEL: @rearranged_with_an_infinite_scale(
// CHECK-NOT: _norm %
func.func @rearranged_with_an_infinite_scale(%x: !nn.tensor<[n, 3], f32>)
    -> !nn.tensor<[n, 3], f32> {
  %one = nn.constant f32[1.0]
  %epsilon = nn.constant f32[0.125]
  %gamma = nn.constant 3xf32[1.0, inf, 3.0]
  %beta = nn.constant 3xf32[4.0, 5.0, 6.0]
  %mean = nn.reduce %x {kind = mean, axes = [1]}
  %d = nn.sub %x, %mean
  %squares = nn.mul %d, %d
  %variance = nn.reduce %squares {kind = mean, axes = [1]}
  %v = nn.add %variance, %epsilon
  %deviation = nn.sqrt %v
  %inverse = nn.div %one, %deviation
  %factor = nn.mul %inverse, %gamma
  %moved = nn.mul %mean, %factor
  %shift = nn.sub %beta, %moved
  %scaled = nn.mul %x, %factor
  %y = nn.add %scaled, %shift
  func.return %y : !nn.tensor<[n, 3], f32>
}

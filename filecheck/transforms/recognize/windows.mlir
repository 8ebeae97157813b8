// RUN: tenfold-opt %s --split-input-file -p recognize | filecheck %s

// CHECK-LABEL: @unfold(
// CHECK: %y = nn.unfold %x {window = <kernel = [3, 3], strides = [2, 1], dilations = [1, 2], pads = [1, 2, 1, 2]>}
// CHECK-NEXT: func.return %y
func.func @unfold(%x: !nn.tensor<[n, 2, h, w], f32>)
    -> !nn.tensor<[n, 18, w * ((h + 1) floordiv 2)], f32> {
  nn.guard h >= 1
  nn.guard w >= 1
  %p = nn.pad %x {before = [0, 0, 1, 2], after = [0, 0, 1, 2]}
  %down = nn.iota {size = (h + 1) floordiv 2}
  %two = nn.constant i64[2]
  %strided = nn.mul %down, %two
  %taps = nn.constant 3x1xi64[0, 1, 2]
  %rows = nn.add %strided, %taps
  %across = nn.iota {size = w}
  %starts = nn.reshape %across {shape = [1, w]}
  %spread = nn.constant 3x1xi64[0, 2, 4]
  %columns = nn.add %starts, %spread
  %r = nn.gather %p, %rows {axis = 2}
  %c = nn.gather %r, %columns {axis = 4}
  %t = nn.transpose %c {perm = [0, 1, 2, 4, 3, 5]}
  %y = nn.reshape %t {shape = [n, 18, w * ((h + 1) floordiv 2)]}
  func.return %y : !nn.tensor<[n, 18, w * ((h + 1) floordiv 2)], f32>
}

// -----

// CHECK-LABEL: @unfold_of_static_sizes(
// CHECK-NEXT: %y = nn.unfold %x {window = <kernel = [2, 2]>}
// CHECK-NEXT: func.return %y
func.func @unfold_of_static_sizes(%x: !nn.tensor<[n, 1, 3, 3], i32>) -> !nn.tensor<[n, 4, 4], i32> {
  %cells = nn.constant 2x2xi64[0, 1, 1, 2]
  %r = nn.gather %x, %cells {axis = 2}
  %c = nn.gather %r, %cells {axis = 4}
  %t = nn.transpose %c {perm = [0, 1, 2, 4, 3, 5]}
  %y = nn.reshape %t {shape = [n, 4, 4]}
  func.return %y : !nn.tensor<[n, 4, 4], i32>
}

// -----

// CHECK-LABEL: @indices_that_do_not_slide(
// CHECK-NOT: nn.unfold
// CHECK: func.return
func.func @indices_that_do_not_slide(%x: !nn.tensor<[n, 1, 3, 3], f32>)
    -> !nn.tensor<[n, 1, 2, 2, 2, 2], f32> {
  %cells = nn.constant 2x2xi64[0, 1, 1, 0]
  %r = nn.gather %x, %cells {axis = 2}
  %y = nn.gather %r, %cells {axis = 4}
  func.return %y : !nn.tensor<[n, 1, 2, 2, 2, 2], f32>
}

// -----

// CHECK-LABEL: @indices_that_stop_early(
// CHECK-NOT: nn.unfold
// CHECK: func.return
func.func @indices_that_stop_early(%x: !nn.tensor<[n, 1, 4, 4], f32>)
    -> !nn.tensor<[n, 1, 2, 2, 2, 2], f32> {
  %cells = nn.constant 2x2xi64[0, 1, 1, 2]
  %r = nn.gather %x, %cells {axis = 2}
  %y = nn.gather %r, %cells {axis = 4}
  func.return %y : !nn.tensor<[n, 1, 2, 2, 2, 2], f32>
}

// -----

// CHECK-LABEL: @pad_before_a_conv_and_a_mean(
// CHECK-NEXT: %y = nn.conv %x, %w {window = <kernel = [3], pads = [1, 3]>}
// CHECK-NEXT: %z = nn.pool %x {kind = mean, window = <kernel = [3], pads = [0, 2]>, count_pads = true}
// CHECK-NEXT: func.return %y, %z
func.func @pad_before_a_conv_and_a_mean(
    %x: !nn.tensor<[n, 2, 5], f32>, %w: !nn.tensor<[2, 2, 3], f32>
) -> (!nn.tensor<[n, 2, 7], f32>, !nn.tensor<[n, 2, 5], f32>) {
  %p = nn.pad %x {before = [0, 0, 0], after = [0, 0, 2]}
  %y = nn.conv %p, %w {window = <kernel = [3], pads = [1, 1]>}
  %z = nn.pool %p {kind = mean, window = <kernel = [3]>}
  func.return %y, %z : !nn.tensor<[n, 2, 7], f32>, !nn.tensor<[n, 2, 5], f32>
}

// -----

// CHECK-LABEL: @pad_before_a_maximum(
// CHECK: nn.pad
func.func @pad_before_a_maximum(%x: !nn.tensor<[n, 2, 5], f32>) -> !nn.tensor<[n, 2, 5], f32> {
  %p = nn.pad %x {before = [0, 0, 1], after = [0, 0, 1]}
  %y = nn.pool %p {kind = max, window = <kernel = [3]>}
  func.return %y : !nn.tensor<[n, 2, 5], f32>
}

// -----

// CHECK-LABEL: @pad_before_a_mean_that_skips_its_own(
// CHECK: nn.pad
func.func @pad_before_a_mean_that_skips_its_own(%x: !nn.tensor<[n, 2, 5], f32>)
    -> !nn.tensor<[n, 2, 7], f32> {
  %p = nn.pad %x {before = [0, 0, 1], after = [0, 0, 1]}
  %y = nn.pool %p {kind = mean, window = <kernel = [3], pads = [1, 1]>}
  func.return %y : !nn.tensor<[n, 2, 7], f32>
}

// -----

// CHECK-LABEL: @pads_that_a_window_cannot_hold(
// CHECK: nn.pad
// CHECK: nn.pad
// CHECK: nn.pad
// CHECK: nn.pad
func.func @pads_that_a_window_cannot_hold(
    %x: !nn.tensor<[n, 2, 5], f32>, %w: !nn.tensor<[2, 2, 3], f32>
) -> !nn.tensor<[n + 1, 2, 1], f32> {
  %one = nn.constant f32[1.0]
  %a = nn.pad %x, value %one {before = [0, 0, 1], after = [0, 0, 1]}
  %b = nn.conv %a, %w {window = <kernel = [3]>}
  %c = nn.pad %b {before = [0, 0, 1], after = [0, 0, 1], mode = reflect}
  %d = nn.conv %c, %w {window = <kernel = [3]>}
  %e = nn.pad %d {before = [0, 0, -1], after = [0, 0, 1]}
  %f = nn.conv %e, %w {window = <kernel = [3]>}
  %g = nn.pad %f {before = [1, 0, 0], after = [0, 0, 0]}
  %y = nn.conv %g, %w {window = <kernel = [3]>}
  func.return %y : !nn.tensor<[n + 1, 2, 1], f32>
}

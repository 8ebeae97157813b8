// RUN: tenfold-opt %s --split-input-file -p convert-layout | filecheck %s

// CHECK-LABEL: @through_tanh_slice_unsqueeze_equal_cast(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.conv %0, %f {window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %2 = nn.tanh %1
// CHECK-NEXT: %3 = nn.slice %2 {axis = 3, start = 0, size = 4}
// CHECK-NEXT: %4 = nn.reshape %3 {shape = [n, 1, 5, 7, 4]}
// CHECK-NEXT: %one = nn.constant f32[1.0]
// CHECK-NEXT: %5 = nn.equal %4, %one
// CHECK-NEXT: %6 = nn.cast %5 {to = f32}
// CHECK-NEXT: %y = nn.transpose %6 {perm = [0, 1, 4, 2, 3]}
// CHECK-NEXT: func.return %y
func.func @through_tanh_slice_unsqueeze_equal_cast(
    %x: !nn.tensor<[n, 3, 5, 7], f32>, %f: !nn.tensor<[8, 3, 1, 1], f32>
) -> !nn.tensor<[n, 1, 4, 5, 7], f32> {
  %c = nn.conv %x, %f {window = <kernel = [1, 1]>}
  %t = nn.tanh %c
  %s = nn.slice %t {axis = 1, start = 0, size = 4}
  %u = nn.reshape %s {shape = [n, 1, 4, 5, 7]}
  %one = nn.constant f32[1.0]
  %e = nn.equal %u, %one
  %y = nn.cast %e {to = f32}
  func.return %y : !nn.tensor<[n, 1, 4, 5, 7], f32>
}

// -----

// CHECK-LABEL: @constants_when_channels_equal_width(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %2 = nn.constant 1x1x1x2xf32[1.0, 2.0]
// CHECK-NEXT: %3 = nn.add %1, %2
// CHECK-NEXT: %4 = nn.constant 1x1x2x1xf32[3.0, 4.0]
// CHECK-NEXT: %5 = nn.mul %3, %4
// CHECK-NEXT: %y = nn.transpose %5 {perm = [0, 3, 1, 2]}
// CHECK-NEXT: func.return %y
func.func @constants_when_channels_equal_width(%x: !nn.tensor<[n, 2, 3, 2], f32>)
    -> !nn.tensor<[n, 2, 3, 2], f32> {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %per_channel = nn.constant 2x1x1xf32[1.0, 2.0]
  %per_column = nn.constant 2xf32[3.0, 4.0]
  %a = nn.add %p, %per_channel
  %y = nn.mul %a, %per_column
  func.return %y : !nn.tensor<[n, 2, 3, 2], f32>
}

// -----

// CHECK-LABEL: @tile(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %2 = nn.tile %1 {repeats = [1, 3, 4, 2]}
// CHECK-NEXT: %y = nn.transpose %2 {perm = [0, 3, 1, 2]}
// CHECK-NEXT: func.return %y
func.func @tile(%x: !nn.tensor<[n, 2, 3, 5], f32>) -> !nn.tensor<[n, 4, 9, 20], f32> {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %y = nn.tile %p {repeats = [1, 2, 3, 4]}
  func.return %y : !nn.tensor<[n, 4, 9, 20], f32>
}

// -----

// CHECK-LABEL: @concat_pad_softmax_and_a_dropped_axis(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %2 = nn.concat %1, %1 {axis = 3}
// CHECK-NEXT: %3 = nn.pad %2 {before = [0, 2, 3, 1], after = [0, 0, 0, 0]}
// CHECK-NEXT: %4 = nn.softmax %3 {axis = 3}
// CHECK-NEXT: %5 = nn.reduce %4 {kind = max, axes = [1]}
// CHECK-NEXT: %6 = nn.reshape %5 {shape = [n, 8, 5]}
// CHECK-NEXT: %y = nn.transpose %6 {perm = [0, 2, 1]}
// CHECK-NEXT: func.return %y
func.func @concat_pad_softmax_and_a_dropped_axis(%x: !nn.tensor<[n, 2, 3, 5], f32>)
    -> !nn.tensor<[n, 5, 8], f32> {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %c = nn.concat %p, %p {axis = 1}
  %d = nn.pad %c {before = [0, 1, 2, 3], after = [0, 0, 0, 0]}
  %s = nn.softmax %d {axis = 1}
  %r = nn.reduce %s {kind = max, axes = [2]}
  %y = nn.reshape %r {shape = [n, 5, 8]}
  func.return %y : !nn.tensor<[n, 5, 8], f32>
}

// -----

// CHECK-LABEL: @quantize_per_channel(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %zero = nn.constant i8[0]
// CHECK-NEXT: %2 = nn.constant 1x1x1x2xf32[0.5, 0.25]
// CHECK-NEXT: %3 = nn.quantize %1, %2, %zero
// CHECK-NEXT: %4 = nn.dequantize %3, %2, %zero
// CHECK-NEXT: %y = nn.transpose %4 {perm = [0, 3, 1, 2]}
// CHECK-NEXT: func.return %y
func.func @quantize_per_channel(%x: !nn.tensor<[n, 2, 3, 5], f32>)
    -> !nn.tensor<[n, 2, 3, 5], f32> {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %scale = nn.constant 2x1x1xf32[0.5, 0.25]
  %zero = nn.constant i8[0]
  %q = nn.quantize %p, %scale, %zero
  %y = nn.dequantize %q, %scale, %zero
  func.return %y : !nn.tensor<[n, 2, 3, 5], f32>
}

// -----

// CHECK-LABEL: @an_image_becomes_tokens_for_free(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.group_norm %0 {groups = 2, epsilon = 1e-05, layout = nhwc}
// CHECK-NEXT: %y = nn.reshape %1 {shape = [n, h * w, 4]}
// CHECK-NEXT: func.return %y
func.func @an_image_becomes_tokens_for_free(%x: !nn.tensor<[n, 4, h, w], f32>)
    -> !nn.tensor<[n, h * w, 4], f32> {
  %g = nn.group_norm %x {groups = 2, epsilon = 1e-05}
  %r = nn.reshape %g {shape = [n, 4, h * w]}
  %y = nn.transpose %r {perm = [0, 2, 1]}
  func.return %y : !nn.tensor<[n, h * w, 4], f32>
}

// -----

// CHECK-LABEL: @flattening_needs_the_logical_order(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %p = nn.transpose %1 {perm = [0, 3, 1, 2]}
// CHECK-NEXT: %y = nn.reshape %p {shape = [n, 30]}
// CHECK-NEXT: %z = nn.matmul %p, %w
// CHECK-NEXT: func.return %y, %z
func.func @flattening_needs_the_logical_order(
    %x: !nn.tensor<[n, 2, 3, 5], f32>, %w: !nn.tensor<[5, 5], f32>
) -> (!nn.tensor<[n, 30], f32>, !nn.tensor<[n, 2, 3, 5], f32>) {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %y = nn.reshape %p {shape = [n, 30]}
  %z = nn.matmul %p, %w
  func.return %y, %z : !nn.tensor<[n, 30], f32>, !nn.tensor<[n, 2, 3, 5], f32>
}

// -----

// CHECK-LABEL: @a_global_pool_needs_no_transpose(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [3, 5]>, layout = nhwc}
// CHECK-NEXT: %2 = nn.tanh %1
// CHECK-NEXT: %y = nn.reshape %2 {shape = [n, 2, 1, 1]}
// CHECK-NEXT: func.return %y
func.func @a_global_pool_needs_no_transpose(%x: !nn.tensor<[n, 2, 3, 5], f32>)
    -> !nn.tensor<[n, 2, 1, 1], f32> {
  %p = nn.pool %x {kind = max, window = <kernel = [3, 5]>}
  %y = nn.tanh %p
  func.return %y : !nn.tensor<[n, 2, 1, 1], f32>
}

// -----

// CHECK-LABEL: @shape_reports_the_logical_order(
// CHECK-NEXT: %y = nn.generate_shape %x {values = [n, 2, h, w], shape = [4]}
// CHECK-NEXT: func.return %y
func.func @shape_reports_the_logical_order(%x: !nn.tensor<[n, 2, h, w], f32>)
    -> !nn.tensor<[4], i64> {
  %g = nn.group_norm %x {groups = 1, epsilon = 1e-05}
  %y = nn.shape %g
  func.return %y : !nn.tensor<[4], i64>
}

// -----

// CHECK-LABEL: @a_tie_goes_to_the_next_user(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %p = nn.transpose %1 {perm = [0, 3, 1, 2]}
// CHECK-NEXT: %returned = nn.add %p, %z
// CHECK-NEXT: %2 = nn.transpose %z {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %3 = nn.mul %1, %2
// CHECK-NEXT: %4 = nn.pool %3 {kind = max, window = <kernel = [3, 5]>, layout = nhwc}
// CHECK-NEXT: %y = nn.reshape %4 {shape = [n, 2, 1, 1]}
// CHECK-NEXT: func.return %returned, %y
func.func @a_tie_goes_to_the_next_user(
    %x: !nn.tensor<[n, 2, 3, 5], f32>, %z: !nn.tensor<[n, 2, 3, 5], f32>
) -> (!nn.tensor<[n, 2, 3, 5], f32>, !nn.tensor<[n, 2, 1, 1], f32>) {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %returned = nn.add %p, %z
  %pooled = nn.mul %p, %z
  %y = nn.pool %pooled {kind = max, window = <kernel = [3, 5]>}
  func.return %returned, %y : !nn.tensor<[n, 2, 3, 5], f32>, !nn.tensor<[n, 2, 1, 1], f32>
}

// -----

// CHECK-LABEL: @the_smaller_operand_moves(
// CHECK-NEXT: %0 = nn.transpose %x {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %1 = nn.pool %0 {kind = max, window = <kernel = [1, 1]>, layout = nhwc}
// CHECK-NEXT: %2 = nn.transpose %small {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %3 = nn.add %1, %2
// CHECK-NEXT: %4 = nn.reshape %3 {shape = [n, 15, 2]}
// CHECK-NEXT: %y = nn.transpose %4 {perm = [0, 2, 1]}
// CHECK-NEXT: func.return %y
func.func @the_smaller_operand_moves(
    %x: !nn.tensor<[n, 2, 3, 5], f32>, %small: !nn.tensor<[1, 2, 3, 5], f32>
) -> !nn.tensor<[n, 2, 15], f32> {
  %p = nn.pool %x {kind = max, window = <kernel = [1, 1]>}
  %a = nn.add %p, %small
  %y = nn.reshape %a {shape = [n, 2, 15]}
  func.return %y : !nn.tensor<[n, 2, 15], f32>
}

// -----

// CHECK-LABEL: @an_elementwise_graph_is_left_alone(
// CHECK-NEXT: %t = nn.tanh %x
// CHECK-NEXT: %y = nn.add %t, %z
// CHECK-NEXT: func.return %y
func.func @an_elementwise_graph_is_left_alone(
    %x: !nn.tensor<[n, 2, 3, 5], f32>, %z: !nn.tensor<[2, 1, 1], f32>
) -> !nn.tensor<[n, 2, 3, 5], f32> {
  %t = nn.tanh %x
  %y = nn.add %t, %z
  func.return %y : !nn.tensor<[n, 2, 3, 5], f32>
}

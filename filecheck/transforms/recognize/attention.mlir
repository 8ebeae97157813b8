// RUN: tenfold-opt %s --split-input-file -p recognize | filecheck %s

// CHECK-LABEL: @scale_and_mask(
// CHECK-NEXT: %y = nn.attention %q, %k, %v, mask %mask {scale = 0.125}
// CHECK-NEXT: func.return %y
func.func @scale_and_mask(
    %q: !nn.tensor<[b, s, 4], f32>, %k: !nn.tensor<[b, t, 4], f32>, %v: !nn.tensor<[b, t, 3], f32>,
    %mask: !nn.tensor<[b, 1, t], f32>
) -> !nn.tensor<[b, s, 3], f32> {
  %eight = nn.constant f32[8.0]
  %kt = nn.transpose %k {perm = [0, 2, 1]}
  %scores = nn.matmul %q, %kt
  %scaled = nn.div %scores, %eight
  %wide = nn.expand %mask {shape = [b, s, t]}
  %masked = nn.add %wide, %scaled
  %p = nn.softmax %masked {axis = 2}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[b, s, 3], f32>
}

// -----

// CHECK-LABEL: @scales_on_query_and_key(
// CHECK-NEXT: %y = nn.attention %q, %k, %v {scale = 0.25, zero_nan = true}
// CHECK-NEXT: func.return %y
func.func @scales_on_query_and_key(
    %q: !nn.tensor<[b, 2, s, 4], f32>, %k: !nn.tensor<[b, 2, t, 4], f32>,
    %v: !nn.tensor<[b, 2, t, 4], f32>
) -> !nn.tensor<[b, 2, s, 4], f32> {
  %half = nn.constant 1xf32[0.5]
  %zero = nn.constant f32[0.0]
  %flat = nn.reshape %k {shape = [2 * b, t, 4]}
  %turned = nn.transpose %flat {perm = [0, 2, 1]}
  %kt = nn.reshape %turned {shape = [b, 2, 4, t]}
  %sq = nn.mul %q, %half
  %sk = nn.mul %kt, %half
  %scores = nn.matmul %sq, %sk
  %p = nn.softmax %scores {axis = 3}
  %nan = nn.is_nan %p
  %clean = nn.where %nan, %zero, %p
  %y = nn.matmul %clean, %v
  func.return %y : !nn.tensor<[b, 2, s, 4], f32>
}

// -----

// CHECK-LABEL: @a_scale_from_a_symbolic_depth(
// CHECK: %depth = nn.generate_shape %q {values = [d], shape = []}
// CHECK-NEXT: %real = nn.cast %depth {to = f32}
// CHECK-NEXT: %root = nn.sqrt %real
// CHECK-NEXT: %0 = nn.div %q, %root
// CHECK-NEXT: %y = nn.attention %0, %k, %v {scale = 1.0}
// CHECK-NEXT: func.return %y
func.func @a_scale_from_a_symbolic_depth(
    %q: !nn.tensor<[s, d], f32>, %k: !nn.tensor<[t, d], f32>, %v: !nn.tensor<[t, d], f32>
) -> !nn.tensor<[s, d], f32> {
  nn.guard d >= 1
  %depth = nn.generate_shape %q {values = [d], shape = []}
  %real = nn.cast %depth {to = f32}
  %root = nn.sqrt %real
  %kt = nn.transpose %k {perm = [1, 0]}
  %scores = nn.matmul %q, %kt
  %scaled = nn.div %scores, %root
  %p = nn.softmax %scaled {axis = 1}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[s, d], f32>
}

// -----

// CHECK-LABEL: @a_scale_after_the_mask(
// CHECK-NEXT: %0 = nn.constant f32[0.5]
// CHECK-NEXT: %1 = nn.mul %mask, %0
// CHECK-NEXT: %2 = nn.transpose %kt {perm = [1, 0]}
// CHECK-NEXT: %y = nn.attention %q, %2, %v, mask %1 {scale = 0.5}
// CHECK-NEXT: func.return %y
func.func @a_scale_after_the_mask(
    %q: !nn.tensor<[s, 4], f32>, %kt: !nn.tensor<[4, t], f32>, %v: !nn.tensor<[t, 4], f32>,
    %mask: !nn.tensor<[s, t], f32>
) -> !nn.tensor<[s, 4], f32> {
  %half = nn.constant f32[0.5]
  %scores = nn.matmul %q, %kt
  %masked = nn.add %scores, %mask
  %scaled = nn.mul %masked, %half
  %p = nn.softmax %scaled {axis = 1}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[s, 4], f32>
}

// -----

// CHECK-LABEL: @heads_merged_into_the_batch(
// CHECK-NEXT: %y = nn.attention %q, %k, %v, mask %mask {scale = 1.0}
// CHECK-NEXT: func.return %y
func.func @heads_merged_into_the_batch(
    %q: !nn.tensor<[b, 2, s, 4], f32>, %k: !nn.tensor<[b, 2, t, 4], f32>,
    %v: !nn.tensor<[b, 2, t, 4], f32>, %mask: !nn.tensor<[b, 1, s, t], f32>
) -> !nn.tensor<[b, 2, s, 4], f32> {
  %q3 = nn.reshape %q {shape = [2 * b, s, 4]}
  %k3 = nn.reshape %k {shape = [2 * b, t, 4]}
  %v3 = nn.reshape %v {shape = [2 * b, t, 4]}
  %kt = nn.transpose %k3 {perm = [0, 2, 1]}
  %scores = nn.matmul %q3, %kt
  %split = nn.reshape %scores {shape = [b, 2, s, t]}
  %masked = nn.add %split, %mask
  %merged = nn.reshape %masked {shape = [2 * b, s, t]}
  %p = nn.softmax %merged {axis = 2}
  %y3 = nn.matmul %p, %v3
  %y = nn.reshape %y3 {shape = [b, 2, s, 4]}
  func.return %y : !nn.tensor<[b, 2, s, 4], f32>
}

// -----

// CHECK-LABEL: @a_batch_that_broadcasts_stays_merged(
// CHECK-NEXT: %q3 = nn.reshape %q {shape = [2 * b, s, 4]}
// CHECK-NEXT: %y3 = nn.attention %q3, %k, %k {scale = 0.5}
// CHECK-NEXT: %y = nn.reshape %y3 {shape = [b, 2, s, 4]}
// CHECK-NEXT: func.return %y
func.func @a_batch_that_broadcasts_stays_merged(
    %q: !nn.tensor<[b, 2, s, 4], f32>, %k: !nn.tensor<[1, t, 4], f32>
) -> !nn.tensor<[b, 2, s, 4], f32> {
  %q3 = nn.reshape %q {shape = [2 * b, s, 4]}
  %y3 = nn.attention %q3, %k, %k {scale = 0.5}
  %y = nn.reshape %y3 {shape = [b, 2, s, 4]}
  func.return %y : !nn.tensor<[b, 2, s, 4], f32>
}

// -----

// CHECK-LABEL: @fewer_heads(
// CHECK-NEXT: %y = nn.attention %q, %k, %k {scale = 0.5}
// CHECK-NEXT: func.return %y
func.func @fewer_heads(%q: !nn.tensor<[b, 4, s, 3], f32>, %k: !nn.tensor<[b, 2, t, 3], f32>)
    -> !nn.tensor<[b, 4, s, 3], f32> {
  %a = nn.reshape %k {shape = [b, 2, 1, t, 3]}
  %e = nn.expand %a {shape = [b, 2, 2, t, 3]}
  %r = nn.reshape %e {shape = [b, 4, t, 3]}
  %y = nn.attention %q, %r, %r {scale = 0.5}
  func.return %y : !nn.tensor<[b, 4, s, 3], f32>
}

// -----

// CHECK-LABEL: @an_expand_that_repeats_no_head(
// CHECK: nn.expand
func.func @an_expand_that_repeats_no_head(
    %q: !nn.tensor<[2, 2, s, 3], f32>, %k: !nn.tensor<[1, 2, 1, t, 3], f32>
) -> !nn.tensor<[2, 2, s, 3], f32> {
  %e = nn.expand %k {shape = [2, 2, 1, t, 3]}
  %r = nn.reshape %e {shape = [2, 2, t, 3]}
  %y = nn.attention %q, %r, %r {scale = 0.5}
  func.return %y : !nn.tensor<[2, 2, s, 3], f32>
}

// -----

// CHECK-LABEL: @heads_that_alternate(
// CHECK: nn.expand
func.func @heads_that_alternate(
    %q: !nn.tensor<[b, 4, s, 3], f32>, %k: !nn.tensor<[b, 2, t, 3], f32>
) -> !nn.tensor<[b, 4, s, 3], f32> {
  %a = nn.reshape %k {shape = [b, 1, 2, t, 3]}
  %e = nn.expand %a {shape = [b, 2, 2, t, 3]}
  %r = nn.reshape %e {shape = [b, 4, t, 3]}
  %y = nn.attention %q, %r, %r {scale = 0.5}
  func.return %y : !nn.tensor<[b, 4, s, 3], f32>
}

// -----

// CHECK-LABEL: @a_scale_per_feature_and_a_mask_of_zeros(
// CHECK-NEXT: %scales = nn.constant 2xf32[1.0, 2.0]
// CHECK-NEXT: %sq = nn.mul %q, %scales
// CHECK-NEXT: %y = nn.attention %sq, %k, %k {scale = 0.5}
// CHECK-NEXT: func.return %y
func.func @a_scale_per_feature_and_a_mask_of_zeros(
    %q: !nn.tensor<[s, 2], f32>, %k: !nn.tensor<[t, 2], f32>
) -> !nn.tensor<[s, 2], f32> {
  %scales = nn.constant 2xf32[1.0, 2.0]
  %zeros = nn.constant 1x1xf32[0.0]
  %sq = nn.mul %q, %scales
  %y = nn.attention %sq, %k, %k, mask %zeros {scale = 0.5}
  func.return %y : !nn.tensor<[s, 2], f32>
}

// -----

// CHECK-LABEL: @softmax_of_another_axis(
// CHECK-NOT: nn.attention
// CHECK: func.return
func.func @softmax_of_another_axis(
    %q: !nn.tensor<[s, 4], f32>, %kt: !nn.tensor<[4, t], f32>, %v: !nn.tensor<[t, 4], f32>
) -> !nn.tensor<[s, 4], f32> {
  %scores = nn.matmul %q, %kt
  %p = nn.softmax %scores {axis = 0}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[s, 4], f32>
}

// -----

// CHECK-LABEL: @weights_that_are_returned(
// CHECK-NOT: nn.attention
// CHECK: func.return
func.func @weights_that_are_returned(
    %q: !nn.tensor<[s, 4], f32>, %kt: !nn.tensor<[4, t], f32>, %v: !nn.tensor<[t, 4], f32>
) -> (!nn.tensor<[s, 4], f32>, !nn.tensor<[s, t], f32>) {
  %scores = nn.matmul %q, %kt
  %p = nn.softmax %scores {axis = 1}
  %y = nn.matmul %p, %v
  func.return %y, %p : !nn.tensor<[s, 4], f32>, !nn.tensor<[s, t], f32>
}

// -----

// CHECK-LABEL: @a_mask_that_stretches_the_scores(
// CHECK-NOT: nn.attention
// CHECK: func.return
func.func @a_mask_that_stretches_the_scores(
    %q: !nn.tensor<[1, 4], f32>, %kt: !nn.tensor<[4, t], f32>, %v: !nn.tensor<[t, 4], f32>,
    %mask: !nn.tensor<[3, t], f32>
) -> !nn.tensor<[3, 4], f32> {
  %scores = nn.matmul %q, %kt
  %masked = nn.add %scores, %mask
  %p = nn.softmax %masked {axis = 1}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[3, 4], f32>
}

// -----

// CHECK-LABEL: @a_where_and_then_a_mask(
// CHECK: %[[FILL:.*]] = nn.where %causal, %{{.*}}, %lowest
// CHECK-NEXT: %[[MASK:.*]] = nn.add %[[FILL]], %mask
// CHECK-NEXT: %y = nn.attention %q, %k, %v, mask %[[MASK]], keep %causal {scale = 0.5}
// CHECK-NEXT: func.return %y
func.func @a_where_and_then_a_mask(
    %q: !nn.tensor<[b, s, 4], f32>, %k: !nn.tensor<[b, t, 4], f32>, %v: !nn.tensor<[b, t, 3], f32>,
    %causal: !nn.tensor<[s, t], i1>, %mask: !nn.tensor<[b, 1, t], f32>
) -> !nn.tensor<[b, s, 3], f32> {
  %two = nn.constant f32[2.0]
  %lowest = nn.constant f32[-3.4028235e+38]
  %kt = nn.transpose %k {perm = [0, 2, 1]}
  %scores = nn.matmul %q, %kt
  %scaled = nn.div %scores, %two
  %visible = nn.where %causal, %scaled, %lowest
  %masked = nn.add %visible, %mask
  %p = nn.softmax %masked {axis = 2}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[b, s, 3], f32>
}

// -----

// CHECK-LABEL: @a_masked_fill(
// CHECK: %[[KEEP:.*]] = nn.not %hidden
// CHECK: %y = nn.attention %q, %k, %v, mask %{{.*}}, keep %[[KEEP]] {scale = 1.0}
// CHECK-NEXT: func.return %y
func.func @a_masked_fill(
    %q: !nn.tensor<[b, s, 4], f32>, %k: !nn.tensor<[b, t, 4], f32>, %v: !nn.tensor<[b, t, 3], f32>,
    %hidden: !nn.tensor<[b, 1, t], i1>
) -> !nn.tensor<[b, s, 3], f32> {
  %off = nn.constant f32[-inf]
  %kt = nn.transpose %k {perm = [0, 2, 1]}
  %scores = nn.matmul %q, %kt
  %wide = nn.expand %hidden {shape = [b, s, t]}
  %masked = nn.where %wide, %off, %scores
  %p = nn.softmax %masked {axis = 2}
  %y = nn.matmul %p, %v
  func.return %y : !nn.tensor<[b, s, 3], f32>
}

// -----

// CHECK-LABEL: @a_mask_that_is_causal(
// CHECK: nn.attention %x, %x, %x {scale = 0.5, causal = true}
func.func @a_mask_that_is_causal(%x: !nn.tensor<[n, 4], f32>) -> !nn.tensor<[n, 4], f32> {
  %keys = nn.iota {size = n}
  %queries = nn.reshape %keys {shape = [n, 1]}
  %seen = nn.less_equal %keys, %queries
  %zero = nn.constant f32[0.0]
  %never = nn.constant f32[-inf]
  %mask = nn.where %seen, %zero, %never
  %y = nn.attention %x, %x, %x, mask %mask {scale = 0.5}
  func.return %y : !nn.tensor<[n, 4], f32>
}

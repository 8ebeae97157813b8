// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @experts(
func.func @experts(%x: !nn.tensor<[n, 2, 8], f32>, %w: !nn.tensor<[5, 6, 8], f32>, %c: !nn.tensor<[n, 2], i64>) {
  // CHECK-NEXT: nn.expert_matmul %x, %w, %c : !nn.tensor<[n, 2, 6], f32>
  %y = nn.expert_matmul %x, %w, %c
  func.return
}

// CHECK-LABEL: @delta_rule(
func.func @delta_rule(%q: !nn.tensor<[1, t, 2, 3, 4], f32>, %k: !nn.tensor<[1, t, 2, 4], f32>, %v: !nn.tensor<[1, t, 2, 5], f32>,
                      %s: !nn.tensor<[1, 2, 4, 5], f32>, %r: !nn.tensor<[1, t, 1], f32>) {
  // CHECK-NEXT: nn.linear_attention %q, %k, %v, %s, rate %r : !nn.tensor<[1, t, 2, 3, 5], f32>, !nn.tensor<[1, 2, 4, 5], f32>
  %y, %next = nn.linear_attention %q, %k, %v, %s, rate %r
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[3, 8], f32>, %w: !nn.tensor<[5, 6, 8], f32>, %c: !nn.tensor<[2], i64>) {
  // expected-error @below {{input must have the shape [2, 8], not [3, 8]}}
  %y = nn.expert_matmul %x, %w, %c
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 3, 8], f32>, %s: !nn.tensor<[3], f32>) {
  // expected-error @below {{a query has one sink}}
  %y = nn.attention %x, %x, %x, sinks %s {scale = 1.0}
  func.return
}

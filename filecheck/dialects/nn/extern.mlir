// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s
// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip -p 'lower{target=generic}' | filecheck %s --check-prefix LOOPS

// It needs no plugin until it becomes C.
// CHECK:      nn.extern %x {backend = "chip"} : !nn.tensor<[n, 2], f32>, !nn.tensor<[n, 2], f32> body(
// LOOPS:      loop.kernel "chip" [n]
// LOOPS-NEXT:   loop.extern "chip" (%x) into (%y, %y_1) (%{{.*}}: !nn.tensor<[n, 2], f32>) {
// LOOPS-NEXT:     nn.constant
// LOOPS-NEXT:     nn.matmul
// LOOPS-NEXT:     nn.relu
// LOOPS:      loop.call "chip"({{.*}}) [n] flops 8 * n traffic 24 * n + 16
func.func @main(%x: !nn.tensor<[n, 2], f32>) -> (!nn.tensor<[n, 2], f32>, !nn.tensor<[n, 2], f32>) {
  %y, %z = nn.extern %x {backend = "chip"} body(%a: !nn.tensor<[n, 2], f32>) {
    %w = nn.constant 2x2xf32[1.0, 2.0, 3.0, 4.0]
    %b = nn.matmul %a, %w
    %c = nn.relu %b
    nn.yield %b, %c
  }
  func.return %y, %z : !nn.tensor<[n, 2], f32>, !nn.tensor<[n, 2], f32>
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  // expected-error @below {{the body must yield distinct values that it computes}}
  %y = nn.extern %x {backend = "chip"} body(%a: !nn.tensor<[n], f32>) {
    nn.yield %a
  }
  func.return %y : !nn.tensor<[n], f32>
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  // expected-error @below {{the body cannot hold nn.guard}}
  %y = nn.extern %x {backend = "chip"} body(%a: !nn.tensor<[n], f32>) {
    nn.guard n >= 2
    %b = nn.relu %a
    nn.yield %b
  }
  func.return %y : !nn.tensor<[n], f32>
}

// -----

func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %y = nn.extern %x {backend = "chip"} body(%a: !nn.tensor<[n], f32>) {
    // expected-error @below {{an operand is not defined before this use}}
    %b = nn.add %a, %x
    nn.yield %b
  }
  func.return %y : !nn.tensor<[n], f32>
}

// RUN: not tenfold-opt %s -p 'lower{target=generic},convert-nn-to-linalg' 2>&1 | filecheck %s --check-prefix=LOOPS
// RUN: not tenfold-opt %s -p convert-nn-to-linalg,settle 2>&1 | filecheck %s --check-prefix=AFTER
// RUN: not tenfold-opt %s -p convert-nn-to-linalg -t c 2>&1 | filecheck %s --check-prefix=C
// RUN: not tenfold-opt %s -p convert-nn-to-linalg 2>&1 | filecheck %s --check-prefix=WEIGHT

// LOOPS:  error: {{.*}}loop.kernel cannot be exported to linalg, which takes only nn ops
// AFTER:  error: 'settle' cannot follow 'convert-nn-to-linalg', which is an export
// C:      error: Tenfold can neither read an export back nor make C of it
// WEIGHT: error: {{.*}}refusals.mlir:11:3: this IR names no file that holds its weights
func.func @main(%x: !nn.tensor<[100], f32>) -> !nn.tensor<[100], f32> {
  %w = nn.weight "w" : 100xf32
  %y = nn.add %x, %w
  func.return %y : !nn.tensor<[100], f32>
}

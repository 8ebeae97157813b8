// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=x86-64-v3 hints="m=100"}' --remarks 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix WHY < %t
// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=x86-64-v3 optimize=size}' | filecheck %s --check-prefix SMALL

// The options are recorded for the later steps.
// CHECK: nn.tuning = #nn.tuning<target = "x86-64-v3", hints = ["m=100"]>
// CHECK: nn.conv {{.*}} schedule = #nn.schedule<winograd, outputs = 4, tile = 6x16, block = 56x32>}
// CHECK-NEXT: nn.relu %{{[0-9a-z]+}} :
// SMALL: #nn.schedule<direct_conv
// WHY: nn.conv: selected <winograd, outputs = 4, {{.*}}> at a cost of {{[0-9,]+}} cycles
// WHY: nn.conv: depthwise declines: each channel must be a group with one output
// WHY: nn.conv: direct_conv would cost
// WHY: nn.conv: conv would cost
// WHY: nn.conv: generic would cost
func.func @cheapest(%x: !nn.tensor<[m, 34, 34, 64], f32>) -> !nn.tensor<[m, 32, 32, 64], f32> {
  %w = nn.weight "w" : 64x64x3x3xf32
  %0 = nn.conv %x, %w {window = <kernel = [3, 3]>, layout = nhwc}
  %1 = nn.relu %0
  func.return %1 : !nn.tensor<[m, 32, 32, 64], f32>
}

// -----

// What is given stays, and the block is fitted to it.
// CHECK-LABEL: @given
// CHECK: #nn.schedule<matmul, tile = 5x8, block = 60x64>
// WHY: nn.matmul: kept <matmul, tile = 5x8, block = 60x64>, as given
func.func @given(%x: !nn.tensor<[m, 64], f32>) -> !nn.tensor<[m, 64], f32> {
  %w = nn.weight "w" : 64x64xf32
  %0 = nn.matmul %x, %w {schedule = #nn.schedule<matmul, tile = 5x8>}
  func.return %0 : !nn.tensor<[m, 64], f32>
}

// -----

// CHECK-LABEL: @all_decline
// CHECK: nn.matmul {{.*}} {schedule = #nn.schedule<generic>}
// WHY: nn.matmul: matmul declines: it computes in f32
func.func @all_decline(%x: !nn.tensor<[m, m], f64>) -> !nn.tensor<[m, m], f64> {
  %0 = nn.matmul %x, %x
  func.return %0 : !nn.tensor<[m, m], f64>
}

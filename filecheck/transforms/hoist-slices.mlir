// RUN: tenfold-opt %s --split-input-file -p hoist-slices | filecheck %s

// CHECK-LABEL: @last_row
// CHECK:       %[[ROW:.*]] = nn.slice %x {axis = 0, start = s - 1, size = 1}
// CHECK-NEXT:  nn.matmul %[[ROW]], %w : !nn.tensor<[1, 3], f32>
func.func @last_row(%x: !nn.tensor<[s, 4], f32>, %w: !nn.tensor<[4, 3], f32>) -> !nn.tensor<[1, 3], f32> {
  %m = nn.matmul %x, %w
  %y = nn.slice %m {axis = 0, start = s - 1, size = 1}
  func.return %y : !nn.tensor<[1, 3], f32>
}

// Each of these slices could move above the other.
// -----

// CHECK-LABEL: @corner
// CHECK:       nn.slice %x {axis = 0
// CHECK-NEXT:  nn.slice %{{.*}} {axis = 1
func.func @corner(%x: !nn.tensor<[m, n], f32>) -> !nn.tensor<[1, 1], f32> {
  %column = nn.slice %x {axis = 1, start = n - 1, size = 1}
  %y = nn.slice %column {axis = 0, start = m - 1, size = 1}
  func.return %y : !nn.tensor<[1, 1], f32>
}

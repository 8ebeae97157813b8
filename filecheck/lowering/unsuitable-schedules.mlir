// RUN: tenfold-opt %s --split-input-file -p 'select-schedules{target=x86-64-v3}' --verify-diagnostics

func.func @main(%x: !nn.tensor<[1, 9, 9, 16], f32>) -> !nn.tensor<[1, 4, 4, 16], f32> {
  %w = nn.weight "w" : 16x16x3x3xf32
  // expected-error @below {{the schedule winograd does not suit this op: the window must be 3x3, without strides}}
  %0 = nn.conv %x, %w {window = <kernel = [3, 3], strides = [2, 2]>, layout = nhwc, schedule = #nn.schedule<winograd>}
  func.return %0 : !nn.tensor<[1, 4, 4, 16], f32>
}

// -----

func.func @main(%x: !nn.tensor<[9, 9], f32>) -> !nn.tensor<[9, 9], f32> {
  // expected-error @below {{the tile 6x20 must be whole vectors wide}}
  %0 = nn.matmul %x, %x {schedule = #nn.schedule<matmul, tile = 6x20>}
  func.return %0 : !nn.tensor<[9, 9], f32>
}

// -----

func.func @main(%x: !nn.tensor<[9], f32>) -> !nn.tensor<[9], f32> {
  // expected-error @below {{nn.relu: the schedule softmax does not suit this op: it is for other ops}}
  %0 = nn.relu %x {schedule = #nn.schedule<softmax>}
  func.return %0 : !nn.tensor<[9], f32>
}

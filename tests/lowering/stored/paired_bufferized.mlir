builtin.module attributes {nn.tuning = #nn.tuning<target = "generic">} {
  loop.kernel "matmul_paired" [n] comment "matmul, relu: [n, 2, 16], [16, 4] -> [n, 2, 4]; first for p.mlir:4:3, p.mlir:5:3" (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>, %w: !loop.buffer<f32>) {
    loop.compute (%x, %w) into (%y) weights [1] (%0: !nn.tensor<[n, 2, 16], f32>, %1: !nn.tensor<[16, 4], f32>) {
      %m = nn.matmul %0, %1 {schedule = #nn.schedule<matmul_paired, staging = shared, tile = 3x4, block = 384x12>} : !nn.tensor<[n, 2, 4], f32>
      %r = nn.relu %m : !nn.tensor<[n, 2, 4], f32>
      nn.yield %r
    }
  }
  loop.kernel "matmul_paired.2" [n] comment "conv: [n, 2, 4], [4, 4, 1] -> [n, 2, 4]; first for p.mlir:6:3" (%y_1: !loop.buffer<f32>, %x_1: !loop.buffer<f32>, %w_1: !loop.buffer<f32>) {
    loop.compute (%x_1, %w_1) into (%y_1) weights [1] (%2: !nn.tensor<[n, 2, 4], f32>, %3: !nn.tensor<[4, 4, 1], f32>) {
      %y_2 = nn.conv %2, %3 {window = <kernel = [1]>, layout = nhwc, schedule = #nn.schedule<matmul_paired, staging = shared, tile = 3x4, block = 384x12>} : !nn.tensor<[n, 2, 4], f32>
      nn.yield %y_2
    }
  }
  loop.entry ["x" : !nn.tensor<[n, 2, 16], f32>] -> ["output0" : !nn.tensor<[n, 2, 4], f32>] target "generic" (%x_2: !loop.buffer<f32>) {
    %4 = loop.output 0 : f32
    %5 = loop.alloc 8 * n : f32
    %6 = loop.weight tile(2x4xf32[1.0, -2.0, 0.5, 3.0, -1.0, 4.0, 2.0, 0.25]) {repeats = [8, 1]} : f32
    loop.call "matmul_paired"(%5, %x_2, %6) [n] nodes ["p.mlir:4:3", "p.mlir:5:3"]
    %7 = loop.weight 4x4x1xf32[1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 2.0, 1.0, 3.0, 1.0, -2.0, 1.0, 2.0, 2.0, 1.0, -3.0] : f32
    loop.call "matmul_paired.2"(%4, %5, %7) [n] nodes ["p.mlir:6:3"]
  }
}

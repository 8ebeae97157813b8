builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.weights = #nn.weights<"imported.safetensors">, nn.tuning = #nn.tuning<target = "generic">} {
  loop.kernel "transpose" [n] comment "transpose: [n, 3, 4, 4] -> [n, 4, 4, 3]; first for features" (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
    loop.compute (%x) into (%y) (%0: !nn.tensor<[n, 3, 4, 4], f32>) {
      %1 = nn.transpose %0 {perm = [0, 2, 3, 1]} : !nn.tensor<[n, 4, 4, 3], f32>
      nn.yield %1
    }
  }
  loop.kernel "conv" [n] comment "conv, relu: [n, 4, 4, 3], [4, 3, 3, 3], [4] -> [n, 2, 2, 4]; first for features, active" (%y_1: !loop.buffer<f32>, %x_1: !loop.buffer<f32>, %w: !loop.buffer<f32>, %w_1: !loop.buffer<f32>) {
    loop.compute (%x_1, %w, %w_1) into (%y_1) weights [1, 2] (%2: !nn.tensor<[n, 4, 4, 3], f32>, %3: !nn.tensor<[4, 3, 3, 3], f32>, %4: !nn.tensor<[4], f32>) {
      %5 = nn.conv %2, %3, bias %4 {window = <kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>, layout = nhwc, schedule = #nn.schedule<conv, tile = 3x4, block = 96x4>} : !nn.tensor<[n, 2, 2, 4], f32>
      %6 = nn.relu %5 : !nn.tensor<[n, 2, 2, 4], f32>
      nn.yield %6
    }
  }
  loop.kernel "transpose.2" [n] comment "transpose: [n, 2, 2, 4] -> [n, 4, 2, 2]; first for active" (%y_2: !loop.buffer<f32>, %x_2: !loop.buffer<f32>) {
    loop.compute (%x_2) into (%y_2) (%7: !nn.tensor<[n, 2, 2, 4], f32>) {
      %active = nn.transpose %7 {perm = [0, 3, 1, 2]} : !nn.tensor<[n, 4, 2, 2], f32>
      nn.yield %active
    }
  }
  loop.kernel "matmul" [n] comment "reshape, matmul: [n, 4, 2, 2], [16, 6] -> [n, 6]; first for flat, scores" (%y_3: !loop.buffer<f32>, %x_3: !loop.buffer<f32>, %w_2: !loop.buffer<f32>) {
    loop.compute (%x_3, %w_2) into (%y_3) weights [1] (%8: !nn.tensor<[n, 4, 2, 2], f32>, %9: !nn.tensor<[16, 6], f32>) {
      %flat = nn.reshape %8 {shape = [n, 16]} : !nn.tensor<[n, 16], f32>
      %scores = nn.matmul %flat, %9 {schedule = #nn.schedule<matmul, tile = 3x4, block = 96x8>} : !nn.tensor<[n, 6], f32>
      nn.yield %scores
    }
  }
  loop.kernel "softmax" [n] comment "softmax: [n, 6] -> [n, 6]; first for y" (%y_4: !loop.buffer<f32>, %x_4: !loop.buffer<f32>) {
    loop.compute (%x_4) into (%y_4) (%10: !nn.tensor<[n, 6], f32>) {
      %y_5 = nn.softmax %10 {axis = 1, schedule = #nn.schedule<softmax>} : !nn.tensor<[n, 6], f32>
      nn.yield %y_5
    }
  }
  loop.entry ["x" : !nn.tensor<[n, 3, 4, 4], f32>] -> ["y" : !nn.tensor<[n, 6], f32>] target "generic" (%x_5: !loop.buffer<f32>) {
    %11 = loop.output 0 : f32
    %12 = loop.alloc 48 * n : f32
    loop.call "transpose"(%12, %x_5) [n] nodes ["features"]
    %13 = loop.alloc 16 * n : f32
    %14 = loop.weight "filter" : 4x3x3x3xf32 : f32
    %15 = loop.weight 4xf32[0.09375, -0.09375, 0.03125, -0.1875] : f32
    loop.call "conv"(%13, %12, %14, %15) [n] nodes ["features", "active"]
    %16 = loop.alloc 16 * n : f32
    loop.call "transpose.2"(%16, %13) [n] nodes ["active"]
    %17 = loop.alloc 6 * n : f32
    %18 = loop.weight transpose("matrix" : 6x16xf32) {perm = [1, 0]} : f32
    loop.call "matmul"(%17, %16, %18) [n] nodes ["flat", "scores"]
    loop.call "softmax"(%11, %17) [n] nodes ["y"]
  }
}

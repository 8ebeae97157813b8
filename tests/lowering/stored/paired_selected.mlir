builtin.module attributes {nn.tuning = #nn.tuning<target = "generic", adders = true>} {
  func.func @main(%x: !nn.tensor<[n, 2, 16], f32>) -> !nn.tensor<[n, 2, 4], f32> {
    %w = nn.weight tile(2x4xf32[1.0, -2.0, 0.5, 3.0, -1.0, 4.0, 2.0, 0.25]) {repeats = [8, 1]} : !nn.tensor<[16, 4], f32>
    %f = nn.constant 4x4x1xf32[1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 2.0, 1.0, 3.0, 1.0, -2.0, 1.0, 2.0, 2.0, 1.0, -3.0] : !nn.tensor<[4, 4, 1], f32>
    %m = nn.matmul %x, %w {schedule = #nn.schedule<matmul_paired, staging = shared, tile = 3x4, block = 384x12>} : !nn.tensor<[n, 2, 4], f32>
    %r = nn.relu %m : !nn.tensor<[n, 2, 4], f32>
    %y = nn.conv %r, %f {window = <kernel = [1]>, layout = nhwc, schedule = #nn.schedule<matmul_paired, staging = shared, tile = 3x4, block = 384x12>} : !nn.tensor<[n, 2, 4], f32>
    func.return %y : !nn.tensor<[n, 2, 4], f32>
  }
}

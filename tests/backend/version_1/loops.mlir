builtin.module attributes {nn.weights = #nn.weights<"model.safetensors">} {
  loop.kernel "add" [n, tf_threads] comment "add: [n, 3], [3] -> [n, 3]" (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>, %x_1: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let units = max((n + 109) floordiv 110, 1)
      loop.let tasks = max(min(min((73 * n) floordiv 48000, units), min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let stop1 = min(110 * unit + 110, n)
          loop.for i = 110 * unit to stop1 {
            loop.for i1 = 0 to 3 {
              %0 = loop.load %x[3 * i + i1] : f32
              %1 = loop.load %x_1[i1] : f32
              %2 = loop.add %0, %1 : f32
              loop.store %2, %y[3 * i + i1]
            }
          }
        }
      }
    }
  }
  loop.entry ["x" : !nn.tensor<[n, 3], f32>] -> ["y" : !nn.tensor<[n, 3], f32>] target "generic" (%x_2: !loop.buffer<f32>) {
    loop.guard n <= 100, "too many rows"
    %3 = loop.output 0 : f32
    %4 = loop.weight "bias" : 3xf32 : f32
    loop.call "add"(%3, %x_2, %4) [n, tf_threads] traffic 24 * n + 12 nodes ["bias"]
  }
}

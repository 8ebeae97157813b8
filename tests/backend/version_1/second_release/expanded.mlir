builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.weights = #nn.weights<"imported.safetensors">, nn.tuning = #nn.tuning<target = "generic">} {
  loop.kernel "transpose" [n, tf_threads] comment "transpose: [n, 3, 4, 4] -> [n, 4, 4, 3]; first for features" (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.nest [i to n, i1 to 4, i2 to 4, i3 to 3] parallel true {
        %0 = loop.load %x[48 * i + 4 * i1 + i2 + 16 * i3] : f32
        loop.store %0, %y[48 * i + 12 * i1 + 3 * i2 + i3]
      }
    }
  }
  loop.kernel "conv" [n, tf_threads] comment "conv, relu: [n, 4, 4, 3], [4, 3, 3, 3], [4] -> [n, 2, 2, 4]; first for features, active" schedule "conv, tile = 3x4, block = 96x4" (%y_1: !loop.buffer<f32>, %w: !loop.buffer<f32>, %x_1: !loop.buffer<f32>, %x_2: !loop.buffer<f32>, %staged: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let tiles = n + (n + 2) floordiv 3
      loop.let wanted = min(2 * tf_threads, 4 * tf_threads - 3)
      loop.let blocks = min(tf_threads * ((max((tiles + 31) floordiv 32, wanted) - 1) floordiv tf_threads) + tf_threads, tiles)
      loop.let tasks = max(min(min((9 * n) floordiv 125, blocks), min(2 * tf_threads, 4 * tf_threads - 3)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (blocks * task) floordiv tasks
        loop.let stop = (blocks * task + blocks) floordiv tasks
        loop.for unit = first to stop {
          loop.let row2 = 3 * ((tiles * unit) floordiv blocks)
          loop.let rows = min(3 * ((tiles * unit + tiles) floordiv blocks), 4 * n) - row2
          %1 = loop.view %staged[16 * worker * ((11 * min(4 * n, 96) + 15) floordiv 16) + 16 * worker * min(4 * n, 96)] : f32
          loop.for r = 0 to rows {
            loop.let p = (r + row2) floordiv 4
            loop.let p1 = (r + row2) floordiv 2 - 2 * ((r + row2) floordiv 4)
            loop.let p2 = (r + row2) mod 2
            %2 = loop.view %1[27 * r] : f32
            loop.if [2 * p1 - 1 >= 0, 2 - 2 * p1 >= 0, 2 * p2 - 1 >= 0, 2 - 2 * p2 >= 0] {
              loop.nest [i to 3, i1 to 3, i2 to 3] {
                %3 = loop.load %x_1[12 * i + 3 * i1 + i2 + 48 * p + 24 * p1 + 6 * p2 - 15] : f32
                loop.store %3, %2[9 * i + 3 * i1 + i2]
              }
            } else {
              loop.for tap = 0 to 9 {
                loop.let t = tap floordiv 3
                loop.let t1 = tap mod 3
                loop.if [2 * p1 + t - 1 >= 0, 4 - 2 * p1 - t >= 0, 2 * p2 + t1 - 1 >= 0, 4 - 2 * p2 - t1 >= 0] {
                  loop.nest [i3 to 3] {
                    %4 = loop.load %x_1[i3 + 48 * p + 24 * p1 + 6 * p2 + 12 * t + 3 * t1 - 15] : f32
                    loop.store %4, %2[i3 + 9 * t + 3 * t1]
                  }
                } else {
                  loop.nest [i4 to 3] {
                    %5 = loop.constant f32[0.0] : f32
                    loop.store %5, %2[i4 + 3 * tap]
                  }
                }
              }
            }
          }
          %6 = loop.view %y_1[4 * row2] : f32
          loop.gemm %1, %w, %6 tile 3x4 rows rows panels 1 depth 27 strides [27, 4]
          loop.nest [i5 to rows, i6 to 4] {
            %7 = loop.constant f32[0.0] : f32
            %8 = loop.load %y_1[4 * i5 + i6 + 4 * row2] : f32
            %9 = loop.load %x_2[i6] : f32
            %10 = loop.add %8, %9 : f32
            %11 = loop.larger %7, %10 : f32
            loop.store %11, %y_1[4 * i5 + i6 + 4 * row2]
          }
        }
      }
    }
  }
  loop.kernel "transpose.2" [n, tf_threads] comment "transpose: [n, 2, 2, 4] -> [n, 4, 2, 2]; first for active" (%y_2: !loop.buffer<f32>, %x_3: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.nest [i to n, i1 to 4, i2 to 2, i3 to 2] parallel true {
        %12 = loop.load %x_3[16 * i + i1 + 8 * i2 + 4 * i3] : f32
        loop.store %12, %y_2[16 * i + 4 * i1 + 2 * i2 + i3]
      }
    }
  }
  loop.kernel "matmul" [n, tf_threads] comment "reshape, matmul: [n, 4, 2, 2], [16, 6] -> [n, 6]; first for flat, scores" schedule "matmul, tile = 3x4, block = 96x8" (%y_3: !loop.buffer<f32>, %w_1: !loop.buffer<f32>, %x_4: !loop.buffer<f32>, %sums: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let tiles = (n + 2) floordiv 3
      loop.let wanted = min(16 * tf_threads - 15, 8 * tf_threads)
      loop.let blocks = min(tf_threads * ((max((wanted - 1) floordiv ((tiles + 31) floordiv 32) + 1, 1) - 1) floordiv tf_threads) + tf_threads, 2)
      loop.let blocks1 = min(max((min(tf_threads, wanted) - 1) floordiv blocks + 1, (tiles + 31) floordiv 32), tiles)
      loop.let units = blocks * blocks1
      loop.let tasks = max(min(min((2 * n) floordiv 125, units), min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let u = unit floordiv blocks
          loop.let u1 = unit mod blocks
          loop.let row2 = 3 * ((tiles * u) floordiv blocks1)
          loop.let rows = min(3 * ((tiles * u + tiles) floordiv blocks1), n) - row2
          loop.let panel = (2 * u1) floordiv blocks
          loop.let count = min(4 * ((2 * u1 + 2) floordiv blocks), 6) floordiv 2 - 2 * panel
          loop.let whole = count floordiv 2
          loop.if [4 * whole >= 1] {
            %13 = loop.view %x_4[16 * row2] : f32
            %14 = loop.view %w_1[64 * panel] : f32
            %15 = loop.view %y_3[4 * panel + 6 * row2] : f32
            loop.gemm %13, %14, %15 tile 3x4 rows rows panels whole depth 16 strides [16, 6] prefetch 128 - 64 * panel - 64 * whole
          }
          loop.if [2 * count - 4 * whole >= 1] {
            %16 = loop.view %sums[16 * worker * ((min(n, 96) + 1) floordiv 2)] : f32
            %17 = loop.view %x_4[16 * row2] : f32
            %18 = loop.view %w_1[64 * panel + 64 * whole] : f32
            loop.gemm %17, %18, %16 tile 3x4 rows rows panels 1 depth 16 strides [16, 8]
            loop.nest [i2 to rows, i3 to 2] {
              %19 = loop.load %16[8 * i2 + i3] : f32
              loop.store %19, %y_3[6 * i2 + i3 + 6 * row2 + 4]
            }
          }
        }
      }
    }
  }
  loop.kernel "softmax" [n, tf_threads] comment "softmax: [n, 6] -> [n, 6]; first for y" schedule "softmax" (%y_4: !loop.buffer<f32>, %row: !loop.buffer<f32>, %x_5: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let tasks = max(min((3 * n) floordiv 1000, min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (n * task) floordiv tasks
        loop.let stop = (n * task + n) floordiv tasks
        loop.for unit = first to stop {
          %20 = loop.view %row[16 * worker] : f32
          %21 = loop.reduce larger [r to 6] : f32 {
            %22 = loop.load %x_5[r + 6 * unit] : f32
            loop.store %22, %20[r]
            loop.yield %22
          }
          %23 = loop.reduce sum [r1 to 6] : f32 {
            %24 = loop.constant f32[0.008290283] : f32
            %25 = loop.constant f32[-88.0] : f32
            %26 = loop.load %20[r1] : f32
            %27 = loop.sub %26, %21 : f32
            %28 = loop.larger %25, %27 : f32
            %29 = loop.constant f32[1.442695] : f32
            %30 = loop.constant f32[12583039.0] : f32
            %31 = loop.fma %28, %29, %30 : f32
            %32 = loop.sub %31, %30 : f32
            %33 = loop.constant f32[0.00021219444] : f32
            %34 = loop.constant f32[-0.6933594] : f32
            %35 = loop.fma %32, %34, %28 : f32
            %36 = loop.fma %32, %33, %35 : f32
            %37 = loop.constant f32[0.041898098] : f32
            %38 = loop.fma %24, %36, %37 : f32
            %39 = loop.constant f32[0.16667637] : f32
            %40 = loop.fma %38, %36, %39 : f32
            %41 = loop.constant f32[0.49999148] : f32
            %42 = loop.fma %40, %36, %41 : f32
            %43 = loop.constant f32[0.9999997] : f32
            %44 = loop.fma %42, %36, %43 : f32
            %45 = loop.constant f32[1.0] : f32
            %46 = loop.fma %44, %36, %45 : f32
            %47 = loop.bitcast %31 : i32
            %48 = loop.constant i32[23] : i32
            %49 = loop.shl %47, %48 : i32
            %50 = loop.bitcast %49 : f32
            %51 = loop.mul %46, %50 : f32
            loop.store %51, %20[r1]
            loop.yield %51
          }
          loop.nest [i to 6] {
            %52 = loop.load %20[i] : f32
            %53 = loop.constant f32[1.0] : f32
            %54 = loop.div %53, %23 : f32
            %55 = loop.mul %52, %54 : f32
            loop.store %55, %y_4[i + 6 * unit]
          }
        }
      }
    }
  }
  loop.entry ["x" : !nn.tensor<[n, 3, 4, 4], f32>] -> ["y" : !nn.tensor<[n, 6], f32>] target "generic" (%x_6: !loop.buffer<f32>) {
    %56 = loop.output 0 : f32
    %57 = loop.alloc 48 * n : f32
    loop.call "transpose"(%57, %x_6) [n, tf_threads] traffic 384 * n nodes ["features"]
    %58 = loop.alloc 16 * n : f32
    %59 = loop.weight 4xf32[0.09375, -0.09375, 0.03125, -0.1875] : f32
    %60 = loop.weight transpose(reshape(reshape(transpose(reshape("filter" : 4x3x3x3xf32) {shape = [1, 4, 3, 9]}) {perm = [0, 3, 2, 1]}) {shape = [1, 27, 4]}) {shape = [1, 27, 1, 4]}) {perm = [0, 2, 1, 3]} : f32
    %61 = loop.alloc 16 * tf_threads * ((11 * min(4 * n, 96) + 15) floordiv 16) + 16 * tf_threads * min(4 * n, 96) : f32
    loop.call "conv"(%58, %60, %57, %59, %61) [n, tf_threads] flops 864 * n traffic 256 * n + 448 nodes ["features", "active"]
    %62 = loop.alloc 16 * n : f32
    loop.call "transpose.2"(%62, %58) [n, tf_threads] traffic 128 * n nodes ["active"]
    %63 = loop.alloc 6 * n : f32
    %64 = loop.weight transpose(reshape(pad(reshape(transpose("matrix" : 6x16xf32) {perm = [1, 0]}) {shape = [1, 16, 6]}) {before = [0, 0, 0], after = [0, 0, 2]}) {shape = [1, 16, 2, 4]}) {perm = [0, 2, 1, 3]} : f32
    %65 = loop.alloc 16 * tf_threads * ((min(n, 96) + 1) floordiv 2) : f32
    loop.call "matmul"(%63, %64, %62, %65) [n, tf_threads] flops 192 * n traffic 88 * n + 512 nodes ["flat", "scores"]
    %66 = loop.alloc 16 * tf_threads : f32
    loop.call "softmax"(%56, %66, %63) [n, tf_threads] traffic 48 * n nodes ["y"]
  }
}

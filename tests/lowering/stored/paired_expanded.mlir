builtin.module attributes {nn.tuning = #nn.tuning<target = "generic">} {
  loop.kernel "scale_row" [runs] comment "Scales a row to the size of the weights, and writes its scale and its excess." (%row: !loop.buffer<f32>, %into: !loop.buffer<f32>, %scales: !loop.buffer<f32>, %size: !loop.buffer<f32>) {
    %0 = loop.reduce sum [r to 16 * runs] : f32 {
      %1 = loop.load %row[r] : f32
      %2 = loop.mul %1, %1 : f32
      loop.yield %2
    }
    %3 = loop.constant f32[1.2089258e+24] : f32
    %4 = loop.lt %0, %3 : i1
    %5 = loop.constant f32[8.271806e-25] : f32
    %6 = loop.lt %5, %0 : i1
    %7 = loop.and %4, %6 : i1
    %8 = loop.load %size[0] : f32
    %9 = loop.size 16 * runs : i64
    %10 = loop.cast %9 : f32
    %11 = loop.div %0, %10 : f32
    %12 = loop.sqrt %11 : f32
    %13 = loop.div %8, %12 : f32
    %14 = loop.constant f32[1.0] : f32
    %15 = loop.select %7, %13, %14 : f32
    loop.nest [i to 16 * runs] {
      %16 = loop.load %row[i] : f32
      %17 = loop.mul %16, %15 : f32
      loop.store %17, %into[i]
    }
    %18 = loop.size 16 * runs : i64
    %19 = loop.cast %18 : f32
    %20 = loop.div %0, %19 : f32
    %21 = loop.sqrt %20 : f32
    %22 = loop.load %size[0] : f32
    %23 = loop.div %21, %22 : f32
    loop.store %23, %scales[0]
    %24 = loop.reduce sum [r1 to runs, r2 to 16] : f32 {
      %25 = loop.size r2 : i64
      %26 = loop.cast %25 : i32
      %27 = loop.constant i32[3] : i32
      %28 = loop.and %26, %27 : i32
      %29 = loop.constant i32[0] : i32
      %30 = loop.eq %28, %29 : i1
      %31 = loop.load %into[16 * r1 + r2] : f32
      %32 = loop.load %into[16 * r1 + r2 + 1] : f32
      %33 = loop.mul %31, %32 : f32
      %34 = loop.constant f32[0.0] : f32
      %35 = loop.select %30, %33, %34 : f32
      loop.yield %35
    }
    loop.store %24, %scales[1]
    %36 = loop.constant f32[1.2089258e+24] : f32
    %37 = loop.lt %0, %36 : i1
    %38 = loop.constant f32[8.271806e-25] : f32
    %39 = loop.lt %38, %0 : i1
    %40 = loop.and %37, %39 : i1
    %41 = loop.not %40 : i1
    %42 = loop.cast %41 : i64
    loop.bind flag = %42
    loop.if [flag >= 1] {
      %43 = loop.reduce sum [r3 to 16 * runs] : f32 {
        %44 = loop.load %row[r3] : f32
        %45 = loop.abs %44 : f32
        loop.yield %45
      }
      %46 = loop.constant f32[0.0] : f32
      %47 = loop.eq %43, %46 : i1
      %48 = loop.constant f32[-1.0] : f32
      %49 = loop.select %47, %43, %48 : f32
      loop.store %49, %scales[0]
    }
  }
  loop.kernel "unscaled_rows_4" [rows, panels, depth, a_stride, c_stride] comment "Multiplies again the rows that are not finite, or too large or small to scale." (%a: !loop.buffer<f32>, %b: !loop.buffer<f32>, %c: !loop.buffer<f32>, %scales_1: !loop.buffer<f32>) {
    loop.for r = 0 to rows {
      %50 = loop.load %scales_1[2 * r] : f32
      %51 = loop.constant f32[0.0] : f32
      %52 = loop.lt %50, %51 : i1
      %53 = loop.cast %52 : i64
      loop.bind flag = %53
      loop.if [flag >= 1] {
        loop.nest [i to panels, i1 to 4] {
          %54 = loop.reduce sum [r1 to depth] : f32 {
            %55 = loop.load %a[a_stride * r + r1] : f32
            %56 = loop.load %b[4 * depth * i + i1 + 4 * r1] : f32
            %57 = loop.mul %55, %56 : f32
            loop.yield %57
          }
          loop.store %54, %c[c_stride * r + 4 * i + i1]
        }
      }
    }
  }
  loop.kernel "matmul_paired" [n, tf_threads] comment "matmul, relu: [n, 2, 16], [16, 4] -> [n, 2, 4]; first for p.mlir:4:3, p.mlir:5:3" schedule "matmul_paired, staging = shared, tile = 3x4, block = 384x12" (%y: !loop.buffer<f32>, %w: !loop.buffer<f32>, %w_1: !loop.buffer<f32>, %staged: !loop.buffer<f32>, %scales_2: !loop.buffer<f32>, %x: !loop.buffer<f32>, %w_2: !loop.buffer<f32>, %sums: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let units = 2 * n
      loop.let tasks = max(min(min(16 * tf_threads - 15, 8 * tf_threads), min(n floordiv 375, units)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          %58 = loop.view %staged[32 * unit] : f32
          %59 = loop.view %scales_2[2 * unit] : f32
          loop.let p = unit floordiv 2
          loop.let p1 = unit mod 2
          %60 = loop.view %x[32 * p + 16 * p1] : f32
          loop.call "scale_row"(%60, %58, %59, %w_2) [1]
        }
      }
      loop.let blocks = (n + 191) floordiv 192
      loop.let blocks1 = min(tf_threads, 1)
      loop.let units1 = blocks * blocks1
      loop.let tasks1 = max(min(min((2 * n + 4) floordiv 375, units1), min(4 * tf_threads, 8 * tf_threads - 7)), 1)
      loop.parallel task1 to tasks1 worker worker1 {
        loop.let first1 = (task1 * units1) floordiv tasks1
        loop.let stop1 = (task1 * units1 + units1) floordiv tasks1
        loop.for unit1 = first1 to stop1 {
          loop.let u = unit1 floordiv blocks1
          loop.let u1 = unit1 mod blocks1
          loop.let row1 = (2 * n * u) floordiv blocks
          loop.let rows = (2 * n * u + 2 * n) floordiv blocks - (2 * n * u) floordiv blocks
          loop.let panel = u1 floordiv blocks1
          loop.let panels = (u1 + 1) floordiv blocks1 - panel
          %61 = loop.view %sums[16 * worker1 * ((min(2 * n, 384) + 3) floordiv 4)] : f32
          %62 = loop.view %w[64 * panel] : f32
          %63 = loop.view %staged[32 * row1] : f32
          loop.gemm %63, %62, %61 tile 3x4 format <paired = true> rows rows panels panels depth 16 strides [32, 4] prefetch 64 - 64 * panel - 64 * panels
          %64 = loop.view %staged[32 * row1] : f32
          %65 = loop.view %scales_2[2 * row1] : f32
          loop.call "unscaled_rows_4"(%64, %62, %61, %65) [rows, panels, 16, 32, 4]
          loop.let count = min(4 * panels, 4 - 4 * panel) floordiv 2
          loop.nest [i to rows, i1 to 2 * count] {
            %66 = loop.constant f32[0.0] : f32
            %67 = loop.load %scales_2[2 * i + 2 * row1] : f32
            %68 = loop.lt %67, %66 : i1
            %69 = loop.load %61[4 * i + i1] : f32
            %70 = loop.load %scales_2[2 * i + 2 * row1 + 1] : f32
            %71 = loop.sub %69, %70 : f32
            %72 = loop.load %w_1[i1 + 4 * panel] : f32
            %73 = loop.sub %71, %72 : f32
            %74 = loop.mul %73, %67 : f32
            %75 = loop.select %68, %69, %74 : f32
            %76 = loop.larger %66, %75 : f32
            loop.store %76, %y[4 * i + i1 + 4 * panel + 4 * row1]
          }
        }
      }
    }
  }
  loop.kernel "matmul_paired.2" [n, tf_threads] comment "conv: [n, 2, 4], [4, 4, 1] -> [n, 2, 4]; first for p.mlir:6:3" schedule "matmul_paired, staging = shared, tile = 3x4, block = 384x12" (%y_1: !loop.buffer<f32>, %w_3: !loop.buffer<f32>, %w_4: !loop.buffer<f32>, %staged_1: !loop.buffer<f32>, %scales_3: !loop.buffer<f32>, %x_1: !loop.buffer<f32>, %row_1: !loop.buffer<f32>, %w_5: !loop.buffer<f32>, %sums_1: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let units = 2 * n
      loop.let tasks = max(min(min(16 * tf_threads - 15, 8 * tf_threads), min(n floordiv 375, units)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          %77 = loop.view %staged_1[32 * unit] : f32
          %78 = loop.view %scales_3[2 * unit] : f32
          loop.let p = unit floordiv 2
          loop.let p1 = unit mod 2
          %79 = loop.view %row_1[16 * worker] : f32
          loop.nest [i to 4] {
            %80 = loop.load %x_1[i + 8 * p + 4 * p1] : f32
            loop.store %80, %79[i]
          }
          loop.nest [i1 to 12] {
            %81 = loop.constant f32[0.0] : f32
            loop.store %81, %79[i1 + 4]
          }
          loop.call "scale_row"(%79, %77, %78, %w_5) [1]
        }
      }
      loop.let blocks = (n + 191) floordiv 192
      loop.let blocks1 = min(tf_threads, 1)
      loop.let units1 = blocks * blocks1
      loop.let tasks1 = max(min(min((2 * n + 4) floordiv 375, units1), min(4 * tf_threads, 8 * tf_threads - 7)), 1)
      loop.parallel task1 to tasks1 worker worker1 {
        loop.let first1 = (task1 * units1) floordiv tasks1
        loop.let stop1 = (task1 * units1 + units1) floordiv tasks1
        loop.for unit1 = first1 to stop1 {
          loop.let u = unit1 floordiv blocks1
          loop.let u1 = unit1 mod blocks1
          loop.let row1 = (2 * n * u) floordiv blocks
          loop.let rows = (2 * n * u + 2 * n) floordiv blocks - (2 * n * u) floordiv blocks
          loop.let panel = u1 floordiv blocks1
          loop.let panels = (u1 + 1) floordiv blocks1 - panel
          %82 = loop.view %sums_1[16 * worker1 * ((min(2 * n, 384) + 3) floordiv 4)] : f32
          %83 = loop.view %w_3[64 * panel] : f32
          %84 = loop.view %staged_1[32 * row1] : f32
          loop.gemm %84, %83, %82 tile 3x4 format <paired = true> rows rows panels panels depth 16 strides [32, 4] prefetch 64 - 64 * panel - 64 * panels
          %85 = loop.view %staged_1[32 * row1] : f32
          %86 = loop.view %scales_3[2 * row1] : f32
          loop.call "unscaled_rows_4"(%85, %83, %82, %86) [rows, panels, 16, 32, 4]
          loop.let count = min(4 * panels, 4 - 4 * panel) floordiv 2
          loop.nest [i2 to rows, i3 to 2 * count] {
            %87 = loop.load %scales_3[2 * i2 + 2 * row1] : f32
            %88 = loop.constant f32[0.0] : f32
            %89 = loop.lt %87, %88 : i1
            %90 = loop.load %82[4 * i2 + i3] : f32
            %91 = loop.load %scales_3[2 * i2 + 2 * row1 + 1] : f32
            %92 = loop.sub %90, %91 : f32
            %93 = loop.load %w_4[i3 + 4 * panel] : f32
            %94 = loop.sub %92, %93 : f32
            %95 = loop.mul %94, %87 : f32
            %96 = loop.select %89, %90, %95 : f32
            loop.store %96, %y_1[4 * i2 + i3 + 4 * panel + 4 * row1]
          }
        }
      }
    }
  }
  loop.entry ["x" : !nn.tensor<[n, 2, 16], f32>] -> ["output0" : !nn.tensor<[n, 2, 4], f32>] target "generic" (%x_2: !loop.buffer<f32>) {
    %97 = loop.output 0 : f32
    %98 = loop.alloc 8 * n : f32
    %99 = loop.weight transpose(reshape(reshape(tile(2x4xf32[1.0, -2.0, 0.5, 3.0, -1.0, 4.0, 2.0, 0.25]) {repeats = [8, 1]}) {shape = [1, 16, 4]}) {shape = [1, 16, 1, 4]}) {perm = [0, 2, 1, 3]} : f32
    %100 = loop.weight reduce(mul(slice(reshape(reshape(tile(2x4xf32[1.0, -2.0, 0.5, 3.0, -1.0, 4.0, 2.0, 0.25]) {repeats = [8, 1]}) {shape = [1, 16, 4]}) {shape = [1, 4, 4, 4]}) {axis = 2, start = 0, size = 1}, slice(reshape(reshape(tile(2x4xf32[1.0, -2.0, 0.5, 3.0, -1.0, 4.0, 2.0, 0.25]) {repeats = [8, 1]}) {shape = [1, 16, 4]}) {shape = [1, 4, 4, 4]}) {axis = 2, start = 1, size = 1})) {kind = sum, axes = [1, 2]} : f32
    %101 = loop.alloc 64 * n : f32
    %102 = loop.alloc 4 * n : f32
    %103 = loop.weight max(reduce(abs(slice(reshape(tile(2x4xf32[1.0, -2.0, 0.5, 3.0, -1.0, 4.0, 2.0, 0.25]) {repeats = [8, 1]}) {shape = [1, 16, 4]}) {axis = 1, start = 0, size = 16})) {kind = mean, axes = [1, 2]}, f32[9.313226e-10]) : f32
    %104 = loop.alloc 16 * tf_threads * ((min(2 * n, 384) + 3) floordiv 4) : f32
    loop.call "matmul_paired"(%98, %99, %100, %101, %102, %x_2, %103, %104) [n, tf_threads] flops 256 * n traffic 160 * n + 276 nodes ["p.mlir:4:3", "p.mlir:5:3"]
    %105 = loop.weight transpose(reshape(pad(reshape(transpose(reshape(4x4x1xf32[1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 2.0, 1.0, 3.0, 1.0, -2.0, 1.0, 2.0, 2.0, 1.0, -3.0]) {shape = [1, 4, 4, 1]}) {perm = [0, 3, 2, 1]}) {shape = [1, 4, 4]}) {before = [0, 0, 0], after = [0, 12, 0]}) {shape = [1, 16, 1, 4]}) {perm = [0, 2, 1, 3]} : f32
    %106 = loop.weight reduce(mul(slice(reshape(pad(reshape(transpose(reshape(4x4x1xf32[1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 2.0, 1.0, 3.0, 1.0, -2.0, 1.0, 2.0, 2.0, 1.0, -3.0]) {shape = [1, 4, 4, 1]}) {perm = [0, 3, 2, 1]}) {shape = [1, 4, 4]}) {before = [0, 0, 0], after = [0, 12, 0]}) {shape = [1, 4, 4, 4]}) {axis = 2, start = 0, size = 1}, slice(reshape(pad(reshape(transpose(reshape(4x4x1xf32[1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 2.0, 1.0, 3.0, 1.0, -2.0, 1.0, 2.0, 2.0, 1.0, -3.0]) {shape = [1, 4, 4, 1]}) {perm = [0, 3, 2, 1]}) {shape = [1, 4, 4]}) {before = [0, 0, 0], after = [0, 12, 0]}) {shape = [1, 4, 4, 4]}) {axis = 2, start = 1, size = 1})) {kind = sum, axes = [1, 2]} : f32
    %107 = loop.alloc 64 * n : f32
    %108 = loop.alloc 4 * n : f32
    %109 = loop.alloc 16 * tf_threads : f32
    %110 = loop.weight max(reduce(abs(slice(pad(reshape(transpose(reshape(4x4x1xf32[1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 2.0, 1.0, 3.0, 1.0, -2.0, 1.0, 2.0, 2.0, 1.0, -3.0]) {shape = [1, 4, 4, 1]}) {perm = [0, 3, 2, 1]}) {shape = [1, 4, 4]}) {before = [0, 0, 0], after = [0, 12, 0]}) {axis = 1, start = 0, size = 4})) {kind = mean, axes = [1, 2]}, f32[9.313226e-10]) : f32
    %111 = loop.alloc 16 * tf_threads * ((min(2 * n, 384) + 3) floordiv 4) : f32
    loop.call "matmul_paired.2"(%97, %105, %106, %107, %108, %98, %109, %110, %111) [n, tf_threads] flops 64 * n traffic 64 * n + 276 nodes ["p.mlir:6:3"]
  }
}

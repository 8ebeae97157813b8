builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.weights = #nn.weights<"imported.safetensors">, nn.tuning = #nn.tuning<target = "generic">} {
  loop.kernel "transpose" [n, tf_threads] comment "transpose: [n, 3, 4, 4] -> [n, 4, 4, 3]; first for features" (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let units = max((n + 9) floordiv 10, 1)
      loop.let tasks = max(min(min((2 * n) floordiv 125, units), min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let stop1 = min(10 * unit + 10, n)
          loop.for i = 10 * unit to stop1 {
            loop.for i4 = 0 to 16 {
              loop.for i3 = 0 to 3 {
                %0 = loop.load %x[48 * i + 16 * i3 + i4] : f32
                loop.store %0, %y[48 * i + i3 + 3 * i4]
              }
            }
          }
        }
      }
    }
  }
  loop.kernel "tile_1x8" [tiles, depth, a_stride, c_stride, accumulate, here, apart] comment "Register tiles, one below the other." (%a: !loop.buffer<f32>, %b: !loop.buffer<f32>, %c: !loop.buffer<f32>) {
    loop.for tile = 0 to tiles {
      %1 = loop.view %a[a_stride * tile] : f32
      %2 = loop.view %c[c_stride * tile] : f32
      %3 = loop.view %b[here] : f32
      %4 = loop.local 8 : f32
      %5 = loop.constant f32[0.0] : f32
      loop.for s = 0 to 8 unroll true {
        loop.store %5, %4[s]
      }
      loop.for k = 0 to depth {
        %6 = loop.load %3[4 * k] : f32
        %7 = loop.load %3[4 * k + 1] : f32
        %8 = loop.load %3[4 * k + 2] : f32
        %9 = loop.load %3[4 * k + 3] : f32
        %10 = loop.load %3[apart + 4 * k] : f32
        %11 = loop.load %3[apart + 4 * k + 1] : f32
        %12 = loop.load %3[apart + 4 * k + 2] : f32
        %13 = loop.load %3[apart + 4 * k + 3] : f32
        %14 = loop.load %1[k] : f32
        %15 = loop.load %4[0] : f32
        %16 = loop.fma %14, %6, %15 : f32
        loop.store %16, %4[0]
        %17 = loop.load %4[1] : f32
        %18 = loop.fma %14, %7, %17 : f32
        loop.store %18, %4[1]
        %19 = loop.load %4[2] : f32
        %20 = loop.fma %14, %8, %19 : f32
        loop.store %20, %4[2]
        %21 = loop.load %4[3] : f32
        %22 = loop.fma %14, %9, %21 : f32
        loop.store %22, %4[3]
        %23 = loop.load %4[4] : f32
        %24 = loop.fma %14, %10, %23 : f32
        loop.store %24, %4[4]
        %25 = loop.load %4[5] : f32
        %26 = loop.fma %14, %11, %25 : f32
        loop.store %26, %4[5]
        %27 = loop.load %4[6] : f32
        %28 = loop.fma %14, %12, %27 : f32
        loop.store %28, %4[6]
        %29 = loop.load %4[7] : f32
        %30 = loop.fma %14, %13, %29 : f32
        loop.store %30, %4[7]
      }
      loop.if [accumulate >= 1] {
        loop.for v = 0 to 8 unroll true {
          %31 = loop.load %4[v] : f32
          %32 = loop.load %2[v] : f32
          %33 = loop.add %31, %32 : f32
          loop.store %33, %2[v]
        }
      } else {
        loop.for v1 = 0 to 8 unroll true {
          %34 = loop.load %4[v1] : f32
          loop.store %34, %2[v1]
        }
      }
    }
  }
  loop.kernel "tile_1x4" [tiles, depth, a_stride, c_stride, accumulate, here, ahead, pace, end] comment "Register tiles, one below the other." (%a_1: !loop.buffer<f32>, %b_1: !loop.buffer<f32>, %c_1: !loop.buffer<f32>) {
    loop.for tile = 0 to tiles {
      %35 = loop.view %a_1[a_stride * tile] : f32
      %36 = loop.view %c_1[c_stride * tile] : f32
      %37 = loop.view %b_1[here] : f32
      loop.let soon = max(min(depth * pace * tile + ahead, end - depth * pace), 0)
      %38 = loop.local 4 : f32
      %39 = loop.constant f32[0.0] : f32
      loop.for s = 0 to 4 unroll true {
        loop.store %39, %38[s]
      }
      loop.for k = 0 to depth {
        loop.prefetch %b_1[k * pace + soon]
        %40 = loop.load %37[4 * k] : f32
        %41 = loop.load %37[4 * k + 1] : f32
        %42 = loop.load %37[4 * k + 2] : f32
        %43 = loop.load %37[4 * k + 3] : f32
        %44 = loop.load %35[k] : f32
        %45 = loop.load %38[0] : f32
        %46 = loop.fma %44, %40, %45 : f32
        loop.store %46, %38[0]
        %47 = loop.load %38[1] : f32
        %48 = loop.fma %44, %41, %47 : f32
        loop.store %48, %38[1]
        %49 = loop.load %38[2] : f32
        %50 = loop.fma %44, %42, %49 : f32
        loop.store %50, %38[2]
        %51 = loop.load %38[3] : f32
        %52 = loop.fma %44, %43, %51 : f32
        loop.store %52, %38[3]
      }
      loop.if [accumulate >= 1] {
        loop.for v = 0 to 4 unroll true {
          %53 = loop.load %38[v] : f32
          %54 = loop.load %36[v] : f32
          %55 = loop.add %53, %54 : f32
          loop.store %55, %36[v]
        }
      } else {
        loop.for v1 = 0 to 4 unroll true {
          %56 = loop.load %38[v1] : f32
          loop.store %56, %36[v1]
        }
      }
    }
  }
  loop.kernel "tile_2x4" [tiles, depth, a_stride, c_stride, accumulate, here, ahead, pace, end] comment "Register tiles, one below the other." (%a_2: !loop.buffer<f32>, %b_2: !loop.buffer<f32>, %c_2: !loop.buffer<f32>) {
    loop.for tile = 0 to tiles {
      %57 = loop.view %a_2[2 * a_stride * tile] : f32
      %58 = loop.view %c_2[2 * c_stride * tile] : f32
      %59 = loop.view %b_2[here] : f32
      loop.let soon = max(min(depth * pace * tile + ahead, end - depth * pace), 0)
      %60 = loop.local 8 : f32
      %61 = loop.constant f32[0.0] : f32
      loop.for s = 0 to 8 unroll true {
        loop.store %61, %60[s]
      }
      loop.for k = 0 to depth {
        loop.prefetch %b_2[k * pace + soon]
        %62 = loop.load %59[4 * k] : f32
        %63 = loop.load %59[4 * k + 1] : f32
        %64 = loop.load %59[4 * k + 2] : f32
        %65 = loop.load %59[4 * k + 3] : f32
        loop.for r = 0 to 2 unroll true {
          %66 = loop.load %57[a_stride * r + k] : f32
          %67 = loop.load %60[4 * r] : f32
          %68 = loop.fma %66, %62, %67 : f32
          loop.store %68, %60[4 * r]
          %69 = loop.load %60[4 * r + 1] : f32
          %70 = loop.fma %66, %63, %69 : f32
          loop.store %70, %60[4 * r + 1]
          %71 = loop.load %60[4 * r + 2] : f32
          %72 = loop.fma %66, %64, %71 : f32
          loop.store %72, %60[4 * r + 2]
          %73 = loop.load %60[4 * r + 3] : f32
          %74 = loop.fma %66, %65, %73 : f32
          loop.store %74, %60[4 * r + 3]
        }
      }
      loop.if [accumulate >= 1] {
        loop.for r1 = 0 to 2 unroll true {
          loop.for v = 0 to 4 unroll true {
            %75 = loop.load %60[4 * r1 + v] : f32
            %76 = loop.load %58[c_stride * r1 + v] : f32
            %77 = loop.add %75, %76 : f32
            loop.store %77, %58[c_stride * r1 + v]
          }
        }
      } else {
        loop.for r2 = 0 to 2 unroll true {
          loop.for v1 = 0 to 4 unroll true {
            %78 = loop.load %60[4 * r2 + v1] : f32
            loop.store %78, %58[c_stride * r2 + v1]
          }
        }
      }
    }
  }
  loop.kernel "tile_3x4" [tiles, depth, a_stride, c_stride, accumulate, here, ahead, pace, end] comment "Register tiles, one below the other." (%a_3: !loop.buffer<f32>, %b_3: !loop.buffer<f32>, %c_3: !loop.buffer<f32>) {
    loop.for tile = 0 to tiles {
      %79 = loop.view %a_3[3 * a_stride * tile] : f32
      %80 = loop.view %c_3[3 * c_stride * tile] : f32
      %81 = loop.view %b_3[here] : f32
      loop.let soon = max(min(depth * pace * tile + ahead, end - depth * pace), 0)
      %82 = loop.local 12 : f32
      %83 = loop.constant f32[0.0] : f32
      loop.for s = 0 to 12 unroll true {
        loop.store %83, %82[s]
      }
      loop.for k = 0 to depth {
        loop.prefetch %b_3[k * pace + soon]
        %84 = loop.load %81[4 * k] : f32
        %85 = loop.load %81[4 * k + 1] : f32
        %86 = loop.load %81[4 * k + 2] : f32
        %87 = loop.load %81[4 * k + 3] : f32
        loop.for r = 0 to 3 unroll true {
          %88 = loop.load %79[a_stride * r + k] : f32
          %89 = loop.load %82[4 * r] : f32
          %90 = loop.fma %88, %84, %89 : f32
          loop.store %90, %82[4 * r]
          %91 = loop.load %82[4 * r + 1] : f32
          %92 = loop.fma %88, %85, %91 : f32
          loop.store %92, %82[4 * r + 1]
          %93 = loop.load %82[4 * r + 2] : f32
          %94 = loop.fma %88, %86, %93 : f32
          loop.store %94, %82[4 * r + 2]
          %95 = loop.load %82[4 * r + 3] : f32
          %96 = loop.fma %88, %87, %95 : f32
          loop.store %96, %82[4 * r + 3]
        }
      }
      loop.if [accumulate >= 1] {
        loop.for r1 = 0 to 3 unroll true {
          loop.for v = 0 to 4 unroll true {
            %97 = loop.load %82[4 * r1 + v] : f32
            %98 = loop.load %80[c_stride * r1 + v] : f32
            %99 = loop.add %97, %98 : f32
            loop.store %99, %80[c_stride * r1 + v]
          }
        }
      } else {
        loop.for r2 = 0 to 3 unroll true {
          loop.for v1 = 0 to 4 unroll true {
            %100 = loop.load %82[4 * r2 + v1] : f32
            loop.store %100, %80[c_stride * r2 + v1]
          }
        }
      }
    }
  }
  loop.kernel "product_3x4" [rows, panels, depth, a_stride, c_stride, b_size, adds] comment "c = a b, where b is packed in panels." (%a_4: !loop.buffer<f32>, %b_4: !loop.buffer<f32>, %c_4: !loop.buffer<f32>) {
    loop.let slices = max((depth + 2047) floordiv 2048, 1)
    loop.let length = 16 * (((depth - 1) floordiv slices) floordiv 16) + 16
    loop.if [rows == 1, panels >= 2] {
      loop.for group = 0 to panels floordiv 2 {
        loop.for slice = 0 to slices {
          loop.let start = min(depth, length * slice)
          loop.let count = min(depth - start, length)
          %101 = loop.view %a_4[start] : f32
          %102 = loop.view %c_4[8 * group] : f32
          loop.call "tile_1x8"(%101, %b_4, %102) [1, count, a_stride, c_stride, adds + slice, 8 * depth * group + 4 * start, 4 * depth]
        }
      }
      loop.for panel = 2 * (panels floordiv 2) to panels {
        loop.for slice1 = 0 to slices {
          loop.let start1 = min(depth, length * slice1)
          loop.let count1 = min(depth - start1, length)
          %103 = loop.view %a_4[start1] : f32
          %104 = loop.view %c_4[4 * panel] : f32
          loop.call "tile_1x4"(%103, %b_4, %104) [1, count1, a_stride, c_stride, adds + slice1, 4 * depth * panel + 4 * start1, 0, 0, 0]
        }
      }
    } else {
      loop.let tiles = (rows + 2) floordiv 3
      loop.let short = rows floordiv tiles
      loop.let longer = rows mod tiles
      loop.let pace = 3 floordiv tiles + 1
      loop.for slice2 = 0 to slices {
        loop.for panel1 = 0 to panels {
          loop.let start2 = min(depth, length * slice2)
          loop.let count2 = min(depth - start2, length)
          loop.let here = 4 * depth * panel1 + 4 * start2
          loop.let ahead = 4 * count2 * max(panel1 + 2 - panels, 0) * min(slices - slice2 - 1, 1) + 4 * depth * panels * max(panel1 + 2 - panels, 0) + 4 * start2 * max(panel1 + 2 - panels, 0) * min(slices - slice2 - 1, 1) + 4 * depth + here - 4 * depth * panels * max(panel1 + 2 - panels, 0) * min(slices - slice2 - 1, 1) - 4 * depth * max(panel1 + 2 - panels, 0) - here * max(panel1 + 2 - panels, 0)
          loop.for part = 0 to 2 {
            loop.let height = short + 1 - part
            loop.let number = part * tiles + longer - 2 * longer * part
            loop.let row = longer * part * short + longer * part
            loop.if [number >= 1] {
              %105 = loop.view %a_4[a_stride * row + start2] : f32
              %106 = loop.view %c_4[c_stride * row + 4 * panel1] : f32
              loop.if [height == 1] {
                loop.call "tile_1x4"(%105, %b_4, %106) [number, count2, a_stride, c_stride, adds + slice2, here, count2 * longer * pace * part + ahead, pace, b_size]
              }
              loop.if [height == 2] {
                loop.call "tile_2x4"(%105, %b_4, %106) [number, count2, a_stride, c_stride, adds + slice2, here, count2 * longer * pace * part + ahead, pace, b_size]
              }
              loop.if [height == 3] {
                loop.call "tile_3x4"(%105, %b_4, %106) [number, count2, a_stride, c_stride, adds + slice2, here, count2 * longer * pace * part + ahead, pace, b_size]
              }
            }
          }
        }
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
          %107 = loop.view %staged[16 * worker * ((11 * min(4 * n, 96) + 15) floordiv 16) + 16 * worker * min(4 * n, 96)] : f32
          loop.for r = 0 to rows {
            loop.let p = (r + row2) floordiv 4
            loop.let p1 = (r + row2) floordiv 2 - 2 * ((r + row2) floordiv 4)
            loop.let p2 = (r + row2) mod 2
            %108 = loop.view %107[27 * r] : f32
            loop.if [2 * p1 - 1 >= 0, 2 - 2 * p1 >= 0, 2 * p2 - 1 >= 0, 2 - 2 * p2 >= 0] {
              loop.for i = 0 to 3 {
                loop.for i7 = 0 to 9 {
                  %109 = loop.load %x_1[12 * i + i7 + 48 * p + 24 * p1 + 6 * p2 - 15] : f32
                  loop.store %109, %108[9 * i + i7]
                }
              }
            } else {
              loop.for tap = 0 to 9 {
                loop.let t = tap floordiv 3
                loop.let t1 = tap mod 3
                loop.if [2 * p1 + t - 1 >= 0, 4 - 2 * p1 - t >= 0, 2 * p2 + t1 - 1 >= 0, 4 - 2 * p2 - t1 >= 0] {
                  loop.for i3 = 0 to 3 {
                    %110 = loop.load %x_1[i3 + 48 * p + 24 * p1 + 6 * p2 + 12 * t + 3 * t1 - 15] : f32
                    loop.store %110, %108[i3 + 9 * t + 3 * t1]
                  }
                } else {
                  %111 = loop.constant f32[0.0] : f32
                  loop.for i4 = 0 to 3 {
                    loop.store %111, %108[i4 + 3 * tap]
                  }
                }
              }
            }
          }
          %112 = loop.view %y_1[4 * row2] : f32
          loop.call "product_3x4"(%107, %w, %112) [rows, 1, 27, 27, 4, 108, 0]
          %113 = loop.constant f32[0.0] : f32
          loop.for i5 = 0 to rows {
            loop.for i6 = 0 to 4 {
              %114 = loop.load %y_1[4 * i5 + i6 + 4 * row2] : f32
              %115 = loop.load %x_2[i6] : f32
              %116 = loop.add %114, %115 : f32
              %117 = loop.larger %113, %116 : f32
              loop.store %117, %y_1[4 * i5 + i6 + 4 * row2]
            }
          }
        }
      }
    }
  }
  loop.kernel "transpose.2" [n, tf_threads] comment "transpose: [n, 2, 2, 4] -> [n, 4, 2, 2]; first for active" (%y_2: !loop.buffer<f32>, %x_3: !loop.buffer<f32>) {
    loop.if [n >= 1] {
      loop.let units = max((n + 30) floordiv 31, 1)
      loop.let tasks = max(min(min((2 * n) floordiv 375, units), min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let stop1 = min(31 * unit + 31, n)
          loop.for i = 31 * unit to stop1 {
            loop.for i1 = 0 to 4 {
              loop.for i4 = 0 to 4 {
                %118 = loop.load %x_3[16 * i + i1 + 4 * i4] : f32
                loop.store %118, %y_2[16 * i + 4 * i1 + i4]
              }
            }
          }
        }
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
            %119 = loop.view %x_4[16 * row2] : f32
            %120 = loop.view %w_1[64 * panel] : f32
            %121 = loop.view %y_3[4 * panel + 6 * row2] : f32
            loop.call "product_3x4"(%119, %120, %121) [rows, whole, 16, 16, 6, 128 - 64 * panel, 0]
          }
          loop.if [2 * count - 4 * whole >= 1] {
            %122 = loop.view %sums[16 * worker * ((min(n, 96) + 1) floordiv 2)] : f32
            %123 = loop.view %x_4[16 * row2] : f32
            %124 = loop.view %w_1[64 * panel + 64 * whole] : f32
            loop.call "product_3x4"(%123, %124, %122) [rows, 1, 16, 16, 8, 64, 0]
            loop.for i2 = 0 to rows {
              loop.for i3 = 0 to 2 {
                %125 = loop.load %122[8 * i2 + i3] : f32
                loop.store %125, %y_3[6 * i2 + i3 + 6 * row2 + 4]
              }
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
          %126 = loop.view %row[16 * worker] : f32
          %127 = loop.local 1 : f32
          %128 = loop.constant f32[-inf] : f32
          loop.store %128, %127[0]
          loop.for r = 0 to 6 unroll true {
            %129 = loop.load %127[0] : f32
            %130 = loop.load %x_5[r + 6 * unit] : f32
            loop.store %130, %126[r]
            %131 = loop.larger %129, %130 : f32
            loop.store %131, %127[0]
          }
          %132 = loop.load %127[0] : f32
          %133 = loop.local 1 : f32
          %134 = loop.constant f32[0.0] : f32
          loop.store %134, %133[0]
          %135 = loop.constant f32[0.008290283] : f32
          %136 = loop.constant f32[-88.0] : f32
          %137 = loop.constant f32[1.442695] : f32
          %138 = loop.constant f32[12583039.0] : f32
          %139 = loop.constant f32[0.00021219444] : f32
          %140 = loop.constant f32[-0.6933594] : f32
          %141 = loop.constant f32[0.041898098] : f32
          %142 = loop.constant f32[0.16667637] : f32
          %143 = loop.constant f32[0.49999148] : f32
          %144 = loop.constant f32[0.9999997] : f32
          %145 = loop.constant f32[1.0] : f32
          %146 = loop.constant i32[23] : i32
          loop.for r1 = 0 to 6 unroll true {
            %147 = loop.load %133[0] : f32
            %148 = loop.load %126[r1] : f32
            %149 = loop.sub %148, %132 : f32
            %150 = loop.larger %136, %149 : f32
            %151 = loop.fma %150, %137, %138 : f32
            %152 = loop.sub %151, %138 : f32
            %153 = loop.fma %152, %140, %150 : f32
            %154 = loop.fma %152, %139, %153 : f32
            %155 = loop.fma %135, %154, %141 : f32
            %156 = loop.fma %155, %154, %142 : f32
            %157 = loop.fma %156, %154, %143 : f32
            %158 = loop.fma %157, %154, %144 : f32
            %159 = loop.fma %158, %154, %145 : f32
            %160 = loop.bitcast %151 : i32
            %161 = loop.shl %160, %146 : i32
            %162 = loop.bitcast %161 : f32
            %163 = loop.mul %159, %162 : f32
            loop.store %163, %126[r1]
            %164 = loop.add %147, %163 : f32
            loop.store %164, %133[0]
          }
          %165 = loop.load %133[0] : f32
          %166 = loop.constant f32[1.0] : f32
          %167 = loop.div %166, %165 : f32
          loop.for i = 0 to 6 {
            %168 = loop.load %126[i] : f32
            %169 = loop.mul %168, %167 : f32
            loop.store %169, %y_4[i + 6 * unit]
          }
        }
      }
    }
  }
  loop.entry ["x" : !nn.tensor<[n, 3, 4, 4], f32>] -> ["y" : !nn.tensor<[n, 6], f32>] target "generic" (%x_6: !loop.buffer<f32>) {
    %170 = loop.output 0 : f32
    loop.let bytes0 = 64 * tf_threads * ((11 * min(4 * n, 96) + 15) floordiv 16) + 64 * tf_threads * min(4 * n, 96)
    loop.let bytes1 = 64 * tf_threads * ((min(n, 96) + 1) floordiv 2)
    loop.let offset2 = max(64 * tf_threads, bytes1 + 64 * n)
    loop.let bytes3 = 64 * ((3 * n + 7) floordiv 8)
    loop.let offset4 = max(bytes0 + 192 * n, bytes1 + 64 * n)
    loop.let offset5 = max(64 * n + offset4, bytes3 + offset2)
    %workspace = loop.workspace offset5 : ui8
    %171 = loop.view %workspace[bytes0] : f32
    loop.call "transpose"(%171, %x_6) [n, tf_threads] traffic 384 * n nodes ["features"]
    %172 = loop.view %workspace[offset4] : f32
    %173 = loop.weight 4xf32[0.09375, -0.09375, 0.03125, -0.1875] : f32
    %174 = loop.weight transpose(reshape(reshape(transpose(reshape("filter" : 4x3x3x3xf32) {shape = [1, 4, 3, 9]}) {perm = [0, 3, 2, 1]}) {shape = [1, 27, 4]}) {shape = [1, 27, 1, 4]}) {perm = [0, 2, 1, 3]} : f32
    %175 = loop.view %workspace[0] : f32
    loop.call "conv"(%172, %174, %171, %173, %175) [n, tf_threads] flops 864 * n traffic 256 * n + 448 nodes ["features", "active"]
    %176 = loop.view %workspace[bytes1] : f32
    loop.call "transpose.2"(%176, %172) [n, tf_threads] traffic 128 * n nodes ["active"]
    %177 = loop.view %workspace[offset2] : f32
    %178 = loop.weight transpose(reshape(pad(reshape(transpose("matrix" : 6x16xf32) {perm = [1, 0]}) {shape = [1, 16, 6]}) {before = [0, 0, 0], after = [0, 0, 2]}) {shape = [1, 16, 2, 4]}) {perm = [0, 2, 1, 3]} : f32
    %179 = loop.view %workspace[0] : f32
    loop.call "matmul"(%177, %178, %176, %179) [n, tf_threads] flops 192 * n traffic 88 * n + 512 nodes ["flat", "scores"]
    %180 = loop.view %workspace[0] : f32
    loop.call "softmax"(%170, %180, %177) [n, tf_threads] traffic 48 * n nodes ["y"]
  }
}

builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.state = #nn.state<[<input = "past", output = "present", axis = 0, length = "state_length">]>, nn.tuning = #nn.tuning<target = "generic">} {
  loop.kernel "append" [capacity, p, s, tf_threads] comment "append: [capacity], [s] -> [capacity]; first for present" schedule "append" (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
    loop.if [capacity >= 1] {
      loop.let units = max((s + 499) floordiv 500, 1)
      loop.let tasks = max(min(min(16 * tf_threads - 15, 8 * tf_threads), min(s floordiv 3000, units)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let stop1 = min(500 * unit + 500, s)
          loop.for i = 500 * unit to stop1 {
            %0 = loop.load %x[i] : f32
            loop.store %0, %y[i + p]
          }
        }
      }
    }
  }
  loop.kernel "slice" [p, s, tf_threads] comment "slice: [capacity] -> [p + s]; first for present" (%y_1: !loop.buffer<f32>, %x_1: !loop.buffer<f32>) {
    loop.if [p + s >= 1] {
      loop.let units = max((p + s + 499) floordiv 500, 1)
      loop.let tasks = max(min(min((p + s) floordiv 3000, units), min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let stop1 = min(500 * unit + 500, p + s)
          loop.for i = 500 * unit to stop1 {
            %1 = loop.load %x_1[i] : f32
            loop.store %1, %y_1[i]
          }
        }
      }
    }
  }
  loop.kernel "copy_f32" [count] comment "Copies elements." (%y_2: !loop.buffer<f32>, %x_2: !loop.buffer<f32>) {
    loop.for i = 0 to count {
      %2 = loop.load %x_2[i] : f32
      loop.store %2, %y_2[i]
    }
  }
  loop.kernel "generate_shape" [p, s, tf_threads] comment "generate_shape:  -> []; first for y" (%y_3: !loop.buffer<i64>) {
    %3 = loop.size p + s : i64
    loop.store %3, %y_3[0]
  }
  loop.kernel "copy_i64" [count] comment "Copies elements." (%y_4: !loop.buffer<i64>, %x_3: !loop.buffer<i64>) {
    loop.for i = 0 to count {
      %4 = loop.load %x_3[i] : i64
      loop.store %4, %y_4[i]
    }
  }
  loop.kernel "neg_concat" [s, size, tf_threads] comment "neg, concat: [size], [s] -> [s + size]; first for m, k" (%y_5: !loop.buffer<f32>, %x_4: !loop.buffer<f32>, %x_5: !loop.buffer<f32>) {
    loop.if [s + size >= 1] {
      loop.let units = max((s + size + 199) floordiv 200, 1)
      loop.let tasks = max(min(min((s + size) floordiv 1200, units), min(16 * tf_threads - 15, 8 * tf_threads)), 1)
      loop.parallel task to tasks worker worker {
        loop.let first = (task * units) floordiv tasks
        loop.let stop = (task * units + units) floordiv tasks
        loop.for unit = first to stop {
          loop.let stop1 = min(200 * unit + 200, s + size)
          loop.for i = 200 * unit to stop1 {
            %5 = loop.local 1 : f32
            loop.if [size - i - 1 >= 0] {
              %6 = loop.load %x_5[i] : f32
              %7 = loop.neg %6 : f32
              loop.store %7, %5[0]
            } else {
              %8 = loop.load %x_4[i - size] : f32
              loop.store %8, %5[0]
            }
            %9 = loop.load %5[0] : f32
            loop.store %9, %y_5[i]
          }
        }
      }
    }
  }
  loop.kernel "generate_shape.2" [s, size, tf_threads] comment "generate_shape:  -> []; first for y" (%y_6: !loop.buffer<i64>) {
    %10 = loop.size s + size : i64
    loop.store %10, %y_6[0]
  }
  loop.kernel "reshape" [] comment "reshape: [0, p] -> [0, p + s]" (%y_7: !loop.buffer<ui8>) {
  }
  loop.entry ["past" : !nn.tensor<[capacity], f32>, "x" : !nn.tensor<[s], f32>, "state_length" : !nn.tensor<[0, p], ui8>] -> ["y" : !nn.tensor<[size_4], f32>, "present" : !nn.tensor<[capacity], f32>, "state_length" : !nn.tensor<[0, p + s], ui8>] target "generic" (%past: !loop.buffer<f32>, %x_6: !loop.buffer<f32>, %length: !loop.buffer<ui8>) {
    loop.guard p + s <= capacity, "tests/backend/version_1/stream.mlir:3:5, node 'present': the state is full"
    %11 = loop.output 1 from 0 : f32
    %12 = loop.output 2 : ui8
    loop.let bytes0 = 64 * ((p + s + 15) floordiv 16)
    loop.let offset1 = max(bytes0, 128)
    %workspace = loop.workspace offset1 : ui8
    loop.call "append"(%11, %x_6) [capacity, p, s, tf_threads] traffic 4 * capacity + 4 * s nodes ["present"]
    %13 = loop.view %workspace[0] : f32
    loop.call "slice"(%13, %11) [p, s, tf_threads] traffic 4 * capacity + 4 * p + 4 * s nodes ["present"]
    %14 = loop.variable "variable", p + s : f32
    loop.call "copy_f32"(%14, %13) [p + s]
    %15 = loop.view %workspace[0] : i64
    loop.call "generate_shape"(%15) [p, s, tf_threads] traffic 8 nodes ["y"]
    %16 = loop.view %workspace[64] : i64
    loop.call "copy_i64"(%16, %15) [1]
    loop.for iteration = 0 to s {
      %17 = loop.size iteration : i64
      %18 = loop.view %workspace[0] : i64
      loop.store %17, %18[0]
      %19 = loop.load %16[0] : i64
      %20 = loop.bitcast %19 : ui64
      %21 = loop.constant ui64[281474976710656] : ui64
      %22 = loop.le %20, %21 : i1
      loop.check %22, "a size that depends on data is out of range"
      loop.bind size = %19
      loop.let bytes2 = 64 * ((s + size + 15) floordiv 16)
      loop.let bytes3 = 64 * ((size + 15) floordiv 16)
      loop.let offset4 = bytes2 + bytes3 + 128
      %workspace_1 = loop.workspace offset4 : ui8
      %23 = loop.view %workspace_1[bytes2 + 128] : f32
      %24 = loop.variable "variable", size : f32
      loop.call "copy_f32"(%23, %24) [size]
      %25 = loop.view %workspace_1[128] : f32
      loop.call "neg_concat"(%25, %x_6, %23) [s, size, tf_threads] traffic 8 * s + 8 * size nodes ["m", "k"]
      %26 = loop.variable "variable", s + size : f32
      loop.call "copy_f32"(%26, %25) [s + size]
      %27 = loop.view %workspace[0] : i64
      loop.call "generate_shape.2"(%27) [s, size, tf_threads] traffic 8 nodes ["y"]
      loop.call "copy_i64"(%16, %27) [1]
    }
    %28 = loop.load %16[0] : i64
    %29 = loop.bitcast %28 : ui64
    %30 = loop.constant ui64[281474976710656] : ui64
    %31 = loop.le %29, %30 : i1
    loop.check %31, "a size that depends on data is out of range"
    loop.bind size_4 = %28
    %32 = loop.output 0 : f32
    %33 = loop.variable "variable", size_4 : f32
    loop.call "copy_f32"(%32, %33) [size_4]
    loop.call "reshape"(%12) []
  }
}

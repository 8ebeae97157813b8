// Runs a model that the Makefile has built, in a browser or in node.

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

/** Takes the bytes of model.wasm and model.weights. Returns a function from tensors by name to
 *  tensors by name, each `{ data, shape }` with a typed array. */
export async function open(code, weights) {
  // The C library asks for a few functions on files, which nothing calls.
  const wasi_snapshot_preview1 = new Proxy({}, { get: () => () => 0 });
  const c = (await WebAssembly.instantiate(code, { wasi_snapshot_preview1 })).instance.exports;
  c._initialize();

  const view = (kind, address, count) => new kind(c.memory.buffer, address >>> 0, count);
  const text = (address) => {
    const bytes = view(Uint8Array, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  };
  const check = (message) => {
    if (message) throw new Error(text(message));
  };
  const place = c.allocate(weights.byteLength);
  view(Uint8Array, place, weights.byteLength).set(new Uint8Array(weights));
  check(c.open_model(place, weights.byteLength));

  const ports = Array.from({ length: c.port_count() }, (_, i) => (
    { i, name: text(c.port_name(i)), kind: ARRAYS[text(c.port_type(i))], rank: c.port_rank(i) }
  ));
  const count = (shape) => shape.reduce((a, b) => a * b, 1);

  return (feeds) => {
    for (const { i, name, kind, rank } of ports.slice(0, c.input_count())) {
      const { data, shape } = feeds[name] ?? {};
      if (!(data instanceof kind) || shape.length !== rank || data.length !== count(shape))
        throw new Error(`input '${name}' needs a ${kind.name} and its shape, of rank ${rank}`);
      view(kind, c.port_data(i, data.byteLength), data.length).set(data);
      view(BigInt64Array, c.port_shape(i), rank).set(shape.map(BigInt));
    }
    check(c.run_model());
    return Object.fromEntries(ports.slice(c.input_count()).map(({ i, name, kind, rank }) => {
      const shape = Array.from(view(BigInt64Array, c.port_shape(i), rank), Number);
      return [name, { data: view(kind, c.port_data(i, 0), count(shape)).slice(), shape }];
    }));
  };
}

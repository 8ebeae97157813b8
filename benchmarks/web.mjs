// Prints the median milliseconds of Tenfold and of onnxruntime-web, and the error between them.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import { open } from "./model.mjs";

const read = (name) => readFileSync(`${process.argv[2]}/${name}`);
const feeds = {}, tensors = {};
for (const [name, [type, shape, values]] of Object.entries(JSON.parse(read("feeds.json")))) {
  const data = type === "int64" ? BigInt64Array.from(values, BigInt) : Float32Array.from(values);
  feeds[name] = { data, shape };
  tensors[name] = new ort.Tensor(type, data, shape);
}
ort.env.wasm.numThreads = 1;
const run = await open(read("model.wasm"), read("model.weights"));
const session = await ort.InferenceSession.create(read("whole.onnx"));

// The first rounds give the engine time to optimize both.
const runtimes = [() => run(feeds), () => session.run(tensors)], times = [[], []], outputs = [];
for (let round = 0; round < 30; round++) {
  for (const [i, runtime] of runtimes.entries()) {
    const start = performance.now();
    outputs[i] = (await runtime())[session.outputNames[0]].data;
    if (round >= 10) times[i].push(performance.now() - start);
    await new Promise((resolve) => setTimeout(resolve, round < 10 ? 100 : 0));
  }
}
const largest = (values) => values.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
const error = largest(outputs[0].map((x, i) => x - outputs[1][i])) / largest(outputs[1]);
console.log(JSON.stringify([...times.map((each) => each.sort((a, b) => a - b)[10]), error]));

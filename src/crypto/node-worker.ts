import { type MessagePort, workerData } from "node:worker_threads";
import { binding } from "./node.js";
import type { Job } from "./node-threads.js";

const port = workerData as MessagePort;

port.on("message", ({ bytes, lengths }: Job) => {
  const verdicts = [];
  for (let i = 0, at = 0; i < lengths.length;) {
    const next = () => bytes.subarray(at, (at += lengths[i++] ?? 0));
    verdicts.push(binding.verify(next(), next(), next()));
  }
  port.postMessage(verdicts);
});

import { type MessagePort, workerData } from "node:worker_threads";
import { check } from "../rules/check.js";
import { type Job, packResults, unpackJob } from "./messages.js";

const port = workerData as MessagePort;
const keysById = new Map<string, string[]>();
const keys = { withId: (id: string) => keysById.get(id) ?? [] };

port.on("message", (job: Job) => {
  for (const { id, publicKey } of job.newKeys) keysById.set(id, [...keys.withId(id), publicKey]);
  const results = packResults(check(unpackJob(job), keys));
  port.postMessage(results, [results.bytes.buffer]);
});

import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { Appended, Ledger } from "../ledger/ledger.js";
import type { WitnessStatus } from "../ledger/witness-link.js";

const PER_WITNESS: [name: string, help: string, read: (status: WitnessStatus) => number | boolean][] = [
  ["up", "1 if it cosigned when last asked.", ({ state }) => state === "ok" || state === "slow"],
  [
    "alarm",
    "1 if it says that it holds a checkpoint which this log lacks.",
    ({ state }) => state === "alarm",
  ],
  ["tree_size", "Entries in the last checkpoint that it cosigned.", ({ size }) => size],
  ["time_seconds", "The time on that cosignature.", ({ time }) => time],
  ["answer_seconds", "How long it took to answer, or has been taking.", ({ seconds }) => seconds],
  ["failures_total", "Times that it did not cosign.", ({ failures }) => failures],
];

export class Metrics {
  readonly registry = new Registry();
  readonly #entries = new Counter({
    name: "counterfoil_entries_total",
    help: "Entries answered, by outcome: logged, duplicate, or the code of the refusal.",
    labelNames: ["outcome"],
    registers: [this.registry],
  });
  readonly #seconds = new Histogram({
    name: "counterfoil_append_seconds",
    help: "Time from a request's entries being read to their proofs being ready.",
    buckets: [0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5],
    registers: [this.registry],
  });

  constructor(ledger: Ledger) {
    const gauge = (name: string, help: string, read: () => number) =>
      new Gauge({
        name,
        help,
        registers: [this.registry],
        collect() {
          this.set(read());
        },
      });
    gauge("counterfoil_tree_size", "Entries in the newest checkpoint.", () => ledger.reads.head.size);
    gauge("counterfoil_checkpoint_time_seconds", "When it was signed.", () => ledger.reads.head.time ?? 0);
    gauge("counterfoil_halted", "1 if the ledger has stopped writing.", () => (ledger.halt ? 1 : 0));
    gauge(
      "counterfoil_witnessed_tree_size",
      "Entries in the newest checkpoint that meets the quorum.",
      () => ledger.reads.witnessed?.size ?? 0,
    );
    for (const [name, help, read] of PER_WITNESS) {
      const Metric = name.endsWith("_total") ? Counter : Gauge;
      const metric: Counter | Gauge = new Metric({
        name: `counterfoil_witness_${name}`,
        help,
        labelNames: ["witness"],
        registers: [this.registry],
        collect() {
          metric.reset();
          for (const status of ledger.reads.witnesses)
            metric.inc({ witness: status.name }, Number(read(status)));
        },
      });
    }
  }

  async observe(append: () => Promise<Appended>): Promise<Appended> {
    const start = performance.now();
    const appended = await append();
    this.#seconds.observe((performance.now() - start) / 1000);
    const counts = new Map<string, number>();
    for (const result of appended.results) {
      const outcome = "error" in result ? result.error.code : result.duplicate ? "duplicate" : "logged";
      counts.set(outcome, (counts.get(outcome) ?? 0) + 1);
    }
    for (const [outcome, count] of counts) this.#entries.inc({ outcome }, count);
    return appended;
  }
}

import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { Appended, Ledger } from "../ledger/ledger.js";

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

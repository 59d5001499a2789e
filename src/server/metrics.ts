import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { Appended, Ledger } from "../ledger/ledger.js";
import type { WitnessStatus } from "../ledger/witness-link.js";

type Reading<Of> = [name: string, help: string, read: (of: Of) => number | boolean];

const OF_LEDGER: Reading<Ledger>[] = [
  ["counterfoil_tree_size", "Entries in the newest checkpoint.", ({ reads }) => reads.head.size],
  ["counterfoil_checkpoint_time_seconds", "When it was signed.", ({ reads }) => reads.head.time ?? 0],
  [
    "counterfoil_witnessed_tree_size",
    "Entries in the newest checkpoint that meets the quorum.",
    ({ reads }) => reads.witnessed?.size ?? 0,
  ],
  ["counterfoil_halted", "1 if the ledger has stopped writing.", ({ halt }) => halt !== undefined],
  ["counterfoil_damaged", "1 if it has found its data damaged.", ({ health }) => health.isDamaged],
  ["counterfoil_write_failures_total", "Writes that failed.", ({ health }) => health.writeFailures],
  [
    "counterfoil_scrub_time_seconds",
    "When the scrub had last checked everything; 0 before that.",
    ({ health }) => health.scrubbedAt,
  ],
  ["counterfoil_queue_load", "How full the queue of appends is; 1 is full.", ({ health }) => health.load],
  [
    "process_resident_memory_bytes",
    "Resident memory, with the files that are mapped.",
    () => process.memoryUsage.rss(),
  ],
];

const PER_WITNESS: Reading<WitnessStatus>[] = [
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
  readonly #errors = new Counter({
    name: "counterfoil_request_errors_total",
    help: "Requests that failed as a whole, by error code.",
    labelNames: ["code"],
    registers: [this.registry],
  });
  readonly #seconds = new Histogram({
    name: "counterfoil_append_seconds",
    help: "Time from a request's entries being read to their proofs being ready.",
    buckets: [0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5],
    registers: [this.registry],
  });

  constructor(ledger: Ledger) {
    for (const [name, help, read] of OF_LEDGER)
      this.#add(name, help, [], (metric) => metric.inc(Number(read(ledger))));
    for (const [name, help, read] of PER_WITNESS) {
      this.#add(`counterfoil_witness_${name}`, help, ["witness"], (metric) => {
        for (const status of ledger.reads.witnesses)
          metric.inc({ witness: status.name }, Number(read(status)));
      });
    }
  }

  countError(code: string): void {
    this.#errors.inc({ code });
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

  /** One that is read anew for each scrape. */
  #add(name: string, help: string, labelNames: string[], fill: (metric: Counter | Gauge) => void): void {
    const metric: Counter | Gauge = new (name.endsWith("_total") ? Counter : Gauge)({
      name,
      help,
      labelNames,
      registers: [this.registry],
      collect() {
        metric.reset();
        fill(metric);
      },
    });
  }
}

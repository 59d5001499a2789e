import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Readable, Writable } from "node:stream";
import { CounterfoilError, printable } from "../../errors.js";
import { readLines } from "./lines.js";
import {
  isRequest,
  MAX_MESSAGE_BYTES,
  MAX_UNREAD_BYTES,
  type Message,
  type Notification,
  type Request,
} from "./messages.js";
import { Upstream } from "./upstream.js";

/** What a program needs in order to start, none of it a secret. */
const INHERITED =
  process.platform === "win32"
    ? [
        "APPDATA",
        "LOCALAPPDATA",
        "PATH",
        "PATHEXT",
        "SYSTEMDRIVE",
        "SYSTEMROOT",
        "TEMP",
        "USERNAME",
        "USERPROFILE",
      ]
    : ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"];
/** Between closing its input and SIGTERM, and between that and SIGKILL. */
const GRACE_MS = 1000;
/** A server leads a process group of its own, so that it can be stopped behind a wrapper too. */
const HAS_GROUPS = process.platform !== "win32";

export interface ServerCommand {
  command: string[];
  /** Each is NAME, to pass on the proxy's own value, or NAME=VALUE. */
  env: string[];
}

/** Starts a stdio server. If it cannot be started, its requests reject and `closed` says why. */
export function spawnServer({ command: [program, ...args], env }: ServerCommand): Upstream {
  if (!program) throw new CounterfoilError("usage", "the server's command is empty");
  const variables = [...INHERITED, ...env].map((entry) => {
    const at = entry.indexOf("=");
    return at < 0
      ? ([entry, process.env[entry]] as const)
      : ([entry.slice(0, at), entry.slice(at + 1)] as const);
  });
  return new SpawnedServer(
    spawn(program, args, {
      env: Object.fromEntries(variables),
      stdio: ["pipe", "pipe", "inherit"],
      detached: HAS_GROUPS,
    }),
  );
}

type Child = ChildProcessByStdio<Writable, Readable, null>;

class SpawnedServer extends Upstream {
  readonly #child: Child;
  readonly #exited: Promise<void>;

  constructor(child: Child) {
    super();
    this.#child = child;
    child.stdin.on("error", () => undefined);
    child.on("error", ({ message }) => this.end(`it could not be started: ${message}`));
    // A process that it left behind may hold the pipe open.
    child.on("exit", () => setTimeout(() => child.stdout.destroy(), GRACE_MS).unref());
    this.#exited = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        this.end(`it exited with ${signal ?? `code ${code ?? 0}`}`);
        this.#signal("SIGKILL");
        resolve();
      });
    });
    readLines(
      child.stdout,
      (line) => this.#read(line),
      // Nobody can tell whose answer that was, and it would be waited for without end.
      () => this.#abandon(`it sent a line of over ${MAX_MESSAGE_BYTES >> 20} MiB`),
    );
  }

  send(message: Message): void {
    const { stdin } = this.#child;
    if (stdin.writableLength > MAX_UNREAD_BYTES) this.#abandon("it does not read its input");
    else stdin.write(`${JSON.stringify(message)}\n`);
  }

  async close(): Promise<void> {
    this.#child.stdin.end();
    const timers = (["SIGTERM", "SIGKILL"] as const).map((signal, i) =>
      setTimeout(() => this.#signal(signal), GRACE_MS * (i + 1)),
    );
    await this.#exited;
    timers.forEach(clearTimeout);
  }

  protected start(request: Request): void {
    this.send(request);
  }

  protected cancel(_request: Request, notice: Notification): void {
    this.send(notice);
  }

  #read(line: string): void {
    if (this.receiveText(line)) return;
    // A banner with no newline runs into the next message.
    const at = line.indexOf('{"');
    const noise =
      at > 0 && this.receiveText(line.slice(at), (message) => this.#afterNoise(message))
        ? line.slice(0, at)
        : line;
    process.stderr.write(`${printable(noise.trimEnd().slice(0, 4096))}\n`);
  }

  /** A server that logs what it receives must not seem to be asking the client the same. */
  #afterNoise(message: Message): void {
    if (!isRequest(message)) this.receive(message);
  }

  #signal(signal: NodeJS.Signals): void {
    const { pid } = this.#child;
    try {
      if (HAS_GROUPS && pid !== undefined) process.kill(-pid, signal);
      else this.#child.kill(signal);
    } catch {
      // Nothing is left of it.
    }
  }

  #abandon(why: string): void {
    this.end(why);
    void this.close();
  }
}

import { execFile } from "node:child_process";
import { existsSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, resolve } from "node:path";
import { promisify } from "node:util";
import { CounterfoilError, messageOf } from "../../errors.js";
import { readAgentFile } from "../../gateway/remote.js";
import { below } from "../../permissions/paths.js";

export interface Sandbox {
  read: readonly string[];
  write: readonly string[];
  network: boolean;
  /** It is a secret, and names the others. */
  agentFile: string;
}

/** What programs need in order to start. The rest of /etc may hold credentials. */
const SYSTEM = [
  ...["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"],
  ..."alternatives ca-certificates group hosts ld.so.cache localtime nsswitch.conf passwd pki/ca-trust pki/tls/certs resolv.conf ssl/certs"
    .split(" ")
    .map((name) => `/etc/${name}`),
];

/** `command` under bubblewrap, which shows it only what is listed. It throws unless such a sandbox does start. */
export async function sandboxed(
  [program = "", ...args]: readonly string[],
  sandbox: Sandbox,
): Promise<string[]> {
  const { protected_folders: folders = [], policy_files: policy = [] } = await readAgentFile(
    sandbox.agentFile,
  );
  const secrets = realPaths([sandbox.agentFile, ...folders]);
  const mounts = [
    ...sandbox.read.map((path) => ({ flag: "--ro-bind", path, source: exposed(path, secrets) })),
    ...sandbox.write.map((path) => ({
      flag: "--bind",
      path,
      source: exposed(path, [...secrets, ...realPaths(policy)]),
    })),
  ].map((mount) => ({ ...mount, path: resolve(mount.path) }));
  // Secrets may lie under /usr too.
  const hidden = secrets.filter(
    (secret) =>
      SYSTEM.some((path) => holds(path, secret)) &&
      !secrets.some((other) => other !== secret && holds(other, secret)),
  );
  const found = locate(program);
  const real = realpathSync(found);

  const wrapper = [
    // A new session keeps it from typing into the terminal.
    ...[
      "--unshare-all",
      ...(sandbox.network ? ["--share-net"] : []),
      "--cap-drop",
      "ALL",
      "--new-session",
      "--die-with-parent",
    ],
    ...["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--dir", homedir(), "--dir", process.cwd()],
    // The program keeps its name, which tells Python its environment. Node is there for scripts that start with it.
    ...[real, process.execPath].flatMap((path) => ["--ro-bind", path, path]),
    ...(found === real ? [] : ["--symlink", real, found]),
    ...SYSTEM.flatMap((path) => ["--ro-bind-try", path, path]),
    ...hidden.flatMap((path) =>
      statSync(path).isDirectory() ? ["--tmpfs", path] : ["--ro-bind", "/dev/null", path],
    ),
    // The deeper path last, so that it is the one that counts.
    ...mounts
      .sort((a, b) => a.path.length - b.path.length)
      .flatMap(({ flag, source, path }) => [flag, source, path]),
    ...["--chdir", process.cwd(), "--"],
  ];
  const bwrap = locate("bwrap", "; --sandbox needs Linux and the package bubblewrap");
  await promisify(execFile)(bwrap, [...wrapper, "/usr/bin/env", "true"], { timeout: 10_000 }).catch(
    (cause: unknown) => {
      const why = (cause as { stderr?: string }).stderr?.trim() ?? "";
      throw new CounterfoilError(
        "usage",
        `the sandbox does not start, so neither does the server: ${why || messageOf(cause)}`,
        { cause },
      );
    },
  );
  return [bwrap, ...wrapper, found, ...args];
}

function exposed(path: string, offLimits: readonly string[]): string {
  const [real] = realPaths([path]);
  if (real === undefined) throw new CounterfoilError("usage", `there is no ${path} to put in the sandbox`);
  const reached = offLimits.find((each) => holds(real, each) || holds(each, real));
  if (reached === undefined) return real;
  throw new CounterfoilError(
    "usage",
    `${path} would give the server ${reached}, which is the gateway's; keep the two apart`,
  );
}

function realPaths(paths: readonly string[]): string[] {
  return paths.filter((path) => existsSync(path)).map((path) => realpathSync(path));
}

function holds(folder: string, path: string): boolean {
  return below(folder, path) !== undefined;
}

function locate(program: string, advice = ""): string {
  const folders = program.includes("/") ? ["."] : (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  const found = folders.map((folder) => resolve(folder, program)).find((path) => existsSync(path));
  if (found === undefined) throw new CounterfoilError("usage", `there is no program ${program}${advice}`);
  return found;
}

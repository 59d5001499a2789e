import { existsSync } from "node:fs";
import { mkdir, readdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import * as v from "valibot";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import { httpPrefix } from "../client/http.js";
import { base64url } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { CounterfoilError, present, within } from "../errors.js";
import { createFile, readText, syncFolder } from "../keyfile/files.js";
import { checkFolder, markFolder } from "../keyfile/format.js";
import { createKeyFile, type GivenKey, holderOf, referTo, signerOf } from "../keyfile/keys.js";
import { tried } from "../keyfile/outside.js";
import type { KeyKind } from "../keyfile/pem.js";
import { pathsIn } from "../ledger/paths.js";
import type { FactFunctions } from "../policy/facts.js";
import { Policy } from "../policy/policy.js";
import { Name } from "../receipt/control.js";
import { parseJsonText } from "../receipt/json.js";
import { formatKey, type Key, keyOf } from "../receipt/keys.js";
import { shaped } from "../receipt/shape.js";
import { openLevelStore } from "../store/level.js";

const FORMAT = { kind: "gateway", version: 1 };

export function gatewayPaths(dir: string) {
  const secrets = join(dir, "secrets");
  return {
    settings: join(dir, "gateway.json"),
    trust: join(dir, "trust.policy"),
    publicKey: join(dir, "public.key"),
    /** These two exist only during a rotation. */
    nextPublicKey: join(dir, "next-public.key"),
    oldPublicKey: join(dir, "old-public.key"),
    agentFile: join(dir, "agent.json"),
    data: join(dir, "data"),
    secrets,
    key: join(secrets, "gateway.key"),
    nextKey: join(secrets, "next.key"),
    /** An erasure that is not finished. */
    erasure: join(secrets, "erasure.json"),
    agentToken: join(secrets, "agent.token"),
  };
}

/** Paths start from the gateway's folder. */
const Settings = v.strictObject({
  agent: Name,
  url: v.string(),
  policy: v.string(),
  managed_policy: v.optional(v.string()),
  retention_days: v.optional(v.pipe(v.number(), v.gtValue(0)), 400),
  protected_folders: v.optional(v.array(v.string()), []),
});

export interface GatewayFolder {
  dir: string;
  paths: ReturnType<typeof gatewayPaths>;
  settings: v.InferOutput<typeof Settings>;
  trust: Trust;
  origin: string;
}

export interface NewGateway {
  agent: string;
  /** These three are files. */
  policy: string;
  managedPolicy?: string | undefined;
  trust: string;
  /** The ledger's. */
  url: string;
  /** A key that is kept elsewhere. Without one, a new key of `algorithm` is made in the folder. */
  key?: GivenKey | undefined;
  algorithm?: KeyKind | undefined;
  retentionDays?: number | undefined;
  /** More folders to deny to tools. A ledger's folder that holds `trust` is among them already. */
  protectedFolders?: readonly string[] | undefined;
}

/** Creates a gateway's folder and key. It does not contact the ledger. */
export async function createFolder(dir: string, options: NewGateway): Promise<Key & { warnings: string[] }> {
  const { agent, url, policy, managedPolicy, protectedFolders = [] } = options;
  httpPrefix(url, "the ledger's URL");
  const { text: trust } = await readGatewayTrust(options.trust);
  const { warnings } = await Policy.load({ file: policy, managed: managedPolicy });
  const given = {
    agent,
    url,
    policy: resolve(policy),
    managed_policy: managedPolicy && resolve(managedPolicy),
    retention_days: options.retentionDays,
    protected_folders: [
      ...new Set([
        ...ledgerFolders(dirname(options.trust), "ledger"),
        ...protectedFolders.map((each) => resolve(each)),
      ]),
    ],
  };
  const settings = shaped(Settings, given, "the gateway's settings", "usage");

  const held = options.key === undefined ? undefined : await tried(await signerOf(options.key));

  const paths = gatewayPaths(dir);
  await mkdir(dir, { recursive: true });
  const taken = (await readdir(dir))
    .map((name) => join(dir, name))
    .find((path) => Object.values(paths).includes(path));
  if (taken !== undefined)
    throw new CounterfoilError(
      "bad_folder",
      `${taken} already exists, and init replaces nothing; use another --dir`,
    );
  await mkdir(paths.secrets, { mode: 0o700 });
  await mkdir(paths.data, { mode: 0o700 });
  if (held) await referTo(paths.key, present(options.key), held);
  const key = keyOf(held ?? (await createKeyFile(paths.key, undefined, options.algorithm)));
  await createFile(paths.agentToken, `cfa_${base64url.encode(randomBytes(32))}\n`);
  await createFile(paths.publicKey, `${formatKey(key)}\n`, 0o644);
  await createFile(paths.trust, trust, 0o644);
  await createFile(paths.settings, `${JSON.stringify(settings, null, 2)}\n`, 0o644);
  await (await openLevelStore(paths.data, { create: true })).close();
  // Last, so that only a whole folder opens.
  await markFolder(dir, FORMAT);
  await syncFolder(dirname(dir));
  return { ...key, warnings };
}

export async function readFolder(given: string): Promise<GatewayFolder> {
  await checkFolder(given, FORMAT, '; "counterfoil gateway init" makes one');
  const dir = resolve(given);
  const paths = gatewayPaths(dir);
  const text = await readText(paths.settings, "the gateway's settings");
  const settings = shaped(
    Settings,
    within(paths.settings, () => parseJsonText(text), "usage"),
    paths.settings,
    "usage",
  );
  const { trust, origin } = await readGatewayTrust(paths.trust);
  return { dir, paths, settings, trust, origin };
}

export async function loadPolicyOf(
  { dir, settings, paths }: GatewayFolder,
  functions?: FactFunctions,
): Promise<Policy> {
  const { policy, managed_policy: managed, protected_folders: folders } = settings;
  // Whoever could write the module that signs would run as the gateway.
  const keyFiles = await Promise.all(
    [paths.key, paths.nextKey].map((path) => holderOf(path).catch(() => undefined)),
  );
  const outside = keyFiles
    .filter((file) => file !== undefined)
    .filter((file) => dirname(file) !== paths.secrets);
  return Policy.load({
    file: resolve(dir, policy),
    managed: managed && resolve(dir, managed),
    functions,
    protectedFolders: [dir, ...outside, ...folders.map((each) => resolve(dir, each))],
  });
}

/** Those of `candidates` that hold a ledger, made absolute. */
function ledgerFolders(...candidates: string[]): string[] {
  return candidates
    .map((each) => resolve(each))
    .filter((each) => existsSync(pathsIn(each).trust) && existsSync(pathsIn(each).data));
}

async function readGatewayTrust(path: string) {
  const text = await readText(path, "the trust file");
  const trust = within(path, () => parseTrust(text));
  const [origin = "", ...others] = new Set(trust.logs.map(({ key }) => key.name));
  if (others.length > 0)
    throw new CounterfoilError(
      "usage",
      `${path} names ${others.length + 1} logs; a gateway's names only the one that it writes to`,
    );
  return { text, trust, origin };
}

import { existsSync } from "node:fs";
import { CounterfoilError } from "../errors.js";
import { loadSigner } from "../keyfile/keys.js";
import { type Change, newReaderToken, type Role } from "../receipt/control.js";
import {
  describeKey,
  describeWindow,
  type Key,
  type PinnedKey,
  registrationOf,
  writeWindow,
} from "../receipt/keys.js";
import { formatTime } from "../receipt/time.js";
import { connect, type ConnectOptions } from "./connect.js";
import { readKeys, readTime, type ZoneOption } from "./inputs.js";
import { report, table, warn } from "./output.js";
import { askPassphrase } from "./prompt.js";

interface AdminOptions extends ConnectOptions, ZoneOption {
  adminKey?: string;
}

interface AddKeyOptions extends AdminOptions {
  key: string;
  name: string;
  role: Role;
  companion?: string;
  id?: string;
  agent?: string[];
  validFrom?: string;
  validUntil?: string;
}

export async function addKey(options: AddKeyOptions): Promise<void> {
  const { name, role, agent: agents } = options;
  const { publicKey, id, window = {}, ...own } = await readOneKey(options.key, options.id);
  const companion =
    options.companion === undefined
      ? own.companion
      : (await readOneKey(options.companion, undefined)).publicKey;
  const fromJwk = writeWindow(window);
  const logged = await administer(options, {
    ...registrationOf({ publicKey, companion }),
    role,
    name,
    key_id: options.id ?? id,
    agents,
    valid_from: (await readTime("--valid-from", options.validFrom, options)) ?? fromJwk.valid_from,
    valid_until: (await readTime("--valid-until", options.validUntil, options)) ?? fromJwk.valid_until,
  });
  report(options, { ...logged, public_key: publicKey, companion_key: companion, name, role }, [
    `Registered ${describe({ publicKey, companion })} as the ${role} ${name}, at entry ${logged.index}`,
  ]);
}

export async function revokeKey(options: AdminOptions & { key: string }): Promise<void> {
  const { publicKey } = await readOneKey(options.key, undefined);
  const logged = await administer(options, {
    type: "ledger.key.v1",
    action: "revoke",
    public_key: publicKey,
  });
  report(options, { ...logged, public_key: publicKey }, [
    `Revoked ${describeKey(publicKey)}, at entry ${logged.index}`,
  ]);
}

export async function listKeys(options: ConnectOptions): Promise<void> {
  const { keys } = await (await connect(options, { asReader: true })).client.registry();
  const items = keys.map(
    ({ name, role, publicKey, companion, id, agents, window, index, revokedAt = null }) => ({
      name,
      role,
      public_key: publicKey,
      companion_key: companion,
      key_id: id,
      agents,
      ...writeWindow(window),
      index,
      revoked_at_index: revokedAt,
    }),
  );
  const rows = keys.map(({ name, role, publicKey, companion, agents, window, index, revokedAt }) => {
    const status =
      revokedAt === undefined ? `active ${describeWindow(window)}`.trim() : `revoked at entry ${revokedAt}`;
    return [name, role, describe({ publicKey, companion }), String(index), status, agents.join(", ")];
  });
  report(
    options,
    { keys: items },
    table([["NAME", "ROLE", "PUBLIC KEY", "ENTRY", "STATUS", "AGENTS"], ...rows]),
  );
}

export async function addReader(name: string, options: AdminOptions & { expires?: string }): Promise<void> {
  const { token, hash } = newReaderToken();
  const expires_at = await readTime("--expires", options.expires, options);
  if (expires_at !== undefined && Date.parse(expires_at) <= Date.now())
    throw new CounterfoilError(
      "usage",
      `--expires: ${expires_at} has passed; a date means the start of that day`,
    );
  const logged = await administer(options, {
    type: "ledger.reader.v1",
    action: "add",
    name,
    token_hash: hash,
    expires_at,
  });
  // The token stands alone on standard output, so that it can be captured.
  report(options, { ...logged, name, token, expires_at }, [token]);
  if (!options.json)
    warn(
      `${name} can read ${expires_at ? `until ${expires_at}` : "until revoked"}. This token is not shown again.`,
    );
}

export async function revokeReader(name: string, options: AdminOptions): Promise<void> {
  const logged = await administer(options, { type: "ledger.reader.v1", action: "revoke", name });
  report(options, { ...logged, name }, [`Ended the read access of ${name}, at entry ${logged.index}`]);
}

export async function listReaders(options: ConnectOptions): Promise<void> {
  const { readers } = await (await connect(options, { asReader: true })).client.registry();
  const items = readers.map(({ name, index, expiresAt }) => ({
    name,
    index,
    expires_at: expiresAt === undefined ? null : formatTime(expiresAt),
  }));
  const rows = items.map(({ name, index, expires_at }) => [name, String(index), expires_at ?? "never"]);
  report(options, { readers: items }, table([["NAME", "ENTRY", "EXPIRES"], ...rows]));
}

async function administer(
  options: AdminOptions,
  change: Change,
): Promise<{ index: number; receipt_hash: string }> {
  const { client, folder } = await connect(options);
  const path = options.adminKey ?? (folder && existsSync(folder.adminKey) ? folder.adminKey : undefined);
  if (path === undefined)
    throw new CounterfoilError(
      "usage",
      "this needs --admin-key FILE, or --dir with a ledger's folder that has one",
    );
  const { index, receiptHash } = await client.administer(change, await loadSigner(path, askPassphrase));
  return { index, receipt_hash: receiptHash };
}

async function readOneKey(argument: string, id: string | undefined): Promise<PinnedKey> {
  const keys = await readKeys(argument);
  const [key, ...others] = keys.length > 1 && id !== undefined ? keys.filter((each) => each.id === id) : keys;
  if (key && others.length === 0) return key;
  throw new CounterfoilError(
    "usage",
    `${argument} holds ${keys.length} keys; give the one you mean, or with "key add" pick it by --id`,
  );
}

function describe({ publicKey, companion }: Key): string {
  return describeKey(publicKey) + (companion === undefined ? "" : " +ML-DSA-65");
}

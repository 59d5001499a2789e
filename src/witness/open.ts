import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError } from "../errors.js";
import { loadSigner } from "../keyfile/keys.js";
import { tried } from "../keyfile/outside.js";
import { openLevelStore } from "../store/level.js";
import { Evidence, type Refusal } from "./evidence.js";
import { WitnessFolder } from "./folder.js";
import { formatLogKey, parseLogKey } from "./logs.js";
import { Witness } from "./witness.js";

export interface WitnessOptions {
  /**
   * The logs to follow: each a verifier key, then a space and the origin if that is not the key's name.
   * The default is those of the last run. What was cosigned for a log is remembered even while it is not followed.
   */
  logs?: readonly string[] | undefined;
  /** It is part of the witness's public key, so it is chosen once. */
  name?: string | undefined;
  /** At most once a minute for each log and reason. */
  onRefusal?: (refusal: Refusal) => void;
}

/** Opens a witness's folder, and first creates it with a new key if there is none. */
export async function openWitness(dir: string, options: WitnessOptions = {}): Promise<Witness> {
  const { name, onRefusal = () => undefined } = options;
  const given = options.logs?.length
    ? [...new Map(options.logs.map(parseLogKey).map((log) => [formatLogKey(log), log])).values()]
    : undefined;
  if (WitnessFolder.isNew(dir)) {
    if (!given)
      throw new CounterfoilError("usage", "a new witness needs a log to follow: pass its key with --log");
    await WitnessFolder.create(dir, name);
  }
  const folder = await WitnessFolder.open(dir);
  const { key, paths } = folder;
  if (name !== undefined && name !== key.name)
    throw new CounterfoilError(
      "usage",
      `the witness in ${dir} is named ${key.name}; another name needs another folder`,
    );
  const signer = await tried(await loadSigner(paths.privateKey));
  if (!equalBytes(signer.publicKey, key.publicKey))
    throw new CounterfoilError("bad_folder", `${paths.privateKey} is not the key of ${paths.verifierKey}`);

  // Two processes on one folder could cosign two histories. Node has no file lock, but an empty LevelDB holds
  // one, which the system releases however the process ends.
  await mkdir(paths.lock, { recursive: true });
  const lock = await openLevelStore(paths.lock, { create: !existsSync(join(paths.lock, "CURRENT")) });
  try {
    const held = await folder.readHeld();
    if (given) await folder.writeLogs(given);
    const logs = given ?? (await folder.readLogs());
    const evidence = new Evidence(paths.evidence, onRefusal);
    return new Witness({ folder, signer, logs, held, evidence, unlock: () => lock.close() });
  } catch (error) {
    await lock.close();
    throw error;
  }
}

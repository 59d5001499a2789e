import { join } from "node:path";

export type Paths = ReturnType<typeof pathsIn>;

/** The files of a ledger folder. */
export function pathsIn(dir: string) {
  const secrets = join(dir, "secrets");
  return {
    trust: join(dir, "trust.policy"),
    /** Where the folder was last served, for commands that are given only the folder. */
    url: join(dir, "url"),
    cosigned: join(dir, "cosigned-checkpoint"),
    conflict: join(dir, "conflict.json"),
    data: join(dir, "data"),
    /** Among the data, so that it goes where that goes. */
    damage: join(dir, "data", "DAMAGED"),
    moved: join(dir, "data", "MOVED"),
    restoring: join(dir, "restoring"),
    secrets,
    logKey: join(secrets, "log.key"),
    adminKey: join(secrets, "admin.key"),
    readerToken: join(secrets, "reader.token"),
    lastCheckpoint: join(secrets, "last-checkpoint"),
    /** Takes its place on a shared store, where other nodes sign too, and so is never mistaken for it. */
    lastSeen: join(secrets, "last-seen"),
    /** Which database that is. */
    database: join(secrets, "database"),
  };
}

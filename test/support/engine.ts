import { inject } from "vitest";

declare module "vitest" {
  interface ProvidedContext {
    postgres: string | undefined;
  }
}

/** The address of an empty database, in a project that runs on PostgreSQL. */
export async function newStoreUrl(): Promise<string | undefined> {
  const superuser = inject("postgres");
  if (superuser === undefined) return undefined;
  const name = await (await import("./postgres.js")).createDatabase(superuser);
  return `postgres://${name}@${new URL(superuser).host}/${name}`;
}

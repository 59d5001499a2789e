import type { TestProject } from "vitest/node";
import { Postgres } from "./postgres.js";

/** Gives a project's tests a server, and so moves their ledgers onto it. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const server = await Postgres.create();
  project.provide("postgres", server.url());
  return () => server.remove();
}

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { AwsClient } from "aws4fetch";
import { freePort } from "./port.js";

const identity = (name: string, actions: string[]) => ({
  name,
  credentials: [{ accessKey: name, secretKey: `${name}-secret` }],
  actions,
});

/** A real S3 server on loopback. Its keys are "admin" and "reader", and anyone may read the bucket "open". */
export async function startSeaweed() {
  const dir = mkdtempSync(join(tmpdir(), "counterfoil-seaweed-"));
  const identities = [
    identity("admin", ["Admin", "Read", "Write", "List"]),
    identity("reader", ["Read", "List"]),
    { name: "anonymous", actions: ["Read:open"] },
  ];
  writeFileSync(join(dir, "s3.json"), JSON.stringify({ identities }));
  const ports = new Map<string, number>();
  for (const part of ["master", "volume", "filer", "s3"])
    for (const flag of [`${part}.port`, `${part}.port.grpc`]) ports.set(flag, await freePort());
  const flags = [
    ...[
      "-dir=.",
      "-ip=127.0.0.1",
      "-ip.bind=127.0.0.1",
      "-master.telemetry=false",
      "-master.volumeSizeLimitMB=64",
    ],
    ...[
      "-volume.max=100",
      "-volume.minFreeSpace=0",
      "-filer.localSocket=filer.sock",
      "-s3.localSocket=s3.sock",
    ],
    ...["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"],
    ...Array.from(ports, ([flag, port]) => `-${flag}=${port}`),
  ];
  const child = spawn("weed", ["server", ...flags], {
    cwd: dir,
    env: { PATH: process.env.PATH, HOME: dir },
    stdio: "ignore",
  });
  await once(child, "spawn");

  const endpoint = `http://127.0.0.1:${ports.get("s3.port")}`;
  const admin = new AwsClient({
    accessKeyId: "admin",
    secretAccessKey: "admin-secret",
    service: "s3",
    region: "us-east-1",
  });
  const s3 = (path: string, init?: RequestInit) => admin.fetch(`${endpoint}/${path}`, init);
  for (const path of ["open", "open/ready"]) {
    while (
      !(
        await s3(path, { method: "PUT", body: path === "open" ? null : "x".repeat(5000) }).catch(
          () => undefined,
        )
      )?.ok
    ) {
      if (child.exitCode !== null) throw new Error(`weed exited with ${child.exitCode}`);
      await sleep(200);
    }
  }
  return {
    endpoint,
    s3,
    envOf: (name: string) => ({
      AWS_ENDPOINT_URL: endpoint,
      AWS_ACCESS_KEY_ID: name,
      AWS_SECRET_ACCESS_KEY: `${name}-secret`,
    }),
    async stop() {
      if (child.kill("SIGKILL")) await once(child, "exit");
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

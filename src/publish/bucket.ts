import { hash } from "node:crypto";
import { AwsV4Signer } from "aws4fetch";
import pLimit from "p-limit";
import { type Answer, exchange, httpPrefix, pause } from "../client/http.js";
import { CounterfoilError, type ErrorCode, quote, rethrowIfBug } from "../errors.js";
import type { Site } from "./publisher.js";

const ATTEMPTS = 5;
const TIMEOUT_MS = 60_000;
/** A bundle of the largest entries has 16 MiB. */
const MAX_FILE_BYTES = 17 << 20;
/** Our own note, since reading a lock takes a further right. */
const LOCKED = "x-amz-meta-locked";
const FOREVER = "max-age=31536000, immutable";

/** S3 Object Lock, on each file from when it is written. */
export interface Lock {
  mode: "compliance" | "governance";
  seconds: number;
}

interface Call {
  method?: string;
  headers?: Record<string, string>;
  body?: Uint8Array;
}

/** Its endpoint, region and credentials are the AWS_ variables'. Without credentials, requests are not signed. */
export function openBucket(place: string, lock?: Lock): Site {
  const [bucket = "", ...folders] = place.slice("s3://".length).split("/").filter(Boolean);
  if (!/^[\w.-]{3,}$/.test(bucket) || folders.some((name) => /^\.\.?$/.test(name)))
    throw new CounterfoilError("usage", "a bucket is named like s3://BUCKET or s3://BUCKET/PREFIX");
  const prefix = folders.map((name) => `${name}/`).join("");
  const keyOf = (path: string) => (prefix + path).split("/").map(encodeURIComponent).join("/");
  const send = senderTo(bucket, place);

  async function get(path: string): Promise<Answer | undefined> {
    const answer = await send(keyOf(path));
    if (answer.status === 404 && errorIn(answer).code !== "NoSuchBucket") return undefined;
    accepted(answer, `read ${path} from ${place}`);
    if (lock && !answer.headers?.has(LOCKED))
      throw new CounterfoilError(
        "usage",
        `${place} was begun without --lock, so its files are not locked; publish to a new prefix`,
      );
    return answer;
  }

  let lockChecked: Promise<void> | undefined;
  /** Some servers take the headers, and lock nothing. */
  async function requireLocking(): Promise<void> {
    const answer = await send("?object-lock");
    if (errorIn(answer).code !== "ObjectLockConfigurationNotFoundError")
      accepted(answer, `read the Object Lock settings of ${place}`);
    if (!textIn(answer).includes("<ObjectLockEnabled>Enabled<"))
      throw new CounterfoilError("usage", `the bucket ${bucket} does not have Object Lock enabled`);
  }

  async function put(path: string, body: Uint8Array, headers: Record<string, string>): Promise<Answer> {
    if (lock) {
      await (lockChecked ??= requireLocking()).catch((error: unknown) => {
        lockChecked = undefined;
        throw error;
      });
    }
    const locking = lock && {
      [LOCKED]: "yes",
      "x-amz-object-lock-mode": lock.mode.toUpperCase(),
      "x-amz-object-lock-retain-until-date": new Date(Date.now() + lock.seconds * 1000).toISOString(),
    };
    const all = { ...headers, ...locking, "content-md5": hash("md5", body, "base64") };
    return send(keyOf(path), { method: "PUT", body, headers: all });
  }

  return {
    read: async (path) => (await get(path))?.body,

    async write(path, content) {
      const audience = path.startsWith("tile/entries/") ? "private" : "public";
      const headers = {
        "content-type": "application/octet-stream",
        "cache-control": `${audience}, ${FOREVER}`,
      };
      accepted(await put(path, content, headers), `write ${path} to ${place}`);
    },

    async readCheckpoint() {
      const answer = await get("checkpoint");
      if (!lock && answer?.headers?.has(LOCKED))
        throw new CounterfoilError(
          "usage",
          `${place} is under Object Lock, and new files would not be; give --lock`,
        );
      return answer && { bytes: answer.body, version: answer.headers?.get("etag") ?? "*" };
    },

    async replaceCheckpoint(content, version) {
      const answer = await put("checkpoint", content, {
        "content-type": "text/plain; charset=utf-8",
        "cache-control": "no-cache",
        ...(version === undefined ? { "if-none-match": "*" } : { "if-match": version }),
      });
      if (answer.status === 412 || errorIn(answer).code === "ConditionalRequestConflict") return false;
      accepted(answer, `write the checkpoint to ${place}`);
      return true;
    },

    async remove(folder) {
      // It would only hide them, and free nothing.
      if (lock) return;
      const listing = await send(`?list-type=2&prefix=${encodeURIComponent(`${prefix}${folder}/`)}`);
      const names = textIn(accepted(listing, `list ${folder} in ${place}`)).matchAll(/\/(\d+)<\/Key>/g);
      await pLimit(8).map(names, async ([, name]) => {
        accepted(await send(keyOf(`${folder}/${name}`), { method: "DELETE" }), `delete from ${place}`);
      });
    },
  };
}

/** Signs requests, and repeats those that fail for a passing reason. */
function senderTo(bucket: string, place: string) {
  const setting = (...names: string[]) => names.map((name) => process.env[name]?.trim()).find(Boolean);
  const region = setting("AWS_REGION", "AWS_DEFAULT_REGION") ?? "us-east-1";
  const endpoint = setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") ?? `https://s3.${region}.amazonaws.com`;
  const base = httpPrefix(endpoint, "the S3 endpoint").href + bucket;
  const [accessKeyId, secretAccessKey] = [setting("AWS_ACCESS_KEY_ID"), setting("AWS_SECRET_ACCESS_KEY")];
  if ((accessKeyId === undefined) !== (secretAccessKey === undefined))
    throw new CounterfoilError("usage", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY go together");
  const scope = { service: "s3", region, sessionToken: setting("AWS_SESSION_TOKEN"), cache: new Map() };

  async function once(target: string, { method = "GET", body, ...call }: Call): Promise<Answer> {
    const url = `${base}/${target}`;
    let headers: Record<string, string> = {
      ...call.headers,
      "x-amz-content-sha256": hash("sha256", body ?? ""),
    };
    if (accessKeyId !== undefined && secretAccessKey !== undefined) {
      const signer = new AwsV4Signer({ url, method, headers, accessKeyId, secretAccessKey, ...scope });
      headers = Object.fromEntries((await signer.sign()).headers);
    }
    const limits = { timeoutMs: TIMEOUT_MS, maxBytes: MAX_FILE_BYTES };
    return exchange(new URL(url), { peer: `${place} at ${endpoint}`, method, headers, body, ...limits });
  }

  return async (target: string, call: Call = {}): Promise<Answer> => {
    for (let attempt = 1; attempt < ATTEMPTS; attempt++) {
      const answer = await once(target, call).catch(rethrowIfBug);
      if (answer && !isPassing(answer)) return answer;
      await pause(50 * 2 ** attempt * (1 + Math.random()));
    }
    return once(target, call);
  };
}

function isPassing({ status }: Answer): boolean {
  return status === 429 || (status >= 500 && status !== 501);
}

function accepted(answer: Answer, what: string): Answer {
  if (answer.status >= 200 && answer.status < 300) return answer;
  const { code, message } = errorIn(answer);
  const kind: ErrorCode = isPassing(answer)
    ? "unreachable"
    : answer.status === 403
      ? "forbidden"
      : "bad_reply";
  const advice =
    kind === "forbidden" ? "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their rights" : "";
  const said = code === undefined ? "" : ` ${quote(`${code}: ${message}`)}`;
  throw new CounterfoilError(kind, `cannot ${what}: status ${answer.status}${said}${advice}`);
}

function errorIn(answer: Answer) {
  const text = answer.status >= 300 ? textIn(answer) : "";
  return { code: /<Code>([^<]*)/.exec(text)?.[1], message: /<Message>([^<]*)/.exec(text)?.[1] ?? "" };
}

function textIn({ body }: Answer): string {
  return Buffer.from(body).toString();
}

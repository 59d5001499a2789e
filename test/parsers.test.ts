import { createHash } from "node:crypto";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { formatBundle } from "../src/audit/bundle-format.js";
import { formatConflict, verifyConflict } from "../src/audit/conflict.js";
import { FileVerifier } from "../src/audit/file.js";
import { formatTlogProof } from "../src/audit/tlog-proof.js";
import { checkpointText } from "../src/checkpoint/body.js";
import { openCheckpoint } from "../src/checkpoint/checkpoint.js";
import { cosignLine } from "../src/checkpoint/cosignature.js";
import * as notes from "../src/checkpoint/note.js";
import { meetsQuorum } from "../src/checkpoint/trust.js";
import { formatSubmission, parseSubmission } from "../src/checkpoint/witness-protocol.js";
import { CounterfoilError, type Failure, failureOf, isErrorCode } from "../src/errors.js";
import { digest, type JsonObject, parseTrust, signReceipt, verifyBundle } from "../src/index.js";
import { formatTilePath, parseTilePath } from "../src/merkle/tile.js";
import { readEntry } from "../src/receipt/entry.js";
import { keyMemberOf } from "../src/receipt/formats/flat.js";
import { canonical, digestOf, type Json, without } from "../src/receipt/json.js";
import { type PinnedKey, thumbprint } from "../src/receipt/keys.js";
import { check, signerOf } from "../src/rules/check.js";
import { Registry, type SignedEntry } from "../src/rules/registry.js";
import { Rulebook } from "../src/rules/rulebook.js";
import { act, approve, approver, decide } from "./support/approvals.js";
import { startLedger } from "./support/ledger.js";
import { byteMutants, jsonMutants, survives, textMutants } from "./support/mutate.js";
import { NaiveTree } from "./support/naive-tree.js";
import {
  addKey,
  at,
  bytesOf,
  call,
  chainOf,
  jsonLines,
  range,
  revokeKey,
  type TestKey,
  testKey,
  thrownBy,
} from "./support/receipts.js";
import { controlChain, LOG_KEY, noteOf, ORIGIN } from "./support/tile-log.js";

// Every parser gives a value or a coded error. For a long run:
// FUZZ_RUNS=100000 FUZZ_SEED=1 npx vitest run test/parsers.test.ts

const [log, admin, gateway, witness] = [
  testKey("log"),
  testKey("admin"),
  testKey("gateway"),
  testKey("witness"),
];
const TIME = "2026-07-08T15:05:00Z";
const hexOf = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");
/** What is not well formed is signed all the same, for the parser to refuse. */
const signed = async (fields: Json, signer = gateway) => {
  const text = canonical(JSON.parse(JSON.stringify(fields).replace(/\\ud[89a-f]/g, "?")) as Json);
  return Buffer.from(await signer.sign(Buffer.from(text)));
};

const flat = (signer: TestKey) => async (fields: JsonObject) => {
  const member = keyMemberOf(fields.type);
  const key = member === "key_id" ? thumbprint(signer.key) : signer.key;
  const sig = (await signed(fields, signer)).toString("base64url");
  return { ...fields, signature: { alg: "EdDSA", sig, [member]: key } };
};
async function envelope(payload: JsonObject) {
  const signature = { alg: "EdDSA", kid: payload.issuer_id ?? null, sig: hexOf(await signed(payload)) };
  return { payload, signature };
}
async function flatActa(fields: JsonObject) {
  return { ...fields, signature: hexOf(await signed(fields)) };
}
async function nobulex(fields: JsonObject, spell = (text: string) => text) {
  const { agent_id = null, action_type = null, scope = "", timestamp_ms = null } = fields;
  const action = spell(JSON.stringify({ action_type, agent_id, scope, timestamp_ms }));
  const whole = { ...fields, scope, action_ref: createHash("sha256").update(action).digest("hex") };
  return { ...whole, signature: hexOf(await signed(whole)), signer_public_key: hexOf(gateway.publicKey) };
}

const registrations = [
  addKey(gateway, { agents: ["gate*"], valid_from: "2020-01-01T00:00:00Z" }),
  addKey(approver, { role: "approver" }),
  {
    type: "ledger.reader.v1",
    action: "add",
    name: "reader",
    token_hash: digest(0),
    expires_at: TIME,
  } as const,
];
const control = await controlChain(...registrations);
const changes = await Promise.all(
  [
    addKey(witness, { key_id: "id", agents: ["a"], valid_from: TIME, valid_until: "2030-01-01T00:00:00Z" }),
    addKey(gateway),
    revokeKey(approver),
    { type: "ledger.reader.v1", action: "revoke", name: "reader" } as const,
  ].map(async (change) => at(await controlChain(...registrations, change), -1)),
);
const approval = await approve();
const first = await signReceipt(call("gateway", { sequence: 0, previous_receipt_hash: null }), gateway);
const link = { sequence: 1, previous_receipt_hash: digest(first) };
const kid = thumbprint(gateway.key);
const acta = { type: "decision", issued_at: TIME, tool_name: "read", previousReceiptHash: digest(first) };
const sent = {
  version: "nobulex-receipt-v0.1",
  agent_id: "gateway",
  action_type: "send",
  timestamp_ms: 17e11,
  verdict: "DENY",
};

type Form = [fields: JsonObject, sign: (fields: JsonObject) => Promise<JsonObject>];
const formOf =
  (signer: TestKey) =>
  (receipt: JsonObject): Form => [without(receipt, "signature"), flat(signer)];
const FORMS = {
  receipts: [
    ...[
      await signReceipt(call("gateway", link), gateway),
      await act(approval, gateway),
      await decide(approval, gateway),
    ].map(formOf(gateway)),
    formOf(approver)(await approve()),
  ],
  "other tools' receipts": [
    [{ ...acta, issuer_id: kid, verification_jwk: { x: gateway.key } }, envelope],
    [{ v: 2, algorithm: "ed25519", kid, ...acta, payload: { tool: "get", decision: "deny" } }, flatActa],
    [{ ...sent, policy_version: "1", metadata: { n: 1 } }, nobulex],
  ],
  "control entries": changes.map(formOf(admin)),
} satisfies Record<string, Form[]>;
const forms: Form[] = Object.values(FORMS).flat();
const samples = await Promise.all(forms.map(([fields, sign]) => sign(fields)));
const logged = [...control, approval, first];

describe("entries", () => {
  const before = logged.map(readEntry);
  const signers = [...control.map(() => admin), approver, gateway];
  const follower = readEntry(at(samples, 1)).claims;

  /** Admits and judges an entry as a ledger does, and then one that links to it and cites it as its approval. */
  function append(text: Uint8Array): string {
    const registry = new Registry(ORIGIN);
    const rulebook = new Rulebook(new Map(), registry);
    let index = 0;
    function add(entry: SignedEntry) {
      rulebook.judge({ ...entry, index, signer: registry.admit(entry, index++) });
    }
    for (const entry of before) add({ ...entry, signedBy: at(signers, index).key });

    const checked = at(check([text], registry.keys), 0);
    if ("error" in checked) throw new CounterfoilError(checked.error.code, checked.error.message);
    const { hash, leaf } = checked;
    add({ ...checked, signedBy: signerOf(checked, registry.keys) });
    // What a log admits, its auditors must read the same way.
    expect(check([leaf], registry.keys)).toEqual([checked]);
    const claims = { ...follower, approvalRef: hash, link: { previous: hash } };
    rulebook.judge({
      index,
      hash: digest(hash),
      claims,
      signer: { name: "gateway", publicKey: gateway.key },
    });
    return hash;
  }

  test("every sample is admitted", () => {
    expect(samples.map((sample) => append(bytesOf(sample)))).toEqual(samples.map(digestOf));
  });

  test("no change after signing makes a new entry", async () => {
    const hashes = samples.map(digestOf);
    const mutants = fc.oneof(
      fc.oneof(...samples.map((sample) => jsonMutants(sample, samples))).map(bytesOf),
      byteMutants(samples.map(canonical)),
    );
    await survives(mutants, (text) => expect(hashes).toContain(append(text)));
  });

  test.each(Object.entries<Form[]>(FORMS))("%s that were changed and then signed", async (_, some) => {
    const donors = [...forms.map(([fields]) => fields), ...control];
    const mutants = some.map(([fields, sign]) => fc.tuple(jsonMutants(fields, donors), fc.constant(sign)));
    await survives(fc.oneof(...mutants), async ([fields, sign]) => append(bytesOf(await sign(fields))));
  });

  test("a nobulex action is brought to NFC only where no run of non-ASCII text is long", async () => {
    const withMarks = (count: number) =>
      nobulex({ ...sent, scope: `${"long ".repeat(999)}e${"\u0301".repeat(count)}` }, (text) =>
        text.normalize(),
      );
    const [short, long] = [await withMarks(1024), await withMarks(1025)];
    expect(append(bytesOf(short))).toBe(digest(short));
    expect(thrownBy(() => append(bytesOf(long)))).toMatchObject({ code: "malformed" });
  });

  test("files of receipts", async () => {
    const exported = { head_hash: "", entries: [{ receipt: at(samples, 6) }] };
    const files = [
      jsonLines([first, at(samples, 0)]),
      jsonLines([approval, at(samples, 1)]),
      JSON.stringify([first, at(samples, 4)], null, 1),
      JSON.stringify(exported),
    ];
    const keys = [gateway, approver].map(({ key }) => ({ publicKey: key }));
    await survives(byteMutants(files), (bytes) => verifyFile(bytes, keys));
  });
});

const vkey = (name: string, type: number, key = testKey(name).publicKey) =>
  notes.formatVerifierKey(notes.noteKey(name, type, key));
const POLICY = `# Two of three
log ${LOG_KEY} https://log.example
witness a ${vkey("witness", notes.COSIGNATURE)} https://a.example
witness b ${vkey("b", notes.ML_DSA_44, new Uint8Array(1312))}
witness c ${vkey("c", 0xff)}
group inner any a b
group outer 1 inner c
quorum outer
`;
const trust = parseTrust(POLICY);

async function cosigned(text: string): Promise<string> {
  const lines = [
    notes.signLine(text, ORIGIN, log),
    cosignLine(text, 1, ORIGIN, log),
    cosignLine(text, 2, "witness", witness),
  ];
  return `${text}\n${(await Promise.all(lines)).join("")}`;
}

const leaves = [...logged, at(samples, 1)].map((entry) => Buffer.from(canonical(entry)));
const tree = new NaiveTree((index) => at(leaves, index));
const head = tree.head(leaves.length);
const note = await cosigned(checkpointText(ORIGIN, head));

/** The streaming verifier, fed in pieces. It reports refusals, and must never throw them. */
async function verifyFile(bytes: Uint8Array, keys: PinnedKey[] = []) {
  const chunks = range(Math.ceil(bytes.length / 97)).map((i) => bytes.subarray(i * 97, (i + 1) * 97));
  const verdict = await new FileVerifier({ trust, keys }).verify("file", chunks).catch((cause: unknown) => {
    throw new Error("the verifier threw", { cause });
  });
  if (!("problems" in verdict)) return verdict;
  const { code, message } = at(verdict.problems, 0);
  throw new CounterfoilError(code, message);
}

describe("checkpoints", () => {
  test("no change to a note opens as another tree", async () => {
    const falseLine = notes.formatLine(at(trust.witnesses, 1).key, new Uint8Array(8));
    await survives(textMutants([note, note, note + falseLine]), (text) => {
      expect(openCheckpoint(text, trust)).toMatchObject(head);
    });
  });

  test("a text that was changed and then signed opens only in its one spelling", async () => {
    const text = checkpointText(ORIGIN, head);
    await survives(textMutants([text, `${text}extension\n`]), async (changed) => {
      const spelled = checkpointText(ORIGIN, openCheckpoint(await cosigned(changed), trust));
      expect(changed.slice(0, spelled.length)).toBe(spelled);
    });
  });

  test("a trust file's quorum is met by all its witnesses, and not by none", async () => {
    await survives(textMutants([POLICY, `log ${LOG_KEY}\r\nquorum none`]), (text) => {
      const read = parseTrust(text);
      expect([meetsQuorum(read, read.witnesses), meetsQuorum(read, [])]).toEqual([
        true,
        read.quorum === "none",
      ]);
    });
  });

  test("a trust file may be long", () => {
    // If each line searched those before it, this would take minutes.
    const groups = range(50_000).map((i) => `group ${i + 1} any ${i}\n`);
    const text = `log ${LOG_KEY}\nwitness 0 ${vkey("witness", notes.COSIGNATURE)}\n${groups.join("")}quorum 50000`;
    expect(openCheckpoint(note, parseTrust(text)).status).toBe("witnessed");
  });

  test("a key's name of any length leaves the stack alone", () => {
    expect(notes.isKeyName("ж".repeat(1 << 24))).toBe(true);
  });

  test("a submission to a witness has one spelling", async () => {
    const bodies = [0, 3].map((old) =>
      formatSubmission({ old, proof: old ? tree.consistency(old, head.size) : [], note }),
    );
    await survives(textMutants(bodies), (text) => expect(formatSubmission(parseSubmission(text))).toBe(text));
  });
});

const proofOf = (index: number) => tree.inclusion(index, head.size);
const bundle = formatBundle(
  note,
  (
    [
      [0, "control"],
      [1, "control"],
      [2, "control"],
      [4, "cited"],
      [6, "receipt"],
    ] as const
  ).map(([index, as]) => ({ index, as, leaf: at(leaves, index), proof: proofOf(index) })),
);
const forked = { size: 3, root: tree.head(2).root };
const conflict = formatConflict(
  [
    { size: 3, note: await noteOf(forked) },
    { size: head.size, note },
  ],
  tree.consistency(3, head.size),
);
const documentMutants = (text: string) =>
  fc.oneof(jsonMutants(JSON.parse(text) as JsonObject).map(bytesOf), byteMutants([text]));

describe("evidence", () => {
  test("a bundle proves only what the log holds, read whole or as a stream", async () => {
    await survives(documentMutants(bundle), async (bytes) => {
      const streamed = await verifyFile(bytes).catch(failureOf);
      const isRefused = thrownBy(() => verifyBundle(bytes, trust)) instanceof Error;
      expect("bundle" in streamed).toBe(!isRefused);
      const { receipts, cited } = verifyBundle(bytes, trust);
      for (const { index, receipt } of [...receipts, ...cited])
        expect(canonical(receipt)).toBe(String(leaves[index]));
    });
  });

  test("a C2SP proof proves only its entry", async () => {
    const proved = { index: 5, leaf: at(leaves, 5), checkpoint: openCheckpoint(note, trust) };
    await survives(byteMutants([formatTlogProof(proved, proofOf(5))]), async (bytes) => {
      expect(await verifyFile(bytes)).toMatchObject({ proof: { index: 5, entry: { hash: digest(first) } } });
    });
  });

  test("a conflict file proves its conflict, or gives no verdict", async () => {
    await survives(documentMutants(conflict), (bytes) => {
      const text = Buffer.from(bytes).toString();
      expect(thrownBy(() => verifyConflict(text, trust))).not.toMatchObject({ kind: "false" });
      expect(verifyConflict(text, trust)).toMatchObject({ older: forked, newer: head });
    });
  });

  test.each(['"version":1', '"n":1e16', '"s":"\\ud800"', "?"])(
    "a conflict file with %s gives no verdict",
    (member) => {
      const text = conflict.replace("{", `{${member},`);
      expect(thrownBy(() => verifyConflict(text, trust))).toMatchObject({ code: "conflict_unproved" });
    },
  );
});

describe("addresses", () => {
  const paths = ["000", "067.p/8", "x001/x234/067", "x999/x999/x999/x999/999.p/255"];

  test("a tile has one path", async () => {
    await survives(textMutants(paths), (path) => {
      const tile = parseTilePath(path);
      if (!tile) throw new CounterfoilError("not_found", path);
      expect(formatTilePath(tile)).toBe(path);
    });
  });

  test("a server serves any cursor or tile path, or refuses it with a coded 4xx", async () => {
    const { client, get } = await startLedger({ gateways: [gateway] });
    // Without its first receipt, the chain has a finding to list.
    for (const receipt of (await chainOf(gateway, 3)).slice(1)) await client.append(receipt);
    const cursors = textMutants(["newest-3", "oldest-2", "oldest-999999999999999"]);
    const routes = fc.constantFrom(
      "receipts?order=oldest&",
      "receipts?limit=1&",
      `matches?order=oldest&logged_since=${TIME}&`,
      "findings?",
    );
    const escaped = (text: string) => encodeURIComponent(text.toWellFormed());
    const urls = fc.oneof(
      {
        weight: 3,
        arbitrary: fc
          .tuple(routes, cursors)
          .map(([route, cursor]) => `/v1/${route}cursor=${escaped(cursor)}`),
      },
      textMutants(["0/000.p/5", "entries/000.p/5", "6/x999/x999/x999/x999/999"]).map(
        (path) => `/tile/${path}`,
      ),
    );
    await survives(urls, async (url) => {
      const reply = await get(url);
      const body = await reply.text();
      if (reply.ok) return;
      const { error } = JSON.parse(body) as { error: Failure };
      expect([reply.status < 500, isErrorCode(error.code)], body).toEqual([true, true]);
      throw new CounterfoilError(error.code, error.message);
    });
  });
});

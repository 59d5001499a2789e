import { connect } from "node:net";
import { base64 } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { messageOf } from "../errors.js";

// The one request of the SSH agent protocol (draft-ietf-sshm-ssh-agent) that signs. For an Ed25519 key the answer
// is a plain signature of the message (RFC 8709 §6).

const SIGN_REQUEST = 13;
const SIGN_RESPONSE = 14;
/** Long enough for a person to touch a token. */
const SILENCE_MS = 60_000;
const MAX_REPLY_BYTES = 1024;

function sized(...parts: Uint8Array[]): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(4), ...parts]);
  bytes.writeUInt32BE(bytes.length - 4);
  return bytes;
}

function blobOf(publicKey: Uint8Array): Buffer {
  return Buffer.concat([sized(Buffer.from("ssh-ed25519")), sized(publicKey)]);
}

export function formatSshKey(publicKey: Uint8Array): string {
  return `ssh-ed25519 ${base64.encode(blobOf(publicKey))}\n`;
}

/** It connects anew for each signature, so the agent may be restarted. */
export function sshAgentSigner(publicKey: Uint8Array, socket = process.env.SSH_AUTH_SOCK): Signer {
  async function sign(message: Uint8Array): Promise<Uint8Array> {
    if (!socket) throw new Error("it is in ssh-agent, and SSH_AUTH_SOCK is not set");
    const request = sized(Buffer.of(SIGN_REQUEST), sized(blobOf(publicKey)), sized(message), Buffer.alloc(4));
    const reply = await ask(socket, request).catch((cause: unknown) => {
      throw new Error(`cannot ask the ssh-agent at ${socket}: ${messageOf(cause)}`, { cause });
    });
    if (reply[4] !== SIGN_RESPONSE)
      throw new Error('ssh-agent refused: it is locked, was told no, or lacks the key; see "ssh-add -L"');
    // The signature ends the reply. Whoever uses it verifies it.
    return reply.subarray(-64);
  }
  return { publicKey, sign };
}

async function ask(path: string, request: Buffer): Promise<Buffer> {
  const socket = connect({ path, timeout: SILENCE_MS });
  socket.on("timeout", () => socket.destroy(new Error("it does not answer"))).write(request);
  let reply = Buffer.alloc(0);
  for await (const chunk of socket) {
    reply = Buffer.concat([reply, chunk as Buffer]);
    if (reply.length >= 4 && reply.length >= 4 + reply.readUInt32BE()) return reply;
    if (reply.length > MAX_REPLY_BYTES) break;
  }
  throw new Error("its answer is cut off, or is not an agent's");
}

import { CounterfoilError } from "../errors.js";

/** From the environment, or typed unseen, or one line of piped input. Never an argument, which `ps` would show. */
export async function askPassphrase({ twice = false } = {}): Promise<string> {
  const given = process.env.COUNTERFOIL_PASSPHRASE;
  if (given) return given;

  const { createInterface } = await import("node:readline");
  const terminal = process.stdin.isTTY;
  // With no output, nothing typed is echoed.
  const reader = createInterface({ input: process.stdin, terminal });
  const lines = reader[Symbol.asyncIterator]();
  async function ask(prompt: string): Promise<string> {
    if (terminal) process.stderr.write(prompt);
    const line = await lines.next();
    if (terminal) process.stderr.write("\n");
    if (line.done || line.value === "")
      throw new CounterfoilError("usage", "no passphrase: type one, or set COUNTERFOIL_PASSPHRASE");
    return line.value;
  }
  try {
    const passphrase = await ask("Passphrase: ");
    if (twice && terminal && (await ask("Again: ")) !== passphrase)
      throw new CounterfoilError("usage", "the passphrases differ");
    return passphrase;
  } finally {
    reader.close();
  }
}

import { createInterface } from "node:readline";
import { CounterfoilError } from "../errors.js";

/** The lines of a pipe that were read along with an earlier answer. */
const piped: string[] = [];

/** One line, typed or piped. Undefined at the end of input. */
export function askLine(prompt: string, { unseen = false } = {}): Promise<string | undefined> {
  const { stdin, stderr } = process;
  if (piped.length > 0 || stdin.readableEnded) return Promise.resolve(piped.shift());
  // With no output, nothing typed is echoed.
  const reader = createInterface({
    input: stdin,
    output: stdin.isTTY && !unseen ? stderr : undefined,
    terminal: stdin.isTTY,
    prompt,
  });
  if (stdin.isTTY && unseen) stderr.write(prompt);
  else reader.prompt();
  return new Promise((resolve) => {
    let answer: string | undefined;
    reader.on("line", (line) => {
      // What was typed ahead at a terminal answers no question that has yet to be seen.
      if (answer === undefined) answer = line;
      else if (!stdin.isTTY) piped.push(line);
      queueMicrotask(() => reader.close());
    });
    reader.once("close", () => {
      if (stdin.isTTY && (unseen || answer === undefined)) stderr.write("\n");
      resolve(answer);
    });
  });
}

/** From the environment, or typed unseen, or one line of piped input. Never an argument, which `ps` would show. */
export async function askPassphrase({ twice = false, prompt = "Passphrase" } = {}): Promise<string> {
  const given = process.env.COUNTERFOIL_PASSPHRASE;
  if (given) return given;
  const passphrase = await askLine(`${prompt}: `, { unseen: true });
  if (!passphrase)
    throw new CounterfoilError("usage", "no passphrase: type one, or set COUNTERFOIL_PASSPHRASE");
  if (twice && process.stdin.isTTY && (await askLine("Again: ", { unseen: true })) !== passphrase)
    throw new CounterfoilError("usage", "the passphrases differ");
  return passphrase;
}

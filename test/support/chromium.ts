import { execFileSync } from "node:child_process";
import { type Browser, chromium } from "playwright-core";

/** The `chromium` on the PATH, or the browser that CHROMIUM names. It can reach no host but this one. */
export function launchChromium(): Promise<Browser> {
  const { CHROMIUM = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim() } =
    process.env;
  return chromium.launch({
    executablePath: CHROMIUM,
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"],
  });
}

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, messageOf, within } from "../errors.js";
import { MAX_TEXT_BYTES } from "../receipt/json.js";
import { breathe } from "./hooks.js";
import { Icon } from "./icons.js";
import { common } from "./words.js";

interface FileDropProps {
  label: string;
  multiple?: boolean;
  onFiles: (files: File[]) => void;
  /** What has been chosen. */
  children?: ComponentChildren;
}

export function FileDrop({ label, multiple, onFiles, children }: FileDropProps) {
  const [isOver, setOver] = useState(false);
  function take(files: FileList | null | undefined): void {
    setOver(false);
    if (files?.length) onFiles([...files]);
  }
  return (
    <label
      class={isOver ? "drop over" : "drop"}
      onDragOver={() => setOver(true)}
      onDragLeave={() => setOver(false)}
      onDrop={(event) => take(event.dataTransfer?.files)}
    >
      <input
        type="file"
        multiple={multiple}
        onChange={({ currentTarget: input }) => {
          take(input.files);
          // So that the same file can be chosen again after it was mended.
          input.value = "";
        }}
      />
      <Icon name="file" />
      <span>
        <strong>{label}</strong> {common.drop}
      </span>
      {children}
    </label>
  );
}

/** For a trust file or a key. */
export async function readSmall(file: File): Promise<string> {
  if (file.size > MAX_TEXT_BYTES)
    throw new CounterfoilError("usage", `${file.name} is over 1 MiB, which no trust file or key is`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  return within(file.name, () => textOf(bytes));
}

/** A few dozen receipts, which is as long as the page may stand still. */
const STEP_BYTES = 16 << 10;

export async function* chunksOf(
  file: File,
  signal: AbortSignal,
  onRead?: (bytes: number) => void,
): AsyncGenerator<Uint8Array> {
  for (let at = 0; at < file.size; at += STEP_BYTES) {
    await breathe(signal);
    const bytes = await file
      .slice(at, at + STEP_BYTES)
      .arrayBuffer()
      .catch((cause: unknown) => {
        throw new CounterfoilError("usage", `cannot read the file; choose it again: ${messageOf(cause)}`, {
          cause,
        });
      });
    yield new Uint8Array(bytes);
    onRead?.(bytes.byteLength);
  }
}

export function download(name: string, parts: BlobPart[]): void {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Files that the page reads or saves itself.

import { send } from "../api.js";
import { h } from "./dom.js";

export function save(content, name) {
  const href = URL.createObjectURL(content instanceof Blob ? content : new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Not a plain link, which could carry neither the key nor the Accept header. */
export const download = async (url, accept, name) =>
  save(await (await send("GET", url, { accept })).blob(), name);

/** As Windows programs save text: UTF-16 with a byte-order mark, UTF-8, or else Windows-1252. */
export async function textOf(file, most_bytes) {
  if (file.size > most_bytes)
    throw new Error(`${file.name} has more than ${most_bytes / 2 ** 20} MB. Split it.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  try {
    return new TextDecoder(marked ?? "utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

// The one way to the server. The key is kept for this tab only, and never put into a link.

import { plain } from "./parts/messages.js";

const KEY = "voltfold-key";

export class ApiError extends Error {
  /** `detail` is in the server's own words. */
  constructor(status, message, detail) {
    super(message);
    Object.assign(this, { status, detail });
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** A template whose values each stay one piece of the path. */
export const path = (pieces, ...values) => String.raw(pieces, ...values.map(encodeURIComponent));

export async function send(method, url, { body, accept, signal } = {}) {
  const headers = { Accept: accept ?? "application/json" };
  const [key, oneScenario] = [sessionStorage.getItem(KEY), body?.scenarios?.length === 1];
  if (key !== null) headers.Authorization = `Bearer ${key}`;
  if (body !== undefined && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  let reply;
  try {
    reply = await fetch(url, { method, headers, body, signal, cache: "no-store" });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(0, "The server cannot be reached. Check that it runs, and try again.");
  }
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  // A view sends several requests at once, and only the first refusal is about the present key.
  if (reply.status === 401 && key === sessionStorage.getItem(KEY))
    dispatchEvent(new Event("key-refused"));
  const detail = problem.detail ?? `The server answered ${reply.status}.`;
  throw new ApiError(reply.status, plain(detail, { oneScenario }), detail);
}

export const get = async (url, signal) => (await send("GET", url, { signal })).json();
export const post = async (url, body, signal) => (await send("POST", url, { body, signal })).json();

export const needsKey = async () => (await get("dashboard/access.json")).needs_key;

/** Gives signals, each of which ends the one before it, so that a late reply never wins. */
export function latest(signal) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return AbortSignal.any([signal, controller.signal]);
  };
}

// Requests to the server. Paths are relative, so that a proxy may add a prefix.

const keyName = "warploom-key";
let key = "";
try {
  key = sessionStorage.getItem(keyName) || "";
} catch {
  // A browser may forbid storage. The key then lasts until the page is reloaded.
}

/** @param {string} value */
export function setKey(value) {
  // A header is made of bytes, and the server compares them with its key in UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(value));
  try {
    sessionStorage.setItem(keyName, key);
  } catch {
    // As above.
  }
}

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A POST if there is a body. Throws the server's own message if it refuses.
 * @param {string} path
 * @param {FormData | object} [body]
 * @param {AbortSignal} [signal]
 */
export async function request(path, body, signal) {
  const headers = new Headers(key ? { Authorization: `Bearer ${key}` } : {});
  /** @type {RequestInit} */
  const settings = { method: body ? "POST" : "GET", headers, signal };
  if (body instanceof FormData) {
    settings.body = body;
  } else if (body) {
    headers.set("Content-Type", "application/json");
    settings.body = JSON.stringify(body);
  }
  const response = await fetch(path, settings).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error && error.message;
  throw new ApiError(response.status, message || `The server answered ${response.status}.`);
}

/**
 * The JSON of each server-sent event.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
export async function* events(response) {
  const body = /** @type {ReadableStream<Uint8Array>} */ (response.body);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) throw new Error("The connection was lost before the reply ended.");
    const lines = (rest + value).split("\n");
    rest = lines.pop() || "";
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

/**
 * A form without the fields that are empty.
 * @param {Record<string, string | Blob | (string | Blob)[]>} fields
 */
export function formOf(fields) {
  const form = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values].flat()) {
      if (value) form.append(name, value);
    }
  }
  return form;
}

// Requests to the daemon.

const TIMEOUT_MS = 3000;
export const SLOW_MS = 60000;

/** The daemon has answered, and said no. Any other error leaves open what it did. */
export class Refusal extends Error {
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

export function setToken(token) {
  sessionStorage.token = token.trim();
}

export const hasToken = () => Boolean(sessionStorage.token);

/** A header holds bytes, and no control characters. */
function authorization() {
  const bytes = new TextEncoder().encode(sessionStorage.token.replace(/\p{Cc}/gu, "?"));
  return `Bearer ${Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")}`;
}

export async function request(path, { body, timeoutMs = TIMEOUT_MS } = {}) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(hasToken() && { Authorization: authorization() }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  const isFromAProxy = response.status === 502 || response.status === 504;
  throw isFromAProxy ? new Error(answer.error) : new Refusal(response.status, answer.error);
}

export async function get(path, query = {}, timeoutMs = TIMEOUT_MS) {
  return (await request(`${path}?${new URLSearchParams(query)}`, { timeoutMs })).json();
}

export async function post(path, body, timeoutMs = TIMEOUT_MS) {
  return (await request(path, { body, timeoutMs })).json();
}

export const causeOf = (error) => (error instanceof Refusal ? error.message : "the daemon did not answer");

/**
 * What the daemon answers to a question that changes. One request runs at a time, and an answer is only ever
 * handed out for the question that it belongs to.
 */
export class Lookup {
  static RETRY_MS = 2000;
  #load;
  #onDone;
  #last = {};
  #isBusy = false;

  constructor(load, onDone) {
    this.#load = load;
    this.#onDone = onDone;
  }

  /** { answer }, { error }, or {} while it loads. With a new `edition` it loads again, and keeps the old meanwhile. */
  of(question, edition = "") {
    const key = JSON.stringify(question);
    const last = this.#last;
    const isDue = last.key !== key || last.edition !== edition || (last.error && Date.now() > last.retryAt);
    if (isDue && !this.#isBusy) this.#ask(question, { key, edition });
    return last.key === key ? last : {};
  }

  async #ask(question, asked) {
    this.#isBusy = true;
    try {
      this.#last = { ...asked, answer: await this.#load(question) };
    } catch (error) {
      this.#last = { ...asked, error: causeOf(error), retryAt: Date.now() + Lookup.RETRY_MS };
    }
    this.#isBusy = false;
    this.#onDone();
  }
}

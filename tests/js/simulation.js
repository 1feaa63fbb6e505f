// A clock and a server for driving the client through faults that real ones can't produce on demand.
// tests/browser runs the same client against the real server.

import { TaskClient, applyEvent, isEnded } from "../../taskevents/static/taskevents/client.js";

export const taskId = (number) => `00000000-0000-4000-8000-${String(number).padStart(12, "0")}`;

export function seededRandom(seed) {
  return () => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return (Math.imul(seed ^ (seed >>> 15), 0x2c1b3c6d) >>> 0) / 2 ** 32;
  };
}

export const event = (seq, effect = {}) => ({ seq, cursor: `${seq}-m`, type: "test", ...effect });
export const progress = (seq) => event(seq, { set: { progress: { current: seq, total: null, message: "" } } });
export const created = () => event(1, { set: { status: "running", progress: null, text: {} } });

export class Clock {
  now = 0;
  timers = new Set();

  setTimeout(callback, ms) {
    const timer = { callback, at: this.now + ms };
    this.timers.add(timer);
    return timer;
  }

  clearTimeout(timer) {
    this.timers.delete(timer);
  }

  async advance(ms = 0) {
    const end = this.now + ms;
    for (;;) {
      await new Promise(setImmediate);
      const [next] = [...this.timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      if (!next) break;
      this.timers.delete(next);
      this.now = next.at;
      next.callback();
    }
    this.now = end;
  }
}

export class Server {
  clock = new Clock();
  logs = new Map();
  sockets = [];
  requests = [];
  /** "accept", "refuse", "hang" (never opens) or "drop" (opens, then closes). */
  upgrades = "accept";
  isDown = false;
  /** The user of the session cookie, or null. The header "Authorization: Bearer <user>.<version>" overrides it. */
  sessionUser = "alice";
  /** The users who may see a task, by task id. Any user may see a task that has no entry. */
  viewers = new Map();
  /** How the user's prompts ended, by task id. A task with an entry is refused with `prompt_closed`. */
  closedPrompts = new Map();
  /** Authorization headers that get a 401. */
  revokedHeaders = new Set();
  /** The milliseconds before a request is processed, and before its response arrives. */
  requestDelay = () => 0;
  responseDelay = () => 0;
  expiredTokens = new Set();
  pageSize = 1000;
  sendsBigSnapshots = true;
  /** The delays, in milliseconds, after which copies of a frame arrive. */
  delays = () => [0];

  get clientOptions() {
    const server = this;
    return {
      url: "http://site.test/tasks",
      clock: this.clock,
      random: () => 0.5,
      fetch: (url, init) => this.fetch(url, init),
      WebSocket: function (url) {
        return new Wire(server, url);
      },
    };
  }

  client(options = {}) {
    return new TaskClient({ ...this.clientOptions, ...options });
  }

  get socket() {
    return this.sockets.at(-1);
  }

  requestsTo(ending) {
    return this.requests.filter(({ path }) => path.endsWith(ending));
  }

  append(task, ...events) {
    this.logs.set(task, [...(this.logs.get(task) ?? []), ...events]);
    for (const socket of this.sockets) {
      if (socket.heads.has(task)) socket.push({ op: "events", task, events });
    }
  }

  snapshot(task) {
    const log = this.logs.get(task);
    const { seq, cursor } = log.at(-1);
    return { task, name: "import", seq, cursor, state: log.reduce(applyEvent, null) };
  }

  answer(task, { after, token }, user, limit = Infinity) {
    const refuse = (code) => ({ op: "error", task, code, detail: code });
    if (this.expiredTokens.has(token)) return refuse("token_expired");
    if (!token && !user) return refuse("unauthenticated");
    if (!token && this.viewers.get(task)?.includes(user) === false) return refuse("not_found");
    if (this.closedPrompts.has(task)) return { ...refuse("prompt_closed"), prompts: this.closedPrompts.get(task) };
    const log = this.logs.get(task);
    if (!log) return refuse("not_found");
    const seq = parseInt(after);
    const forked = after?.includes("-") && log[seq - 1]?.cursor !== after;
    if (after !== undefined && !forked) return { op: "events", task, events: log.slice(seq, seq + limit) };
    const frame = { op: "snapshot", ...this.snapshot(task), reason: forked ? "forked" : undefined };
    return this.sendsBigSnapshots ? frame : { ...frame, state: undefined };
  }

  async fetch(url, { body, headers, credentials }) {
    const { pathname: path, searchParams } = new URL(url);
    body = body && JSON.parse(body);
    this.requests.push({ path, body, headers, query: Object.fromEntries(searchParams), at: this.clock.now });
    const sessionUser = credentials === "omit" ? null : this.sessionUser;
    const user = headers.Authorization?.match(/^Bearer (\w+)/)[1] ?? sessionUser;
    const sleep = (ms) => ms && new Promise((resolve) => this.clock.setTimeout(resolve, ms));
    await sleep(this.requestDelay(path));
    const response = this.revokedHeaders.has(headers.Authorization)
      ? reply(401, { code: "unauthenticated", detail: "The JWT is revoked." })
      : this.#handleRequest(path, body, user);
    await sleep(this.responseDelay(path));
    return response;
  }

  #handleRequest(path, body, user) {
    if (this.isDown) return reply(502, null);
    if (path === "/tasks/ticket/") {
      return user
        ? reply(200, { ticket: `${user} at ${this.clock.now}`, expires_in: 60, user })
        : reply(403, { code: "unauthenticated", detail: "Sign in." });
    }
    if (path === "/tasks/poll/") {
      const asked = Object.entries(body.tasks);
      const frames = asked.map(([task, place]) => this.answer(task, place, user, this.pageSize));
      const granted = frames.filter(({ op }) => op !== "error");
      const heads = Object.fromEntries(granted.map(({ task }) => [task, this.logs.get(task).length]));
      return reply(200, { frames: [...frames, { op: "heartbeat", n: 0, heads }] });
    }
    const task = path.split("/")[2];
    const prompts = this.closedPrompts.get(task);
    if (prompts) return reply(403, { code: "prompt_closed", detail: "The prompt is closed.", prompts });
    const snapshot = this.snapshot(task);
    const isLate = body && isEnded(snapshot.state);
    return isLate ? reply(409, { code: "finished", detail: "It has ended." }) : reply(200, snapshot);
  }
}

const reply = (status, body) => ({ ok: status === 200, status, json: async () => structuredClone(body) });

class Wire {
  received = [];
  heads = new Map();
  isClosed = false;
  isSilent = false;
  user = null;
  #beats = 0;

  constructor(server, url) {
    Object.assign(this, { server, url, at: server.clock.now });
    server.sockets.push(this);
    server.clock.setTimeout(() => {
      if (server.isDown || server.upgrades === "refuse") return this.drop();
      if (server.upgrades === "hang") return;
      this.onopen();
      if (server.upgrades === "drop") this.drop();
      else this.#beatLater();
    }, 0);
  }

  sent(op) {
    return this.received.filter((frame) => frame.op === op);
  }

  send(text) {
    const frame = JSON.parse(text);
    this.received.push(frame);
    if (frame.op === "auth") [this.user] = frame.ticket.split(" ");
    if (frame.op === "subscribe") this.push(this.server.answer(frame.task, frame, this.user));
    if (frame.op === "unsubscribe") this.heads.delete(frame.task);
    if (frame.op === "inbox") this.push({ op: "inbox" });
  }

  push(frame) {
    if (this.isSilent || this.isClosed) return;
    if (frame.op === "events" || frame.op === "snapshot") {
      this.heads.set(frame.task, this.server.logs.get(frame.task).length);
    }
    const data = JSON.stringify(frame);
    for (const delay of this.server.delays(frame)) this.server.clock.setTimeout(() => this.onmessage({ data }), delay);
  }

  close() {
    this.isClosed = true;
    this.server.clock.clearTimeout(this.heartbeat);
  }

  drop() {
    this.close();
    this.onclose();
  }

  #beatLater() {
    this.heartbeat = this.server.clock.setTimeout(() => {
      this.push({ op: "heartbeat", n: ++this.#beats, heads: Object.fromEntries(this.heads) });
      this.#beatLater();
    }, 15_000);
  }
}

/** Starts a watch, and records what its listeners hear. */
export function observe(client, task, options) {
  const watch = client.watch(task, options);
  const seen = { watch, seqs: [], resets: [], views: [] };
  watch.subscribe((view) => seen.views.push(view));
  watch.onEvent(({ seq }) => seen.seqs.push(seq));
  watch.onReset(({ seq, reason }) => seen.resets.push([seq, reason]));
  return Object.defineProperty(seen, "view", { get: watch.getSnapshot });
}

// The taskevents client for browsers and Node. From the top: the ordering rules, what callers hold, the transports.
// It is one file because Django's manifest storage does not rewrite imports: after an upgrade a browser would mix
// this file with cached parts of the last version.

/** @import { ClientOptions, ClosedPrompt, ClosedPrompts, Connection, Counters, ListedTask } from "./types.js" */
/** @import { Rights, Snapshot, TaskEvent, TaskState, View, WatchOptions } from "./types.js" */
/** @typedef {{op: string, [key: string]: any}} Frame */

const BUFFER_LIMIT = 1000;
const TASKS_PER_POLL = 100;
const SOCKET_HEAD_START = 1000;
const SUBSCRIPTION_PATIENCE = 8000;
const REPLAY_PATIENCE = 500;
const ANSWER_TIMEOUT = 10_000;
const PROBE_TIMEOUT = 3000;
const REQUEST_TIMEOUT = 30_000;
const INBOX_INTERVAL = 5000;
const LIVE_INBOX_INTERVAL = 60_000;
const PULSE_INTERVAL = 2000;
const HEADER_CHECK_INTERVAL = 2000;
const MAX_CONSECUTIVE_HEADER_CHANGES = 3;

/** A refusal by the server, with one of the protocol's error codes. */
export class TaskError extends Error {
  /** @param {string} code @param {string} detail @param {ReadonlyArray<ClosedPrompt>} [prompts] */
  constructor(code, detail, prompts = []) {
    super(detail);
    this.name = "TaskError";
    this.code = code;
    /** With the code `prompt_closed`: how the user's prompts ended, oldest first. */
    this.prompts = deepFreeze(prompts);
  }
}

/** @param {Pick<TaskState, "status"> | null} state */
export function isEnded(state) {
  return state !== null && ["completed", "failed", "cancelled"].includes(state.status);
}

/**
 * The state after an event. Spread and computed keys make own properties, even of `__proto__`.
 * @param {Readonly<TaskState> | null} state @param {TaskEvent} event @returns {Readonly<TaskState>}
 */
export function applyEvent(state, event) {
  const next = /** @type {TaskState} */ ({ ...state, ...deepFreeze(event.set) });
  for (const [stream, added] of Object.entries(event.append ?? {})) {
    const before = Object.hasOwn(next.text, stream) ? next.text[stream] : "";
    next.text = Object.freeze({ ...next.text, [stream]: before + added });
  }
  return Object.freeze(next);
}

/** The ordering rules. Takes events and snapshots in any order, any number of times, and never guesses. */
export class Sequencer {
  seq = 0;
  /** The highest seq known to exist. */
  head = 0;
  /** @type {string | null} */
  cursor = null;
  /** @type {Readonly<TaskState> | null} */
  state = null;
  counters = { dropped: 0, buffered: 0, resets: 0 };
  /** @type {Map<number, TaskEvent>} */
  #early = new Map();

  /** @param {string | number} [after] Without it nothing applies before a snapshot. Only 0 builds a state. */
  constructor(after) {
    if (after === undefined) return;
    this.cursor = String(after).trim();
    if (!/^\d+(-.+)?$/.test(this.cursor)) throw new TypeError(`"${after}" is not a cursor or a seq.`);
    this.seq = this.head = parseInt(this.cursor, 10);
  }

  get ended() {
    return isEnded(this.state);
  }

  /** Whether to ask for a replay after `cursor`. */
  get behind() {
    return !this.ended && (this.cursor === null || this.head > this.seq);
  }

  /** @param {number} head */
  noteHead(head) {
    this.head = Math.max(this.head, head);
  }

  /** @param {TaskEvent} event @returns {TaskEvent[]} The events that now applied, in order. */
  takeEvent(event) {
    this.noteHead(event.seq);
    const isNext = this.cursor !== null && event.seq === this.seq + 1;
    const noRoom = !isNext && this.#early.size >= BUFFER_LIMIT; // The replay brings it again.
    if (this.ended || event.seq <= this.seq || this.#early.has(event.seq) || noRoom) {
      this.counters.dropped++;
      return [];
    }
    this.#early.set(event.seq, event);
    if (isNext) return this.#drain();
    this.counters.buffered++;
    return [];
  }

  /** @param {Snapshot} snapshot @returns {TaskEvent[] | null} The buffered events that followed; null if dropped. */
  takeSnapshot(snapshot) {
    if (snapshot.reason === "forked") {
      this.#early.clear();
      this.head = 0;
    } else if (this.ended || snapshot.seq <= this.seq) {
      this.counters.dropped++;
      return null;
    }
    if (this.cursor !== null) this.counters.resets++;
    this.seq = snapshot.seq;
    this.cursor = snapshot.cursor;
    this.state = deepFreeze(snapshot.state);
    this.noteHead(snapshot.seq);
    for (const seq of this.#early.keys()) if (seq <= this.seq) this.#early.delete(seq);
    return this.#drain();
  }

  #drain() {
    const applied = [];
    for (let event; !this.ended && (event = this.#early.get(this.seq + 1)); ) {
      this.#early.delete(event.seq);
      if (this.state || event.seq === 1) this.state = applyEvent(this.state, event);
      this.seq = event.seq;
      this.cursor = event.cursor;
      applied.push(event);
    }
    return applied;
  }
}

/** One caller's handle on a task. It uses the network only while it has listeners. */
export class Watch {
  #link;
  #options;
  /** @type {Follower} */
  #follower;
  /** @type {View} */
  #view;
  /** @type {Set<{type: string, listener: (value: any) => void}>} */
  #listeners = new Set();

  /**
   * Made by `TaskClient.watch`.
   * @param {Link} link @param {string} task @param {WatchOptions} options
   */
  constructor(link, task, options) {
    const { after, snapshot } = options;
    this.task = task;
    this.#link = link;
    this.#options = { ...options };
    this.#follower = {
      task,
      options: this.#options,
      history: after === undefined ? null : new Sequencer(after),
      tell: (type, value) => this.#tell(type, value),
      setConnection: (connection) => this.#tell("view", Object.freeze({ ...this.#view, connection, error: null })),
    };
    this.#view = deepFreeze({
      task,
      name: snapshot?.name ?? null,
      seq: snapshot?.seq ?? 0,
      cursor: snapshot?.cursor ?? null,
      state: snapshot?.state ?? null,
      incomplete: snapshot?.incomplete ?? false,
      ended: after === undefined && isEnded(snapshot?.state ?? null),
      connection: "idle",
      error: null,
      counters: { dropped: 0, buffered: 0, replayed: 0, resets: 0 },
    });
  }

  /** The current view: the same object until something changes. */
  getSnapshot = () => this.#view;

  /** @param {(view: View) => void} listener @returns {() => void} Removes the listener. */
  subscribe = (listener) => this.#listen("view", listener);

  /** Each event once, in order. @param {(event: TaskEvent) => void} listener */
  onEvent(listener) {
    return this.#listen("event", listener);
  }

  /** A snapshot took the place of the events up to its seq. @param {(snapshot: Snapshot) => void} listener */
  onReset(listener) {
    return this.#listen("reset", listener);
  }

  /** @returns {Promise<View>} The view after any ending. Rejects if the task can't be watched. */
  finished() {
    return new Promise((resolve, reject) => {
      const settle = () => {
        const view = this.#view;
        if (!view.ended && !view.error) return;
        stop();
        if (view.ended) resolve(view);
        else reject(view.error);
      };
      const stop = this.subscribe(() => queueMicrotask(settle));
      settle();
    });
  }

  /** @returns {Promise<Snapshot>} */
  cancel(reason = "") {
    return this.#link.request(`${this.task}/cancel/`, { body: { reason } });
  }

  /**
   * @param {string} prompt An id or a name. @param {unknown} value
   * @returns {Promise<Snapshot | ClosedPrompts>} No snapshot if the answer ended the user's access to the task.
   */
  answer(prompt, value) {
    return this.#link.request(`${this.task}/answer/`, { body: { prompt, value } });
  }

  /** @returns {Promise<Rights>} */
  rights() {
    return this.#link.request(`${this.task}/rights/`, { token: this.#options.token });
  }

  /** Clears `view.error` and subscribes again, for example when the user has a new prompt in this task. */
  retry() {
    if (!this.#view.error || this.#listeners.size === 0) return;
    this.#detach();
    this.#link.addFollower(this.#follower);
  }

  /** Removes every listener. The task itself goes on. */
  close() {
    this.#listeners.clear();
    this.#detach();
  }

  #detach() {
    const { task, name, seq, cursor, state, incomplete } = this.#view;
    if (state && cursor) this.#options.snapshot = { task, name: name ?? "", seq, cursor, state, incomplete };
    this.#link.removeFollower(this.#follower);
  }

  /** @param {string} type @param {(value: any) => void} listener */
  #listen(type, listener) {
    const entry = { type, listener };
    this.#listeners.add(entry);
    if (this.#listeners.size === 1) this.#link.addFollower(this.#follower);
    return () => {
      if (this.#listeners.delete(entry) && this.#listeners.size === 0) this.close();
    };
  }

  /** @param {string} type @param {any} value */
  #tell(type, value) {
    if (type === "view") {
      if (sameFields(value, this.#view)) return;
      this.#view = value;
    }
    for (const entry of this.#listeners) if (entry.type === type) callSafely(entry.listener, value);
  }
}

/**
 * @typedef {object} Follower A watch as its feed sees it.
 * @property {string} task
 * @property {WatchOptions} options
 * @property {string | null} [user] The `Identity.user` that its state belongs to; undefined with a token.
 * @property {Sequencer | null} history Its own place in the log, if it asked for events from a cursor.
 * @property {(type: "view" | "event" | "reset", value: any) => void} tell
 * @property {(connection: Connection) => void} setConnection Updates its view while it has no feed.
 */

/** Everything about one task on one client: a socket has one subscription for it, however many watch. */
class Feed {
  current = new Sequencer();
  /** @type {Set<Follower>} */
  followers = new Set();
  /** @type {string | null} */
  name = null;
  /** @type {string | undefined} */
  token;
  /** @type {TaskError | null} */
  error = null;
  #incomplete = false;
  /** Whether the server has granted access since the feed was created or last refused. */
  #isAuthorized = false;
  #replayed = 0;
  /** Out for a token or a big snapshot. Frames are ignored meanwhile: they may be of another history. */
  #away = false;
  /** @type {{after: string | null, answered: boolean} | null} */
  #asked = null;
  /** @type {Counters} */
  #counters = Object.freeze({ dropped: 0, buffered: 0, replayed: 0, resets: 0 });
  #link;
  #retry;

  /** @param {string} task @param {Link} link */
  constructor(task, link) {
    this.task = task;
    this.#link = link;
    this.#retry = new Timer(link.settings);
  }

  /** The sequencer that is furthest back: the server is asked for what it needs. */
  get last() {
    let last = this.current;
    for (const { history } of this.followers) if (history && history.seq < last.seq) last = history;
    return last;
  }

  get wanted() {
    return this.followers.size > 0 && !this.error && !(this.current.ended && this.last === this.current);
  }

  get ready() {
    return this.wanted && !this.#away;
  }

  get request() {
    return { after: this.last.cursor ?? undefined, token: this.token };
  }

  /** @param {Follower} follower */
  add(follower) {
    const { snapshot, token } = follower.options;
    const from = this.last;
    if (snapshot && snapshot.seq > this.current.seq) this.#takeSnapshot({ ...snapshot, reason: undefined });
    else if (from.cursor === null && follower.history?.seq === 0) this.current = new Sequencer(0);
    this.followers.add(follower);
    if (!follower.history && this.current.seq > (snapshot?.seq ?? 0)) this.#resetLater(follower);
    if (this.error || this.last !== from || (token && token !== this.token)) this.#asked = null;
    this.token = token ?? this.token;
    this.resume();
  }

  /** @param {Follower} follower */
  remove(follower) {
    this.followers.delete(follower);
    this.#changed();
  }

  resume() {
    this.error = null;
    this.#changed();
  }

  /** The server has ended the subscription, so the frame that said why was lost. */
  noteDropped() {
    if (this.#asked?.answered) this.#replay();
  }

  /** Subscribes, unless this socket has been asked already. */
  ensureSubscribed() {
    if (!this.#asked) this.subscribe();
  }

  /** A server that is slow to answer is likely busy, so a first subscription is given longer than a replay. */
  subscribe(patience = SUBSCRIPTION_PATIENCE) {
    this.#asked = null;
    if (!this.ready || !this.#link.socket?.subscribe(this)) return;
    this.#asked = { after: this.last.cursor, answered: false };
    this.#expectProgress(patience);
  }

  forgetSubscription() {
    this.#asked = null;
    if (!this.#away || this.followers.size === 0) this.#retry.stop();
  }

  /** @param {Frame} frame A snapshot, events or error frame. */
  receive(frame) {
    if (!this.ready) return;
    if (this.#asked) this.#asked.answered = true;
    else if (frame.op === "events") this.#retry.succeed();
    if (frame.op === "error") {
      const error = new TaskError(frame.code, frame.detail, frame.prompts);
      if (frame.code === "token_expired") this.#leaveFor(() => this.#renewToken(error));
      else this.fail(error);
    } else if (frame.op === "snapshot" && !frame.state) {
      this.#leaveFor(() => this.#fetchSnapshot(frame.reason));
    } else if (frame.op === "snapshot") {
      this.#takeServerSnapshot(/** @type {any} */ (frame));
      this.noteHead(frame.seq);
    } else {
      for (const event of frame.events) this.#takeEvent(event);
      this.noteHead(frame.events.at(-1)?.seq ?? 0);
    }
  }

  /** @param {number} head A seq that the server has sent. */
  noteHead(head) {
    if (!this.ready) return this.#changed();
    this.#isAuthorized = true;
    this.current.noteHead(head);
    if (head > this.last.seq && this.#asked && this.#asked.after !== this.last.cursor) {
      this.#retry.succeed(); // This is a new gap, so the last one was filled.
      this.#replay();
    }
    this.#changed();
  }

  /** @param {TaskError} error */
  fail(error) {
    this.error = error;
    this.#isAuthorized = false;
    this.#changed();
  }

  publish() {
    const { seq, ended, counters } = this.current;
    const counts = { ...counters, replayed: this.#replayed };
    if (!sameFields(counts, this.#counters)) this.#counters = Object.freeze(counts);
    const { error } = this;
    const shared = { ...this.#snapshot, counters: this.#counters };
    const linkConnection = this.#isAuthorized ? this.#link.connection : this.#link.pendingConnection;
    const connection = this.#away ? "reconnecting" : linkConnection;
    for (const { history, tell } of this.followers) {
      const done = ended && (history?.seq ?? seq) >= seq;
      const status = { ended: done, error: done ? null : error, connection: done || error ? "idle" : connection };
      tell("view", Object.freeze({ ...shared, ...status }));
    }
  }

  /** It joined past events that it will never get. Its caller may still be adding listeners. @param {Follower} follower */
  #resetLater(follower) {
    queueMicrotask(() => {
      if (this.followers.has(follower)) follower.tell("reset", this.#snapshot);
    });
  }

  get #snapshot() {
    const { seq, cursor, state } = this.current;
    return { task: this.task, name: this.name, seq, cursor, state, incomplete: this.#incomplete };
  }

  #changed() {
    this.publish();
    if (!this.wanted || !this.#asked) this.#link.review();
  }

  #replay() {
    this.#replayed++;
    this.subscribe(REPLAY_PATIENCE);
  }

  /** A subscription or its replay can be lost too, so ask again when nothing comes of it. @param {number} patience */
  #expectProgress(patience) {
    const { cursor } = this.last;
    this.#retry.backOff(patience, 15_000, () => {
      const behind = this.current.behind || this.last !== this.current;
      if (!this.#asked || (this.#asked.answered && !behind)) this.#retry.succeed();
      else if (this.last.cursor === cursor) this.#replay();
      else {
        this.#retry.succeed();
        this.#expectProgress(SUBSCRIPTION_PATIENCE);
      }
    });
  }

  /** @param {TaskEvent} event */
  #takeEvent(event) {
    const isHistory = this.last.seq < event.seq && event.seq <= this.current.seq; // Asked for, so no repeat.
    const applied = isHistory ? [] : this.current.takeEvent(event);
    for (const { history, tell } of [...this.followers]) {
      for (const next of history ? history.takeEvent(event) : applied) tell("event", next);
    }
  }

  /** @param {Snapshot} snapshot */
  #takeServerSnapshot(snapshot) {
    // A cursor that isn't behind the first snapshot is never sent, so the server can't tell us of a fork.
    const isForked = (/** @type {Follower} */ { history }) =>
      history?.seq === snapshot.seq
        ? ![snapshot.cursor, String(snapshot.seq)].includes(history.cursor ?? "")
        : (history?.seq ?? 0) > snapshot.seq;
    const forked = this.current.cursor === null && [...this.followers].some(isForked);
    this.#takeSnapshot(forked ? { ...snapshot, reason: "forked" } : snapshot);
  }

  /** @param {Snapshot} snapshot */
  #takeSnapshot(snapshot) {
    const applied = this.current.takeSnapshot(snapshot);
    this.name = snapshot.name;
    if (applied) this.#incomplete = snapshot.incomplete ?? false;
    for (const { history, tell } of [...this.followers]) {
      // Without a reason the log is whole, so a follower that wants every event can still have them.
      const following = history ? snapshot.reason && history.takeSnapshot(snapshot) : applied;
      if (!following) continue;
      tell("reset", snapshot);
      for (const next of following) tell("event", next);
    }
  }

  /** @param {Snapshot["reason"]} reason */
  async #fetchSnapshot(reason) {
    const snapshot = await this.#link.requestAsCurrentUser(`${this.task}/`, { token: this.token });
    this.#takeServerSnapshot({ ...snapshot, reason });
  }

  /** @param {TaskError} expired */
  async #renewToken(expired) {
    const renewer = [...this.followers].find(({ options }) => options.refreshToken);
    const token = await renewer?.options.refreshToken?.();
    if (token && token !== this.token) {
      this.token = token;
      for (const { options } of this.followers) options.token &&= token;
    } else if (this.token && [...this.followers].some(({ options }) => !options.token)) {
      this.token = undefined; // Another watch of the task came with the user's login, which is still good.
    } else throw expired;
  }

  /** @param {() => Promise<void>} errand */
  async #leaveFor(errand) {
    const comeBack = () => {
      this.#away = false;
      this.#asked = null;
      this.#changed();
    };
    const { token } = this;
    this.#away = true;
    this.#retry.stop();
    try {
      await errand();
      // A new token may be refused like the last, so it is tried after a pause that grows.
      if (token === this.token) comeBack();
      else this.#retry.backOff(100, 15_000, comeBack);
    } catch (error) {
      if (error instanceof TaskError) this.fail(error);
      if (this.wanted) this.#retry.backOff(1000, 15_000, comeBack);
      else comeBack();
    }
    this.publish();
  }
}

/**
 * The user that the client's credentials authenticate, and that user's ticket. Headers are opaque and cookies are
 * unreadable, so only a ticket response identifies the user. Whatever may have changed the user increments
 * `revision`, and the revision is verified by a ticket request that starts after it.
 */
class Identity {
  /** Opaque. Null if a ticket was refused; undefined before the first response. @type {string | null | undefined} */
  user;
  /** It outlives a socket, so that a restarted server isn't asked for one by every viewer. @type {string | null} */
  ticket = null;
  /** Why `user` is null. @type {TaskError | null} */
  refusal = null;
  revision = 1;
  verifiedRevision = 0;
  /** The revision of the last call to `suspend`. */
  #suspendedRevision = 0;
  /** The last result of the `headers` option. @type {Record<string, string> | null} */
  #headers = null;
  /** By header name: its changes since it was last constant for a whole check interval. @type {Map<string, number>} */
  #changeCounts = new Map();
  /** @type {Promise<void> | null} */
  #ticketRequest = null;
  #isMonitoring = false;
  #link;
  #nextTicket;
  #nextHeaderCheck;

  /** @param {Link} link */
  constructor(link) {
    this.#link = link;
    this.#nextTicket = new Timer(link.settings);
    this.#nextHeaderCheck = new Timer(link.settings, { keepsProcessAlive: false });
  }

  get isVerified() {
    return this.verifiedRevision === this.revision;
  }

  /** The credentials have probably changed, so nothing that was requested with the previous ones may be delivered. */
  get isSuspended() {
    return this.verifiedRevision < this.#suspendedRevision;
  }

  /** @returns {number} The new revision. */
  invalidate() {
    return ++this.revision;
  }

  suspend() {
    this.#suspendedRevision = this.invalidate();
    this.#link.review();
  }

  discardTicket() {
    this.ticket = null;
    this.#nextTicket.stop();
    this.invalidate();
  }

  /** Resolves when the current credentials are verified, with no request if they already are. Rejects in an outage. */
  async verify() {
    await this.readHeaders();
    const { revision } = this;
    while (this.verifiedRevision < revision || this.isSuspended) {
      await (this.#ticketRequest ??= this.#requestTicket().finally(() => (this.#ticketRequest = null)));
    }
  }

  /** Calls the `headers` option, and suspends if the result has changed or the call fails. */
  async readHeaders() {
    const { settings } = this.#link;
    const timeout = new Timer(settings);
    try {
      /** @type {Record<string, string>} */
      const headers = await new Promise((resolve, reject) => {
        timeout.start(REQUEST_TIMEOUT, () => reject(new Error(`headers() timed out after ${REQUEST_TIMEOUT} ms.`)));
        Promise.resolve(settings.headers?.()).then((result) => resolve({ ...result }), reject);
      });
      this.#compareHeaders(headers);
      return headers;
    } catch (error) {
      if (!this.isSuspended) this.suspend();
      throw error;
    } finally {
      timeout.stop();
    }
  }

  /** Never rejects: a failure suspends the identity, and the verification that follows handles it. */
  async checkHeaders() {
    await this.readHeaders().catch(() => {});
  }

  /** A refused watch makes no requests, so a timer has to read the headers. @param {boolean} isEnabled */
  setMonitoring(isEnabled) {
    if (isEnabled === this.#isMonitoring) return;
    this.#isMonitoring = isEnabled;
    this.#changeCounts.clear();
    this.#nextHeaderCheck.succeed();
    if (isEnabled) this.#scheduleHeaderCheck(HEADER_CHECK_INTERVAL);
  }

  /** @param {number} delay */
  #scheduleHeaderCheck(delay) {
    const previousCounts = new Map(this.#changeCounts);
    this.#nextHeaderCheck.start(delay, async () => {
      let nextDelay = HEADER_CHECK_INTERVAL;
      try {
        await this.readHeaders();
        for (const [name, count] of previousCounts) {
          if (count !== this.#changeCounts.get(name)) continue;
          this.#changeCounts.delete(name);
          if (count > MAX_CONSECUTIVE_HEADER_CHANGES) this.suspend(); // Its last changes were ignored.
        }
        if (this.isSuspended) await this.verify();
      } catch {
        nextDelay = Math.min(2 * delay, 15_000);
      }
      if (this.#isMonitoring) this.#scheduleHeaderCheck(nextDelay);
    });
  }

  /** A header that changes continually, such as a request id, is ignored. @param {Record<string, string>} headers */
  #compareHeaders(headers) {
    const previous = this.#headers ?? headers;
    this.#headers = headers;
    for (const name of Object.keys({ ...previous, ...headers })) {
      if (headers[name] === previous[name]) continue;
      const count = (this.#changeCounts.get(name) ?? 0) + 1;
      this.#changeCounts.set(name, count);
      if (count <= MAX_CONSECUTIVE_HEADER_CHANGES) this.suspend();
    }
  }

  async #requestTicket() {
    const { revision } = this;
    const response = await this.#link.request("ticket/", { body: {} }).catch((error) => {
      if (error instanceof TaskError) return { user: null, refusal: error };
      throw error;
    });
    await this.readHeaders();
    if (revision < this.#suspendedRevision) return; // The credentials changed while the request was in flight.
    const isUserChanged = this.user !== undefined && this.user !== response.user;
    if (isUserChanged) {
      this.ticket = null;
      this.#nextTicket.stop();
      this.#changeCounts.clear();
    }
    this.user = response.user;
    this.refusal = response.refusal ?? null;
    this.verifiedRevision = revision;
    if (response.ticket && !this.ticket) this.#storeTicket(response);
    this.#link.handleVerification(isUserChanged);
  }

  /** @param {{ticket: string, expires_in: number}} response */
  #storeTicket({ ticket, expires_in }) {
    this.ticket = ticket;
    this.#nextTicket.start(expires_in * (600 + 200 * this.#link.settings.random()), () => {
      this.discardTicket();
      this.#link.review();
    });
  }
}

/** The life of one WebSocket: its ticket, acks and watchdog. Once closed it calls nobody. */
class Socket {
  /** @type {"opening" | "open" | "closed"} */
  #state = "opening";
  /** The last ticket that was sent. The socket is replaced when the user changes. @type {string | null} */
  #ticket = null;
  #isAwaitingTicket = false;
  /** Received, and not yet known to be for the current user. @type {Frame[]} */
  #queuedFrames = [];
  #isDispatching = false;
  /** @type {Set<string>} */
  #tasks = new Set();
  #hasInbox = false;
  #link;
  #wire;
  #watchdog;

  /** @param {Link} link @param {new (url: string) => WebSocket} Wire */
  constructor(link, Wire) {
    this.#link = link;
    this.#watchdog = new Timer(link.settings);
    this.#wire = new Wire(new URL("ws/", link.settings.url).href.replace(/^http/, "ws"));
    this.#wire.onopen = () => {
      if (this.#state === "closed") return;
      this.#state = "open";
      link.review();
    };
    this.#wire.onmessage = ({ data }) => this.#receive(data);
    this.#wire.onclose = this.#wire.onerror = () => this.#lose();
    this.expectFrame(ANSWER_TIMEOUT);
  }

  get isAuthenticated() {
    return this.#ticket !== null;
  }

  /** @param {Feed} feed @returns {boolean} False if it has to wait for the socket or a ticket. */
  subscribe(feed) {
    if (this.#state !== "open" || !(feed.token || this.#ensureAuthenticated())) return false;
    this.#tasks.add(feed.task);
    this.#send({ op: "subscribe", task: feed.task, ...feed.request });
    return true;
  }

  /** @param {string} task */
  unsubscribe(task) {
    if (this.#tasks.delete(task)) this.#send({ op: "unsubscribe", task });
  }

  openInbox() {
    if (this.#hasInbox || this.#state !== "open" || !this.#ensureAuthenticated()) return;
    this.#hasInbox = true;
    this.#send({ op: "inbox" });
  }

  /** @param {number} ms */
  expectFrame(ms) {
    this.#watchdog.start(ms, () => this.#lose());
  }

  /** The user is unchanged: sends a renewed ticket, and dispatches the queued frames. */
  handleVerification() {
    if (this.isAuthenticated) this.#sendTicket();
    this.#dispatchFrames();
  }

  close() {
    this.#state = "closed";
    this.#watchdog.stop();
    this.#wire.close();
  }

  #ensureAuthenticated() {
    if (!this.isAuthenticated && !this.#isAwaitingTicket) this.#authenticate();
    return this.isAuthenticated;
  }

  async #authenticate() {
    const { identity } = this.#link;
    this.#isAwaitingTicket = true;
    try {
      await identity.verify();
    } catch {
      return this.#lose();
    }
    this.#isAwaitingTicket = false;
    if (this.#state === "closed") return;
    if (identity.refusal) return this.#link.refuseUser(identity.refusal);
    this.#sendTicket();
    this.#link.review();
  }

  #sendTicket() {
    const { ticket } = this.#link.identity;
    if (!ticket || ticket === this.#ticket) return;
    this.#ticket = ticket;
    this.#send({ op: "auth", ticket });
  }

  /** @param {string} text */
  #receive(text) {
    if (this.#state === "closed") return;
    this.expectFrame(this.#link.settings.heartbeat * 2 + ANSWER_TIMEOUT);
    try {
      const frame = JSON.parse(text);
      if (frame.op === "heartbeat") this.#send({ op: "ack", n: frame.n });
      if (frame.op === "error" && frame.code === "unauthenticated") {
        // A ticket also runs out while a page sleeps. HTTP will tell whether the user has logged out.
        this.#link.identity.discardTicket();
        return this.#lose();
      }
      this.#queuedFrames.push(frame);
      this.#dispatchFrames();
    } catch (error) {
      this.#handleInvalidFrame(error);
    }
  }

  get #canDispatch() {
    return this.#state !== "closed" && !(this.isAuthenticated && this.#link.identity.isSuspended);
  }

  /** Reads the headers after frames arrive and before it dispatches them, so none outlives a change of user. */
  async #dispatchFrames() {
    if (this.#isDispatching) return;
    const { identity, settings } = this.#link;
    this.#isDispatching = true;
    try {
      while (this.#queuedFrames.length > 0 && this.#canDispatch) {
        let frameCount = this.#queuedFrames.length;
        if (this.isAuthenticated && settings.headers) await identity.checkHeaders();
        while (frameCount-- > 0 && this.#canDispatch) {
          this.#link.socketFrame(/** @type {Frame} */ (this.#queuedFrames.shift()));
        }
      }
    } catch (error) {
      this.#handleInvalidFrame(error);
    }
    this.#isDispatching = false;
  }

  /** @param {unknown} error */
  #handleInvalidFrame(error) {
    console.error("taskevents: unreadable frame", error);
    this.#lose();
  }

  /** @param {Frame} frame */
  #send(frame) {
    if (this.#state === "open") this.#wire.send(JSON.stringify(frame));
  }

  #lose() {
    if (this.#state !== "closed") this.#link.socketLost();
  }
}

/**
 * Chooses the transport. It polls whenever it has work and no healthy socket:
 *
 *   idle → connecting → live ⇄ reconnecting ⇄ polling → live
 */
class Link {
  /** @type {Connection} */
  connection = "idle";
  /** @type {Socket | null} */
  socket = null;
  /** @type {Map<string, Feed>} */
  feeds = new Map();
  /** @type {Set<() => void>} */
  inbox = new Set();
  /** @type {Set<() => void>} */
  userChangeListeners = new Set();
  /** Followers that get a feed when this revision of the identity is verified. @type {Map<Follower, number>} */
  #pendingFollowers = new Map();
  #inboxRefused = false;
  #reviewing = false;
  #lastPollFailed = false;
  /** The poll in flight. An answer to any other is stale. @type {AbortController | null} */
  #polling = null;
  #pageListeners = new AbortController();
  #nextSocket;
  #nextPoll;
  #nextInbox;
  #pulse;

  /** @param {Settings} settings @param {TaskClient["request"]} request */
  constructor(settings, request) {
    this.settings = settings;
    this.request = request;
    this.#nextSocket = new Timer(settings);
    this.#nextPoll = new Timer(settings);
    this.#nextInbox = new Timer(settings);
    this.#pulse = new Timer(settings);
    this.identity = new Identity(this);
  }

  /** The connection of a watch that the server has not authorized yet. @returns {Connection} */
  get pendingConnection() {
    return this.connection === "reconnecting" ? "reconnecting" : "connecting";
  }

  /** The user may have changed since the ticket and the feed's state were fetched. @param {Follower} follower */
  addFollower(follower) {
    const { token, snapshot } = follower.options;
    const needsNoRequest = follower.user === undefined && !follower.history && isEnded(snapshot?.state ?? null);
    if (token || needsNoRequest) return this.#attachFollower(follower);
    this.#pendingFollowers.set(follower, this.identity.invalidate());
    follower.setConnection(this.pendingConnection);
    this.review();
  }

  /** @param {Follower} follower */
  removeFollower(follower) {
    if (this.#pendingFollowers.delete(follower)) this.review();
    else this.feeds.get(follower.task)?.remove(follower);
  }

  /** Brings the transport in line with what is watched, once for all the changes of this turn. */
  review() {
    if (this.#reviewing) return;
    this.#reviewing = true;
    queueMicrotask(() => {
      this.#reviewing = false;
      for (const feed of this.feeds.values()) {
        if (feed.followers.size === 0) this.feeds.delete(feed.task);
        if (feed.wanted) feed.ensureSubscribed();
        else {
          feed.forgetSubscription();
          this.socket?.unsubscribe(feed.task);
        }
      }
      const wantsInbox = this.inbox.size > 0 && !this.#inboxRefused;
      if (wantsInbox) this.socket?.openInbox();
      const hasPendingFollowers = this.#pendingFollowers.size > 0;
      if (!wantsInbox && !hasPendingFollowers && ![...this.feeds.values()].some((feed) => feed.wanted)) this.#stop();
      else if (this.connection === "idle") this.#start();
      if (this.feeds.size === 0 && this.inbox.size === 0 && !hasPendingFollowers) this.#pageListeners.abort();
      this.#reviewIdentity();
    });
  }

  /** The page may have slept, or the user may have logged in elsewhere: trust nothing, and look now. */
  wake() {
    this.identity.discardTicket();
    this.identity.suspend();
    this.#inboxRefused = false;
    for (const feed of this.feeds.values()) if (feed.error) feed.resume();
    if (this.connection === "idle") return;
    this.#poll();
    this.#ringInbox();
    if (!this.socket) return this.#connect();
    const ready = this.#ready();
    for (const feed of ready) feed.subscribe();
    if (ready.length > 0 && this.connection === "live") this.socket.expectFrame(PROBE_TIMEOUT);
  }

  /** @param {boolean} isUserChanged */
  handleVerification(isUserChanged) {
    if (isUserChanged) this.#discardUserState();
    for (const [follower, revision] of this.#pendingFollowers) {
      if (revision > this.identity.verifiedRevision) continue;
      this.#pendingFollowers.delete(follower);
      this.#attachUserFollower(follower);
    }
    if (isUserChanged) for (const listener of this.userChangeListeners) callSafely(listener, undefined);
    this.socket?.handleVerification();
    this.review();
  }

  /**
   * A request for feeds. If the user changed while it was in flight, they have been replaced when it settles.
   * @type {TaskClient["request"]}
   */
  async requestAsCurrentUser(path, init) {
    const [result] = await Promise.allSettled([this.request(path, init)]);
    if (result.status === "fulfilled") {
      await this.#verifyIdentity();
      return result.value;
    }
    if (!(result.reason instanceof TaskError)) throw result.reason;
    this.identity.invalidate();
    await this.#verifyIdentity();
    if (result.reason.code !== "unauthenticated" || !this.identity.user) throw result.reason;
    // The credential was rotated while the request was in flight.
    const response = await this.request(path, init);
    await this.#verifyIdentity();
    return response;
  }

  /** @param {TaskError} error */
  refuseUser(error) {
    this.#inboxRefused = true;
    for (const feed of this.feeds.values()) if (feed.wanted && !feed.token) feed.fail(error);
    this.review();
  }

  /** @param {Frame} frame */
  socketFrame(frame) {
    const isAnswer = ["snapshot", "events", "inbox"].includes(frame.op);
    if (this.connection !== "live" && (isAnswer || (frame.op === "heartbeat" && this.#ready().length === 0))) {
      this.#nextSocket.succeed();
      this.#nextPoll.succeed();
      this.#enter("live");
      if (frame.op !== "inbox") this.#ringInbox();
    }
    if (frame.op === "heartbeat") {
      for (const feed of this.#ready()) if (!(feed.task in frame.heads)) feed.noteDropped();
    }
    this.#dispatch(frame);
  }

  socketLost() {
    this.#closeSocket();
    this.#nextSocket.backOff(4000, 60_000, () => this.#connect());
    if (this.connection === "connecting" && !this.#polling) this.#poll();
    if (this.connection !== "live") return;
    // Every viewer of a restarting server is here at the same moment, so the first poll is spread too.
    this.#enter("reconnecting");
    this.#nextPoll.backOff(2000, 15_000, () => this.#poll());
  }

  /** Whether anything depends on the user, and not only on task tokens. */
  get #needsIdentity() {
    if (this.inbox.size > 0 || this.#pendingFollowers.size > 0 || this.socket?.isAuthenticated) return true;
    return [...this.feeds.values()].some((feed) => [...feed.followers].some(({ user }) => user !== undefined));
  }

  async #verifyIdentity() {
    if (this.#needsIdentity) await this.identity.verify();
  }

  #reviewIdentity() {
    const { identity, connection } = this;
    const needsIdentity = this.#needsIdentity;
    identity.setMonitoring(needsIdentity && Boolean(this.settings.headers));
    const isDue = connection === "idle" ? identity.isSuspended : !identity.isVerified;
    const isBackingOff = connection === "reconnecting" && !this.socket; // The next poll verifies it.
    if (needsIdentity && isDue && !isBackingOff) identity.verify().catch(() => this.socket && this.socketLost());
  }

  /** Replaces the socket, the poll and each feed that no token authorizes, so that no late response reaches a watch. */
  #discardUserState() {
    this.#disconnect();
    this.#inboxRefused = false;
    for (const feed of [...this.feeds.values()]) {
      const followers = [...feed.followers];
      if (followers.some(({ options }) => options.token)) {
        feed.resume();
        continue;
      }
      this.feeds.delete(feed.task);
      feed.followers.clear();
      for (const follower of followers) {
        follower.options.snapshot = undefined;
        this.#pendingFollowers.set(follower, 0);
      }
    }
    if (this.connection !== "idle") this.#start();
  }

  /** @param {Follower} follower */
  #attachUserFollower(follower) {
    const { user } = this.identity;
    if (follower.user !== undefined && follower.user !== user) follower.options.snapshot = undefined;
    follower.user = user;
    this.#attachFollower(follower);
  }

  /** @param {Follower} follower */
  #attachFollower(follower) {
    const feed = this.feeds.get(follower.task) ?? new Feed(follower.task, this);
    this.feeds.set(feed.task, feed);
    feed.add(follower);
  }

  #start() {
    this.#pageListeners.abort();
    const { signal } = (this.#pageListeners = new AbortController());
    if (typeof document !== "undefined") {
      const wake = () => this.wake();
      document.addEventListener("visibilitychange", () => document.hidden || wake(), { signal });
      document.addEventListener("resume", wake, { signal });
      window.addEventListener("online", wake, { signal });
      window.addEventListener("offline", () => this.socket && this.socketLost(), { signal });
    }
    this.#noticeSleep();
    this.#enter("connecting");
    this.#connect();
    this.#nextPoll.start(this.socket ? SOCKET_HEAD_START : 0, () => this.#poll());
  }

  /** A machine can sleep and wake with no event, but a timer then comes late. A hidden tab's are always late. */
  #noticeSleep() {
    const started = Date.now();
    this.#pulse.start(PULSE_INTERVAL, () => {
      this.#noticeSleep();
      if (Date.now() - started > 3 * PULSE_INTERVAL && !globalThis.document?.hidden) this.wake();
    });
  }

  #stop() {
    this.#disconnect();
    this.identity.discardTicket();
    this.#enter("idle");
  }

  #disconnect() {
    this.#closeSocket();
    this.#polling?.abort();
    this.#polling = null;
    for (const timer of [this.#nextSocket, this.#nextPoll, this.#nextInbox, this.#pulse]) timer.succeed();
  }

  #connect() {
    this.#nextSocket.stop();
    try {
      if (this.settings.WebSocket) this.socket = new Socket(this, this.settings.WebSocket);
    } catch (error) {
      // The page's own rules forbid the socket, so trying again can't help.
      console.warn("taskevents: polling, because no WebSocket can be opened", error);
    }
  }

  #closeSocket() {
    this.socket?.close();
    this.socket = null;
    for (const feed of this.feeds.values()) feed.forgetSubscription();
  }

  async #poll() {
    this.#nextPoll.stop();
    this.#polling?.abort();
    const { signal } = (this.#polling = new AbortController());
    /** @type {Map<Feed, string | null>} */
    const previousCursors = new Map();
    let failed = false;
    try {
      await this.#verifyIdentity();
      const feeds = this.#ready();
      for (const feed of feeds) previousCursors.set(feed, feed.last.cursor);
      for (let start = 0; start < feeds.length && !signal.aborted; start += TASKS_PER_POLL) {
        await this.#pollFor(feeds.slice(start, start + TASKS_PER_POLL), signal);
      }
    } catch {
      failed = true;
    }
    if (signal.aborted) return;
    this.#polling = null;
    if (this.connection === "live") return;
    // The server is back. Polling until the socket's longer wait is over would load it when it is weakest.
    if (!failed && this.#lastPollFailed && !this.socket) this.#connect();
    this.#lastPollFailed = failed;
    this.#enter(failed ? "reconnecting" : "polling");
    if (failed) return this.#nextPoll.backOff(2000, 15_000, () => this.#poll());
    const hasMore = [...previousCursors].some(
      ([feed, cursor]) => feed.ready && feed.last.cursor !== cursor && feed.current.head > feed.last.seq,
    );
    this.#nextPoll.succeed();
    this.#nextPoll.start(hasMore ? 0 : this.settings.pollInterval, () => this.#poll());
  }

  /** @param {Feed[]} feeds @param {AbortSignal} signal */
  async #pollFor(feeds, signal) {
    const tasks = Object.fromEntries(feeds.map((feed) => [feed.task, feed.request]));
    try {
      /** @type {{frames: Frame[]}} */
      const { frames } = await this.requestAsCurrentUser("poll/", { body: { tasks }, signal });
      if (frames.some(({ op }) => op === "error")) {
        this.identity.invalidate(); // A refusal can be the only sign that the session cookie has changed.
        await this.#verifyIdentity();
      }
      if (signal.aborted) return;
      // If the user is signed in after all, the credential was rotated in flight, and the next poll has the new one.
      for (const frame of frames) if (frame.code !== "unauthenticated" || !this.identity.user) this.#dispatch(frame);
    } catch (error) {
      if (!(error instanceof TaskError)) throw error;
      if (!signal.aborted) for (const feed of feeds) feed.fail(error);
    }
  }

  /** @param {Frame} frame */
  #dispatch(frame) {
    if (frame.op === "inbox") this.#ringInbox();
    else if (frame.op === "heartbeat") {
      for (const [task, head] of Object.entries(frame.heads)) this.feeds.get(task)?.noteHead(head);
    } else if (frame.op === "error" && !frame.task) console.warn(`taskevents: ${frame.code}: ${frame.detail}`);
    else if (["snapshot", "events", "error"].includes(frame.op)) this.feeds.get(frame.task)?.receive(frame);
  }

  #ringInbox() {
    if (!this.#inboxRefused) for (const listener of this.inbox) callSafely(listener, undefined);
  }

  /** Only a socket says when the inbox changes, and it can miss a task that was slow to commit. */
  #ringInboxLater() {
    this.#nextInbox.start(this.connection === "live" ? LIVE_INBOX_INTERVAL : INBOX_INTERVAL, () => {
      this.#ringInbox();
      this.#ringInboxLater();
    });
  }

  #ready() {
    return [...this.feeds.values()].filter((feed) => feed.ready);
  }

  /** @param {Connection} connection */
  #enter(connection) {
    if (connection === this.connection) return;
    this.connection = connection;
    if (connection !== "idle") this.#ringInboxLater();
    for (const feed of this.feeds.values()) feed.publish();
    for (const follower of this.#pendingFollowers.keys()) follower.setConnection(this.pendingConnection);
  }
}

/** @typedef {ClientOptions & Required<Omit<ClientOptions, "headers" | "csrfToken">>} Settings */

/** Watches any number of tasks over one connection, which is open only while something is watched. */
export class TaskClient {
  #settings;
  #link;

  /** @param {ClientOptions} options */
  constructor(options) {
    if (!options?.url) throw new TypeError('TaskClient needs a url, such as {url: "/tasks/"}.');
    this.csrfToken = options.csrfToken;
    this.#settings = /** @type {Settings} */ ({
      credentials: "same-origin",
      csrfHeader: "X-CSRFToken",
      pollInterval: 1000,
      heartbeat: 15_000,
      WebSocket: globalThis.WebSocket ?? null,
      fetch: (input, init) => fetch(input, init),
      clock: globalThis,
      random: Math.random,
      ...Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)),
      url: baseUrl(options.url),
    });
    this.#link = new Link(this.#settings, (path, init) => this.request(path, init));
  }

  /** @returns {Connection} */
  get connection() {
    return this.#link.connection;
  }

  /** @param {string} id @param {WatchOptions} [options] */
  watch(id, options = {}) {
    const task = canonicalId(id);
    if (options.snapshot && options.snapshot.task !== task) {
      throw new TypeError(`The snapshot is of task ${options.snapshot.task}, not of ${task}.`);
    }
    if (options.snapshot && !options.snapshot.state?.text) {
      throw new TypeError("The snapshot has no state.text. A task from list() is no snapshot: watch it by id alone.");
    }
    return new Watch(this.#link, task, options);
  }

  /**
   * A page of the user's tasks.
   * @param {Record<string, string | number | boolean>} [filters]
   * @returns {Promise<{results: ListedTask[], next: string | null}>}
   */
  list(filters = {}) {
    return this.request("", { query: filters });
  }

  /** The user may have a new task or prompt. @param {() => void} listener @returns {() => void} */
  onInbox(listener) {
    this.#link.inbox.add(listener);
    this.#link.identity.invalidate();
    this.#link.review();
    return () => {
      this.#link.inbox.delete(listener);
      this.#link.review();
    };
  }

  /** The user has signed in or out, or is another user. @param {() => void} listener @returns {() => void} */
  onUserChange(listener) {
    this.#link.userChangeListeners.add(listener);
    return () => void this.#link.userChangeListeners.delete(listener);
  }

  /** Replaces the given options. @param {Pick<ClientOptions, "headers" | "credentials" | "csrfToken">} options */
  setCredentials(options) {
    const settings = this.#settings;
    const { identity } = this.#link;
    this.csrfToken = options.csrfToken ?? this.csrfToken;
    if (options.credentials && options.credentials !== settings.credentials) {
      settings.credentials = options.credentials;
      identity.suspend();
    }
    if ("headers" in options && options.headers !== settings.headers) {
      settings.headers = options.headers;
      identity.checkHeaders();
      this.#link.review();
    }
  }

  /** Catches up at once, and tries again what was refused. Pages call it by themselves when they wake. */
  wake() {
    this.#link.wake();
  }

  /**
   * Calls the HTTP API: a POST if there is a body. A refusal throws `TaskError`; an outage, another error.
   * @param {string} path
   * @param {{body?: unknown, query?: Record<string, unknown>, token?: string, signal?: AbortSignal}} [init]
   * @returns {Promise<any>}
   */
  async request(path, { body, query = {}, token, signal } = {}) {
    const { url, csrfHeader, credentials, fetch } = this.#settings;
    const address = new URL(path, url);
    for (const [key, value] of Object.entries(query)) {
      if (value !== undefined) address.searchParams.set(key, String(value));
    }
    /** @type {Record<string, string>} */
    const headers = { Accept: "application/json" };
    if (body !== undefined) headers["Content-Type"] = "application/json";
    if (body !== undefined && this.csrfToken) headers[csrfHeader] = this.csrfToken;
    if (token) headers["X-Task-Token"] = token;
    const response = await fetch(address.href, {
      method: body === undefined ? "GET" : "POST",
      headers: { ...headers, ...(await this.#link.identity.readHeaders()) },
      body: JSON.stringify(body),
      credentials,
      signal: AbortSignal.any([AbortSignal.timeout(REQUEST_TIMEOUT), ...(signal ? [signal] : [])]),
    });
    if (response.ok) return response.json();
    // An error without a code is a proxy's, and may pass.
    const problem = await response.json().catch(() => null);
    if (problem?.code && response.status < 500 && response.status !== 429) {
      throw new TaskError(problem.code, problem.detail ?? problem.title, problem.prompts);
    }
    throw new Error(`${address.pathname} answered with HTTP ${response.status}.`);
  }
}

/** @type {Map<string, TaskClient>} */
const sharedClients = new Map();

/** The page's one client for a URL. The first caller's options hold, and the newest credentials. @param {ClientOptions} options */
export function sharedClient(options) {
  const url = baseUrl(options.url);
  const client = sharedClients.get(url) ?? new TaskClient(options);
  sharedClients.set(url, client);
  client.setCredentials(options);
  return client;
}

/** One pending call at most, after a fixed delay or a jittered one that doubles until `succeed`. */
class Timer {
  #settings;
  #failures = 0;
  #keepsProcessAlive;
  /** @type {any} */
  #handle;

  /** @param {Settings} settings */
  constructor(settings, { keepsProcessAlive = true } = {}) {
    this.#settings = settings;
    this.#keepsProcessAlive = keepsProcessAlive;
  }

  /** @param {number} ms @param {() => void} callback */
  start(ms, callback) {
    this.stop();
    this.#handle = this.#settings.clock.setTimeout(callback, ms);
    if (!this.#keepsProcessAlive) this.#handle?.unref?.();
  }

  /** @param {number} first @param {number} longest @param {() => void} callback */
  backOff(first, longest, callback) {
    const ceiling = Math.min(longest, first * 2 ** this.#failures++);
    this.start(ceiling * (0.25 + 0.75 * this.#settings.random()), callback);
  }

  succeed() {
    this.stop();
    this.#failures = 0;
  }

  stop() {
    this.#settings.clock.clearTimeout(this.#handle);
  }
}

/** @param {string} url */
function baseUrl(url) {
  return new URL(url.replace(/\/?$/, "/"), globalThis.location?.href).href;
}

/** Frames name a task in this spelling, whichever one was asked for. @param {string} id */
function canonicalId(id) {
  const digits = String(id).trim().toLowerCase().replaceAll("-", "");
  if (!/^[0-9a-f]{32}$/.test(digits)) throw new TypeError(`"${id}" is not a task id.`);
  return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** @template T @param {T} value @returns {T} */
function deepFreeze(value) {
  if (typeof value === "object" && value !== null && !Object.isFrozen(value)) {
    Object.values(Object.freeze(value)).forEach(deepFreeze);
  }
  return value;
}

/** @param {Record<string, any>} one @param {Record<string, any>} other */
function sameFields(one, other) {
  return Object.keys(one).every((key) => one[key] === other[key]);
}

/** @template T @param {(value: T) => void} listener @param {T} value */
function callSafely(listener, value) {
  try {
    listener(value);
  } catch (error) {
    console.error("taskevents: a listener threw", error);
  }
}

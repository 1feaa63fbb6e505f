// <task-progress>: watches a task, fires the DOM events and sends what the viewer presses. card.js paints.
// Modules are imported by the URLs that the tag gives, which manifest storage has hashed.

/** @import { Card } from "./card.js" */
/** @import { ClientOptions, Rights, Snapshot, TaskClient, TaskError, View, Watch } from "./types.js" */
/**
 * @typedef {object} Config
 * @property {{client: string, card: string}} modules
 * @property {ClientOptions} client
 * @property {string} language
 * @property {Record<string, string>} labels
 * @property {Snapshot} [snapshot]
 * @property {Rights} [rights]
 * @property {string} [token]
 * @property {string} [tokenUrl]
 */

const LOG_LOOKBACK = 2000;
/** The label for each error code of a cancel or an answer. @type {Record<string, string>} */
const REFUSALS = { finished: "too_late", conflict: "too_late", forbidden: "refused", unauthenticated: "refused" };
/** A user who was only asked loses access when the prompt closes. @type {Record<string, string>} */
const ANSWER_REFUSALS = { ...REFUSALS, prompt_closed: "too_late", not_found: "too_late" };

export class TaskProgress extends HTMLElement {
  /** @type {TaskClient | undefined} */
  #client;
  /** @type {Watch | undefined} */
  #watch;
  /** @type {Card | undefined} */
  #card;
  /** Aborted when the element leaves the page or changes its client. */
  #session = new AbortController();
  #frame = 0;
  #tick = 0;
  /** The prompts for which the card's rights were asked. */
  #rightsFor = "";
  /** Only the response to the latest request applies: an earlier one may be for another user. */
  #rightsRequestCount = 0;
  #sending = false;
  #announcedEnd = false;

  /** The page's shared client for a `<task-progress>` or `<task-tray>`. @param {Element} element */
  static async sharedClient(element) {
    const { modules, client } = readConfig(element);
    const { sharedClient } = /** @type {typeof import("./client.js")} */ (await import(modules.client));
    return sharedClient(client);
  }

  constructor() {
    super();
    // A script may have set `client` before this class was defined, which would hide the accessor.
    this.#client = Object.getOwnPropertyDescriptor(this, "client")?.value;
    Reflect.deleteProperty(this, "client");
    this.addEventListener("click", ({ target }) => this.#press(/** @type {Element} */ (target).closest("button")));
    this.addEventListener("keydown", (event) => {
      const input = /** @type {HTMLElement} */ (event.target);
      if (event.key !== "Enter" || event.isComposing || input.dataset.part !== "input") return;
      event.preventDefault(); // The element may be inside one of the site's forms.
      this.#press(input.parentElement?.querySelector("button") ?? null);
    });
  }

  get client() {
    return this.#client;
  }

  set client(client) {
    this.#client = client;
    if (this.isConnected) this.connectedCallback();
  }

  /** @returns {View | null} */
  get view() {
    return this.#watch?.getSnapshot() ?? null;
  }

  /** Subscribes again after an error. */
  retry() {
    this.#watch?.retry();
  }

  async connectedCallback() {
    this.disconnectedCallback();
    const { signal } = (this.#session = new AbortController());
    // The parser connects an element before it has read the children.
    if (document.readyState === "loading") {
      await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
    }
    const config = readConfig(this);
    const [client, { Card }] = await Promise.all([
      this.#client ?? TaskProgress.sharedClient(this),
      /** @type {Promise<typeof import("./card.js")>} */ (import(config.modules.card)),
    ]);
    if (signal.aborted) return;
    this.#client = client;
    this.#card = new Card(this, config);
    this.#start(client, this.#card, config, signal);
  }

  disconnectedCallback() {
    this.#session.abort();
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#tick);
    this.#frame = 0;
  }

  /** @param {TaskClient} client @param {Card} card @param {Config} config @param {AbortSignal} signal */
  #start(client, card, config, signal) {
    const { token, tokenUrl } = config;
    const access = { token: token || undefined, refreshToken: tokenUrl ? () => fetchToken(tokenUrl) : undefined };
    const latest = this.view ?? config.snapshot;
    const snapshot = latest?.state ? /** @type {Snapshot} */ (latest) : undefined;
    const watch = (this.#watch = client.watch(this.dataset.task ?? "", { ...access, snapshot }));
    this.#rightsFor = config.rights?.answer.join() ?? "unknown";
    this.#announcedEnd ||= watch.getSnapshot().ended;
    signal.addEventListener("abort", () => watch.close());
    signal.addEventListener("abort", client.onUserChange(() => this.#handleUserChange(card, watch.getSnapshot())));
    watch.subscribe((view) => this.#changed(view));
    watch.onEvent((event) => {
      card.takeEvent(event);
      this.#fire("event", event);
    });
    watch.onReset((reset) => {
      card.forgetEvents();
      this.#fire("reset", reset);
    });
    if (card.log && snapshot) {
      const after = Math.max(0, snapshot.seq - LOG_LOOKBACK);
      const history = client.watch(watch.task, { ...access, after });
      const { log } = card;
      log.isCut = after > 0;
      history.onEvent((event) => {
        log.takeEvent(event);
        this.#paintSoon();
      });
      history.onReset(() => {
        log.isCut = true;
        this.#paintSoon();
      });
      signal.addEventListener("abort", () => history.close());
    }
    this.#paintSoon();
  }

  /** Events fire from here, not from the paint, because a hidden tab gets no frames. @param {View} view */
  #changed(view) {
    this.#card?.takeView(view);
    this.#paintSoon();
    this.#checkRights(view);
    this.#fire("update", view);
    if (view.error) this.#fire("error", view.error);
    if (view.ended && !this.#announcedEnd) this.#fire("end", view);
    if (view.state) this.#announcedEnd = view.ended;
  }

  /** The client has discarded `view.state`, unless a task token authorizes it. @param {Card} card @param {View} view */
  #handleUserChange(card, view) {
    if (!view.state) card.clear();
    card.rights = { cancel: false, answer: [] };
    this.#rightsFor = "unknown";
    this.#rightsRequestCount++;
    this.#checkRights(view);
    this.#paintSoon();
  }

  /** @param {View} view */
  async #checkRights({ state, ended }) {
    const prompts = Object.keys(state?.prompts ?? {}).join();
    const card = this.#card;
    if (!state || ended || !card || !this.#watch || prompts === this.#rightsFor) return;
    const { signal } = this.#session;
    const requestNumber = ++this.#rightsRequestCount;
    this.#rightsFor = prompts;
    try {
      const rights = await this.#watch.rights();
      if (requestNumber === this.#rightsRequestCount) card.rights = rights;
      this.#paintSoon();
    } catch (error) {
      if (isRefusal(error)) return;
      // A task that waits for this very answer sends nothing more that would bring us back here.
      setTimeout(() => {
        this.#rightsFor = "unknown";
        if (!signal.aborted && this.view) this.#checkRights(this.view);
      }, 3000);
    }
  }

  #paintSoon() {
    if (this.#frame || this.#session.signal.aborted) return;
    this.#frame = requestAnimationFrame(() => {
      const { view } = this;
      this.#frame = 0;
      clearTimeout(this.#tick);
      if (!view) return;
      this.#card?.paint(view);
      if (this.#card?.showsTime) this.#tick = setTimeout(() => this.#paintSoon(), 1000);
    });
  }

  /** @param {HTMLButtonElement | null} button */
  async #press(button) {
    const [watch, card] = [this.#watch, this.#card];
    const prompt = /** @type {HTMLElement | null} */ (button?.closest("[data-prompt]"));
    if (!button || !watch || !card || this.#sending || !(prompt || button.dataset.part === "cancel")) return;
    this.#sending = true;
    button.ariaDisabled = "true"; // `disabled` would throw the keyboard's focus away.
    card.refusal = "";
    try {
      if (!prompt) await watch.cancel();
      else {
        const typed = /** @type {HTMLInputElement} */ (prompt.querySelector('[data-part="input"]')).value;
        await watch.answer(prompt.dataset.prompt ?? "", button.value ? JSON.parse(button.value) : typed);
      }
    } catch (error) {
      const labelKeys = prompt ? ANSWER_REFUSALS : REFUSALS;
      card.refusal = isRefusal(error) ? (card.labels[labelKeys[error.code]] ?? error.message) : card.labels.not_sent;
    }
    this.#sending = false;
    button.ariaDisabled = null;
    this.#paintSoon();
  }

  /** @param {string} name @param {unknown} detail */
  #fire(name, detail) {
    this.dispatchEvent(new CustomEvent(`taskevents:${name}`, { detail, bubbles: true, composed: true }));
  }
}

/** @param {Element} element @returns {Config} */
function readConfig(element) {
  const script = element.querySelector(':scope > script[type="application/json"]');
  if (!script) throw new Error(`<${element.localName}> needs the content that its template tag renders.`);
  return JSON.parse(script.textContent ?? "");
}

/** @param {string} url @returns {Promise<string | null>} */
async function fetchToken(url) {
  const response = await fetch(url, { headers: { Accept: "application/json" }, cache: "no-store" });
  if (response.status >= 500) throw new Error(`${url} answered with HTTP ${response.status}.`);
  // A redirect leads to a login page.
  return response.ok && !response.redirected ? (await response.json()).token : null;
}

/** @param {unknown} error @returns {error is TaskError} */
function isRefusal(error) {
  return error instanceof Error && error.name === "TaskError";
}

customElements.define("task-progress", TaskProgress);

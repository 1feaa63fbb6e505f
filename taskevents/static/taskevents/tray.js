// <task-tray>: a <task-progress> for each of the user's active tasks and each task that waits for them.

/** @import { TaskClient } from "./client.js" */
/** @import { TaskProgress } from "./progress.js" */

const RETRY_DELAY = 5000;

class TaskTray extends HTMLElement {
  #session = new AbortController();
  /** @type {"idle" | "fetching" | "outdated"} */
  #list = "idle";
  /** The task's seq when each refused card was last retried, so that a persistent refusal causes no loop. */
  #retriedSeqs = /** @type {WeakMap<TaskProgress, number>} */ (new WeakMap());
  #userChangeCount = 0;

  constructor() {
    super();
    for (const name of ["taskevents:end", "taskevents:error"]) {
      this.addEventListener(name, ({ target }) => offerDismissal(/** @type {Element} */ (target), true));
    }
    this.addEventListener("click", ({ target }) => {
      const button = /** @type {Element} */ (target).closest('[data-part="dismiss"]');
      if (!button) return;
      button.closest("task-progress")?.remove();
      this.querySelector("summary")?.focus();
      this.#count();
    });
  }

  async connectedCallback() {
    const { signal } = (this.#session = new AbortController());
    const Progress = /** @type {typeof TaskProgress} */ (await customElements.whenDefined("task-progress"));
    const client = await Progress.sharedClient(this);
    if (signal.aborted) return;
    const stopListening = client.onInbox(() => this.#refresh(client));
    signal.addEventListener("abort", stopListening);
    signal.addEventListener("abort", client.onUserChange(() => this.#handleUserChange(client)));
    // The user's next prompt may have been listed before the card was refused for the previous one.
    this.addEventListener("taskevents:error", ({ target }) => isDenied(target) && this.#refresh(client), { signal });
  }

  disconnectedCallback() {
    this.#session.abort();
  }

  /** @param {TaskClient} client */
  #handleUserChange(client) {
    this.#userChangeCount++;
    for (const card of this.querySelectorAll("task-progress")) card.remove();
    this.#count();
    this.#refresh(client);
  }

  /** One request at a time, however often the inbox rings. @param {TaskClient} client */
  async #refresh(client) {
    if (this.#list !== "idle") {
      this.#list = "outdated";
      return;
    }
    do {
      this.#list = "fetching";
      const userChangeCount = this.#userChangeCount;
      try {
        const seqs = await this.#fetchSeqs(client);
        if (userChangeCount === this.#userChangeCount) this.#show(seqs);
      } catch (error) {
        if (error instanceof Error && error.name === "TaskError") continue;
        this.#list = "outdated";
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY));
      }
    } while (this.#list === "outdated" && this.isConnected);
    this.#list = "idle";
  }

  /** @param {TaskClient} client @returns {Promise<Map<string, number>>} The seq of each listed task, by id. */
  async #fetchSeqs(client) {
    const limit = Number(this.dataset.limit);
    const pages = await Promise.all([
      client.list({ waiting_for_me: true, limit }),
      client.list({ mine: true, status: "active", parent: "none", limit }),
    ]);
    return new Map(pages.flatMap(({ results }) => results.map(({ task, seq }) => [task, seq])));
  }

  /** A card that is no longer listed stays until it is dismissed, so that its ending is seen. @param {Map<string, number>} seqs */
  #show(seqs) {
    const list = /** @type {Element} */ (this.querySelector('[data-part="cards"]'));
    const blank = /** @type {HTMLTemplateElement} */ (this.querySelector('[data-part="blank-card"]'));
    for (const card of /** @type {NodeListOf<TaskProgress>} */ (list.querySelectorAll("task-progress"))) {
      const seq = seqs.get(card.dataset.task ?? "") ?? 0;
      const isListed = seqs.delete(card.dataset.task ?? "");
      if (isDenied(card) && seq > (this.#retriedSeqs.get(card) ?? 0)) {
        this.#retriedSeqs.set(card, seq);
        card.retry();
      }
      offerDismissal(card, !isListed || Boolean(card.view?.ended || card.view?.error));
    }
    for (const id of [...seqs.keys()].reverse()) {
      const card = /** @type {HTMLElement} */ (document.importNode(blank.content, true).firstElementChild);
      card.dataset.task = id;
      list.prepend(card);
    }
    const dismissible = list.querySelectorAll('[data-part="dismiss"]:not([hidden])');
    for (const button of [...dismissible].slice(Number(this.dataset.limit))) button.closest("task-progress")?.remove();
    this.#count();
  }

  #count() {
    const { length } = this.querySelectorAll("task-progress");
    const count = /** @type {Element} */ (this.querySelector('[data-part="count"]'));
    if (count.textContent !== String(length)) count.textContent = String(length);
    this.hidden = length === 0;
  }
}

/** Whether the user has lost access to the task, which a new prompt restores. @param {EventTarget | null} card */
function isDenied(card) {
  return ["prompt_closed", "not_found"].includes(/** @type {TaskProgress} */ (card).view?.error?.code ?? "");
}

/** @param {Element} card @param {boolean} offered */
function offerDismissal(card, offered) {
  card.querySelector('[data-part="dismiss"]')?.toggleAttribute("hidden", !offered);
}

customElements.define("task-tray", TaskTray);

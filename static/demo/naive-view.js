// The progress bar that most sites write: it shows whatever message came last.
// Sequence numbers are used only to keep its score.

/** @import { Snapshot, TaskEvent } from "../../taskevents/static/taskevents/types.js" */

const ENDINGS = ["completed", "failed", "cancelled"];

export class NaiveView {
  #root;
  #status;
  #progress;
  #sent;
  #expected = 0;
  #seen = new Set();
  #counts = { repeated: 0, backwards: 0 };

  /** @param {Element} root @param {Snapshot} snapshot */
  constructor(root, { seq, state }) {
    this.#root = root;
    this.#sent = seq;
    this.#status = state.status;
    this.#progress = state.progress;
    this.#paint();
  }

  /** It never asks for a replay, so it gets each event from its first sending only. @param {TaskEvent[]} events */
  overhear(events) {
    const fresh = events.filter(({ seq }) => seq > this.#sent);
    this.#sent = fresh.at(-1)?.seq ?? this.#sent;
    this.#expected += fresh.length;
    this.#paint();
    return () => {
      for (const event of fresh) this.#apply(event);
      this.#paint();
    };
  }

  /** @param {TaskEvent} event */
  #apply({ seq, set = {} }) {
    if (this.#seen.has(seq)) this.#counts.repeated++;
    this.#seen.add(seq);
    const status = set.status ?? (set.progress ? "running" : this.#status);
    if (ENDINGS.includes(this.#status) && status !== this.#status) {
      this.#mistake(`“${this.#status}” went back to “${status}”`);
    } else if (set.progress && this.#progress && set.progress.current < this.#progress.current) {
      this.#mistake(`The bar went back from ${this.#progress.current} to ${set.progress.current}`);
    }
    this.#status = status;
    this.#progress = set.progress ?? this.#progress;
  }

  /** @param {string} textContent */
  #mistake(textContent) {
    this.#counts.backwards++;
    this.#part("mistakes").prepend(Object.assign(document.createElement("li"), { textContent }));
  }

  #paint() {
    const { current = 0, total = null } = this.#progress ?? {};
    const missing = this.#expected - this.#seen.size;
    const texts = { ...this.#counts, missing, status: this.#status, amount: total ? `${current} of ${total}` : "" };
    for (const [name, text] of Object.entries(texts)) this.#part(name).textContent = String(text);
    this.#part("bar").setAttribute("value", String(total ? current / total : 0));
  }

  /** @param {string} name */
  #part(name) {
    return /** @type {Element} */ (this.#root.querySelector(`[data-naive="${name}"]`));
  }
}

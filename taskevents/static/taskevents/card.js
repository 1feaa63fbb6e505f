// Paints a task into the parts of card.html, as fragments.py does on the server.

/** @import { Config } from "./progress.js" */
/** @import { ClosedPrompt, Prompt, TaskEvent, TaskState, View } from "./types.js" */
/** @typedef {{question: string, text: string}} Outcome How one of the user's prompts ended. */

const STATUSES = /** @type {const} */ (["pending", "running", "waiting", "completed", "failed", "cancelled"]);
const DENIAL_CODES = ["prompt_closed", "not_found"];
const LINK = /^(https?:\/\/|\/(?![/\\\s]))/i;
const BLOCK_LENGTH = 8192;
const LOG_LINES = 500;
const RATE_WINDOW = 30_000;
const SHORTEST_STALL = 10_000;
/** Painting it empties every part. @type {TaskState} */
const EMPTY_STATE = {
  status: "pending",
  attempt: 0,
  retries: 0,
  progress: null,
  steps: [],
  data: {},
  metrics: {},
  text: {},
  prompts: {},
  children: {},
  retry_at: null,
  cancel_requested: false,
  result: null,
  error: null,
};

/** Writes a view into the parts of card.html, touching only those that changed. */
export class Card {
  /** Why the last cancel or answer did not work. */
  refusal = "";
  #host;
  #card;
  #language;
  #numbers;
  #streams;
  #pace = new Pace();
  /** @type {Partial<TaskState>} */
  #shown = {};
  /**
   * What replaces the task's state from a loss of access until the server grants it again, so that a retry
   * does not show the outdated state. @type {{outcomes: Outcome[], notice: string} | null}
   */
  #denial = null;
  /** By prompt id. The server does not repeat the question of a closed prompt. @type {Map<string, string>} */
  #questions = new Map();
  /** @type {string | null} */
  #taskName;

  /** @param {HTMLElement} host @param {Config} config */
  constructor(host, { labels, language, rights, snapshot }) {
    this.labels = labels;
    this.rights = rights ?? { cancel: false, answer: [] };
    this.#host = host;
    this.#card = part(host, "card");
    this.#language = language;
    this.#numbers = new Intl.NumberFormat(language, { maximumFractionDigits: 2 });
    this.#streams = host.querySelector('[data-part="streams"]') ? new Streams(host) : null;
    this.log = host.querySelector('[data-part="log"]') ? new Log(host, labels.log_cut) : null;
    this.#taskName = snapshot?.name ?? null;
    for (const node of part(host, "prompts").children) {
      this.#questions.set(node.getAttribute("data-prompt") ?? "", node.ariaLabel ?? "");
    }
  }

  /** A countdown or an estimate goes out of date without any event. */
  get showsTime() {
    return part(this.#card, "time").textContent !== "";
  }

  /** @param {TaskEvent} event */
  takeEvent(event) {
    this.#streams?.takeEvent(event);
    this.#pace.takeEvent(event);
  }

  forgetEvents() {
    this.#streams?.forgetEvents();
    this.#pace = new Pace();
  }

  /** Takes every view, whereas `paint` gets only the last one of each frame. @param {View} view */
  takeView({ name, state, error, connection, ended }) {
    this.#taskName = name ?? this.#taskName;
    for (const [id, prompt] of Object.entries(state?.prompts ?? {})) {
      if (!this.#questions.has(id)) this.#questions.set(id, getQuestion(prompt));
    }
    if (error && DENIAL_CODES.includes(error.code)) {
      const outcomes = this.#getOutcomes(error.prompts, state);
      this.#denial = { outcomes, notice: outcomes.length > 0 ? "" : this.labels.not_found };
    } else if (this.#denial && (ended || connection === "live" || connection === "polling")) {
      this.#denial = null;
      this.refusal = "";
    }
  }

  /** Discards everything that was fetched for the previous user. */
  clear() {
    this.#denial = { outcomes: [], notice: "" };
    this.#questions.clear();
    this.refusal = "";
    this.forgetEvents();
    this.log?.clear();
    if (this.#card.ariaLabel === this.#taskName) this.#write("title", (this.#card.ariaLabel = ""));
  }

  /** @param {View} view */
  paint(view) {
    const { error, connection } = view;
    const denial = this.#denial;
    const state = denial ? EMPTY_STATE : view.state;
    const focused = this.#card.contains(document.activeElement) ? document.activeElement : null;
    const hasOtherError = error && !DENIAL_CODES.includes(error.code);
    const trouble = hasOtherError ? (this.labels[error.code] ?? error.message) : (denial?.notice ?? "");
    const stale = connection === "reconnecting" ? this.labels.reconnecting : "";
    this.#host.dataset.connection = connection;
    this.#card.toggleAttribute("data-stale", Boolean(trouble || stale));
    this.#write("notice", trouble || this.refusal || stale);
    this.log?.paint();
    if (!state) return;
    if (!this.#card.ariaLabel && !denial) this.#write("title", (this.#card.ariaLabel = view.name ?? ""));
    if (denial) this.#paintDenialStatus(denial.outcomes.length > 0);
    else this.#paintStatus(state, view.ended);
    this.#paintOutcomes(denial?.outcomes);
    this.#paintProgress(state, Boolean(trouble || stale));
    this.#paintLists(state);
    this.#paintPrompts(state.prompts, !error);
    if (state.result !== this.#shown.result) this.#paintResult(state.result);
    this.#write("error", state.error?.message ?? "");
    if (this.#streams) this.#write("incomplete", view.incomplete && !denial ? this.labels.incomplete : "");
    this.#streams?.paint(state.text, denial ? -1 : view.seq);
    const isCancellable = !view.ended && !state.cancel_requested && !error && !denial;
    part(this.#card, "cancel").hidden = !(this.rights.cancel && isCancellable);
    if (focused && (!focused.isConnected || focused.closest("[hidden]"))) this.#card.focus();
    this.#shown = state;
  }

  /** @param {ReadonlyArray<ClosedPrompt>} closedPrompts @param {TaskState | null} state @returns {Outcome[]} */
  #getOutcomes(closedPrompts, state) {
    const outcomes = new Map(
      closedPrompts.map((prompt) => [
        prompt.id,
        { question: this.#questions.get(prompt.id) ?? prompt.name, text: this.#describeOutcome(prompt) },
      ]),
    );
    // The server reports nothing about a prompt that the user could answer only through a permission.
    // A user who may cancel had access regardless of any prompt, and has lost it for another reason.
    for (const id of this.rights.cancel ? [] : this.rights.answer) {
      const question = this.#questions.get(id);
      if (question === undefined || outcomes.has(id) || (state && !Object.hasOwn(state.prompts, id))) continue;
      outcomes.set(id, { question, text: this.labels.request_closed });
    }
    return [...outcomes.values()];
  }

  /** @param {ClosedPrompt} prompt */
  #describeOutcome({ status, value, by_me }) {
    const { labels } = this;
    if (status !== "answered") return status === "expired" ? labels.request_expired : labels.request_withdrawn;
    if (!by_me) return labels.answered_by_other;
    const answer = typeof value === "boolean" ? labels[value ? "approve" : "reject"] : asText(value);
    return fill(labels.answered_by_me, { answer });
  }

  /** @param {Outcome[] | undefined} outcomes */
  #paintOutcomes(outcomes) {
    const list = part(this.#card, "closed-prompts");
    const nodes = (outcomes ?? []).map(({ question, text }) => {
      const node = makePart("div", "closed-prompt", "");
      node.append(makePart("p", "question", question), makePart("p", "outcome", text));
      return node;
    });
    // Replacing equal nodes would make a screen reader repeat them.
    const isChanged = nodes.some((node, index) => !node.isEqualNode(list.children[index]));
    if (isChanged || nodes.length !== list.children.length) list.replaceChildren(...nodes);
  }

  /** @param {boolean} hasOutcomes */
  #paintDenialStatus(hasOutcomes) {
    this.#card.dataset.status = hasOutcomes ? "closed" : "unavailable";
    this.#write("status", hasOutcomes ? this.labels.closed : "");
    this.#write("attempt", "");
  }

  /** @param {TaskState} state @param {boolean} ended */
  #paintStatus({ status, attempt, retries, retry_at, cancel_requested }, ended) {
    const phase = status === "pending" && retry_at ? "retrying" : status;
    this.#card.dataset.status = status;
    this.#write("status", this.labels[cancel_requested && !ended ? "cancelling" : phase]);
    const number = Math.min(attempt, retries + 1);
    this.#write("attempt", number > 1 ? fill(this.labels.attempt, { number }) : "");
  }

  /** @param {TaskState} state @param {boolean} stale */
  #paintProgress({ status, progress, retry_at }, stale) {
    const { current = 0, total = null, message = "" } = progress ?? {};
    const fraction = status === "completed" ? 1 : Math.min(1, Math.max(0, current / (total || Infinity) || 0));
    const bar = part(this.#card, "bar");
    if (status === "running" && !total) bar.removeAttribute("value");
    else bar.setAttribute("value", String(fraction));
    const amounts = { current: this.#number(current), total: this.#number(total ?? 0) };
    this.#write("percent", total ? fill(this.labels.percent, { number: Math.floor(fraction * 100 + 1e-9) }) : "");
    const amount = total ? fill(this.labels.amount, amounts) : current ? amounts.current : "";
    this.#write("amount", status === "completed" && total && current / total < 1 ? "" : amount);
    this.#write("message", message ?? "");

    const retrying = status === "pending" && retry_at;
    const left = status === "running" && !stale ? this.#pace.timeLeft(progress) : 0;
    const wait = retrying ? Date.parse(retry_at) - Date.now() : left;
    const label = retrying ? this.labels.retry_in : this.labels.time_left;
    this.#write("time", wait > 0 ? fill(label, { time: this.#duration(wait) }) : "");
  }

  /** @param {TaskState} state */
  #paintLists({ steps, children }) {
    if (steps !== this.#shown.steps) {
      const paths = new Map();
      for (const { id, name, parent } of steps) paths.set(id, [paths.get(parent), name].filter(Boolean).join(" › "));
      for (const { parent } of steps) paths.delete(parent);
      part(this.#card, "steps").replaceChildren(...[...paths.values()].map((path) => make("li", path)));
    }
    if (children !== this.#shown.children) {
      const counts = STATUSES.filter((status) => children[status]).map((status) =>
        make("li", `${this.labels[status]}: ${this.#number(children[status] ?? 0)}`),
      );
      part(this.#card, "children").replaceChildren(...counts);
    }
  }

  /** A prompt that stays open keeps its nodes, and so what has been typed. @param {TaskState["prompts"]} prompts @param {boolean} usable */
  #paintPrompts(prompts, usable) {
    const list = part(this.#card, "prompts");
    const nodes = new Map([...list.children].map((node) => [node.getAttribute("data-prompt") ?? "", node]));
    for (const [id, node] of nodes) if (!Object.hasOwn(prompts, id)) node.remove();
    for (const [id, prompt] of Object.entries(prompts)) {
      const node = nodes.get(id) ?? list.appendChild(this.#newPrompt(id, prompt));
      const mayAnswer = usable && this.rights.answer.includes(id) && part(node, "choices").childElementCount > 0;
      part(node, "controls").hidden = !mayAnswer;
      part(node, "waiting").hidden = mayAnswer;
    }
  }

  /** @param {string} id @param {Prompt} prompt */
  #newPrompt(id, prompt) {
    const { choices, ...details } = isRecord(prompt.data) ? prompt.data : {};
    delete details.question;
    const { input } = details;
    const isTyped = input === "text";
    if (isTyped || input === "json") delete details.input; // Any other value is data, such as a tool's arguments.
    let buttons = [[this.labels.approve, "true"], [this.labels.reject, "false"]];
    if (isTyped) buttons = [[this.labels.send, ""]];
    else if (Array.isArray(choices) && choices.length > 0) {
      buttons = choices.map((choice) => [asText(choice), JSON.stringify(choice)]);
    } else if (input === "json") buttons = [];
    const node = cloneBlank(this.#host, "blank-prompt");
    node.dataset.prompt = id;
    node.ariaLabel = part(node, "question").textContent = getQuestion(prompt);
    writeFields(part(node, "prompt-fields"), details);
    part(node, "input").hidden = !isTyped;
    part(node, "choices").append(
      ...buttons.map(([label, value]) => Object.assign(make("button", label), { type: "button", value })),
    );
    return node;
  }

  /** @param {unknown} result */
  #paintResult(result) {
    const fields = isRecord(result) ? { ...result } : {};
    const link = part(this.#card, "link");
    link.hidden = !(typeof fields.url === "string" && LINK.test(fields.url));
    if (!link.hidden) {
      link.setAttribute("href", fields.url);
      delete fields.url;
    }
    this.#write("result", result === null || isRecord(result) ? "" : asText(result));
    writeFields(part(this.#card, "result-fields"), fields);
  }

  /** Writing the same words again would make a screen reader repeat them. @param {string} name @param {string} text */
  #write(name, text) {
    const node = part(this.#card, name);
    if (node.textContent !== text) node.textContent = text;
  }

  /** @param {number | string} value */
  #number(value) {
    return typeof value === "string" ? value : this.#numbers.format(value);
  }

  /** @param {number} ms */
  #duration(ms) {
    const [unit, size] = ms > 5_400_000 ? ["hour", 3_600_000] : ms > 90_000 ? ["minute", 60_000] : ["second", 1000];
    return Math.max(1, Math.round(ms / size)).toLocaleString(this.#language, { style: "unit", unit });
  }
}

/** Estimates the time left from the worker's own clock, so a burst of replayed events doesn't fool it. */
class Pace {
  /** @type {Array<{at: number, current: number}>} */
  #samples = [];
  #heardAt = 0;

  /** @param {TaskEvent} event */
  takeEvent({ at, set }) {
    if (set?.status) this.#samples = [];
    if (!set?.progress) return;
    const sample = { at: Date.parse(at), current: set.progress.current };
    if (sample.current < (this.#samples.at(-1)?.current ?? 0)) this.#samples = [];
    this.#samples.push(sample);
    this.#heardAt = performance.now();
    while (this.#samples.length > 2 && sample.at - this.#samples[1].at > RATE_WINDOW) this.#samples.shift();
  }

  /** @param {TaskState["progress"]} progress @returns {number} Milliseconds; 0 if it is too early to say, or work has stalled. */
  timeLeft(progress) {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (!progress?.total || !last || last.at - first.at < 1000 || last.current <= first.current) return 0;
    const usualPause = (last.at - first.at) / (this.#samples.length - 1);
    if (performance.now() - this.#heardAt > Math.max(SHORTEST_STALL, 3 * usualPause)) return 0;
    return ((progress.total - last.current) * (last.at - first.at)) / (last.current - first.current);
  }
}

/**
 * Streamed text, at a cost for each frame that doesn't grow with the text. Only what events appended is
 * read, and it goes into blocks of bounded length, because a browser lays out a changed block from its start.
 */
class Streams {
  #host;
  #list;
  /** The seq that the page and `#added` are at together; null when the state must be painted afresh. @type {number | null} */
  #seq = null;
  /** @type {Map<string, string>} */
  #added = new Map();
  /** @type {Map<string, Text>} */
  #tails = new Map();

  /** @param {HTMLElement} host */
  constructor(host) {
    this.#host = host;
    this.#list = part(host, "streams");
  }

  /** @param {TaskEvent} event */
  takeEvent({ seq, set, append = {} }) {
    if (set?.text || this.#seq !== seq - 1) return this.forgetEvents();
    this.#seq = seq;
    for (const [name, text] of Object.entries(append)) this.#added.set(name, (this.#added.get(name) ?? "") + text);
  }

  forgetEvents() {
    this.#seq = null;
  }

  /** @param {TaskState["text"]} whole @param {number} seq */
  paint(whole, seq) {
    if (this.#seq !== seq) {
      this.#list.replaceChildren();
      this.#tails.clear();
      this.#added = new Map(Object.entries(whole));
      this.#seq = seq;
    }
    for (const [name, text] of this.#added) this.#append(name, text);
    this.#added.clear();
  }

  /** @param {string} name @param {string} text */
  #append(name, text) {
    let tail = this.#tails.get(name) ?? this.#newStream(name);
    while (tail.length + text.length > BLOCK_LENGTH) {
      text = tail.data + text;
      const end = blockEnd(text.slice(0, BLOCK_LENGTH));
      tail.data = text.slice(0, end);
      text = text.slice(end);
      tail = newBlock(/** @type {Element} */ (tail.parentElement?.parentElement));
    }
    tail.appendData(text);
    this.#tails.set(name, tail);
  }

  /** @param {string} name */
  #newStream(name) {
    const stream = this.#list.appendChild(cloneBlank(this.#host, "blank-stream"));
    stream.ariaLabel = name;
    return newBlock(part(stream, "text"));
  }
}

/** The newest log lines. */
class Log {
  isCut = false;
  #host;
  #cutLabel;
  /** @type {Array<{level: string, message: string}>} */
  #added = [];

  /** @param {HTMLElement} host @param {string} cutLabel */
  constructor(host, cutLabel) {
    this.#host = host;
    this.#cutLabel = cutLabel;
    part(host, "lines").replaceChildren();
  }

  /** @param {TaskEvent} event */
  takeEvent({ type, data }) {
    if (type !== "task.log") return;
    if (this.#added.push(data) > 2 * LOG_LINES) this.#added = this.#added.slice(-LOG_LINES - 1);
  }

  clear() {
    const lines = part(this.#host, "lines");
    this.isCut ||= this.#added.length + lines.childElementCount > 0;
    this.#added = [];
    lines.replaceChildren();
  }

  paint() {
    const lines = part(this.#host, "lines");
    for (const { level, message } of this.#added.splice(0)) lines.appendChild(make("p", message)).dataset.level = level;
    for (let extra = lines.childElementCount - LOG_LINES; extra > 0; extra--) {
      lines.firstChild?.remove();
      this.isCut = true;
    }
    part(this.#host, "log-cut").textContent = this.isCut ? this.#cutLabel : "";
  }
}

/** Where to end a block: at a line's end, where it won't show; else between words or characters. @param {string} text */
function blockEnd(text) {
  const beforeSurrogate = text.length - Number(/[\ud800-\udbff]$/.test(text));
  return text.lastIndexOf("\n") + 1 || text.lastIndexOf(" ") + 1 || beforeSurrogate;
}

/** @param {Element} parent */
function newBlock(parent) {
  return parent.appendChild(document.createElement("div")).appendChild(new Text());
}

/** @param {Element} root @param {string} name */
function part(root, name) {
  return /** @type {HTMLElement} */ (root.querySelector(`[data-part="${name}"]`));
}

/** @param {Element} root @param {string} name */
function cloneBlank(root, name) {
  const { content } = /** @type {HTMLTemplateElement} */ (part(root, name));
  return /** @type {HTMLElement} */ (document.importNode(content, true).firstElementChild);
}

/** @param {string} tag @param {string} textContent */
function make(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

/** @param {string} tag @param {string} name @param {string} textContent */
function makePart(tag, name, textContent) {
  const node = make(tag, textContent);
  node.dataset.part = name;
  return node;
}

/** @param {Prompt} prompt */
function getQuestion({ name, data }) {
  const question = isRecord(data) ? data.question : data;
  return asText(isTruthyInPython(question) ? question : name);
}

/** The server treats an empty array or object as false. @param {unknown} value */
function isTruthyInPython(value) {
  return typeof value === "object" && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

/** @param {Element} list @param {Record<string, unknown>} fields */
function writeFields(list, fields) {
  list.replaceChildren();
  for (const [key, value] of Object.entries(fields)) list.append(make("dt", key), make("dd", asText(value)));
}

/** @param {string} label @param {Record<string, string | number>} values */
function fill(label, values) {
  return label.replace(/\{(\w+)\}/g, (_, name) => String(values[name]));
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {unknown} value @returns {value is Record<string, any>} */
function isRecord(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

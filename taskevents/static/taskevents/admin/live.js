// Keeps the admin's pages current. client.js says when a task has changed, and the server draws the parts
// that are marked `data-live` again, so each word and mark is written once, in Python.

/** @import { Watch } from "../client.js" */

const SHORTEST_PAUSE = 400;
const WHILE_UNFINISHED = 5; // Seconds. Heartbeats and incidents come with no event.
const TIMEOUT = 30_000;

/** The server will not show these parts again. */
class Refused extends Error {}

/** The answer as a document, in which no script runs. @param {string} url */
function load(url) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: TIMEOUT });
    request.open("GET", url);
    request.setRequestHeader("Taskevents-Refresh", "1");
    request.onloadend = () => {
      if (request.response?.querySelector("[data-live]")) resolve(request.response);
      else reject([200, 403, 404].includes(request.status) ? new Refused() : new Error(`HTTP ${request.status}`));
    };
    request.send();
  });
}

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName}#${node instanceof Element ? node.id : ""}`;

/** Changes only what differs, so that focus, selection and opened rows stay. @param {Node} old @param {Node} fresh */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of [...old.childNodes]) {
    if (!keys.has(keyOf(child))) child.remove();
    else spare.set(keyOf(child), [...(spare.get(keyOf(child)) ?? []), child]);
  }
  let next = old.firstChild;
  for (const child of wanted) {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) morph(kept, child);
    // Text makes way, since moving an element would take its focus.
    while (kept instanceof Element && next instanceof Text) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
  for (const unused of [...spare.values()].flat()) unused.remove();
}

/** @returns {Map<string, {snapshot: any, token: string}>} The unfinished tasks on the page. */
function unfinished() {
  const cells = [...document.querySelectorAll('[data-watch]:not([data-watch=""])')];
  const watched = cells.map((cell) => JSON.parse(cell.getAttribute("data-watch") ?? ""));
  return new Map(watched.map((each) => [each.snapshot.task, each]));
}

/** @param {HTMLElement} notices @param {{source: string, every: number | null, check?: string, client: any}} config */
async function keepCurrent(notices, config) {
  /** @type {typeof import("../client.js")} */
  const { sharedClient } = await import(notices.dataset.client ?? "");
  /** @type {Map<string, Watch>} */
  const watches = new Map();
  /** @type {Promise<void> | null} */
  let queued = null;
  let turn = Promise.resolve();
  let state = "current";

  /** @param {string} next */
  function show(next) {
    notices.dataset.state = state = next;
    for (const notice of notices.querySelectorAll("p")) notice.hidden = notice.dataset.when !== state;
  }

  function follow() {
    const tasks = state === "stopped" ? new Map() : unfinished();
    for (const [id, watch] of watches) {
      if (tasks.has(id)) continue;
      watch.close();
      watches.delete(id);
    }
    for (const [id, { snapshot, token }] of tasks) {
      if (watches.has(id)) continue;
      const refreshToken = async () => {
        await refresh();
        if (state === "stale") throw new Error("The admin could not be reached.");
        return unfinished().get(id)?.token ?? null;
      };
      const watch = sharedClient(config.client).watch(id, { snapshot, token, refreshToken });
      let { seq } = snapshot;
      watches.set(id, watch);
      watch.subscribe((view) => {
        notices.dataset.connection = view.connection;
        if (!document.hidden && (view.seq !== seq || view.error)) refresh();
        seq = view.seq;
      });
    }
  }

  async function redraw() {
    try {
      const fresh = await load(config.source || location.href);
      for (const part of [...fresh.querySelectorAll("[data-live]:not([data-live] *)")]) {
        const old = document.getElementById(part.id);
        if (old) morph(old, part);
      }
      show("current");
    } catch (error) {
      show(error instanceof Refused ? "stopped" : "stale");
    }
    follow();
  }

  /** One request at a time, so an older answer never replaces a newer one. A slow server gets longer pauses. */
  function refresh() {
    if (queued) return queued;
    let started = 0;
    const drawn = turn.then(() => {
      queued = null;
      started = performance.now();
      return state === "stopped" ? undefined : redraw();
    });
    turn = drawn.then(() => new Promise((go) => setTimeout(go, Math.max(SHORTEST_PAUSE, performance.now() - started))));
    return (queued = drawn);
  }

  function tick() {
    if (!document.hidden && (config.every || watches.size > 0 || state === "stale")) refresh();
  }

  show("current");
  follow();
  setInterval(tick, (config.every ?? WHILE_UNFINISHED) * 1000);
  document.addEventListener("visibilitychange", tick);
  if (config.check && (await fetch(config.check)).ok) {
    await refresh();
    document.getElementById("te-checking")?.remove();
  }
}

const notices = document.getElementById("te-connection");
if (notices) await keepCurrent(notices, JSON.parse(document.getElementById("te-config")?.textContent ?? ""));

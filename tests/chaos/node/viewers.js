// Every viewer watches every task, and records what it is shown. A viewer's name starts with its kind.
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocket } from "ws";
import { Sequencer, TaskClient, applyEvent } from "../../../taskevents/static/taskevents/client.js";
import { between, config, random, takeOrders } from "./common.js";
import { EventSource } from "./event-source.js";

// The client's timers run this much faster, so that a short run has many reconnections and watchdog bites.
const HASTE = 3;
const ENDINGS = ["task.completed", "task.failed", "task.cancelled"];

const recordings = [];
const values = new Map(); // Each distinct event and state is stored once.

class Recording {
  seen = [];
  done = false;
  error = null;

  /** `start` is the seq after which it expects every event, or null if its first sight sets that. */
  constructor(viewer, task, start) {
    Object.assign(this, { viewer, task, start });
    recordings.push(this);
  }

  see(what, seq, value) {
    const text = JSON.stringify(value);
    if (!values.has(text)) values.set(text, values.size);
    this.seen.push([what, seq, values.get(text)]);
  }

  event(event) {
    this.see("event", event.seq, event);
  }

  snapshot({ reason, seq, state }) {
    this.see(reason ? "reset" : "snapshot", seq, state);
  }

  fail(error) {
    this.error = String(error);
    this.done = true;
  }
}

/** A browser tab. While it sleeps it reads nothing, acknowledges nothing and runs no timers. */
class Tab {
  headers = { Cookie: config.cookie };
  #postponed = null;

  constructor(name) {
    this.name = name;
    this.kind = name.split("-")[0];
    this.url = `http://127.0.0.1:${config.port}/${name}/`;
  }

  run(callback) {
    if (this.#postponed) this.#postponed.push(callback);
    else callback();
  }

  async sleep(seconds) {
    const postponed = (this.#postponed = []);
    await sleep(seconds * 1000);
    this.#postponed = null;
    for (const callback of postponed) callback();
    return postponed.length;
  }

  get client() {
    const tab = this;
    class TabSocket extends WebSocket {
      emit(...event) {
        tab.run(() => super.emit(...event));
      }
    }
    const clock = {
      setTimeout(callback, ms) {
        const timer = setTimeout(() => tab.run(() => timer.cleared || callback()), ms / HASTE);
        return timer;
      },
      clearTimeout(timer) {
        if (timer) timer.cleared = true;
        clearTimeout(timer);
      },
    };
    return (this.madeClient ??= new TaskClient({
      url: `${this.url}tasks/`,
      headers: () => this.headers,
      WebSocket: this.kind === "socket" ? TabSocket : null,
      heartbeat: 1000 * HASTE,
      clock,
      random,
    }));
  }
}

async function watchWithClient(tab, task) {
  const after = random() < 0.7 ? 0 : undefined;
  const recording = new Recording(tab.name, task, after ?? null);
  if (config.restless && random() < 0.25) await sleep(between(0, 5000));
  const watch = tab.client.watch(task, { after });
  let shown = null;
  const listen = () => {
    watch.onEvent((event) => recording.event(event));
    watch.onReset((snapshot) => recording.snapshot(snapshot));
    watch.subscribe(({ seq, state, ended, error }) => {
      if (state && state !== shown) recording.see("view", seq, (shown = state));
      recording.done ||= ended;
      if (error) recording.fail(error);
    });
  };
  listen();
  if (config.restless && random() < 0.25) {
    await sleep(between(0, 4000));
    watch.close();
    await sleep(between(0, 1000));
    listen();
  }
}

/** No ordering logic at all: whatever arrives is shown. */
function watchWithEventSource(tab, task, path) {
  const recording = new Recording(tab.name, task, 0);
  const source = new EventSource(tab.url + path, {
    tab,
    onError: (error) => recording.fail(error),
    onMessage(type, data) {
      if (type === "message") {
        const message = JSON.parse(data);
        if (message.op === "snapshot") recording.snapshot(message);
        else recording.event(message);
        recording.done = ENDINGS.includes(message.type);
      }
      if (recording.done || type === "end") source.close();
    },
  });
}

/** SSE through the client's Sequencer, which opens the stream again at its cursor when it is behind. */
function watchWithSequencer(tab, task) {
  const recording = new Recording(tab.name, task, 0);
  const sequencer = new Sequencer(0);
  const open = () => {
    const source = new EventSource(`${tab.url}tasks/${task}/stream/?after=${sequencer.cursor}`, {
      tab,
      onError: (error) => (error === "HTTP 204" ? open() : recording.fail(error)),
      onMessage(type, data) {
        const message = type === "message" && JSON.parse(data);
        if (message.op === "snapshot") recording.snapshot(message);
        else if (message) for (const event of sequencer.takeEvent(message)) recording.event(event);
        recording.done = sequencer.ended;
        if (message && !sequencer.ended && !sequencer.behind) return;
        source.close();
        if (!sequencer.ended) setTimeout(open, 200);
      },
    });
  };
  open();
}

/** A plain consumer has no history, so nothing before its first event is held against it. */
function watchPlainConsumer(tab, task, recording = new Recording(tab.name, task, null)) {
  const socket = new WebSocket(`${tab.url.replace("http", "ws")}channels/${task}/`);
  socket.on("error", () => {});
  socket.on("close", () => recording.done || setTimeout(watchPlainConsumer, 300, tab, task, recording));
  socket.on("message", (data) =>
    tab.run(() => {
      if (recording.done) return;
      const event = JSON.parse(data);
      recording.event(event);
      recording.done = ENDINGS.includes(event.type);
      if (recording.done) socket.close();
    }),
  );
}

async function readSnapshots(tab, task) {
  const recording = new Recording(tab.name, task, null);
  while (!recording.done) {
    await sleep(between(200, 3000));
    const snapshot = await tab.client.request(`${task}/`).catch((error) => {
      if (error.code === "not_found") recording.fail(error);
    });
    if (snapshot) recording.snapshot(snapshot);
    recording.done ||= ENDINGS.includes(`task.${snapshot?.state.status}`);
  }
}

const KINDS = {
  socket: watchWithClient,
  poll: watchWithClient,
  sse: (tab, task) => watchWithEventSource(tab, task, `tasks/${task}/stream/?after=0`),
  sequenced: watchWithSequencer,
  snapshots: readSnapshots,
  channels: watchPlainConsumer,
  eventstream: (tab, task) => watchWithEventSource(tab, task, `eventstream/${task}/?lastEventId=${task}:0`),
};

if (config.without === "buffer") {
  // An early event is applied at once, and not kept until those before it have come.
  const { takeEvent } = Sequencer.prototype;
  Sequencer.prototype.takeEvent = function (event) {
    if (!this.state || this.ended || event.seq <= this.seq + 1) return takeEvent.call(this, event);
    Object.assign(this, { seq: event.seq, cursor: event.cursor, state: applyEvent(this.state, event) });
    return [event];
  };
}

const tabs = Object.fromEntries(config.viewers.map((name) => [name, new Tab(name)]));

takeOrders({
  watch({ task }) {
    for (const tab of Object.values(tabs)) KINDS[tab.kind](tab, task);
  },
  sleep: ({ viewer, seconds }) => tabs[viewer].sleep(seconds),
  waiting: () => recordings.filter((each) => !each.done).map((each) => each.viewer),
  save() {
    const text = `{"values":[${[...values.keys()]}],"recordings":${JSON.stringify(recordings)}}`;
    writeFileSync(`${config.directory}/viewers.json`, text);
  },
});

// The server ends a subscription with the task's ending. That frame and its heartbeat are both lost here.
import { TaskClient } from "../../../taskevents/static/taskevents/client.js";

const task = "00000000-0000-4000-8000-000000000001";
const event = (seq, type, status) => ({ seq, cursor: `${seq}`, type, set: { status, text: {} } });
const log = [event(1, "task.created", "pending"), event(2, "task.completed", "completed")];

class Wire {
  constructor() {
    setTimeout(() => this.onopen());
    setInterval(() => this.#say({ op: "heartbeat", n: 1, heads: {} }), 50);
  }

  send(text) {
    const { op, after } = JSON.parse(text);
    if (op === "subscribe") setTimeout(() => this.#say({ op: "events", task, events: [log[after]] }));
  }

  close() {}

  #say(frame) {
    this.onmessage({ data: JSON.stringify(frame) });
  }
}

const client = new TaskClient({ url: "http://127.0.0.1/", WebSocket: Wire, fetch: () => new Promise(() => {}) });
client.watch(task, { after: 0, token: "token" }).subscribe(({ ended }) => ended && process.exit(0));

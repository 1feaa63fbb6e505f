// Many separate clients on one task. Prints when each first tried to reconnect after losing its socket.

import { WebSocket } from "ws";

import { TaskClient } from "../../taskevents/static/taskevents/client.js";

const [url, task, token, size] = process.argv.slice(2);

function join() {
  const member = { tries: [], lives: 0, connection: "idle" };
  class Timed extends WebSocket {
    constructor(address) {
      super(address);
      if (member.lives > 0) member.tries.push(performance.now());
    }
  }
  member.watch = new TaskClient({ url, WebSocket: Timed }).watch(task, { token });
  member.watch.subscribe(({ connection }) => {
    if (connection === member.connection) return;
    member.connection = connection;
    if (connection !== "live") return;
    const lives = ++member.lives;
    if (crowd.every((other) => other.lives >= lives)) console.log(`all live ${lives}`);
  });
  return member;
}

const crowd = Array.from({ length: Number(size) }, join);
const views = await Promise.all(crowd.map(({ watch }) => watch.finished()));
console.log(JSON.stringify({ tries: crowd.map(({ tries }) => tries[0]), results: views.map(({ state }) => state.result) }));

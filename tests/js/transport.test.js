import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";

import { Server, created, event, observe, progress, seededRandom, taskId } from "./simulation.js";

const TASK = taskId(1);
const pauses = (moments) => moments.slice(1).map(({ at }, index) => at - moments[index].at);
let server, clock;

beforeEach(() => {
  server = new Server();
  ({ clock } = server);
  server.append(TASK, created());
});

async function watching(options) {
  const client = server.client(options);
  const seen = Object.assign(observe(client, TASK), { client });
  await clock.advance();
  return seen;
}

function losing(...events) {
  server.delays = () => [];
  server.append(TASK, ...events);
  server.delays = () => [0];
}

test("many tasks share one socket and one ticket, which is renewed in time", async () => {
  const { client } = await watching();
  for (let number = 2; number <= 20; number++) {
    server.append(taskId(number), created());
    observe(client, taskId(number));
  }
  await clock.advance(59_000);
  assert.deepEqual(server.sockets.map(({ url }) => url), ["ws://site.test/tasks/ws/"]);
  assert.equal(server.socket.received[0].op, "auth");
  assert.deepEqual(["subscribe", "auth", "ack"].map((op) => server.socket.sent(op).length), [20, 2, 3]);
  assert.deepEqual(server.requestsTo("poll/"), []);
});

test("a jump asks once for a replay", async () => {
  const seen = await watching();
  losing(progress(2));
  for (const seq of [3, 4, 5]) server.append(TASK, progress(seq));
  await clock.advance();
  assert.deepEqual(seen.seqs, [2, 3, 4, 5]);
  assert.deepEqual(seen.view.counters, { dropped: 3, buffered: 3, replayed: 1, resets: 0 });
});

test("a lost replay is asked for again as soon after many gaps as after the first", async () => {
  const seen = await watching();
  for (let seq = 2; seq < 20; seq += 2) {
    losing(progress(seq));
    server.append(TASK, progress(seq + 1));
    let replays = 0;
    server.delays = () => (seq === 18 && ++replays === 1 ? [] : [0]);
    await clock.advance(10);
  }
  assert.equal(seen.view.seq, 17);
  await clock.advance(500);
  assert.equal(seen.view.seq, 19);
});

test("a server that is slow to answer a subscription is not asked again at once", async () => {
  server.delays = () => [1900];
  const seen = observe(server.client({ random: () => 0 }), TASK);
  await clock.advance(10_000);
  assert.deepEqual([seen.view.connection, server.socket.sent("subscribe").length], ["live", 1]);
});

test("a heartbeat reveals a lost ending, and a lost replay is asked for again", async () => {
  const seen = await watching();
  losing(event(2, { set: { status: "failed" } }));
  let replays = 0;
  server.delays = ({ op }) => (op === "events" && ++replays < 3 ? [] : [0]);
  await clock.advance(25_000);
  assert.deepEqual([seen.view.state.status, seen.view.counters.replayed], ["failed", 3]);
});

test("a refused upgrade polls at once, and the socket takes over when it can", async () => {
  server.upgrades = "refuse";
  const seen = await watching();
  assert.deepEqual([seen.view.seq, seen.view.connection], [1, "polling"]);
  server.append(TASK, progress(2));
  server.upgrades = "accept";
  await clock.advance(5000);
  const polls = server.requestsTo("poll/").length;
  server.append(TASK, progress(3));
  await clock.advance(10_000);
  assert.deepEqual([seen.seqs, seen.view.connection, server.requestsTo("poll/").length], [[2, 3], "live", polls]);
  assert.ok(!seen.views.some(({ connection }) => connection === "reconnecting"));
});

test("an upgrade that hangs delays polling by one second", async () => {
  server.upgrades = "hang";
  const seen = await watching();
  await clock.advance(1000);
  assert.deepEqual([seen.view.seq, seen.view.connection], [1, "polling"]);
});

test("polling pages through a backlog without pausing, and splits many tasks", async () => {
  server.pageSize = 2;
  server.append(TASK, ...[2, 3, 4, 5, 6, 7].map(progress));
  const client = server.client({ WebSocket: null });
  const seen = observe(client, TASK, { after: 0 });
  for (let number = 2; number <= 150; number++) {
    server.append(taskId(number), created());
    observe(client, taskId(number));
  }
  await clock.advance();
  assert.deepEqual(seen.seqs, [1, 2, 3, 4, 5, 6, 7]);
  const taskCounts = server.requestsTo("poll/").map(({ body }) => Object.keys(body.tasks).length);
  assert.deepEqual(new Set(taskCounts), new Set([100, 50]));
});

test("an outage says reconnecting, backs off, and ends with nothing missed", async () => {
  const seen = await watching();
  server.isDown = true;
  server.socket.drop();
  server.append(TASK, progress(2));
  await clock.advance(60_000);
  assert.equal(seen.view.connection, "reconnecting");
  assert.deepEqual(pauses(server.requestsTo("poll/")).slice(0, 4), [2500, 5000, 9375, 9375]);
  server.isDown = false;
  const failedPolls = server.requestsTo("poll/").length;
  await clock.advance(10_000);
  assert.deepEqual([seen.seqs, seen.view.connection], [[2], "live"]);
  assert.equal(server.requestsTo("poll/").length - failedPolls, 1, "The first poll that works brings the socket back.");
});

test("backoff resets after a healthy subscription, not when a socket merely opens", async () => {
  server.upgrades = "drop";
  await watching();
  await clock.advance(40_000);
  assert.deepEqual(pauses(server.sockets), [2500, 5000, 10_000, 20_000]);
  server.upgrades = "accept";
  await clock.advance(60_000);
  const droppedAt = clock.now;
  server.socket.drop();
  await clock.advance(10_000);
  assert.equal(server.socket.at - droppedAt, 2500);
});

test("a silent socket is replaced, and its late frames are ignored", async () => {
  const seen = await watching();
  const silent = server.socket;
  silent.isSilent = true;
  server.append(TASK, progress(2));
  await clock.advance(45_000);
  silent.onmessage({ data: JSON.stringify({ op: "error", task: TASK, code: "not_found" }) });
  silent.onclose();
  assert.deepEqual([silent.isClosed, seen.seqs, seen.view.connection, seen.view.error], [true, [2], "live", null]);
});

test("waking catches up at once, and finds a dead socket soon", async () => {
  const seen = await watching();
  const dead = server.socket;
  dead.isSilent = true;
  server.append(TASK, progress(2));
  seen.client.wake();
  await clock.advance();
  assert.deepEqual(seen.seqs, [2]);
  await clock.advance(3000);
  assert.ok(dead.isClosed);
});

test("a sleep that no event announces is noticed", async (t) => {
  const seen = await watching();
  server.socket.isSilent = true;
  server.append(TASK, progress(2));
  await clock.advance(10_000);
  assert.equal(seen.view.seq, 1);
  const later = Date.now() + 60_000;
  t.mock.method(Date, "now", () => later);
  await clock.advance(2000);
  assert.equal(seen.view.seq, 2);
});

test("a logout stops the user's tasks but not a token's, and a new login resumes them", async () => {
  const seen = await watching({ random: seededRandom(1) });
  server.append(taskId(2), created());
  const bearer = observe(seen.client, taskId(2), { token: "secret" });
  server.sessionUser = null;
  await clock.advance(60_000);
  server.append(TASK, progress(2));
  server.append(taskId(2), progress(2));
  await clock.advance();
  assert.deepEqual([seen.view.error.code, seen.seqs, bearer.seqs], ["unauthenticated", [], [2]]);
  server.sessionUser = "alice";
  seen.client.wake();
  await clock.advance();
  assert.deepEqual([seen.view.error, seen.view.seq], [null, 2]);
});

test("a ticket that ran out while the page slept is not a logout", async () => {
  const seen = await watching();
  server.socket.push({ op: "error", task: TASK, code: "unauthenticated" });
  await clock.advance(5000);
  assert.deepEqual([seen.view.error, seen.view.connection, server.sockets.length], [null, "live", 2]);
  assert.equal(server.requestsTo("ticket/").length, 2);
});

test("a new socket uses the last ticket until its renewal is due, or the page wakes", async () => {
  const { client } = await watching();
  const tickets = () => server.socket.sent("auth").map(({ ticket }) => ticket);
  server.socket.drop();
  await clock.advance(45_000);
  assert.deepEqual(tickets(), ["alice at 0", "alice at 42000"]);
  await clock.advance(38_000);
  server.socket.drop();
  await clock.advance(3000);
  assert.deepEqual(tickets(), ["alice at 84250"]);
  server.socket.drop();
  client.wake();
  await clock.advance();
  assert.deepEqual(tickets(), ["alice at 86000"]);
});

test("an unknown op is ignored, and an unreadable frame costs only the socket", async (t) => {
  t.mock.method(console, "error", () => {});
  const seen = await watching();
  server.socket.push({ op: "novel", task: TASK });
  await clock.advance();
  assert.equal(seen.view.connection, "live");
  server.socket.onmessage({ data: "<html>" });
  server.append(TASK, progress(2));
  await clock.advance(5000);
  assert.deepEqual([seen.seqs, server.sockets.length], [[2], 2]);
});

test("the inbox rings by socket, and on a timer without one", async () => {
  let rings = 0;
  const stop = server.client().onInbox(() => rings++);
  await clock.advance(20_000);
  assert.equal(rings, 1);
  server.upgrades = "refuse";
  server.socket.drop();
  await clock.advance(10_000);
  assert.equal(rings, 2);
  await clock.advance(10_000);
  assert.equal(rings, 4);
  stop();
  await clock.advance();
  assert.equal(clock.timers.size, 0);
});

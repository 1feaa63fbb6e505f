import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";

import { TaskClient, sharedClient } from "../../taskevents/static/taskevents/client.js";
import { Server, created, event, observe, progress, taskId } from "./simulation.js";

const TASK = taskId(1);
const ending = (seq) => event(seq, { set: { status: "completed" } });
let server, clock, client;

beforeEach(() => {
  server = new Server();
  ({ clock } = server);
  client = server.client();
  server.append(TASK, created(), progress(2), progress(3));
});

test("a watch starts from a snapshot, follows to the ending and leaves nothing running", async () => {
  const seen = observe(client, TASK);
  const finished = seen.watch.finished();
  await clock.advance();
  assert.equal(seen.view.connection, "live");
  server.append(TASK, progress(4), ending(5));
  await clock.advance();
  assert.deepEqual([seen.resets, seen.seqs], [[[3, undefined]], [4, 5]]);
  assert.deepEqual((await finished).state, server.snapshot(TASK).state);
  assert.deepEqual([server.socket.isClosed, clock.timers.size, client.connection], [true, 0, "idle"]);
});

test("nothing connects without a listener, or for a snapshot that has ended", async () => {
  client.watch(TASK);
  server.append(TASK, ending(4));
  await client.watch(TASK, { snapshot: server.snapshot(TASK) }).finished();
  await clock.advance(60_000);
  assert.deepEqual([server.sockets, server.requests], [[], []]);
});

test("the view is one frozen object until something changes", async () => {
  const seen = observe(client, TASK);
  await clock.advance();
  const { view } = seen;
  await clock.advance(50_000);
  assert.equal(seen.view, view);
  assert.throws(() => (view.state.progress.current = 0), TypeError);
});

test("listening again, as React does, resumes where it stopped", async () => {
  const watch = client.watch(TASK);
  const stop = watch.subscribe(() => {});
  await clock.advance();
  stop();
  await clock.advance();
  assert.ok(server.socket.isClosed);
  server.append(TASK, progress(4));
  const heard = [];
  watch.subscribe(() => {})();
  watch.onEvent(({ seq }) => heard.push(seq));
  await clock.advance();
  assert.deepEqual(heard, [4]);
  assert.equal(server.sockets.length, 2);
});

test("watches of one task share a subscription, and each gets the events it asked for", async () => {
  const plain = observe(client, TASK, { snapshot: server.snapshot(TASK) });
  await clock.advance();
  const [whole, middle, late] = [{ after: 0 }, { after: "2-m" }, {}].map((options) => observe(client, TASK, options));
  await clock.advance();
  assert.equal(late.view.seq, 3);
  server.append(TASK, ending(4));
  await clock.advance();
  assert.deepEqual([plain.seqs, whole.seqs, middle.seqs, late.seqs], [[4], [1, 2, 3, 4], [3, 4], [4]]);
  assert.deepEqual([plain.resets, whole.resets, middle.resets, late.resets], [[], [], [], [[3, undefined]]]);
  assert.deepEqual(server.socket.sent("subscribe").map(({ after }) => after), ["3-m", "0"]);
  assert.equal(plain.view.counters.dropped, 0);
});

for (const [transport, options] of Object.entries({ socket: {}, polling: { WebSocket: null } })) {
  for (const [after, seqs] of [[0, [1, 2, 3, 4]], ["2-m", [3, 4]], [4, []]]) {
    test(`an ended task gives its events after ${after}, and its state, by ${transport}`, async () => {
      server.append(TASK, ending(4));
      const seen = observe(server.client(options), TASK, { after });
      await clock.advance();
      assert.deepEqual([seen.seqs, seen.resets, seen.view.ended], [seqs, [], true]);
      assert.deepEqual(seen.view.state, server.snapshot(TASK).state);
    });
  }

  for (const after of ["2-other", "3-other", "9-other"]) {
    test(`the cursor ${after} of another history gives a reset by ${transport}`, async () => {
      const seen = observe(server.client(options), TASK, { after });
      await clock.advance();
      server.append(TASK, progress(4));
      await clock.advance(1000);
      assert.deepEqual([seen.resets, seen.seqs], [[[3, "forked"]], [4]]);
    });
  }

  test(`an unknown task fails alone by ${transport}`, async () => {
    client = server.client(options);
    const known = observe(client, TASK);
    const refused = assert.rejects(client.watch(taskId(2)).finished(), { name: "TaskError", code: "not_found" });
    await clock.advance();
    await refused;
    assert.deepEqual([known.view.seq, known.view.error], [3, null]);
  });

  test(`prompt_closed carries the prompts, and retry() resumes the watch, by ${transport}`, async () => {
    const prompts = [{ id: "p1", name: "pay", status: "answered", value: true, by_me: true }];
    server.closedPrompts.set(TASK, prompts);
    const seen = observe(server.client(options), TASK, { snapshot: server.snapshot(TASK) });
    await clock.advance();
    assert.deepEqual([seen.view.error.code, seen.view.error.prompts], ["prompt_closed", prompts]);
    await assert.rejects(seen.watch.rights(), { code: "prompt_closed", prompts });
    server.closedPrompts.clear();
    server.append(TASK, progress(4));
    seen.watch.retry();
    await clock.advance();
    assert.deepEqual([seen.view.error, seen.seqs], [null, [4]]);
  });

  test(`an expired token is replaced, even if the first try fails, by ${transport}`, async () => {
    const replies = [() => Promise.reject(new Error("offline")), async () => "new"];
    server.sessionUser = null;
    server.expiredTokens.add("old");
    const seen = observe(server.client(options), TASK, { token: "old", refreshToken: () => replies.shift()() });
    await clock.advance(10_000);
    assert.deepEqual([seen.view.seq, seen.view.error], [3, null]);
    assert.deepEqual(server.requestsTo("ticket/"), []);
  });
}

test("an expired token with no replacement is an error", async () => {
  server.expiredTokens.add("old");
  const seen = observe(client, TASK, { token: "old" });
  await clock.advance();
  assert.deepEqual([seen.view.error.code, seen.view.connection, clock.timers.size], ["token_expired", "idle", 0]);
});

test("an expired token does not stop a watch of the same task that has the user's login", async () => {
  server.expiredTokens.add("old");
  const [own] = [observe(client, TASK), observe(client, TASK, { token: "old" })];
  await clock.advance(1000);
  assert.deepEqual([own.view.seq, own.view.error], [3, null]);
});

test("a watch that starts behind others of its task is told that it was reset", async () => {
  const snapshot = server.snapshot(TASK);
  observe(client, TASK);
  server.append(TASK, progress(4));
  await clock.advance();
  const late = observe(client, TASK, { snapshot });
  server.append(TASK, progress(5));
  await clock.advance();
  assert.deepEqual([late.resets, late.seqs], [[[4, undefined]], [5]]);
});

test("a listed task is refused as a snapshot", () => {
  const snapshot = { ...server.snapshot(TASK), state: { status: "running" } };
  assert.throws(() => client.watch(TASK, { snapshot }), /no state.text/);
});

test("a hook that only gives expired tokens is called less and less often", async () => {
  let calls = 0;
  server.expiredTokens = { has: () => true };
  observe(client, TASK, { token: "old", refreshToken: async () => `stale ${++calls}` });
  await clock.advance(60_000);
  assert.ok(calls > 3 && calls < 15, `${calls} calls`);
});

test("a snapshot too big for a frame is fetched, and keeps its reason", async () => {
  server.sendsBigSnapshots = false;
  const snapshot = { ...server.snapshot(TASK), seq: 7, cursor: "7-other" };
  const seen = observe(client, TASK, { snapshot, token: "secret" });
  await clock.advance();
  server.append(TASK, progress(4));
  await clock.advance();
  assert.deepEqual([seen.resets, seen.seqs], [[[3, "forked"]], [4]]);
});

test("a token is sent in a header, never in a URL", async () => {
  server.sendsBigSnapshots = false;
  await observe(client, TASK, { token: "secret" }).watch.rights();
  await clock.advance();
  assert.deepEqual(
    server.requests.map(({ path, query, headers }) => [path, query, headers["X-Task-Token"]]),
    [
      [`/tasks/${TASK}/rights/`, {}, "secret"],
      [`/tasks/${TASK}/`, {}, "secret"],
    ],
  );
});

test("a listener that throws harms no other", async (t) => {
  const report = t.mock.method(console, "error", () => {});
  client.watch(TASK, { after: 0 }).onEvent(() => assert.fail("a bug in the page"));
  const seen = observe(client, TASK, { after: 0 });
  await clock.advance();
  assert.deepEqual([seen.seqs, report.mock.callCount()], [[1, 2, 3], 3]);
});

test("cancel and answer carry the CSRF token and fresh headers, and a refusal has its code", async () => {
  let issued = 0;
  const headers = async () => ({ Authorization: `Bearer ${++issued}` });
  const watch = server.client({ csrfToken: "csrf", csrfHeader: "X-XSRF", headers }).watch(TASK);
  await watch.answer("send", false);
  server.append(TASK, ending(4));
  await assert.rejects(watch.cancel("late"), { code: "finished", message: "It has ended." });
  assert.deepEqual(
    server.requests.map(({ body, headers }) => [body, headers["X-XSRF"], headers.Authorization]),
    [
      [{ prompt: "send", value: false }, "csrf", "Bearer 1"],
      [{ reason: "late" }, "csrf", "Bearer 2"],
    ],
  );
});

test("an id may be spelled as people paste it, and a wrong argument is named", () => {
  assert.equal(client.watch(" ABCDEF00000040008000000000000001\n").task, "abcdef00-0000-4000-8000-000000000001");
  assert.throws(() => client.watch(undefined), /"undefined" is not a task id/);
  assert.throws(() => client.watch(taskId(2), { snapshot: server.snapshot(TASK) }), /snapshot is of task/);
  assert.throws(() => new TaskClient({}), /needs a url/);
});

test("a page has one client for a URL, with the newest CSRF token", () => {
  const first = sharedClient({ url: "http://site.test/tasks/", csrfToken: "old" });
  assert.equal(sharedClient({ url: "http://site.test/tasks", csrfToken: "new" }), first);
  assert.equal(first.csrfToken, "new");
});

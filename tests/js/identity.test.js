// No ticket, subscription or cached state outlives the user that it was issued to.

import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";

import { sharedClient } from "../../taskevents/static/taskevents/client.js";
import { Server, created, event, observe, progress, seededRandom, taskId } from "./simulation.js";

const [ALICE_TASK, BOB_TASK, SHARED_TASK] = [1, 2, 3].map(taskId);
const TRANSPORTS = { live: {}, polling: { WebSocket: null } };
let server, clock, jwt;

const getHeaders = async () => (jwt ? { Authorization: `Bearer ${jwt}` } : {});
const createClient = (options) => server.client({ headers: getHeaders, ...options });
const getErrorCodes = ({ views }) => views.flatMap(({ error }) => error?.code ?? []);
const getTicketCount = () => server.requestsTo("ticket/").length;

function assertRefused({ view }, code) {
  assert.deepEqual([view.error?.code, view.state, view.name, view.connection], [code, null, null, "idle"]);
}

beforeEach(() => {
  server = new Server();
  ({ clock } = server);
  server.sessionUser = null;
  jwt = "alice.1";
  for (const task of [ALICE_TASK, BOB_TASK, SHARED_TASK]) server.append(task, created());
  server.viewers.set(ALICE_TASK, ["alice"]).set(BOB_TASK, ["bob"]);
});

for (const [connection, options] of Object.entries(TRANSPORTS)) {
  test(`${connection}: a switch of headers stops one user's watch and retries the other's`, async () => {
    const client = createClient(options);
    const [alice, bob] = [observe(client, ALICE_TASK), observe(client, BOB_TASK)];
    await clock.advance();
    assert.deepEqual([alice.view.connection, bob.view.error.code], [connection, "not_found"]);
    jwt = "bob.1";
    await clock.advance(2000);
    server.append(ALICE_TASK, progress(2));
    server.append(BOB_TASK, progress(2));
    await clock.advance(1000);
    assertRefused(alice, "not_found");
    assert.deepEqual([alice.seqs, bob.seqs, bob.view.error, bob.view.connection], [[], [2], null, connection]);
  });

  for (const credential of ["headers", "cookies"]) {
    test(`${connection}: a watch that starts after a switch of ${credential} is the new user's`, async () => {
      const setUser = (user) => (credential === "headers" ? (jwt = `${user}.1`) : (server.sessionUser = user));
      jwt = null;
      setUser("alice");
      const client = createClient(options);
      const earlier = observe(client, ALICE_TASK);
      await clock.advance();
      setUser("bob");
      const [bob, later] = [observe(client, BOB_TASK), observe(client, ALICE_TASK)];
      await clock.advance();
      assertRefused(earlier, "not_found");
      assertRefused(later, "not_found");
      assert.deepEqual(later.views.filter((view) => view.state || view.connection === connection), []);
      assert.deepEqual([getErrorCodes(bob), bob.view.seq, bob.view.connection], [[], 1, connection]);
    });
  }

  test(`${connection}: a switch of cookies is detected without a call to the client`, async () => {
    server.sessionUser = "alice";
    const client = server.client(options);
    const [alice, bob] = [observe(client, ALICE_TASK), observe(client, BOB_TASK)];
    await clock.advance();
    server.sessionUser = "bob";
    await clock.advance(connection === "live" ? 48_000 : 1000);
    assertRefused(alice, "not_found");
    assert.deepEqual([bob.view.error, bob.view.seq], [null, 1]);
  });

  test(`${connection}: a sign-out discards the state, except a token's, and a sign-in restores it`, async () => {
    const client = createClient(options);
    const [alice, bearer] = [observe(client, ALICE_TASK), observe(client, BOB_TASK, { token: "secret" })];
    await clock.advance();
    jwt = null;
    await clock.advance(2000);
    server.append(BOB_TASK, progress(2));
    await clock.advance(1000);
    assertRefused(alice, "unauthenticated");
    assert.deepEqual([bearer.seqs, bearer.resets.length, getErrorCodes(bearer)], [[2], 1, []]);
    bearer.watch.close();
    await clock.advance(60_000);
    jwt = "alice.2";
    await clock.advance(2000);
    assert.deepEqual([alice.view.error, alice.view.seq, alice.view.connection], [null, 1, connection]);
  });

  test(`${connection}: a task that both users see gives each event once across a switch`, async () => {
    const observed = observe(createClient(options), SHARED_TASK, { after: 0 });
    await clock.advance();
    jwt = "bob.1";
    for (const seq of [2, 3, 4, 5]) {
      server.append(SHARED_TASK, progress(seq));
      await clock.advance(1000);
    }
    assert.deepEqual([observed.seqs, getErrorCodes(observed)], [[1, 2, 3, 4, 5], []]);
    assert.deepEqual(observed.view.state, server.snapshot(SHARED_TASK).state);
  });

  test(`${connection}: rotation of a JWT is invisible, though the old one is revoked in flight`, async () => {
    server.requestDelay = () => 700;
    const observed = observe(createClient(options), ALICE_TASK);
    await clock.advance(5000);
    const viewCount = observed.views.length;
    for (let version = 2; version <= 21; version++) {
      server.revokedHeaders.add(`Bearer ${jwt}`);
      jwt = `alice.${version}`;
      await clock.advance(500);
      server.append(ALICE_TASK, progress(version));
      await clock.advance(7000);
    }
    assert.equal(observed.seqs.length, 20);
    const laterViews = observed.views.slice(viewCount);
    const abnormalViews = laterViews.filter((view) => !view.state || view.connection !== connection);
    assert.deepEqual([abnormalViews, server.sockets.length], [[], connection === "live" ? 1 : 0]);
    assert.ok(getTicketCount() <= 45, `${getTicketCount()} ticket requests`);
  });

  test(`${connection}: a header that differs on every call causes no request storm and hides no switch`, async () => {
    let requestId = 0;
    const headers = async () => ({ ...(await getHeaders()), "X-Request-ID": String(++requestId) });
    const observed = observe(createClient({ ...options, headers }), ALICE_TASK);
    await clock.advance(120_000);
    assert.equal(observed.view.connection, connection);
    assert.ok(getTicketCount() <= 6, `${getTicketCount()} ticket requests`);
    jwt = "bob.1";
    await clock.advance(2000);
    assertRefused(observed, "not_found");
  });

  test(`${connection}: the result of an ended task is not given to the next user`, async () => {
    server.append(ALICE_TASK, event(2, { set: { status: "completed", result: "confidential" } }));
    const client = createClient(options);
    const earlier = observe(client, ALICE_TASK);
    await clock.advance();
    assert.ok(earlier.view.ended);
    jwt = "bob.1";
    await Promise.all([assert.rejects(client.watch(ALICE_TASK).finished(), { code: "not_found" }), clock.advance()]);
    assertRefused(earlier, "not_found");
  });
}

for (const [request, path, options] of [
  ["ticket", "/ticket/", {}],
  ["poll", "/poll/", { WebSocket: null }],
  ["large snapshot", `/${ALICE_TASK}/`, {}],
]) {
  test(`a ${request} response that was in flight during a switch is discarded`, async () => {
    server.sendsBigSnapshots = request !== "large snapshot";
    server.responseDelay = (requestPath) => (requestPath.endsWith(path) ? 300 : 0);
    const observed = observe(createClient(options), ALICE_TASK);
    await clock.advance(100);
    assert.equal(server.requestsTo(path).length, 1);
    jwt = "bob.1";
    await clock.advance(1500);
    assertRefused(observed, "not_found");
    assert.deepEqual([observed.resets, observed.views.filter(({ state }) => state)], [[], []]);
  });
}

for (const [credential, switchUser] of Object.entries({
  headers: () => (jwt = "bob.1"),
  "cookies and wake()": (client) => {
    server.sessionUser = "bob";
    client.wake();
  },
})) {
  test(`after a switch of ${credential}, no frame for the previous user is delivered`, async () => {
    server.sessionUser = "alice";
    const client = credential === "headers" ? createClient() : server.client();
    const observed = observe(client, ALICE_TASK);
    await clock.advance();
    server.responseDelay = () => 300;
    switchUser(client);
    server.append(ALICE_TASK, progress(2));
    await clock.advance(1000);
    assertRefused(observed, "not_found");
    assert.deepEqual(observed.seqs, []);
  });
}

test("a slow headers function delays frames, and keeps their order", async () => {
  const headers = () => new Promise((resolve) => clock.setTimeout(() => resolve(getHeaders()), 50));
  const observed = observe(createClient({ headers }), ALICE_TASK);
  await clock.advance(1000);
  for (const seq of [2, 3, 4, 5, 6]) {
    server.append(ALICE_TASK, progress(seq));
    await clock.advance(20);
  }
  await clock.advance(100);
  assert.deepEqual([observed.seqs, observed.view.counters.buffered], [[2, 3, 4, 5, 6], 0]);
});

test("a poll that was sent between two sessions of one user causes no error", async () => {
  server.sessionUser = "alice";
  server.responseDelay = (path) => (path.endsWith("/poll/") ? 300 : 0);
  const observed = observe(server.client({ WebSocket: null }), ALICE_TASK);
  await clock.advance(1200);
  server.sessionUser = null;
  await clock.advance(200);
  assert.equal(server.requestsTo("poll/").length, 2);
  server.sessionUser = "alice";
  await clock.advance(2000);
  assert.deepEqual([getErrorCodes(observed), observed.view.connection], [[], "polling"]);
});

test("a reconnection does not reuse the previous user's ticket", async () => {
  observe(createClient({ random: () => 0 }), SHARED_TASK);
  await clock.advance();
  server.socket.drop();
  jwt = "bob.1";
  await clock.advance(1500);
  assert.deepEqual(server.sockets.map(({ user }) => user).filter(Boolean), ["alice", "bob"]);
});

test("a switch is detected after rotations too frequent to verify one by one", async () => {
  const observed = observe(createClient(), ALICE_TASK);
  for (let version = 2; version < 10; version++) {
    await clock.advance(2000);
    jwt = `alice.${version}`;
  }
  jwt = "bob.1";
  await clock.advance(4000);
  assertRefused(observed, "not_found");
});

test("a closed watch does not resume from the previous user's state", async () => {
  const { watch } = observe(createClient(), ALICE_TASK, { snapshot: server.snapshot(ALICE_TASK) });
  await clock.advance();
  watch.close();
  await clock.advance();
  assert.equal(clock.timers.size, 0);
  jwt = "bob.1";
  watch.subscribe(() => {});
  await clock.advance();
  assertRefused({ view: watch.getSnapshot() }, "not_found");
});

test("a token that a closed watch supplied does not serve the next user", async () => {
  const client = createClient();
  const [observed, bearer] = [observe(client, ALICE_TASK), observe(client, ALICE_TASK, { token: "secret" })];
  await clock.advance();
  bearer.watch.close();
  jwt = "bob.1";
  await clock.advance(2000);
  assertRefused(observed, "not_found");
});

test("the inbox follows the user through a sign-out, and onUserChange reports each change", async () => {
  const client = createClient();
  const calls = [];
  client.onInbox(() => calls.push(`inbox of ${server.socket.user}`));
  client.onUserChange(() => calls.push("change"));
  for (jwt of ["alice.1", "alice.2", null, "bob.1"]) await clock.advance(2000);
  assert.deepEqual(calls, ["inbox of alice", "change", "change", "inbox of bob"]);
  assert.deepEqual(server.sockets.filter(({ isClosed }) => !isClosed).map(({ user }) => user), ["bob"]);
});

for (const [fault, getFaultyHeaders] of Object.entries({
  throws: () => Promise.reject(new Error("login required")),
  hangs: () => new Promise(() => {}),
})) {
  test(`a headers function that ${fault} stops delivery until it recovers`, async () => {
    let headers = getHeaders;
    const observed = observe(createClient({ headers: () => headers() }), ALICE_TASK);
    await clock.advance();
    headers = getFaultyHeaders;
    await clock.advance(33_000);
    server.append(ALICE_TASK, progress(2));
    await clock.advance(60_000);
    assert.deepEqual([observed.seqs, observed.view.connection], [[], "reconnecting"]);
    headers = getHeaders;
    await clock.advance(120_000);
    assert.deepEqual([observed.seqs, observed.view.connection], [[2], "live"]);
  });
}

test("a switch during an outage takes effect when the server is back", async () => {
  const observed = observe(createClient(), BOB_TASK);
  await clock.advance();
  server.isDown = true;
  jwt = "bob.1";
  await clock.advance(60_000);
  assert.ok(getTicketCount() <= 12, `${getTicketCount()} ticket requests`);
  server.isDown = false;
  await clock.advance(15_000);
  assert.deepEqual([observed.view.error, observed.view.seq], [null, 1]);
});

test("under random switches and faults, an event reaches only its user, and every watch converges", async () => {
  let deliveryCount = 0;
  for (let seed = 1; seed <= 30; seed++) {
    const random = seededRandom(seed);
    const choose = (items) => items[Math.floor(random() * items.length)];
    const owners = new Map([[ALICE_TASK, "alice"], [BOB_TASK, "bob"]]);
    server = Object.assign(new Server(), { sessionUser: null });
    server.requestDelay = server.responseDelay = () => random() * 300;
    server.delays = () => [random() * 300];
    const client = createClient({ random, ...choose(Object.values(TRANSPORTS)) });
    const leakedSeqs = [];
    const watches = [...owners].map(([task, owner]) => {
      server.append(task, created());
      server.viewers.set(task, [owner]);
      const watch = client.watch(task);
      const recordDelivery = ({ seq }) => (jwt?.startsWith(owner) ? deliveryCount++ : leakedSeqs.push(seq));
      watch.onEvent(recordDelivery);
      watch.onReset(recordDelivery);
      return watch;
    });
    for (let seq = 2; seq < 60; seq++) {
      if (seq % 8 === 0) jwt = choose([`alice.${seq}`, `bob.${seq}`, null]);
      if (random() < 0.05) server.socket?.drop();
      if (random() < 0.05) client.wake();
      server.isDown = random() < 0.05;
      for (const task of owners.keys()) server.append(task, progress(seq));
      await server.clock.advance(random() * 1500);
    }
    server.isDown = false;
    jwt = "bob.0";
    await server.clock.advance(60_000);
    const summaries = watches.map((watch) => watch.getSnapshot()).map(({ error, seq }) => [error?.code, seq]);
    assert.deepEqual([leakedSeqs, summaries], [[], [["not_found", 0], [undefined, 59]]], `seed ${seed}`);
  }
  assert.ok(deliveryCount > 300, `${deliveryCount} deliveries`);
});

test("sharedClient applies the newest headers and credentials, and keeps those that a caller omits", async () => {
  const url = "http://shared.test/tasks/";
  server.sessionUser = "alice";
  const client = sharedClient({ ...server.clientOptions, url, headers: getHeaders });
  const [alice, bob] = [observe(client, ALICE_TASK), observe(client, BOB_TASK)];
  const getErrorsAfter = async (options) => {
    assert.equal(sharedClient({ url, ...options }), client);
    await clock.advance();
    return [alice, bob].map(({ view }) => view.error?.code);
  };
  await clock.advance();
  const getBobHeaders = () => ({ Authorization: "Bearer bob.1" });
  assert.deepEqual(await getErrorsAfter({ headers: getBobHeaders }), ["not_found", undefined]);
  assert.deepEqual(await getErrorsAfter({}), ["not_found", undefined]);
  assert.deepEqual(await getErrorsAfter({ headers: undefined }), [undefined, "not_found"]);
  assert.deepEqual(await getErrorsAfter({ credentials: "omit" }), ["unauthenticated", "unauthenticated"]);
});

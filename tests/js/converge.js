// Drops, repeats and shuffles real logs. test_real_logs.py writes them: [{events, snapshots}].

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { Sequencer } from "../../taskevents/static/taskevents/client.js";
import { Server, observe, seededRandom } from "./simulation.js";

const histories = JSON.parse(readFileSync(process.argv[2], "utf8"));
const totals = { runs: 0, compared: 0, dropped: 0, buffered: 0, replayed: 0, resets: 0 };

/** Returns a check that a viewer is at a state the server really had, and never goes back. */
function judge({ snapshots }) {
  const truth = new Map(snapshots.map(({ seq, state }) => [seq, state]));
  let last = 0;
  return ({ seq, state }) => {
    assert.ok(seq >= last, `went back from ${last} to ${seq}`);
    last = seq;
    if (!truth.has(seq)) return;
    assert.deepEqual(state, truth.get(seq));
    totals.compared++;
  };
}

function throughSequencer(history, random) {
  const { events, snapshots } = history;
  const [sequencer, check] = [new Sequencer(0), judge(history)];
  const reach = 1 + random() * events.length;
  const arrivals = [...events, ...events, ...snapshots.filter(() => random() < 0.05)]
    .filter(() => random() > 0.3)
    .map((item) => ({ item, at: item.seq + random() * reach }))
    .sort((a, b) => a.at - b.at);
  for (const { item } of arrivals) {
    if (item.state) sequencer.takeSnapshot(item);
    else sequencer.takeEvent(item);
    check(sequencer);
  }
  for (const event of events.slice(sequencer.seq)) sequencer.takeEvent(event);
  assert.deepEqual(sequencer.state, snapshots.at(-1).state);
  return sequencer.counters;
}

async function throughClient(history, random) {
  const { events, snapshots } = history;
  const [{ task }, server] = [snapshots[0], new Server()];
  server.delays = () => [0, 0].filter(() => random() < 0.5).map(() => random() * 2000);
  server.sendsBigSnapshots = random() < 0.5;
  server.append(task, events[0]);
  const client = server.client({ random });
  const plain = observe(client, task);
  let whole;
  for (const event of events.slice(1)) {
    if (random() < 0.1) whole ??= observe(client, task, { after: 0 });
    if (random() < 0.05) server.upgrades = ["accept", "refuse", "hang"][Math.floor(random() * 3)];
    if (random() < 0.03) server.socket?.drop();
    server.isDown = random() < 0.1;
    server.append(task, event);
    await server.clock.advance(random() * 500);
  }
  whole ??= observe(client, task, { after: 0 });
  server.isDown = false;
  await server.clock.advance(600_000);
  for (const { views, view } of [plain, whole]) {
    views.forEach(judge(history));
    assert.deepEqual([view.ended, view.state], [true, snapshots.at(-1).state]);
  }
  assert.deepEqual(whole.seqs, events.map(({ seq }) => seq));
  assert.equal(server.clock.timers.size, 0);
  return plain.view.counters;
}

for (let seed = 1; seed <= Number(process.argv[3]); seed++) {
  for (const deliver of [throughSequencer, throughClient]) {
    try {
      const counters = await deliver(histories[seed % histories.length], seededRandom(seed));
      for (const [name, count] of Object.entries(counters)) totals[name] += count;
      totals.runs++;
    } catch (error) {
      throw new Error(`${deliver.name} failed with seed ${seed}`, { cause: error });
    }
  }
}
console.log(JSON.stringify(totals));

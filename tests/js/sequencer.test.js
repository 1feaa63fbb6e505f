import assert from "node:assert/strict";
import { test } from "node:test";

import { Sequencer, applyEvent } from "../../taskevents/static/taskevents/client.js";
import { created, event, progress } from "./simulation.js";

const snapshot = (seq, state = {}, reason) => ({
  seq,
  cursor: `${seq}-m`,
  state: { status: "running", text: {}, ...state },
  reason,
});
const seqs = (events) => events.map(({ seq }) => seq);

function at(seq, state) {
  const sequencer = new Sequencer();
  sequencer.takeSnapshot(snapshot(seq, state));
  return sequencer;
}

test("42, then 40, then a snapshot at 45", () => {
  const sequencer = at(39);
  assert.deepEqual(sequencer.takeEvent(progress(42)), []);
  assert.equal(sequencer.seq, 39);
  assert.deepEqual(seqs(sequencer.takeEvent(progress(40))), [40]);
  assert.ok(sequencer.behind);

  sequencer.takeSnapshot(snapshot(45, { status: "completed" }));
  sequencer.takeEvent(event(41, { set: { status: "running" } }));
  assert.deepEqual([sequencer.seq, sequencer.state.status, sequencer.behind], [45, "completed", false]);
  assert.deepEqual(sequencer.counters, { dropped: 1, buffered: 1, resets: 1 });
});

test("a newer snapshot drains the buffer, and an older or equal one is dropped", () => {
  const sequencer = at(1);
  for (const seq of [7, 4, 6, 9]) sequencer.takeEvent(progress(seq));
  assert.deepEqual(seqs(sequencer.takeSnapshot(snapshot(5))), [6, 7]);
  assert.equal(sequencer.takeSnapshot(snapshot(7)), null);
  assert.equal(sequencer.takeSnapshot(snapshot(3)), null);
  assert.equal(sequencer.state.progress.current, 7);
});

test("without a cursor even event 1 waits for a snapshot", () => {
  const sequencer = new Sequencer();
  assert.deepEqual(sequencer.takeEvent(created()), []);
  assert.equal(sequencer.state, null);
});

test("a cursor in the middle of the log orders events but invents no state", () => {
  const sequencer = new Sequencer(" 5-m\n");
  assert.deepEqual(seqs(sequencer.takeEvent(progress(6))), [6]);
  assert.equal(sequencer.state, null);
  for (const cursor of ["", "x", -1, 1.5, null]) assert.throws(() => new Sequencer(cursor), /not a cursor/);
});

test("nothing applies after an ending, not even from the buffer", () => {
  const sequencer = at(1);
  sequencer.takeEvent(event(3, { set: { status: "running" } }));
  assert.deepEqual(seqs(sequencer.takeEvent(event(2, { set: { status: "failed" } }))), [2]);
  assert.equal(sequencer.takeSnapshot(snapshot(9)), null);
  assert.equal(sequencer.state.status, "failed");
});

test("a forked snapshot replaces a later seq, an ending and the buffer", () => {
  const sequencer = at(8);
  sequencer.takeEvent(progress(11));
  sequencer.takeEvent(event(9, { set: { status: "completed" } }));
  sequencer.takeSnapshot(snapshot(4, {}, "forked"));
  assert.deepEqual([sequencer.seq, sequencer.state.status, sequencer.behind], [4, "running", false]);
  assert.deepEqual(seqs([5, 6, 7, 8, 9, 10].flatMap((seq) => sequencer.takeEvent(progress(seq)))), [5, 6, 7, 8, 9, 10]);
});

test("the buffer is bounded, and what didn't fit is known to be missing", () => {
  const sequencer = at(1);
  for (let seq = 3; seq <= 5000; seq++) sequencer.takeEvent(progress(seq));
  assert.equal(sequencer.takeEvent(progress(2)).length, 1001);
  assert.deepEqual([sequencer.behind, sequencer.head], [true, 5000]);
});

test("set comes before append, null is a value, and the old state is untouched", () => {
  const before = applyEvent(null, event(1, { set: { text: { output: "old" }, result: { rows: [1] } } }));
  const after = applyEvent(before, event(2, { set: { text: {}, result: null }, append: { output: "new" }, novel: 1 }));
  assert.deepEqual(after, { text: { output: "new" }, result: null });
  assert.deepEqual(before, { text: { output: "old" }, result: { rows: [1] } });
  assert.throws(() => before.result.rows.push(2), TypeError);
  assert.throws(() => (after.text.output = ""), TypeError);
});

test("streams may be named like Object's own members", () => {
  const append = () => JSON.parse('{"__proto__": "a", "constructor": "b", "toString": "c"}');
  const { text } = [created(), event(2, { append: append() }), event(3, { append: append() })].reduce(applyEvent, null);
  assert.equal(JSON.stringify(text), '{"__proto__":"aa","constructor":"bb","toString":"cc"}');
  assert.equal(Object.getPrototypeOf(text), Object.prototype);
});

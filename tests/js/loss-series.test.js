import assert from "node:assert/strict";
import { test } from "node:test";

import { LossSeries } from "../../static/demo/loss-series.js";

/** Epochs 1 to 4, at seqs 11 to 14, and then a withdrawal. */
function createWithdrawnSeries(data, set) {
  const series = new LossSeries();
  for (const step of [1, 2, 3, 4]) {
    series.applyEvent({ seq: 10 + step, type: "task.metric", data: { loss: 1 / step, step } });
  }
  series.applyEvent({ seq: 15, type: "task.withdrawn", data, set });
  return series;
}

for (const [description, data, set, expectedSteps] of [
  ["after the checkpoint", { after: 12, metrics_after: {} }, { metrics: {} }, [1, 2]],
  ["after the metric's own seq", { after: 12, metrics_after: { loss: 13 } }, { metrics: {} }, [1, 2, 3]],
  ["regardless of another metric's seq", { after: 11, metrics_after: { accuracy: 13 } }, { metrics: {} }, [1]],
  ["only if it sets metrics", { after: 0 }, { text: {} }, [1, 2, 3, 4]],
]) {
  test(`a withdrawal drops points ${description}`, () => {
    assert.deepEqual(createWithdrawnSeries(data, set).points.map(({ step }) => step), expectedSteps);
  });
}

test("a withdrawal with no checkpoint empties the chart, and the next attempt starts it again", () => {
  const series = createWithdrawnSeries({ after: 0, metrics_after: {} }, { metrics: {} });
  assert.deepEqual([series.coordinates, series.caption], ["", ""]);
  series.applyEvent({ seq: 16, type: "task.metric", data: { loss: 0.5, step: 1 } });
  assert.deepEqual([series.coordinates, series.caption], ["0,4", "Loss 0.500 at epoch 1"]);
});

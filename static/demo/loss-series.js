// The points of the training chart, without those that a later attempt withdrew.

/** @import { TaskEvent } from "../../taskevents/static/taskevents/types.js" */

export class LossSeries {
  /** @type {Array<{seq: number, loss: number, step: number}>} */
  points = [];

  /** @param {TaskEvent} event @returns {boolean} Whether the event affects `points`. */
  applyEvent({ seq, type, data, set }) {
    if (type === "task.metric") this.points.push({ seq, loss: data.loss, step: data.step });
    else if (type === "task.withdrawn" && set?.metrics) {
      const lastValidSeq = data.metrics_after?.loss ?? data.after;
      this.points = this.points.filter((point) => point.seq <= lastValidSeq);
    } else return false;
    return true;
  }

  /** The `points` attribute of a polyline in a 100 by 100 viewBox. */
  get coordinates() {
    const maxLoss = Math.max(...this.points.map(({ loss }) => loss));
    const lastIndex = Math.max(1, this.points.length - 1);
    const pairs = this.points.map(({ loss }, index) => `${(100 * index) / lastIndex},${100 - (96 * loss) / maxLoss}`);
    return pairs.join(" ");
  }

  get caption() {
    const lastPoint = this.points.at(-1);
    return lastPoint ? `Loss ${lastPoint.loss.toFixed(3)} at epoch ${lastPoint.step}` : "";
  }
}

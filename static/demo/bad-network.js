// A WebSocket that drops, repeats and delays frames of events while the switch is on.

/** @import { TaskEvent } from "../../taskevents/static/taskevents/types.js" */

const DROP = 0.15;
const REPEAT = 0.2;
const DELAY = 0.3;

/**
 * @param {() => boolean} isBad
 * @param {(events: TaskEvent[]) => () => void} overhear Sees a frame as it is sent. What it returns is called at each arrival.
 */
export function unreliableSocket(isBad, overhear) {
  return class extends WebSocket {
    /** @param {(message: {data: string}) => void} listener */
    set onmessage(listener) {
      this.addEventListener("message", ({ data }) => {
        const frame = JSON.parse(data);
        if (frame.op !== "events") return listener({ data });
        const arrived = overhear(frame.events);
        const deliver = () => {
          arrived();
          listener({ data });
        };
        const deliverLate = () => setTimeout(deliver, 300 + 700 * Math.random());
        if (!isBad()) return deliver();
        if (Math.random() < DROP) return;
        if (Math.random() < REPEAT) deliverLate();
        if (Math.random() < DELAY) deliverLate();
        else deliver();
      });
    }
  };
}

// What the proxy and the viewers share: their configuration, seeded chance, and a port for orders.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export const config = JSON.parse(process.env.CHAOS);

let state = config.seed + 1;

export function random() {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return state / 2 ** 32;
}

export const between = (low, high) => low + random() * (high - low);

export const pick = (items) => items[Math.floor(random() * items.length)];

/** A POST to /<name> calls that order with the body, and answers with its result. */
export function takeOrders(orders) {
  createServer(async (request, response) => {
    const result = await orders[request.url.slice(1)](await json(request));
    response.end(JSON.stringify(result ?? null));
  }).listen(config.control, "127.0.0.1");
}

// One port for each process of the cluster, in front of PostgreSQL.
import { appendFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { config } from "./common.js";

const IDLE = Buffer.from("Z\0\0\0\x05I"); // ReadyForQuery, outside a transaction.

const routes = {};

for (const [node, port] of Object.entries(config.routes)) {
  const route = (routes[node] = { node, sockets: new Set(), partitioned: false, cut: null });
  createServer({ noDelay: true }, (client) => relay(route, client)).listen(port, "127.0.0.1");
}

function relay(route, client) {
  const server = connect({ port: config.database, host: "127.0.0.1", noDelay: true });
  let idle = true;
  let fate = null;
  let pid = null; // From the startup message: site/hooks.py sets application_name to the process id.
  const cut = () => {
    const now = Date.now() / 1000;
    const entry = { is: "fault", fault: { effect: "cut", start: now, end: now, node: route.node, pid } };
    appendFileSync(`${config.directory}/journal`, `${JSON.stringify(entry)}\n`);
    client.destroy();
  };
  client.on("data", (chunk) => {
    pid ??= Number(chunk.toString("latin1").match(/application_name\0(\d+)/)?.[1]) || null;
    const isShortcut = idle && chunk.includes("INSERT INTO"); // One statement, which commits by itself.
    if (route.cut && (chunk.includes("COMMIT") || (isShortcut && route.cut.how !== "stranded"))) {
      fate = route.cut.how;
      route.cut.land();
      if (fate !== "after") return cut();
    }
    server.write(chunk);
  });
  server.on("data", (chunk) => {
    if (fate) return cut();
    idle = chunk.subarray(-IDLE.length).equals(IDLE);
    client.write(chunk);
  });
  for (const [socket, other] of [[client, server], [server, client]]) {
    route.sockets.add(socket);
    if (route.partitioned) socket.pause();
    socket.on("error", () => {});
    socket.on("close", () => {
      route.sockets.delete(socket);
      if (fate !== "stranded") other.destroySoon();
    });
  }
}

/**
 * Cuts the next commit of any of the nodes, "before" PostgreSQL gets it or "after" it has committed.
 * "stranded" cuts only the node's end, so PostgreSQL keeps the transaction open.
 */
export async function cutCommits({ nodes, how, seconds }) {
  let cuts = 0;
  const disarm = () => nodes.forEach((node) => (routes[node].cut = null));
  const land = () => {
    disarm();
    cuts++;
  };
  for (const node of nodes) routes[node].cut = { how, land };
  for (let waited = 0; !cuts && waited < seconds; waited += 0.05) await sleep(50);
  disarm();
  return cuts;
}

/** Nothing passes for a while, and nothing is closed. */
export async function partition({ node, seconds }) {
  const route = routes[node];
  const held = route.sockets.size / 2;
  route.partitioned = true;
  for (const socket of route.sockets) socket.pause();
  await sleep(seconds * 1000);
  route.partitioned = false;
  for (const socket of route.sockets) socket.resume();
  return held;
}

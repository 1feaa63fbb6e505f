// Serves /<viewer>/<path> from either web process, and harms what passes.
// A frame is a WebSocket message in either direction, an SSE message, or one of a poll's frames.
import { createServer, request as send } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocket, WebSocketServer } from "ws";
import { between, config, pick, random } from "./common.js";

const ODDS = 0.4;

const lines = Object.fromEntries(
  config.viewers.map((name) => [name, { episodes: new Set(), connections: new Set(), polled: [] }]),
);

/** One direction of a connection. It keeps the order of frames, unless a fault says otherwise. */
class Pipe {
  #tail = Promise.resolve();

  constructor(line, connection) {
    this.line = line;
    this.connection = connection;
  }

  pass(deliver) {
    if (this.#suffers("drop")) return;
    if (this.#suffers("reorder")) return this.#later(deliver);
    if (this.#suffers("repeat")) this.#later(deliver);
    if (this.#suffers("delay")) this.#tail = Promise.all([this.#tail, sleep(between(200, 1200))]);
    this.inOrder(deliver);
  }

  inOrder(action) {
    this.#tail = this.#tail.then(() => this.connection.blackholed || action());
  }

  #later(deliver) {
    setTimeout(() => this.inOrder(deliver), between(50, 500));
  }

  #suffers(kind) {
    const episode = [...this.line.episodes].find((each) => each.kind === kind);
    return episode && random() < ODDS && ++episode.harmed;
  }
}

function accept(request, downstream, cut) {
  const [, viewer, path] = request.url.match(/^\/([^/]+)(.*)/);
  const line = lines[viewer];
  const connection = { cut, blackholed: false, hasWatchdog: path === "/tasks/ws/" };
  line.connections.add(connection);
  downstream.on("close", () => line.connections.delete(connection));
  return { path, line, connection };
}

const server = createServer((request, response) => {
  const cut = () => response.destroy();
  const { path, line, connection } = accept(request, response, cut);
  const pipe = new Pipe(line, connection);
  const { method, headers } = request;
  const port = pick(config.upstreams);
  const upstream = send({ host: "127.0.0.1", port, path, method, headers, agent: false });
  upstream.on("error", () => pipe.inOrder(cut));
  response.on("close", () => upstream.destroy());
  request.pipe(upstream);
  upstream.on("response", (answer) => {
    const type = answer.headers["content-type"] ?? "";
    const isStream = type.startsWith("text/event-stream");
    let unsent = "";
    response.writeHead(answer.statusCode, { "content-type": type });
    answer.setEncoding("utf8").on("error", () => pipe.inOrder(cut));
    answer.on("data", (text) => {
      unsent += text;
      if (!isStream) return;
      const messages = unsent.split("\n\n");
      unsent = messages.pop();
      for (const each of messages) pipe.pass(() => response.writableEnded || response.write(`${each}\n\n`));
    });
    answer.on("end", () => {
      if (path !== "/tasks/poll/" || answer.statusCode !== 200) return pipe.inOrder(() => response.end(unsent));
      // A frame that is held back comes with a later answer.
      for (const frame of JSON.parse(unsent).frames) pipe.pass(() => line.polled.push(frame));
      pipe.inOrder(() => response.end(JSON.stringify({ frames: line.polled.splice(0) })));
    });
  });
});

const sockets = new WebSocketServer({ noServer: true });

server.on("upgrade", (request, socket, head) => {
  const cut = () => socket.destroy();
  const { path, line, connection } = accept(request, socket, cut);
  const [down, up] = [new Pipe(line, connection), new Pipe(line, connection)];
  const url = `ws://127.0.0.1:${pick(config.upstreams)}${path}`;
  const upstream = new WebSocket(url, { perMessageDeflate: false });
  socket.on("error", cut).on("close", () => upstream.terminate());
  upstream.on("error", () => {}).on("close", () => down.inOrder(cut));
  upstream.on("open", () =>
    sockets.handleUpgrade(request, socket, head, (viewer) => {
      viewer.on("error", cut).on("message", (data) => up.pass(() => upstream.send(data, { binary: false })));
      upstream.on("message", (data) => down.pass(() => viewer.send(data, { binary: false })));
    }),
  );
});

server.listen(config.port, "127.0.0.1");

export async function harm({ kind, viewers, seconds }) {
  const chosen = viewers.map((name) => lines[name]);
  const connections = chosen.flatMap((line) => [...line.connections]);
  if (kind === "cut" || kind === "blackhole") {
    for (const each of connections) each.blackholed = true;
    if (kind === "blackhole") await sleep(seconds * 1000);
    // The shipped client must notice a silent socket by itself. The others get TCP's eventual reset.
    for (const each of connections) if (kind === "cut" || !each.hasWatchdog) each.cut();
    return connections.length;
  }
  const episode = { kind, harmed: 0 };
  for (const line of chosen) line.episodes.add(episode);
  await sleep(seconds * 1000);
  for (const line of chosen) line.episodes.delete(episode);
  return episode.harmed;
}

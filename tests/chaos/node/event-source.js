// The part of a browser's EventSource that the viewers use. Node 26 has one only behind --experimental-eventsource,
// and it can't postpone its reconnection while a tab is suspended, or report the HTTP status that closed it.
import { get } from "node:http";

export class EventSource {
  lastEventId = "";
  #retry = 1000;
  #closed = false;
  #request;

  /** `tab.run` delays a callback while the tab sleeps. `onError` means that it has stopped for good. */
  constructor(url, { tab, onMessage, onError }) {
    Object.assign(this, { url, tab, onMessage, onError });
    this.#connect();
  }

  close() {
    this.#closed = true;
    this.#request.destroy();
  }

  #connect() {
    if (this.#closed) return;
    const headers = { ...this.tab.headers, ...(this.lastEventId && { "Last-Event-ID": this.lastEventId }) };
    this.#request = get(this.url, { headers, agent: false }, (response) => {
      if (response.statusCode !== 200) {
        this.close();
        return this.onError(`HTTP ${response.statusCode}`);
      }
      let unread = "";
      response.setEncoding("utf8").on("data", (text) => {
        const messages = (unread + text).split("\n\n");
        unread = messages.pop();
        for (const message of messages) this.tab.run(() => this.#closed || this.#dispatch(message));
      });
    });
    this.#request.on("error", () => {});
    this.#request.on("close", () => this.tab.run(() => setTimeout(() => this.#connect(), this.#retry)));
  }

  #dispatch(message) {
    const fields = Object.fromEntries([...message.matchAll(/^(\w+): ?(.*)$/gm)].map((line) => line.slice(1)));
    this.lastEventId = fields.id ?? this.lastEventId;
    this.#retry = Number(fields.retry ?? this.#retry);
    if (fields.data) this.onMessage(fields.event ?? "message", fields.data);
  }
}

// The demo's extras. The task cards need none of this: they are `{% task_progress %}` alone.

import { unreliableSocket } from "./bad-network.js";
import { LossSeries } from "./loss-series.js";
import { NaiveView } from "./naive-view.js";

/** @param {string} selector @returns {any} */
const find = (selector) => document.querySelector(selector);

const { client: clientUrl, tasks: url, csrf: csrfToken } = find("#demo-script").dataset;
const { TaskClient, sharedClient } = /** @type {typeof import("../../taskevents/static/taskevents/client.js")} */ (
  await import(clientUrl)
);

const badNetwork = find("#bad-network");
badNetwork.checked = sessionStorage.badNetwork === "true";
badNetwork.addEventListener("change", () => (sessionStorage.badNetwork = badNetwork.checked));

find("#kill").addEventListener("click", async () => {
  const response = await fetch(find("#kill").dataset.url, { method: "POST", headers: { "X-CSRFToken": csrfToken } });
  find("#kill-notice").textContent = response.ok
    ? "The workers got SIGKILL. When the 3-second lease runs out, a new one carries on from the checkpoint."
    : await response.text();
});

if (find("#ours")) compareViews();
if (find("#picture")) showPicture();
if (find("#loss")) plotLoss();

function compareViews() {
  const snapshot = JSON.parse(find("#import-snapshot").textContent);
  const naive = new NaiveView(find("#naive"), snapshot);
  const WebSocket = unreliableSocket(
    () => badNetwork.checked,
    (events) => naive.overhear(events),
  );
  const client = new TaskClient({ url, csrfToken, WebSocket });
  find("#ours task-progress").client = client;
  client.watch(snapshot.task, { snapshot }).subscribe(({ counters }) => {
    for (const name of /** @type {const} */ (["dropped", "buffered", "replayed"])) {
      find(`[data-counter="${name}"]`).textContent = counters[name];
    }
  });
}

/** @param {string} example @param {{after?: number}} [options] */
function watchExample(example, options) {
  return sharedClient({ url, csrfToken }).watch(find(`#${example} task-progress`).dataset.task, options);
}

function showPicture() {
  watchExample("render").subscribe(({ state }) => {
    if (state?.result) Object.assign(find("#picture"), { src: state.result.url, hidden: false });
  });
}

function plotLoss() {
  const series = new LossSeries();
  watchExample("training", { after: 0 }).onEvent((event) => {
    if (!series.applyEvent(event)) return;
    find("#loss polyline").setAttribute("points", series.coordinates);
    find("#loss figcaption").textContent = series.caption;
  });
}

import { TaskClient } from "django-taskevents";
import { StrictMode, useMemo, useSyncExternalStore } from "react";
import { createRoot } from "react-dom/client";

const given = new URLSearchParams(location.search);
const client = new TaskClient({
  url: given.get("api"),
  headers: async () => ({ Authorization: `Bearer ${given.get("bearer")}` }),
});

function Task({ id }) {
  const watch = useMemo(() => client.watch(id), [id]);
  const { state, connection } = useSyncExternalStore(watch.subscribe, watch.getSnapshot);
  return (
    <>
      <output>{`${connection} ${state?.status} ${state?.text.output ?? ""}`}</output>
      <button onClick={() => watch.cancel()}>Cancel</button>
    </>
  );
}

createRoot(document.querySelector("main")).render(
  <StrictMode>
    <Task id={given.get("task")} />
  </StrictMode>,
);

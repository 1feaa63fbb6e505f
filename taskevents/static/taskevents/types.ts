// The types of client.js, and the npm package's entry for TypeScript. No browser loads this file.

export * from "./client.js";
import type { TaskError } from "./client.js";

export type Status = "pending" | "running" | "waiting" | "completed" | "failed" | "cancelled";

export interface Prompt {
  name: string;
  data: any;
  expires_at: string | null;
}

/** How one of the user's prompts ended. */
export interface ClosedPrompt {
  id: string;
  name: string;
  /** "closed" means that the task ended first. */
  status: "answered" | "expired" | "closed";
  /** The answer, or the default of an expired prompt; null if closed. */
  value: any;
  by_me: boolean;
}

/** The response to an answer that ended the user's access to the task. */
export interface ClosedPrompts {
  task: string;
  /** Oldest first. */
  prompts: ReadonlyArray<ClosedPrompt>;
}

export interface TaskState {
  status: Status;
  attempt: number;
  /** The attempts that failed or were lost. Resuming after a wait starts an attempt, but is no retry. */
  retries: number;
  progress: { current: number; total: number | null; message: string } | null;
  steps: ReadonlyArray<{ id: string; name: string; parent: string | null }>;
  data: Readonly<Record<string, any>>;
  metrics: Readonly<Record<string, any>>;
  text: Readonly<Record<string, string>>;
  prompts: Readonly<Record<string, Prompt>>;
  children: Readonly<Partial<Record<Status, number>>>;
  retry_at: string | null;
  cancel_requested: boolean;
  result: any;
  error: { code: string; message: string } | null;
}

export interface TaskEvent {
  seq: number;
  id: string;
  cursor: string;
  type: string;
  attempt: number | null;
  at: string;
  data?: any;
  set?: Partial<TaskState>;
  append?: Record<string, string>;
}

export interface Snapshot {
  task: string;
  name: string;
  seq: number;
  cursor: string;
  state: Readonly<TaskState>;
  reason?: "pruned" | "missing" | "forked";
  incomplete?: boolean;
}

/** A task in a list. It has no text, so a watch can't start from it. */
export interface ListedTask extends Omit<Snapshot, "state"> {
  state: Omit<TaskState, "text">;
  created_at: string;
  parent: string | null;
}

export interface Rights {
  cancel: boolean;
  /** Prompt ids. */
  answer: string[];
}

export type Connection = "idle" | "connecting" | "live" | "polling" | "reconnecting";

export type Counters = Readonly<Record<"dropped" | "buffered" | "replayed" | "resets", number>>;

/** What is known of a task. Each change makes a new, frozen view. */
export interface View {
  task: string;
  /** Null until a snapshot has been seen. */
  name: string | null;
  seq: number;
  cursor: string | null;
  /** Null until the first snapshot or event, and again when the user changes. */
  state: Readonly<TaskState> | null;
  /** Some of the text was lost on the server. */
  incomplete: boolean;
  /** The task has ended, and every event that was asked for has come. */
  ended: boolean;
  connection: Connection;
  /** Why watching stopped. A task's own failure is `state.error`. */
  error: TaskError | null;
  counters: Counters;
}

export interface WatchOptions {
  /** The state to start from. */
  snapshot?: Snapshot;
  /** Listeners get every event after this cursor; 0 is the whole log. */
  after?: string | number;
  /** A task token, used in place of the user's login. */
  token?: string;
  /** Replaces an expired token; null gives up. */
  refreshToken?: () => Promise<string | null>;
}

export interface ClientOptions {
  /** Where the site includes `taskevents.urls`. */
  url: string;
  /** Called for each request and, to detect a change of user, for each batch of frames and every 2 s. */
  headers?: () => Record<string, string> | Promise<Record<string, string>>;
  credentials?: "omit" | "same-origin" | "include";
  csrfToken?: string;
  csrfHeader?: string;
  /** Milliseconds. */
  pollInterval?: number;
  /** The server's heartbeat interval, in milliseconds. */
  heartbeat?: number;
  /** Null means polling only. */
  WebSocket?: (new (url: string) => any) | null;
  fetch?: typeof fetch;
  clock?: { setTimeout(callback: () => void, ms: number): any; clearTimeout(handle: any): void };
  random?: () => number;
}

// One mark, from the press of Record until its fate is known. It outlasts a reload and a broken connection.
//
// Only the daemon knows whether a mark was stored, so the page asks by the mark's id until it is told.

import { Refusal, SLOW_MS, causeOf, get, post, request } from "./api.js";
import { changed, kept } from "./state.js";
import { count, placeOf } from "./words.js";

const ASK_MS = 250;
const RESEND_MS = 4000; // any later, the surveyor may have walked on

/** `outcome` is the last thing to tell; `progress` is of the running mark, with when it ends. */
export const recorder = { outcome: "", progress: null, isAnswered: true };

let sending = new AbortController(); // a request that is held up must not start its mark later

export function record(mark, lastsS) {
  kept.recording = { mark, lastsS, pressedAt: Date.now(), hasRun: false, isCancelled: false };
  kept.undoable = null;
  Object.assign(recorder, { outcome: "", progress: null, isAnswered: true });
  changed();
  send(kept.recording);
  follow(kept.recording);
}

export function cancel() {
  if (!kept.recording) return;
  kept.recording.isCancelled = true;
  changed();
  send(kept.recording);
}

export async function remove(what, named) {
  try {
    const { removed } = await post("remove", what, SLOW_MS);
    recorder.outcome = removed
      ? `Removed ${count(removed, "sample")} at ${named}.`
      : `There are no samples at ${named} now.`;
    kept.undoable = null;
  } catch (error) {
    recorder.outcome = `Perhaps not removed: ${causeOf(error)}.`;
  }
  changed();
}

/** The answer only comes when the mark is over, and may be lost on the way. */
async function send(recording) {
  const { mark, isCancelled } = recording;
  try {
    const response = await request("mark", { body: { ...mark, cancel: isCancelled }, signal: sending.signal });
    const ack = await response.json();
    if (!isCancelled) recording.ack = ack;
  } catch (error) {
    if (error instanceof Refusal && !isCancelled) recording.ack = { ok: false, error: error.message };
  }
}

async function follow(recording) {
  while (kept.recording === recording) {
    await new Promise((resolve) => setTimeout(resolve, ASK_MS));
    try {
      await step(recording, recording.ack ? recording : await get(`mark/${recording.mark.id}`));
      recorder.isAnswered = true;
    } catch {
      recorder.isAnswered = false;
    }
    changed();
  }
}

async function step(recording, { running, ack }) {
  const { mark, isCancelled } = recording;
  if (running) {
    recording.hasRun = true;
    recorder.progress = { samples: running.samples, endsAt: Date.now() + 1000 * running.left_s };
    if (isCancelled) send(recording);
  } else if (!ack && !recording.hasRun && Date.now() - recording.pressedAt < RESEND_MS) {
    if (!isCancelled) send(recording);
  } else if (isCancelled) {
    if (ack?.ok) await post("remove", { mark: mark.id }, SLOW_MS); // the Cancel came too late
    finish("Cancelled. Nothing is stored.");
  } else if (ack?.ok) {
    Object.assign(kept, { undoable: mark, x: "", y: "" }); // so that the next place is not stored as this one
    finish(`Stored ${count(ack.samples, "sample")} at ${placeOf(mark)}.`);
  } else if (ack) {
    finish(`Not stored: ${ack.error}.`);
  } else {
    finish("Not stored: the daemon did not get it, or was restarted. Record again.");
  }
}

function finish(outcome) {
  sending.abort();
  sending = new AbortController();
  kept.recording = null;
  recorder.outcome = outcome;
}

if (kept.recording) follow(kept.recording);

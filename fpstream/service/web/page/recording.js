// One mark, from the press of Record until its fate is known. It outlasts a reload and a broken connection.
//
// Only the daemon knows whether a mark was stored, so the page asks by the mark's id until it is told.

import { Refusal, SLOW_MS, causeOf, get, post } from "./api.js";
import { changed, kept, known } from "./state.js";
import { count, placeOf } from "./words.js";

const ASK_MS = 250;
const START_MS = 3000; // from the press. Any later, the surveyor may have walked on

/** `outcome` is the last thing to tell; `progress` is of the running mark, with when it ends. */
export const recorder = { outcome: "", progress: null, isAnswered: true };

export function record(mark, lastsS) {
  const notAfter = known.live.t + (Date.now() - known.receivedAt + START_MS) / 1000; // by the daemon's clock
  kept.recording = { mark, lastsS, notAfter, pressedAt: Date.now(), hasRun: false, isCancelled: false };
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

/** Only a refusal comes at once. `follow` learns of any other outcome. */
async function send(recording) {
  const { mark, notAfter, isCancelled } = recording;
  try {
    const ack = await post(`mark?not_after=${notAfter}`, { ...mark, cancel: isCancelled });
    if (!isCancelled) recording.ack = ack;
  } catch (error) {
    if (error instanceof Refusal && !isCancelled) recording.ack = { ok: false, error: error.message };
  }
}

async function follow(recording) {
  while (kept.recording === recording) {
    await new Promise((resolve) => setTimeout(resolve, ASK_MS));
    try {
      await step(recording, recording.ack ? { ack: recording.ack } : await get(`mark/${recording.mark.id}`));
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
  } else if (!ack && !recording.hasRun && Date.now() - recording.pressedAt < 2 * START_MS) {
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
  kept.recording = null;
  recorder.outcome = outcome;
}

if (kept.recording) follow(kept.recording);

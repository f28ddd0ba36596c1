// The survey: where to go, what will be stored, and what has been.

import { Lookup, SLOW_MS, get, post } from "./api.js";
import { $, ask, fill, make, say } from "./dom.js";
import { cancel, record, recorder, remove } from "./recording.js";
import { bind, changed, goToFloor, kept, known, liveFixes } from "./state.js";
import { count, newId, placeOf } from "./words.js";

const FAR_M = 3; // beyond the fix's own r95
const FRESH_S = 30;
const LISTED_PLACES = 20;
const NEAR_PIN_M = 1;
const MAX_SKIPPED = 200;
const STAR_MS = 2000;

const places = new Lookup(async () => {
  return (await get("places", {}, SLOW_MS)).map(([x, y, floor, samples]) => ({ x, y, floor, samples }));
}, changed);
const stars = new Lookup((asking) => post("suggestion", asking), changed);
let star = null;
let showsStar = false; // once

export function showSurvey(frame) {
  const isOpen = kept.tab === "survey";
  if (isOpen || frame.showsPlaces) frame.places = places.of({}, known.live.status.samples).answer ?? [];
  if (!isOpen) return;
  star = suggestion();
  Object.assign(frame, { chosen: kept.carried.trim(), onTap: putPin, pin: kept.recording?.mark ?? pin() });
  frame.star = star?.floor === kept.floor && star;
  frame.keepInView = showsStar && frame.pin;
  showsStar = false;
  showForm(frame.fixes);
  if (frame.chosen) frame.fixes = frame.fixes.filter((fix) => fix.device === frame.chosen);
  showPlaces(frame.places);
  showFooter();
}

function suggestion() {
  const { surveyor, floor, skipped, undoable } = kept;
  const { answer } = stars.of({ surveyor, floor, skipped, after: undoable?.id }, Math.floor(Date.now() / STAR_MS));
  return answer && { x: answer[0], y: answer[1], floor: answer[2] };
}

function pin() {
  return kept.x !== "" && kept.y !== "" ? { x: +kept.x, y: +kept.y, floor: kept.floor } : null;
}

function putPin(x, y) {
  if (kept.recording) return;
  document.activeElement.blur();
  Object.assign(kept, { x: x.toFixed(2), y: y.toFixed(2) });
  if (!kept.undoable) recorder.outcome = "";
}

function showForm(fixes) {
  const { status, unplaced } = known.live;
  const ids = [
    ...fixes.filter((fix) => !fix.is_lost).map((fix) => [fix.device, fix.name]),
    ...unplaced.map((id) => [id]),
  ];
  fill($("carriable"), ids.sort(), ([id, name]) => new Option(name ?? "", id));
  $("survey-form").disabled = Boolean(kept.recording);
  $("suggest").disabled = $("skip").disabled = !star;
  const elsewhere = star && star.floor !== kept.floor ? ` on floor ${star.floor}` : "";
  say($("suggest"), star === null ? "No suggestion yet" : `Go to the star${elsewhere}`);
  const error = status.held_out_error_m;
  const waiting = status.samples - status.map_samples;
  const sentences = [
    error === null && "The error is known once the map holds five places.",
    error !== null && `Cross-validated error: ${error.toFixed(2)} m. Stop when it no longer falls.`,
    waiting > 0 && `Not in the map yet: ${count(waiting, "sample")}.`,
  ];
  say($("accuracy"), sentences.filter(Boolean).join(" "));
}

/** Those at the pin come first, so that any one can be found by a tap. */
function showPlaces(all) {
  const here = all.filter((place) => place.floor === kept.floor);
  const at = pin();
  const near = at ? here.filter((place) => Math.hypot(place.x - at.x, place.y - at.y) < NEAR_PIN_M) : [];
  say(
    $("places-count"),
    near.length ? `${count(near.length, "place")} at the pin` : `${count(here.length, "place")} on this floor`,
  );
  fill($("places"), (near.length ? near : here).slice(0, LISTED_PLACES), (place) => {
    const text = `(${place.x}, ${place.y}): ${count(place.samples, "sample")}`;
    return make("li", {}, make("span", {}, text), make("button", { onclick: () => removePlace(place) }, "Remove"));
  });
}

async function removePlace(place) {
  if (await ask(`Remove ${count(place.samples, "sample")} at ${placeOf(place)} for good?`, "Remove")) {
    await remove({ place: [place.x, place.y, place.floor] }, placeOf(place));
  }
}

function showFooter() {
  const { recording } = kept;
  $("record").hidden = Boolean(recording);
  $("cancel").hidden = $("countdown").hidden = !recording;
  $("undo").hidden = !kept.undoable;
  const mark = recording?.mark ?? (pin() && markOfForm());
  say(
    $("plan"),
    mark ? `${mark.device || "Which device?"} at ${placeOf(mark)}\nSession ${mark.session}` : "Tap where you stand.",
  );
  say($("outcome"), recording ? progressOf(recording) : recorder.outcome);
}

function progressOf({ lastsS, pressedAt, isCancelled }) {
  const { samples, endsAt } = recorder.progress ?? { samples: 0, endsAt: pressedAt + 1000 * lastsS };
  const leftS = Math.max((endsAt - Date.now()) / 1000, 0);
  $("countdown").value = 1 - leftS / (lastsS || 1);
  if (isCancelled)
    return recorder.isAnswered ? "Cancelling…" : "No connection. Keep this page open, to cancel once there is one.";
  if (!leftS) return recorder.isAnswered ? "Storing…" : "No connection. Waiting to learn whether it was stored…";
  return `Stand still for ${Math.ceil(leftS)} s. ${recorder.isAnswered ? `${count(samples, "sample")} so far.` : "No connection."}`;
}

function markOfForm() {
  const mark = {
    device: kept.carried.trim(),
    ...pin(),
    seconds: +kept.seconds,
    session: kept.session.trim() || "default",
  };
  return kept.z === "" ? mark : { ...mark, z: +kept.z };
}

/** A question, if the device's own fix says that the surveyor is elsewhere. */
function doubtOf(mark) {
  const fix = liveFixes().find((its) => its.device === mark.device);
  if (!fix || fix.age_s > FRESH_S) return null;
  if (fix.floor !== mark.floor) return `${mark.device} seems to be on floor ${fix.floor}, not ${mark.floor}.`;
  const offM = Math.hypot(fix.x - mark.x, fix.y - mark.y);
  return offM > FAR_M + fix.r95_m ? `${mark.device} seems to be ${offM.toFixed(0)} m from the pin.` : null;
}

async function start() {
  if (!kept.carried.trim() || !pin()) {
    recorder.outcome = pin() ? "Name the device that you carry first." : "Tap where you stand first.";
    return changed();
  }
  const mark = { id: newId("page"), ...markOfForm() };
  const doubt = doubtOf(mark);
  if (doubt && !(await ask(`${doubt} Are you at ${placeOf(mark)}?`, "Record here"))) return;
  if (!kept.recording) record(mark, Math.max(mark.seconds, 0) + known.site.settling_s);
}

for (const name of ["carried", "x", "y", "z", "seconds", "session"]) bind($(name), name);
$("record").onclick = start;
$("cancel").onclick = cancel;
$("undo").onclick = () => remove({ mark: kept.undoable.id }, placeOf(kept.undoable));
$("suggest").onclick = () => {
  goToFloor(star.floor);
  putPin(star.x, star.y);
  showsStar = true;
  changed();
};
$("skip").onclick = () => {
  kept.skipped = [...kept.skipped, [star.x, star.y, star.floor]].slice(-MAX_SKIPPED);
  Object.assign(kept, { x: "", y: "" });
  changed();
};
addEventListener("keydown", (event) => event.key === "Escape" && cancel());

// What the page knows. Whoever changes it calls `changed`, and all views are drawn anew at the next frame.

import { newId } from "./words.js";

/** The user's choices, which outlast a reload. */
export const kept = {
  tab: "devices",
  floor: null,
  chosen: "",
  isFollowing: false,
  layer: "",
  ap: "",
  // Of the survey:
  surveyor: newId("surveyor"),
  carried: "",
  x: "",
  y: "",
  z: "",
  seconds: "5",
  session: new Date().toLocaleDateString("sv"),
  skipped: [],
  recording: null,
  undoable: null,
  // Of a drawing:
  corners: [],
  ...JSON.parse(sessionStorage.kept ?? "{}"),
};

/** From the daemon. `receivedAt` is when `live` came, in the browser's milliseconds. */
export const known = { site: null, live: null, receivedAt: 0, isCutOff: false };

const views = [];
let isDue = false;

/** A view is given the frame, and adds to it what it wants on the map. The map's own view comes last. */
export function addView(view) {
  views.push(view);
}

export function changed() {
  sessionStorage.kept = JSON.stringify(kept);
  if (isDue || !known.live) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    const frame = { fixes: liveFixes(), problems: [] };
    for (const view of views) view(frame);
  });
}

/** They go on ageing while the daemon cannot be reached. */
export function liveFixes() {
  const since = (Date.now() - known.receivedAt) / 1000;
  return known.live.fixes.map((fix) => ({ ...fix, age_s: fix.age_s + since }));
}

/** A place on one floor means nothing on another. */
export function goToFloor(floor) {
  if (floor === kept.floor || kept.recording) return;
  Object.assign(kept, { floor, x: "", y: "" });
}

/** Keeps a field and one of the user's choices the same. */
export function bind(field, name) {
  field.value = kept[name];
  field.addEventListener("input", () => {
    kept[name] = field.value;
    changed();
  });
  addView(() => {
    if (document.activeElement !== field) field.value = kept[name];
  });
}

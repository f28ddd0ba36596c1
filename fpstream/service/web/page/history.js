// The past: everyone at one moment, one device's way there, and occupancy over a period.

import { Lookup, SLOW_MS, get } from "./api.js";
import { $, say } from "./dom.js";
import { Heat } from "./heat.js";
import { changed, kept, known } from "./state.js";
import { clock, count, duration, nameOf } from "./words.js";

const TRAIL_S = 300;
const CELLS_ACROSS = 60;
const CELLS_M = [0.5, 1, 2, 5, 10, 20, 50, 100];
const EXTENT_MS = 10000;

const lookup = (path) => new Lookup((query) => get(`v1/history${path}`, query, SLOW_MS), changed);
const extents = lookup("");
const moments = lookup("/where");
const tracks = lookup("/track");
const dwells = lookup("/dwell");
const occupancies = new Lookup(async (query) => heatOf(await get("v1/history/occupancy", query, SLOW_MS)), changed);

// Unix times by the daemon's clock: the end of the period, and the moment that is shown. Null while the tab is shut.
let end = null;
let at = null;
let shown = null; // the last moment that has been loaded

export function showHistory(frame) {
  $("past").hidden = true;
  if (kept.tab !== "history") {
    end = at = shown = null;
    return;
  }
  $("history-form").hidden = !known.site.has_history;
  if (!known.site.has_history)
    return say($("history-note"), "History is off. A [history] table in the config turns it on.");
  end ??= Math.floor(known.live.t);
  at ??= end;
  const first = extents.of({}, Math.floor(Date.now() / EXTENT_MS)).answer?.first ?? 0;
  const period = { from: Math.floor(Math.max(end - $("period").value, Math.min(first, at))), to: end };
  showControls(period);
  Object.assign(frame, { fixes: [], trails: new Map(), heat: null, isPast: true });
  $("past").hidden = false;
  say($("history-note"), $("past-view").value === "occupancy" ? addOccupancy(frame, period) : addMoment(frame));
  say($("dwell"), kept.chosen ? dwellOf(period) : "");
}

function showControls({ from, to }) {
  Object.assign($("slider"), { min: from, max: to, value: at });
  const local = new Date(1000 * at).toLocaleString("sv").replace(" ", "T");
  if (document.activeElement !== $("moment")) $("moment").value = local;
}

/** These two return what there is to say of them. While the slider moves, the last moment stays, under its own time. */
function addMoment(frame) {
  const { answer, error } = moments.of({ at });
  if (answer) shown = { at, fixes: answer };
  say($("past"), shown ? clock(shown.at) : "Loading…");
  if (error) return `It could not be loaded: ${error}.`;
  if (!shown) return "";
  frame.fixes = shown.fixes.map((fix) => ({ ...fix, age_s: 0 }));
  const chosen = frame.fixes.find((fix) => fix.device === kept.chosen);
  const track = chosen && tracks.of({ device: kept.chosen, from: shown.at - TRAIL_S, to: shown.at }).answer;
  if (track) frame.trails.set(kept.chosen, track);
  const elsewhere = frame.fixes.filter((fix) => fix.floor !== kept.floor).length;
  return `${count(frame.fixes.length, "device")} then${elsewhere ? `, ${elsewhere} on other floors` : ""}. Tap one for its stays.`;
}

function addOccupancy(frame, period) {
  const [x0, y0, x1, y1] = known.site.bounds;
  const cell_m = CELLS_M.find((side) => side * CELLS_ACROSS >= Math.max(x1 - x0, y1 - y0)) ?? CELLS_M.at(-1);
  const { answer, error } = occupancies.of({ ...period, floor: kept.floor, cell_m });
  frame.heat = answer;
  say($("past"), `${duration(period.to - period.from)} up to ${clock(period.to)}`);
  if (error) return `It could not be loaded: ${error}.`;
  if (answer === null) return "Nobody was on this floor in that period.";
  return answer ? `The time that all devices spent in each square of ${cell_m} m.` : "Loading…";
}

function heatOf({ cell_m, cells }) {
  if (!cells.length) return null;
  const [x0, y0, x1, y1] = known.site.bounds;
  const [x, y] = [x0, y0].map((edge) => Math.floor(edge / cell_m) * cell_m);
  const rows = Math.ceil((y1 - y) / cell_m);
  const values = Array.from({ length: Math.ceil((x1 - x) / cell_m) }, () => Array(rows).fill(null));
  let high = 0;
  for (const [left, bottom, seconds] of cells) {
    const column = values[Math.round((left - x) / cell_m)];
    const row = Math.round((bottom - y) / cell_m);
    if (column?.[row] === null) column[row] = seconds;
    high = Math.max(high, seconds);
  }
  return new Heat({ x, y, cell_m, values, low: 0, high }, duration, 0.4);
}

function dwellOf(period) {
  const { answer } = dwells.of({ ...period, device: kept.chosen });
  if (!answer?.length) return answer ? `${kept.chosen} was not on the site in that period.` : "";
  const stays = answer.map(({ zone, total_s }) => `${duration(total_s)} ${zone ? `in ${zone}` : "on the site"}`);
  return `${nameOf(answer[0])} in that period: ${stays.join(", ")}.`;
}

$("slider").oninput = () => {
  at = Math.round($("slider").value);
  changed();
};
$("moment").onchange = () => {
  const typed = Math.round(new Date($("moment").value) / 1000);
  if (!(typed > 1e9)) return;
  const now = Math.floor(known.live.t);
  at = Math.min(typed, now);
  if (at > end || at < end - $("period").value) end = Math.min(at + $("period").value / 2, now);
  changed();
};
$("period").onchange = () => {
  end = Math.min(at + $("period").value / 2, Math.floor(known.live.t));
  changed();
};
$("past-view").onchange = changed;

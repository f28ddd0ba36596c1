// The list of devices, and the one that is chosen.

import { $, make, say } from "./dom.js";
import { changed, goToFloor, kept, known } from "./state.js";
import { ageOf, count, nameOf, placeOf, radiusOf } from "./words.js";

const MAX_ROWS = 100;
const TRAIL_POINTS = 8000; // over all devices
const LONGEST_TRAIL = 60;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const rows = new Map();
let trails = new Map();
let trailed = null;

export function showDevices(frame) {
  const chosen = frame.fixes.find((fix) => fix.device === kept.chosen);
  frame.trails = followTrails();
  frame.chosen = kept.chosen;
  if (kept.isFollowing && chosen && ["devices", "layers"].includes(kept.tab)) {
    goToFloor(chosen.floor);
    frame.keepInView = chosen;
  }
  if (kept.tab !== "devices") return;
  showChosen(chosen);
  showList(frame.fixes);
}

export function choose(device) {
  Object.assign(kept, { chosen: device, isFollowing: Boolean(device), carried: kept.carried || device });
  changed();
}

function followTrails() {
  const { live } = known;
  if (trailed === live) return trails;
  const length = Math.min(LONGEST_TRAIL, Math.floor(TRAIL_POINTS / (live.fixes.length || 1)));
  const longer = ({ device, x, y, floor }) => {
    const trail = (trails.get(device) ?? []).filter((point) => point.floor === floor);
    return [device, [...trail, { x, y, floor }].slice(-length)];
  };
  trails = new Map(live.fixes.map(longer));
  trailed = live;
  return trails;
}

function showChosen(fix) {
  $("chosen").hidden = !kept.chosen;
  $("follow").hidden = !fix;
  $("follow").ariaPressed = kept.isFollowing;
  say($("chosen-name"), fix ? nameOf(fix) : kept.chosen);
  say($("chosen-age"), fix ? ageOf(fix) : "has no known position");
  if (!fix) return say($("chosen-place"), "");
  const height = `${fix.z.toFixed(2)} ± ${(2 * fix.z_sd).toFixed(2)} m up`;
  const zones = fix.zones.length ? `, in ${fix.zones.join(", ")}` : "";
  say($("chosen-place"), `${placeOf(fix)}${zones}, within ${radiusOf(fix)}; ${height}`);
}

function showList(fixes) {
  const search = $("search").value.trim().toLowerCase();
  const found = fixes.filter((fix) =>
    [fix.device, fix.name, fix.kind, ...fix.zones].join(" ").toLowerCase().includes(search),
  );
  found.sort((a, b) => Boolean(a.is_lost) - Boolean(b.is_lost) || byName(nameOf(a), nameOf(b)));
  const shown = new Map(found.slice(0, MAX_ROWS).map((fix) => [fix.device, fix]));
  for (const [device, row] of rows) {
    if (shown.has(device)) continue;
    rows.delete(device);
    row.remove();
  }
  // A row that is moved between a press and its release loses the click, so only those out of order are.
  [...shown.values()].map(rowOf).forEach((row, n) => {
    if ($("list").children[n] !== row) $("list").insertBefore(row, $("list").children[n]);
  });
  say($("summary"), summary(found.length));
}

function rowOf(fix) {
  if (!rows.has(fix.device)) {
    const cells = ["b", "span", "span", "span"].map((tag) => make(tag));
    rows.set(fix.device, make("li", {}, make("button", { onclick: () => choose(fix.device) }, ...cells)));
  }
  const button = rows.get(fix.device).firstChild;
  const where = [fix.kind, known.site.floors.length > 1 && `floor ${fix.floor}`, fix.zones.join(", ") || "no zone"];
  const texts = [nameOf(fix), ageOf(fix), where.filter(Boolean).join(" · "), `± ${radiusOf(fix)}`];
  texts.forEach((text, n) => say(button.children[n], text));
  button.ariaCurrent = fix.device === kept.chosen;
  return button.parentNode;
}

function summary(found) {
  const { status, present, known: all, fixes, truth } = known.live;
  const sources = [
    status.map_samples && count(status.map_samples, "sample"),
    status.map_traffic && `${count(status.map_traffic, "scan")} of traffic`,
  ].filter(Boolean);
  const map = sources.length ? `map ${status.map} from ${sources.join(" and ")}` : "no survey in the map yet";
  const sentences = [
    !found && all && "No device matches.",
    found > MAX_ROWS && `The list shows ${MAX_ROWS}; search for the others.`,
    `${count(present, "device")} present; ${map}.`,
    fixes.length < all && `The map shows ${fixes.length}.`,
    "Ellipses hold 95%.",
    Object.keys(truth).length && "Red crosses are true positions.",
  ];
  return sentences.filter(Boolean).join(" ");
}

$("search").oninput = changed;
$("search").onkeydown = (event) => event.key === "Enter" && $("list").querySelector("button")?.click();
$("unchoose").onclick = () => choose("");
$("follow").onclick = () => {
  kept.isFollowing = !kept.isFollowing;
  changed();
};

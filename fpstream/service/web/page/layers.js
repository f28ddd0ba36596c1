// The radio map's layers.

import { Lookup, SLOW_MS, get } from "./api.js";
import { $, fill, say } from "./dom.js";
import { Heat } from "./heat.js";
import { bind, changed, kept, known } from "./state.js";
import { figure } from "./words.js";

const UNITS = { coverage: "%", error: " m", rssi: " dBm", angle: "°", range: " m", sweep: "" };
const OF_AN_AP = ["rssi", "angle", "range", "sweep"];

const layers = new Lookup(async ({ name, floor, ap }) => {
  const layer = await get(`layer/${name}`, { floor, ap }, SLOW_MS);
  return layer && new Heat(layer, (value) => figure(value) + UNITS[name]);
}, changed);

export function showLayers(frame) {
  const ids = known.site.aps.map((ap) => ap.id);
  if (!ids.includes(kept.ap)) kept.ap = ids[0];
  fill($("ap"), ids, (id) => new Option(id));
  $("ap").value = kept.ap;
  $("ap-choice").hidden = !OF_AN_AP.includes(kept.layer);
  frame.showsReflectors = kept.layer === "reflectors";
  frame.showsPlaces = kept.layer === "coverage";
  say($("layer-note"), kept.layer in UNITS ? addHeat(frame) : frame.showsReflectors ? aboutReflectors() : "");
}

/** Returns what there is to say of it. */
function addHeat(frame) {
  const edition = `${known.live.status.map} ${known.live.configured_at}`;
  const { answer, error } = layers.of({ name: kept.layer, floor: kept.floor, ap: kept.ap }, edition);
  frame.heat = answer;
  if (error) return `It could not be loaded: ${error}.`;
  if (answer === null) return "The map has no such values on this floor.";
  return answer ? "Point at the map, or tap it, for the value there." : "Loading…";
}

function aboutReflectors() {
  const hasAny = known.site.aps.some((ap) => ap.reflectors.length);
  return hasAny ? "Teal lines are where echoes come from." : "No reflectors have been learned: that takes snapshots.";
}

bind($("layer"), "layer");
bind($("ap"), "ap");

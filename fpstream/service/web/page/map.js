// The map: it draws the frame that the other views have filled, and passes taps on to them.

import { choose } from "./devices.js";
import { $, say } from "./dom.js";
import { drawDevices, drawReadings } from "./draw-devices.js";
import { drawAps, drawFloor } from "./draw-site.js";
import { drawSketch, drawSurvey } from "./draw-marks.js";
import { listen } from "./gestures.js";
import { showLabels } from "./labels.js";
import { Pen } from "./pen.js";
import { changed, kept, known } from "./state.js";
import { View } from "./view.js";

const PICK_PX = 24;
const SCALE_BAR_PX = 44;
const ZOOM_STEP = 1.5;

const canvas = $("map");
const view = new View();
let shown = null; // the last frame
let pointedAt = null; // in metres

export function showMap(frame) {
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!width) return;
  if (!view.isMoved) view.fit(known.site.bounds, width, height);
  if (frame.keepInView) view.keepInView(frame.keepInView, width, height);
  const isDrawn = (fix) => fix.floor === kept.floor && (!fix.is_lost || fix.device === frame.chosen);
  shown = { ...frame, site: known.site, live: known.live, floor: kept.floor, fixes: frame.fixes.filter(isDrawn) };
  const pen = new Pen(canvas, view);
  for (const draw of [drawFloor, drawReadings, drawAps, drawDevices, drawSurvey, drawSketch]) draw(pen, shown);
  showLabels(pen);
  showScale();
  showLegend(frame.heat);
}

function showScale() {
  const metres = view.roundMetres(SCALE_BAR_PX);
  $("scale").style.width = `${metres * view.scale}px`;
  say($("scale"), `${+metres.toPrecision(1)} m`);
}

function showLegend(heat) {
  $("legend").hidden = !heat;
  if (!heat) return;
  say($("low"), heat.format(heat.low));
  say($("high"), heat.format(heat.high));
  const [x, y] = pointedAt ?? [];
  say($("reading"), pointedAt ? `${heat.textAt(x, y)} at (${x.toFixed(1)}, ${y.toFixed(1)})` : "");
}

function tap(px, py) {
  if (!shown) return;
  pointedAt = view.toMetres(px, py);
  if (shown.onTap) shown.onTap(...pointedAt);
  else pick(...pointedAt);
  changed();
}

/** Among those that are drawn. Over a layer, a tap beside them only reads it. */
function pick(x, y) {
  const gap = (fix) => Math.hypot(fix.x - x, fix.y - y) * view.scale;
  const [nearest] = shown.fixes.filter((fix) => gap(fix) < PICK_PX).sort((a, b) => gap(a) - gap(b));
  if (nearest || !shown.heat) choose(nearest?.device ?? "");
}

function hover(px, py) {
  if (!shown?.heat) return;
  pointedAt = view.toMetres(px, py);
  showLegend(shown.heat);
}

function drag(right, down) {
  view.pan(right, down);
  kept.isFollowing = false;
  changed();
}

function zoom(factor, px = canvas.clientWidth / 2, py = canvas.clientHeight / 2) {
  view.zoom(factor, px, py);
  changed();
}

listen(canvas, { tap, hover, drag, zoom });
new ResizeObserver(changed).observe(canvas);
$("closer").onclick = () => zoom(ZOOM_STEP);
$("further").onclick = () => zoom(1 / ZOOM_STEP);
$("fit").onclick = () => {
  view.isMoved = false;
  changed();
};

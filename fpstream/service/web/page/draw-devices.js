// Devices, and what the APs measure of the chosen one.

import { isInView, levelOf, radians } from "./draw-site.js";
import { ageOf, isOld } from "./words.js";

const CHI2_95 = 5.991;
const DOT_PX = 3.5;
const OVERSHOOT_M = 1.5; // of a bearing, past its device

/** All devices of one colour share a path, so that 500 of them cost a few calls. */
export function drawDevices(pen, frame) {
  const kindOf = (fix) => (fix.device === frame.chosen ? "chosen" : isOld(fix) ? "old" : "device");
  for (const kind of ["old", "device", "chosen"]) {
    const trails = new Path2D();
    const ellipses = new Path2D();
    const dots = new Path2D();
    const rings = new Path2D(); // for those whose fix is old
    for (const fix of frame.fixes.filter((its) => kindOf(its) === kind)) {
      const trail = (frame.trails.get(fix.device) ?? []).filter((point) => point.floor === frame.floor);
      pen.line(
        trail.map(({ x, y }) => [x, y]),
        trails,
      );
      addEllipse(pen, fix, ellipses);
      pen.disc(fix, DOT_PX, isOld(fix) ? rings : dots);
      pen.reserve(fix, DOT_PX - 1);
      pen.label(isOld(fix) ? `${fix.name ?? fix.device}, ${ageOf(fix)}` : (fix.name ?? fix.device), fix, kind);
    }
    pen.paint(trails, { stroke: pen.colour(kind, "77") });
    pen.paint(ellipses, { fill: pen.colour(kind, "2a"), stroke: pen.colour(kind, "77") });
    pen.paint(dots, { stroke: pen.colour("panel"), width: 3 });
    pen.paint(dots, { fill: pen.colour(kind) });
    pen.paint(rings, { fill: pen.colour("panel"), stroke: pen.colour(kind), width: 2 });
  }
  if (!frame.isPast) drawTruth(pen, frame);
}

function addEllipse(pen, { x, y, cov: [[xx, xy], [, yy]] }, path) {
  const [px, py] = pen.view.toPixels(x, y);
  const middle = (xx + yy) / 2;
  const spread = Math.hypot((xx - yy) / 2, xy);
  const turn = -Math.atan2(2 * xy, xx - yy) / 2;
  const [major, minor] = [spread, -spread].map(
    (off) => Math.sqrt(CHI2_95 * Math.max(middle + off, 0)) * pen.view.scale,
  );
  path.moveTo(px + major * Math.cos(turn), py + major * Math.sin(turn));
  path.ellipse(px, py, major, minor, turn, 0, 2 * Math.PI);
}

function drawTruth(pen, { fixes, live: { truth } }) {
  const crosses = new Path2D();
  for (const { device } of fixes.filter((fix) => Object.hasOwn(truth, fix.device))) {
    const [x, y] = truth[device];
    pen.cross({ x, y }, 5, crosses);
  }
  pen.paint(crosses, { stroke: pen.colour("fault") });
}

/** Only on the device's own floor. */
export function drawReadings(pen, frame) {
  const { site, floor, live } = frame;
  const fix = frame.fixes.find((its) => its.device === frame.chosen);
  if (!fix || frame.isPast) return;
  const above = (ap) => levelOf(site, ap.floor).elevation_m + ap.at[2] - levelOf(site, floor).elevation_m - fix.z;
  const inView = (readings) => readings.map(([n, value]) => [site.aps[n], value]).filter(([ap]) => isInView(ap, frame));
  const path = new Path2D();
  for (const [ap, range] of inView(live.ranges)) {
    const slant = Math.max(range - ap.range_offset_m, 0);
    const radius = Math.sqrt(Math.max(slant ** 2 - above(ap) ** 2, 0));
    pen.disc({ x: ap.at[0], y: ap.at[1] }, radius * pen.view.scale, path);
  }
  for (const [ap, aoa] of inView(live.bearings).filter(([its]) => its.heading !== null)) {
    const [x, y] = ap.at;
    const reach = Math.hypot(fix.x - x, fix.y - y);
    // A line array measures a cone. This is where the cone meets the device's height, at the fix's distance.
    const sine = (Math.sin(radians(aoa)) * Math.hypot(reach, above(ap))) / reach;
    const turn = radians(ap.heading) + (ap.is_line ? Math.asin(Math.max(-1, Math.min(1, sine))) : radians(aoa));
    const length = reach + OVERSHOOT_M;
    pen.line(
      [
        [x, y],
        [x + length * Math.cos(turn), y + length * Math.sin(turn)],
      ],
      path,
    );
  }
  pen.paint(path, { stroke: pen.colour("chosen", "77") });
}

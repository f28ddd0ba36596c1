// Draws the site on a canvas. Positions are metres with y up; `view` turns them into pixels.

const CHI2_95 = 5.991;
const MAX_LABELS = 40;
const CLOSED = "#cbd5e1";
const RAMP = [[255, 247, 214], [127, 205, 187], [44, 90, 160]];

export const toPixels = (view, x, y) => [view.left + x * view.scale, view.bottom - y * view.scale];
export const toMetres = (view, px, py) => [(px - view.left) / view.scale, (view.bottom - py) / view.scale];

export function fitted([x0, y0, x1, y1], width, height) {
  const scale = Math.min((width - 56) / (x1 - x0), (height - 56) / (y1 - y0));
  return { scale, left: (width - (x0 + x1) * scale) / 2, bottom: (height + (y0 + y1) * scale) / 2 };
}

/** A layer's columns of values as an image, with the range that its colours span. */
export function heatMap({ bounds, values }) {
  const known = values.flat().filter((value) => value !== null).sort((a, b) => a - b);
  if (!known.length) return null;
  const low = known[0], high = known[Math.floor(0.98 * (known.length - 1))];
  const image = new OffscreenCanvas(values.length, values[0].length);
  const pixels = new ImageData(image.width, image.height);
  values.forEach((column, i) => column.forEach((value, j) => {
    if (value === null) return;
    const share = 2 * Math.min((value - low) / (high - low || 1), 0.9999), step = Math.floor(share);
    const colour = RAMP[step].map((from, k) => from + (RAMP[step + 1][k] - from) * (share - step));
    pixels.data.set([...colour, 190], 4 * ((image.height - 1 - j) * image.width + i));
  }));
  image.getContext("2d").putImageData(pixels, 0, 0);
  return { image, bounds, low, high };
}

export function draw(pen, view, scene) {
  const { site, floor } = scene;
  pen.font = "12px system-ui, sans-serif";
  pen.fillStyle = "white";
  pen.fillRect(...box(view, site.bounds));
  for (const plan of scene.plans) if (plan.floor === floor) pen.drawImage(plan.image, ...box(view, plan.bounds));
  if (scene.layer) pen.drawImage(scene.layer.image, ...box(view, scene.layer.bounds));
  drawGrid(pen, view, site.bounds);
  drawOutline(pen, view, scene);
  const labelsAt = new Map(); // zones above one another share a corner
  for (const zone of site.zones) {
    if (zone.floor !== floor) continue;
    path(pen, view, [...zone.polygon, zone.polygon[0]]);
    paint(pen, "#f59e0b22", "#d97706");
    const [x, y] = toPixels(view, ...zone.polygon.reduce((a, b) => (b[1] - b[0] > a[1] - a[0] ? b : a)));
    const line = (labelsAt.get(`${x},${y}`) ?? 0) + 1;
    labelsAt.set(`${x},${y}`, line);
    label(pen, zone.id, x + 5, y + 14 * line, "#92400e");
  }
  if (scene.showPlaces) {
    pen.fillStyle = "#334155";
    for (const [x, y, on] of site.places) if (on === floor) pen.fillRect(...toPixels(view, x, y).map((p) => p - 1.5), 3, 3);
  }
  if (scene.showReflectors) drawReflectors(pen, view, scene);
  drawAps(pen, view, scene);
  drawDevices(pen, view, scene);
  if (scene.star) {
    const [x, y] = toPixels(view, ...scene.star);
    pen.beginPath();
    for (let n = 0; n <= 10; n++) {
      const radius = n % 2 ? 5 : 12;
      pen.lineTo(x + radius * Math.sin((n * Math.PI) / 5), y - radius * Math.cos((n * Math.PI) / 5));
    }
    paint(pen, "#facc15", "#854d0e");
  }
  if (scene.pin) {
    pen.beginPath();
    pen.arc(...toPixels(view, ...scene.pin), 9, 0, 2 * Math.PI);
    cross(pen, ...toPixels(view, ...scene.pin), 14);
    paint(pen, null, "#15803d", 2);
  }
}

function drawGrid(pen, view, [x0, y0, x1, y1]) {
  const rough = 70 / view.scale, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [left, top] = toMetres(view, 0, 0), [right, bottom] = toMetres(view, pen.canvas.width, pen.canvas.height);
  for (let x = Math.ceil(Math.max(x0, left) / step) * step; x <= Math.min(x1, right); x += step) {
    path(pen, view, [[x, y0], [x, y1]]);
    paint(pen, null, "#64748b26");
    label(pen, `${+x.toFixed(2)}`, toPixels(view, x, y0)[0] - 5, toPixels(view, x, y0)[1] + 22, "#64748b");
  }
  for (let y = Math.ceil(Math.max(y0, bottom) / step) * step; y <= Math.min(y1, top); y += step) {
    path(pen, view, [[x0, y], [x1, y]]);
    paint(pen, null, "#64748b26");
    label(pen, `${+y.toFixed(2)}`, toPixels(view, x0, y)[0] - 25, toPixels(view, x0, y)[1] + 4, "#64748b");
  }
  pen.beginPath();
  pen.rect(...box(view, [x0, y0, x1, y1]));
  paint(pen, null, "#64748b");
}

/** Greys out where nobody can be. */
function drawOutline(pen, view, { site, floor }) {
  const { outline, keep_out: keepOut = [] } = site.outlines.find((table) => table.number === floor) ?? {};
  if (outline) {
    path(pen, view, [...outline, outline[0]]);
    paint(pen, null, "#334155", 2);
    pen.rect(...box(view, site.bounds));
    pen.fillStyle = CLOSED;
    pen.fill("evenodd");
  }
  for (const corners of keepOut) {
    path(pen, view, [...corners, corners[0]]);
    paint(pen, CLOSED, "#334155");
  }
}

/** Each AP's own, so that a wall which several have found looks darker. */
function drawReflectors(pen, view, { site, floor }) {
  for (const { start, end } of site.aps.flatMap((ap) => (ap.floor === floor ? ap.reflectors : []))) {
    path(pen, view, [start, end]);
    paint(pen, null, "#0d948899", 5);
  }
}

function drawAps(pen, view, { site, floor, live, chosen }) {
  const faulty = new Set(live.status.ap_problems.map((finding) => finding.ap));
  const fix = live.fixes.find(([id]) => id === chosen);
  const along = (ap, degrees, metres) => {
    const turn = ((ap.heading + degrees) * Math.PI) / 180;
    return [ap.at[0] + metres * Math.cos(turn), ap.at[1] + metres * Math.sin(turn)];
  };
  // A mezzanine is in view of its hall's APs.
  const isInView = (ap) => ap?.at && site.levels[ap.floor]?.[1] === site.levels[floor][1];
  const above = (ap) => site.levels[ap.floor][0] + ap.at[2] - site.levels[floor][0] - (fix?.[10] ?? site.device_height_m);
  for (const [number, range] of live.ranges) {
    const ap = site.aps[number];
    if (!isInView(ap)) continue;
    const radius = Math.sqrt(Math.max(Math.max(range - ap.range_offset_m, 0) ** 2 - above(ap) ** 2, 0));
    pen.beginPath();
    pen.arc(...toPixels(view, ...ap.at), radius * view.scale, 0, 2 * Math.PI);
    paint(pen, null, "#9333ea77");
  }
  for (const [number, aoa] of live.bearings) {
    const ap = site.aps[number];
    if (!isInView(ap) || ap.heading === null) continue;
    const range = fix ? Math.hypot(fix[1] - ap.at[0], fix[2] - ap.at[1]) : 10;
    // A line array measures a cone; this is where the cone meets the devices' height, at the fix's range.
    const slant = Math.hypot(range, above(ap)) / range;
    const sine = Math.max(-1, Math.min(1, Math.sin((aoa * Math.PI) / 180) * slant));
    path(pen, view, [ap.at, along(ap, ap.line ? (Math.asin(sine) * 180) / Math.PI : aoa, range + 1.5)]);
    paint(pen, null, "#9333ea77");
  }
  for (const ap of site.aps) {
    if (!isInView(ap)) continue;
    const colour = faulty.has(ap.id) ? "#c62828" : "#1c2430", [x, y] = toPixels(view, ...ap.at);
    pen.beginPath();
    if (ap.heading !== null) {
      pen.moveTo(x, y);
      pen.arc(x, y, 24, ((-ap.heading - 25) * Math.PI) / 180, ((-ap.heading + 25) * Math.PI) / 180);
    }
    paint(pen, `${colour}44`);
    pen.fillStyle = colour;
    pen.fillRect(x - 5, y - 5, 10, 10);
    if (site.aps.length <= MAX_LABELS || faulty.has(ap.id)) label(pen, ap.id, x - 10, y - 9, colour);
  }
}

/** All devices of one kind share a path, so that 500 of them cost a few calls. */
function drawDevices(pen, view, { live, floor, trails, chosen }) {
  const here = live.fixes.filter((fix) => fix[3] === floor);
  const kinds = [
    ["#94a3b8", here.filter((fix) => fix[0] !== chosen && fix[8] > 5)],
    ["#2563eb", here.filter((fix) => fix[0] !== chosen && fix[8] <= 5)],
    ["#9333ea", here.filter((fix) => fix[0] === chosen)],
  ];
  for (const [colour, fixes] of kinds) {
    const tracks = new Path2D(), ellipses = new Path2D(), dots = new Path2D();
    for (const [id, x, y, , xx, xy, yy] of fixes) {
      const [px, py] = toPixels(view, x, y), trail = trails.get(id) ?? [];
      trail.forEach((point, n) => tracks[n ? "lineTo" : "moveTo"](...toPixels(view, ...point)));
      const middle = (xx + yy) / 2, spread = Math.hypot((xx - yy) / 2, xy), turn = -Math.atan2(2 * xy, xx - yy) / 2;
      const [major, minor] = [spread, -spread].map((s) => Math.sqrt(CHI2_95 * Math.max(middle + s, 0)) * view.scale);
      ellipses.moveTo(px + major * Math.cos(turn), py + major * Math.sin(turn));
      ellipses.ellipse(px, py, major, minor, turn, 0, 2 * Math.PI);
      dots.moveTo(px + 3, py);
      dots.arc(px, py, 3, 0, 2 * Math.PI);
      if (here.length <= MAX_LABELS || id === chosen) label(pen, id, px + 10, py - 10, colour);
    }
    Object.assign(pen, { lineWidth: 1, strokeStyle: `${colour}77`, fillStyle: `${colour}2a` });
    pen.stroke(tracks);
    pen.fill(ellipses);
    pen.stroke(ellipses);
    pen.fillStyle = colour;
    pen.fill(dots);
  }
  pen.beginPath();
  for (const [id] of here) if (Object.hasOwn(live.truth, id)) cross(pen, ...toPixels(view, ...live.truth[id]), 5);
  paint(pen, null, "#dc2626");
}

function box(view, [x0, y0, x1, y1]) {
  return [...toPixels(view, x0, y1), (x1 - x0) * view.scale, (y1 - y0) * view.scale];
}

function path(pen, view, points) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...toPixels(view, ...point));
}

function cross(pen, x, y, arm) {
  pen.moveTo(x - arm, y);
  pen.lineTo(x + arm, y);
  pen.moveTo(x, y - arm);
  pen.lineTo(x, y + arm);
}

function paint(pen, fill, stroke, lineWidth = 1) {
  Object.assign(pen, { fillStyle: fill, strokeStyle: stroke, lineWidth });
  if (fill) pen.fill();
  if (stroke) pen.stroke();
}

function label(pen, text, x, y, colour) {
  pen.fillStyle = colour;
  pen.fillText(text, x, y);
}

// What stands still: the floor, its plan, its zones and the APs.

const GRID_PX = 70;
const WEDGE_PX = 24;
const WEDGE_DEG = 25;

export const radians = (degrees) => (degrees * Math.PI) / 180;
export const levelOf = (site, floor) => site.floors.find(({ number }) => number === floor);

/** A mezzanine is in view of its hall's APs. */
export const isInView = (ap, { site, floor }) =>
  ap?.at && levelOf(site, ap.floor)?.storey === levelOf(site, floor)?.storey;

export function drawFloor(pen, frame) {
  pen.paint(pen.rectangle(frame.site.bounds), { fill: pen.colour("floor"), stroke: pen.colour("old") });
  for (const plan of frame.plans) pen.image(plan, true);
  if (frame.heat) pen.image(frame.heat, false);
  drawGrid(pen, frame.site.bounds);
  drawClosedParts(pen, frame);
  drawZones(pen, frame);
  if (frame.showsReflectors) drawReflectors(pen, frame);
}

function drawGrid(pen, [x0, y0, x1, y1]) {
  const { view, context } = pen;
  const step = view.roundMetres(GRID_PX);
  const [left, top] = view.toMetres(0, 0);
  const [right, bottom] = view.toMetres(pen.width, pen.height);
  const lines = new Path2D();
  context.fillStyle = pen.colour("quiet");
  for (let x = Math.ceil(Math.max(x0, left) / step) * step; x <= Math.min(x1, right); x += step) {
    const [px, py] = view.toPixels(x, y0);
    pen.line(
      [
        [x, y0],
        [x, y1],
      ],
      lines,
    );
    context.fillText(+x.toFixed(2), px - 5, py + 18);
  }
  for (let y = Math.ceil(Math.max(y0, bottom) / step) * step; y <= Math.min(y1, top); y += step) {
    const [px, py] = view.toPixels(x0, y);
    pen.line(
      [
        [x0, y],
        [x1, y],
      ],
      lines,
    );
    context.fillText(+y.toFixed(2), px - 24, py + 4);
  }
  pen.paint(lines, { stroke: pen.colour("old", "33") });
}

function drawClosedParts(pen, { site, floor }) {
  const { outline, keep_out: keepOut = [] } = site.outlines.find((table) => table.number === floor) ?? {};
  if (outline) {
    pen.paint(pen.rectangle(site.bounds, pen.polygon(outline)), { fill: pen.colour("closed"), rule: "evenodd" });
    pen.paint(pen.polygon(outline), { stroke: pen.colour("ink"), width: 2 });
  }
  for (const corners of keepOut)
    pen.paint(pen.polygon(corners), { fill: pen.colour("closed"), stroke: pen.colour("ink") });
}

function drawZones(pen, { site, floor }) {
  for (const { id, polygon } of site.zones.filter((zone) => zone.floor === floor)) {
    pen.paint(pen.polygon(polygon), { fill: pen.colour("zone", "22"), stroke: pen.colour("zone") });
    const [x, y] = polygon.reduce((a, b) => (b[0] + b[1] < a[0] + a[1] ? b : a)); // its lower left corner
    pen.label(id, { x, y }, "zone");
  }
}

/** Each AP's own, so that a wall which several have found looks darker. */
function drawReflectors(pen, { site, floor }) {
  for (const { start, end } of site.aps.flatMap((ap) => (ap.floor === floor ? ap.reflectors : []))) {
    pen.paint(pen.line([start, end]), { stroke: pen.colour("echo", "99"), width: 5 });
  }
}

export function drawAps(pen, frame) {
  const { connected, status } = frame.live;
  const faulty = new Set(connected && !frame.isPast ? status.ap_problems.map((finding) => finding.ap) : []);
  for (const ap of frame.site.aps.filter((its) => isInView(its, frame))) {
    const colour = faulty.has(ap.id) ? "fault" : "ink";
    const [x, y] = ap.at;
    const [px, py] = pen.view.toPixels(x, y);
    if (ap.heading !== null) {
      const wedge = pen.line([[x, y]]);
      wedge.arc(px, py, WEDGE_PX, radians(-ap.heading - WEDGE_DEG), radians(-ap.heading + WEDGE_DEG));
      pen.paint(wedge, { fill: pen.colour(colour, "44") });
    }
    pen.context.fillStyle = pen.colour(colour);
    pen.context.fillRect(px - 5, py - 5, 10, 10);
    pen.label(ap.id, { x, y }, faulty.has(ap.id) ? "fault" : "ap");
  }
}

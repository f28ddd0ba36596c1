// What the user puts on the map: a survey's places, its star and its pin, and a polygon.

const STAR_PX = [12, 5]; // its points, and the corners between them

export function drawSurvey(pen, { places = [], floor, star, pin }) {
  const dots = new Path2D();
  for (const place of places.filter((its) => its.floor === floor)) pen.disc(place, 2, dots);
  pen.paint(dots, { fill: pen.colour("ink") });
  for (const mark of [star, pin].filter(Boolean)) pen.reserve(mark, STAR_PX[0]);
  if (star) pen.paint(starAt(pen, star), { fill: "#facc15", stroke: "#854d0e" });
  if (pin) pen.paint(pen.cross(pin, 14, pen.disc(pin, 9)), { stroke: pen.colour("mark"), width: 2 });
}

function starAt(pen, { x, y }) {
  const corner = (_, n) => {
    const reach = STAR_PX[n % 2] / pen.view.scale;
    return [x + reach * Math.sin((n * Math.PI) / 5), y + reach * Math.cos((n * Math.PI) / 5)];
  };
  return pen.polygon(Array.from({ length: 10 }, corner));
}

export function drawSketch(pen, { sketch }) {
  if (!sketch) return;
  pen.paint(pen.polygon(sketch), { fill: pen.colour("mark", "33"), stroke: pen.colour("mark"), width: 2 });
  for (const [x, y] of sketch) pen.paint(pen.disc({ x, y }, 4), { fill: pen.colour("mark") });
}

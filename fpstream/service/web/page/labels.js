// Puts each label beside its point where there is room, the most important first. The rest are left out.

import { $, make, say } from "./dom.js";

const RANKS = ["chosen", "fault", "device", "old", "zone", "ap"];
const MOST_SHOWN = 80;
const MOST_TRIED = 400;
const LONGEST = 28; // characters
const HEIGHT_PX = 18; // these two as in the style sheet
const PADDING_PX = 4;
const GAP_PX = 6;

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

export function showLabels(pen) {
  const wanted = pen.labels.sort((a, b) => RANKS.indexOf(a.kind) - RANKS.indexOf(b.kind)).slice(0, MOST_TRIED);
  const covered = controls();
  const reserved = pen.reserved.slice(-MOST_TRIED);
  const placed = [];
  for (const { text: whole, px, py, kind } of wanted) {
    const text = whole.length > LONGEST ? `${whole.slice(0, LONGEST - 1)}…` : whole;
    const width = Math.ceil(pen.context.measureText(text).width) + 2 * PADDING_PX;
    const taken = kind === "chosen" ? covered : [...covered, ...reserved];
    const fits = (box) => isWithin(box, pen) && !taken.some((other) => overlap(box, other));
    const box = placed.length < MOST_SHOWN && boxesAround(px, py, width).find(fits);
    if (box) {
      covered.push(box);
      placed.push({ ...box, text, kind });
    }
  }
  write(placed);
}

function controls() {
  const origin = $("map").getBoundingClientRect();
  return [...document.querySelectorAll(".corner")].map((corner) => {
    const { x, y, width, height } = corner.getBoundingClientRect();
    return { x: x - origin.x, y: y - origin.y, width, height };
  });
}

function boxesAround(px, py, width) {
  const lefts = [px + GAP_PX, px - GAP_PX - width];
  const tops = [py - GAP_PX / 2 - HEIGHT_PX, py + GAP_PX / 2];
  const corners = tops.flatMap((y) => lefts.map((x) => [x, y]));
  const sides = lefts.map((x) => [x, py - HEIGHT_PX / 2]);
  return [...corners, ...sides].map(([x, y]) => ({ x, y, width, height: HEIGHT_PX }));
}

function isWithin({ x, y, width, height }, pen) {
  return x >= 0 && y >= 0 && x + width <= pen.width && y + height <= pen.height;
}

function write(placed) {
  const layer = $("labels");
  while (layer.children.length > placed.length) layer.lastChild.remove();
  placed.forEach(({ x, y, text, kind }, n) => {
    const span = layer.children[n] ?? layer.appendChild(make("span"));
    span.className = kind;
    Object.assign(span.style, { left: `${x}px`, top: `${y}px` });
    say(span, text);
  });
}

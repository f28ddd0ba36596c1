// Draws a polygon by taps, and writes it as the config has it.

import { $, say } from "./dom.js";
import { changed, kept } from "./state.js";

const ID = /^[A-Za-z0-9_:-]{1,64}$/;
let copied = "";

export function showSketch(frame) {
  if (kept.tab !== "draw") return;
  Object.assign(frame, { fixes: [], sketch: kept.corners, onTap: addCorner });
  const fault = faultOf(kept.corners);
  const toml = fault ? "" : tomlOf(kept.corners);
  if ($("toml").value !== toml) $("toml").value = toml;
  $("zone-choice").hidden = $("shape").value !== "zone";
  $("copy").disabled = Boolean(fault);
  $("uncorner").disabled = $("clear").disabled = !kept.corners.length;
  const where = $("shape").value === "zone" ? "the config" : "the config, or its last line into that floor's table";
  say($("sketch-note"), fault ?? (copied === toml ? `Copied. Paste it into ${where}, and reload the daemon.` : ""));
}

function addCorner(x, y) {
  const corner = [x, y].map((metres) => +metres.toFixed(1));
  if (!kept.corners.some((other) => `${other}` === `${corner}`)) kept.corners.push(corner);
}

function faultOf(corners) {
  if (corners.length < 3) return "Tap its corners in order: three or more.";
  if (crossesItself(corners)) return "Its edges cross. Undo a corner, or go on until they do not.";
  if (corners.every((corner) => !side(corners[0], corners[1], corner))) return "Its corners are in a line.";
  if ($("shape").value === "zone" && !ID.test($("zone-id").value.trim()))
    return "An id has letters, digits, _, : or - only.";
  return null;
}

/** Of the line from a to b that c is on: 1, -1, or 0 for on it. */
function side([ax, ay], [bx, by], [cx, cy]) {
  return Math.sign(+((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)).toFixed(6));
}

function crossesItself(corners) {
  const edges = corners.map((corner, n) => [corners.at(n - 1), corner]);
  const cuts = ([a, b], [c, d]) => side(a, b, c) !== side(a, b, d);
  const touch = (one, other) => one.some((corner) => other.includes(corner));
  return edges.some((one) => edges.some((other) => !touch(one, other) && cuts(one, other) && cuts(other, one)));
}

function tomlOf(corners) {
  const polygon = `[${corners.map(([x, y]) => `[${x}, ${y}]`).join(", ")}]`;
  const lines = {
    zone: ["[[zone]]", `id = "${$("zone-id").value.trim()}"`, `floor = ${kept.floor}`, `polygon = ${polygon}`],
    outline: ["[[floor]]", `number = ${kept.floor}`, `outline = ${polygon}`],
    keep_out: ["[[floor]]", `number = ${kept.floor}`, `keep_out = [${polygon}]`],
  };
  return `${lines[$("shape").value].join("\n")}\n`;
}

$("shape").onchange = $("zone-id").oninput = changed;
$("uncorner").onclick = () => {
  kept.corners.pop();
  changed();
};
$("clear").onclick = () => {
  kept.corners = [];
  changed();
};
// navigator.clipboard needs HTTPS, which a page on the local network does not have.
$("copy").onclick = () => {
  $("toml").select();
  if (document.execCommand("copy")) copied = $("toml").value;
  changed();
};

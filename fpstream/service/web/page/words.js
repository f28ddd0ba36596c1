// Numbers and devices, as the page names them.

const LIVE_S = 3;

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const nameOf = (fix) => (fix.name ? `${fix.name} (${fix.device})` : fix.device);
export const figure = (value) => `${+value.toPrecision(3)}`;
export const placeOf = ({ x, y, floor }) => `(${x.toFixed(2)}, ${y.toFixed(2)}) on floor ${floor}`;
export const radiusOf = (fix) => `${+fix.r95_m.toPrecision(2)} m`;
export const clock = (t) => new Date(1000 * t).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const isOld = (fix) => fix.is_lost || fix.age_s >= LIVE_S;
export const newId = (prefix) => `${prefix}-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;

export function duration(seconds) {
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function ageOf(fix) {
  if (fix.is_lost) return `last seen ${duration(fix.age_s)} ago`;
  return isOld(fix) ? `${duration(fix.age_s)} ago` : "live";
}

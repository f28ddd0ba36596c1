// Floor plans. Each is fetched again when its file has changed.

import { Lookup, SLOW_MS, request } from "./api.js";
import { changed, kept, known } from "./state.js";

const images = new Map(); // a Lookup for each plan, by its number

async function load({ number }) {
  const file = await (await request(`plan/${number}`, { timeoutMs: SLOW_MS })).blob();
  return createImageBitmap(file).catch(() => null);
}

export function showPlans(frame) {
  frame.plans = [];
  known.site.plans.forEach((plan, number) => {
    if (!images.has(number)) images.set(number, new Lookup(load, changed));
    const isWanted = plan.floor === kept.floor && !plan.error;
    const { answer: image, error } = isWanted ? images.get(number).of({ number, version: plan.version }) : plan;
    const cause = image === null ? "it is no image that this browser can show" : error;
    if (cause) frame.problems.push(`The plan ${plan.name} of floor ${plan.floor} cannot be shown: ${cause}.`);
    if (image) frame.plans.push({ image, bounds: plan.bounds });
  });
}

// Polls the daemon, and handles the controls. Text from the daemon is only ever set as text.

import { draw, fitted, heatMap, toMetres, toPixels } from "./draw.js";

const POLL_MS = 150;
const TRAIL_POINTS = 8000; // over all devices
const UNITS = { coverage: "%", error: " m", rssi: " dBm", angle: "°", range: " m", sweep: "" };

const $ = (id) => document.getElementById(id);
const canvas = $("map");
const scene = { site: null, live: null, plans: [], trails: new Map(), layer: null };
const settling = () => (scene.site.settling_s ? `, also for the first ${scene.site.settling_s} s, in which readings settle` : "");
const skipped = JSON.parse(sessionStorage.skipped ?? "[]"); // suggested places
let view = null, siteKey = "", drawing = false, recording = "";

if (location.hash.startsWith("#token=")) {
  sessionStorage.token = decodeURIComponent(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}

async function call(path, { timeout = 3000, body } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(`api/${path}`, { method, headers, body, signal: AbortSignal.timeout(timeout) });
  $("login").hidden = response.status !== 401;
  if (!response.ok && !body) throw new Error(`${response.status}`);
  return response;
}

/** Rewrites a list only when it has changed, so that an open menu stays open. */
function fill(element, tag, texts) {
  if (element.dataset.holds === texts.join("\n")) return;
  const chosen = element.value;
  element.dataset.holds = texts.join("\n");
  element.replaceChildren(...texts.map((text) => Object.assign(document.createElement(tag), { textContent: text })));
  if (texts.includes(chosen)) element.value = chosen;
}

async function loadSite(withPlans) {
  const site = await (await call("site")).json();
  if (`${site.bounds}` !== `${scene.site?.bounds}`) view = null;
  scene.site = site;
  fill($("floor"), "option", site.floors.map(String));
  fill($("ap"), "option", site.aps.map((ap) => ap.id));
  if (withPlans) {
    const load = async (plan, n) => ({ ...plan, image: await createImageBitmap(await (await call(`plan/${n}`, { timeout: 30000 })).blob()) });
    Promise.allSettled(site.plans.map(load)).then((all) => (scene.plans = all.flatMap((one) => one.value ?? [])));
  }
  loadLayer();
}

async function loadLayer() {
  const name = $("layer").value, query = new URLSearchParams({ floor: $("floor").value, ap: $("ap").value });
  $("ap-choice").hidden = !["rssi", "angle", "range", "sweep"].includes(name);
  const layer = name in UNITS && (await call(`layer/${name}?${query}`, { timeout: 30000 }).then((r) => r.json(), () => null));
  if (name !== $("layer").value) return;
  scene.layer = layer && heatMap(layer);
  $("legend").hidden = !scene.layer;
  for (const end of scene.layer ? ["low", "high"] : []) $(end).textContent = +scene.layer[end].toPrecision(2) + UNITS[name];
  redraw();
}

async function poll() {
  let trouble = "";
  try {
    const live = await (await call(`live?${new URLSearchParams({ device: $("device").value.trim() })}`)).json();
    const key = `${live.status.map} ${live.status.samples} ${live.config}`;
    if (key !== siteKey) await loadSite(!siteKey);
    siteKey = key;
    show(live);
    if (!live.connected) trouble = "The daemon has lost its broker. These positions are old.";
  } catch {
    trouble = $("login").hidden ? "Disconnected from the daemon. These positions are old. Retrying…" : "Enter the token.";
    siteKey = "";
  }
  Object.assign($("banner"), { hidden: !trouble, textContent: trouble });
  document.body.classList.toggle("stale", Boolean(trouble));
  setTimeout(poll, trouble || document.hidden ? 1000 : POLL_MS);
}

function show(live) {
  const { status } = live, keep = Math.min(60, Math.floor(TRAIL_POINTS / (live.fixes.length || 1)));
  scene.live = live;
  scene.trails = new Map(live.fixes.map(([id, x, y]) => [id, [...(scene.trails.get(id) ?? []), [x, y]].slice(-keep)]));
  const shown = live.fixes.length < live.devices ? ` (${live.fixes.length} shown)` : "";
  const sources = [status.map_samples && `${status.map_samples} samples`, status.map_traffic && `${status.map_traffic} scans of traffic`].filter(Boolean);
  const map = sources.length ? `map ${status.map} from ${sources.join(" and ")}` : "no survey in the map yet";
  const reflectors = scene.site.aps.some((ap) => ap.reflectors.length) ? " Teal lines are where echoes come from." : " No reflectors have been learned: that takes snapshots.";
  const truth = Object.keys(live.truth).length ? " Red crosses are true positions." : "";
  $("summary").textContent = `${live.devices} devices${shown}; ${map}. Ellipses hold 95%.${truth}${$("layer").value === "reflectors" ? reflectors : ""}`;
  const suspects = status.suspect_sessions.map((name) => `Session ${name} disagrees with the rest of the survey.`);
  fill($("problems"), "li", [...live.problems, ...suspects, status.map_error, status.store_error].filter(Boolean));
  fill($("devices"), "option", [...live.fixes.map(([id]) => id), ...live.unplaced].sort());
  const fix = live.fixes.find(([id]) => id === $("device").value.trim());
  $("details").textContent = fix
    ? `(${fix[1].toFixed(2)}, ${fix[2].toFixed(2)}) ± ${fix[7].toFixed(2)} m on floor ${fix[3]}, ${fix[10].toFixed(2)} ± ${(2 * fix[11]).toFixed(2)} m up${fix[9].length ? `, in ${fix[9].join(", ")}` : ""}`
    : "";
  if (recording) $("outcome").textContent = `Stand still${settling()}: ${live.marks[recording] ?? 0} samples so far…`;
  const error = status.held_out_error_m, waiting = status.samples - status.map_samples;
  $("accuracy").textContent =
    (error === null ? "The error is known once the map holds five places." : `Cross-validated error: ${error.toFixed(2)} m. Stop when it no longer falls.`) +
    (waiting > 0 ? ` ${waiting} samples are not in the map yet.` : "");
  redraw();
}

function star() {
  const done = ([x, y, floor]) => [...scene.site.places, ...skipped].some((p) => p[2] === floor && Math.hypot(p[0] - x, p[1] - y) < 1);
  return scene.live?.status.next_places.find((place) => !done(place));
}

function redraw() {
  if (drawing || !scene.site || !scene.live) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    const { clientWidth: width, clientHeight: height } = canvas, surveying = $("survey").open, floor = +$("floor").value;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d"), next = surveying && star();
    pen.scale(devicePixelRatio, devicePixelRatio);
    draw(pen, (view ??= fitted(scene.site.bounds, width, height)), {
      ...scene,
      floor,
      chosen: $("device").value.trim(),
      showReflectors: $("layer").value === "reflectors",
      showPlaces: surveying || $("layer").value === "coverage",
      star: next && next[2] === floor && next,
      pin: surveying && $("x").value && $("y").value && [+$("x").value, +$("y").value],
    });
  });
}

function zoom(factor, px = canvas.clientWidth / 2, py = canvas.clientHeight / 2) {
  if (!view || view.scale * factor > 2000 || view.scale * factor < 0.02) return;
  view = { scale: view.scale * factor, left: px + (view.left - px) * factor, bottom: py + (view.bottom - py) * factor };
  redraw();
}

function tap(px, py) {
  if ($("survey").open && $("device").value.trim()) {
    [$("x").value, $("y").value] = toMetres(view, px, py).map((metres) => metres.toFixed(2));
    return;
  }
  const gap = (fix) => Math.hypot(...toPixels(view, fix[1], fix[2]).map((p, axis) => p - [px, py][axis]));
  const near = scene.live.fixes.filter((fix) => fix[3] === +$("floor").value && gap(fix) < 30);
  $("device").value = near.sort((a, b) => gap(a) - gap(b))[0]?.[0] ?? "";
}

const fingers = new Map();
let dragged = 0;
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  dragged = fingers.size ? Infinity : 0;
  fingers.set(event.pointerId, [event.offsetX, event.offsetY]);
};
canvas.onpointermove = ({ pointerId, offsetX: x, offsetY: y }) => {
  if (!fingers.has(pointerId) || !view) return;
  const [fromX, fromY] = fingers.get(pointerId), other = [...fingers].find(([id]) => id !== pointerId)?.[1];
  fingers.set(pointerId, [x, y]);
  dragged += Math.hypot(x - fromX, y - fromY);
  if (other) zoom(Math.hypot(x - other[0], y - other[1]) / (Math.hypot(fromX - other[0], fromY - other[1]) || 1), ...other);
  else view = { ...view, left: view.left + x - fromX, bottom: view.bottom + y - fromY };
  redraw();
};
canvas.onpointerup = canvas.onpointercancel = (event) => {
  if (fingers.delete(event.pointerId) && dragged < 8 && view && event.type === "pointerup") tap(event.offsetX, event.offsetY);
  redraw();
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 500), event.offsetX, event.offsetY);
};
$("closer").onclick = () => zoom(1.5);
$("further").onclick = () => zoom(1 / 1.5);
$("fit").onclick = () => {
  view = null;
  redraw();
};
screen.orientation?.addEventListener("change", () => setTimeout($("fit").onclick, 200));
$("floor").onchange = $("layer").onchange = $("ap").onchange = loadLayer;
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
};

$("session").value = new Date().toLocaleDateString("sv");
$("suggest").onclick = () => {
  const next = star();
  if (next) [$("x").value, $("y").value, $("floor").value] = next;
  else $("outcome").textContent = "The next suggestions come with the next map.";
  loadLayer();
};
$("skip").onclick = () => {
  const next = star();
  if (next) skipped.push(next);
  sessionStorage.skipped = JSON.stringify(skipped);
  $("x").value = $("y").value = "";
  $("outcome").textContent = star() ? "" : "The next suggestions come with the next map.";
  redraw();
};
$("record").onclick = async () => {
  const device = $("device").value.trim(), seconds = +$("seconds").value;
  if (!device || !$("x").value || !$("y").value) {
    $("outcome").textContent = device ? "Tap where you stand first." : "Pick a device first.";
    return;
  }
  const id = `page-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
  const mark = { id, device, seconds, x: +$("x").value, y: +$("y").value, floor: +$("floor").value, session: $("session").value };
  if ($("z").value) mark.z = +$("z").value;
  [recording, $("record").disabled] = [device, true];
  const ack = await call("mark", { body: JSON.stringify(mark), timeout: 1000 * (seconds + 60) })
    .then((response) => response.json())
    .catch(() => ({ error: "the daemon did not answer" }));
  [recording, $("record").disabled] = ["", false];
  $("outcome").textContent = ack.ok ? `Stored ${ack.samples} samples.` : `Not stored: ${ack.error}.`;
  if (ack.ok) $("x").value = $("y").value = ""; // so that the next place is not recorded under this one's name
};

poll();

// Starts the views, polls the daemon, and shows what concerns them all.

import { Refusal, get, hasToken, setToken } from "./api.js";
import { $, fill, make, say } from "./dom.js";
import { addView, changed, goToFloor, kept, known } from "./state.js";
import { count } from "./words.js";
import { showDevices } from "./devices.js";
import { showHistory } from "./history.js";
import { showLayers } from "./layers.js";
import { showMap } from "./map.js";
import { showPlans } from "./plans.js";
import { showSketch } from "./sketch.js";
import { showSurvey } from "./survey.js";

const POLL_MS = 200;
const IDLE_POLL_MS = 1000;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const tabs = [...document.querySelectorAll("nav button")];
let siteEdition = "";

async function poll() {
  try {
    await refresh();
    showBanner(
      known.live.connected ? (known.live.shortfall ?? "") : "The daemon has lost its broker. These positions are old.",
    );
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return showLogin();
    const cause = error instanceof Refusal ? `The daemon refuses: ${error.message}.` : "Disconnected from the daemon.";
    showBanner(`${cause} These positions are old. Retrying…`);
    siteEdition = "";
  }
  $("login").hidden = true;
  $("app").hidden = !known.live;
  changed();
  setTimeout(poll, known.isCutOff || document.hidden ? IDLE_POLL_MS : POLL_MS);
}

async function refresh() {
  const device = kept.tab === "survey" ? kept.carried.trim() : kept.chosen;
  const live = await get("live", { device, search: $("search").value.trim() });
  const receivedAt = Date.now();
  const edition = `${live.status.map} ${live.configured_at}`;
  if (edition !== siteEdition) known.site = await get("site");
  siteEdition = edition;
  Object.assign(known, { live, receivedAt });
  const floors = known.site.floors.map((floor) => floor.number);
  if (!floors.includes(kept.floor)) goToFloor(floors.includes(0) ? 0 : floors[0]);
}

function showBanner(trouble) {
  known.isCutOff = Boolean(trouble);
  say($("banner"), trouble);
  document.body.classList.toggle("is-cut-off", known.isCutOff);
}

/** Polling rests until there is another token. */
function showLogin() {
  showBanner("");
  say($("refusal"), hasToken() ? "The daemon refused that token." : "");
  setToken("");
  $("app").hidden = true;
  $("login").hidden = false;
  $("login").querySelector("button").disabled = false;
  $("token").select();
}

function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  setToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B").replaceAll("&", "%26")).get("token"));
  history.replaceState(null, "", location.pathname);
}

function showTabs() {
  for (const button of tabs) {
    button.ariaCurrent = button.dataset.tab === kept.tab;
    button.disabled = Boolean(kept.recording) && button.dataset.tab !== "survey";
    $(button.dataset.tab).hidden = button.dataset.tab !== kept.tab;
  }
}

function showFloors() {
  fill($("floor"), known.site.floors, ({ number }) => new Option(`Floor ${number}`, number));
  $("floor").value = kept.floor;
  $("floor").disabled = Boolean(kept.recording);
}

/** With no broker every AP is silent, and the banner has said all there is to say. */
function showProblems(frame) {
  const { status, problems: ofAps } = known.live;
  const problems = [
    status.config_error && `The config was not reloaded: ${status.config_error}`,
    status.store_error,
    status.map_error,
    ...frame.problems,
    ...status.suspect_sessions.map((name) => `Session ${name} disagrees with the rest of the survey.`),
    ...ofAps,
  ].filter(Boolean);
  $("trouble").hidden = known.isCutOff || !problems.length;
  say($("trouble-count"), count(problems.length, "problem"));
  fill($("problems"), problems, (text) => make("li", {}, text));
}

function applyTheme() {
  $("theme").value = localStorage.theme ?? "";
  document.documentElement.dataset.theme = localStorage.theme || (systemIsDark.matches ? "dark" : "light");
  changed();
}

for (const button of tabs) {
  button.onclick = () => {
    kept.tab = button.dataset.tab;
    changed();
  };
}
$("floor").onchange = () => {
  kept.isFollowing = false;
  goToFloor(+$("floor").value);
  changed();
};
$("theme").onchange = () => {
  localStorage.theme = $("theme").value;
  applyTheme();
};
$("login").onsubmit = (event) => {
  event.preventDefault();
  $("login").querySelector("button").disabled = true;
  say($("refusal"), "");
  setToken($("token").value);
  poll();
};
systemIsDark.onchange = applyTheme;

[showTabs, showDevices, showLayers, showSurvey, showHistory, showSketch, showPlans].forEach(addView);
[showFloors, showProblems, showMap].forEach(addView);
$("app").hidden = true;
applyTheme();
takeTokenFromAddress();
poll();

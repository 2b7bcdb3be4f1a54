// Asks the viewer's process for one update after another, and shows each. page.py describes them.
// The page never keeps a face on the screen unless updates keep confirming it.

import { drawCloud } from "./cloud.js";
import { byId, decodeBase64, element, setChildren, setText } from "./dom.js";
import { drawImage, drawMaps, onFaceClick } from "./image.js";
import { drawPlots } from "./plots.js";
import { drawTasks, onMark } from "./tasks.js";

const LATE_MS = 1500; // The server answers within 250 ms even when it has no frame.
const RETRY_MS = 1000;
const RETRYING = "The page reconnects by itself.";
const GOING_AWAY = 1001; // A server that closes on purpose sends this code.

let choice = {}; // The run_id, source and face_id that the user has chosen.
let shown = {}; // The last update.
let socket = null;
let askedMs = null; // When the request that is not answered yet was sent.

function connect() {
  socket = new WebSocket(`ws://${location.host}/updates`);
  let wasOpen = false;
  socket.onopen = () => ((wasOpen = true), ask());
  socket.onmessage = (message) => receive(JSON.parse(message.data), message.target);
  socket.onclose = ({ code, reason }) => {
    askedMs = null;
    // A reason means that a replay has ended. Its last frame stays, in grey and under that notice.
    if (code === GOING_AWAY && reason) showDisconnected(`${reason} This is not live.`, true);
    else if (wasOpen) showDisconnected(`${code === GOING_AWAY ? "depthmark has stopped." : "The page has lost depthmark."} ${RETRYING}`);
    setTimeout(connect, RETRY_MS);
  };
}

function send(request) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(request));
}

function ask() {
  if (document.hidden || askedMs !== null || socket.readyState !== WebSocket.OPEN) return;
  askedMs = performance.now();
  send({ ...choice, shown: shown.number ?? null });
}

const isLate = () => askedMs !== null && performance.now() - askedMs > LATE_MS;

async function receive(update, from) {
  const decode = (text) => text && createImageBitmap(new Blob([decodeBase64(text)]));
  const [bitmap, maps] = await Promise.all([update.image?.jpeg, update.maps].map(decode));
  if (from !== socket || askedMs === null) return;
  if (!isLate() && !document.hidden) {
    if (update.run_id !== choice.run_id) choice = { run_id: update.run_id };
    show((shown = update));
    drawImage(update.image, bitmap, update.face_id);
    drawCloud(update.cloud);
    drawMaps(maps);
  }
  for (const each of [bitmap, maps]) each?.close();
  askedMs = null;
  ask();
}

function showDisconnected(detail, keepsFrame = false) {
  const { plots, tasks, face_id, has_depth, sources, source } = shown;
  show({ state: "disconnected", detail, plots, tasks, face_id, has_depth, sources, source });
  if (!keepsFrame) drawImage(null), drawCloud(null), drawMaps(null);
}

/** Show everything but the frame itself. */
function show(update) {
  const { state, face, detail } = update;
  const heading = state[0].toUpperCase() + state.slice(1);
  document.body.dataset.state = state;
  document.title = `${heading} – depthmark`;
  document.querySelector("main").classList.toggle("image-only", update.has_depth === false);
  setText(byId("state"), heading);
  setText(byId("fps"), update.fps == null ? "–" : `${update.fps.toFixed(0)} fps`);
  setText(byId("distance"), face ? distance(face) : "–");
  setText(byId("angles"), face?.angles_deg.map((angle) => `${Math.round(angle)}°`).join(", ") ?? "–");
  setText(byId("route"), face?.route ?? "–");
  byId("notice").hidden = !detail;
  setText(byId("notice"), detail ?? "");
  const warnings = [detail ?? [], update.advice ?? []].flat();
  byId("advice").classList.toggle("warning", warnings.length > 0);
  setText(byId("advice"), warnings.join(" ") || allIsWell(update));
  showChoices(update);
  drawTasks(update.tasks, state);
  drawPlots(update.plots, update.tasks?.recent ?? [], Boolean(face));
}

function distance({ distance_mm: mm, assumed }) {
  return assumed ? `about ${(mm / 1000).toFixed(1)} m` : `${(mm / 1000).toFixed(2)} m`;
}

function allIsWell({ face, has_depth: hasDepth, image }) {
  if (!face) return "No face is found. Turn towards the camera.";
  if (!image) return "Waiting for the image.";
  const noDepth = " There is no depth, so there are no millimetres and the distance is assumed.";
  return `The face is well placed.${hasDepth ? "" : noDepth}`;
}

function showChoices({ people = [], face_id: faceId = null, sources = [], source, state }) {
  const isPinned = choice.face_id != null;
  const ids = [...new Set(isPinned ? [...people, choice.face_id] : people)].sort((a, b) => a - b);
  setChildren(byId("people"), [null, ...ids], (id) => {
    const button = element("button", {}, id === null ? "Nearest" : `Person ${id}`);
    button.onclick = () => choosePerson(id);
    return Object.assign(button, { faceId: id });
  });
  for (const button of byId("people").children) {
    button.setAttribute("aria-pressed", button.faceId === (choice.face_id ?? null));
    button.disabled = state === "disconnected";
  }
  setText(byId("whose"), faceId === null ? "No one has been seen yet." : `The plots are of person ${faceId}.`);
  const select = byId("sources");
  setChildren(select, sources, ([value, label]) => element("option", { value }, label));
  if (document.activeElement !== select) select.value = choice.source ?? source;
}

function choosePerson(id) {
  // An id belongs to one camera, so choosing a person also chooses the camera.
  choice = { ...choice, face_id: id, source: shown.source };
}

byId("sources").onchange = ({ target }) => {
  choice = { run_id: choice.run_id, source: target.value };
  target.blur(); // Otherwise a task's key would be typed into the list.
};
onFaceClick(choosePerson);
onMark((mark) => document.body.dataset.state !== "disconnected" && send(mark));

// A hidden page asks for nothing, so it must not come back with the face that it had.
document.addEventListener("visibilitychange", () => (document.hidden ? showDisconnected("The page was hidden, and is reconnecting.") : ask()));
setInterval(() => isLate() && showDisconnected("depthmark does not answer."), 200);
showDisconnected("Connecting to depthmark.");
connect();

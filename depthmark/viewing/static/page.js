// Asks the viewer's process for one update after another, and shows each. page.py describes them.
// The page never keeps a face on the screen unless updates keep confirming it.

import { drawCloud } from "./cloud.js";
import { byId, decodeBase64, element, setChildren, setText } from "./dom.js";
import { drawImage, drawMaps, onFaceClick } from "./image.js";
import { drawPlots } from "./plots.js";
import { drawTasks, onMark } from "./tasks.js";

const LATE_MS = 1500; // The server answers within 250 ms even when it has no frame.
const RETRY_MS = 1000;
const GOING_AWAY = 1001; // A server that closes on purpose sends this code.
const NO_DEPTH = "Without depth there are no millimetres, and the distance is assumed.";

let choice = {}; // The run_id, source and face_id that the user has chosen.
let shown = {}; // The last update.
let lastFrame = null; // The last update that had an image, with that image and the maps decoded.
let socket = null;
let askedMs = null; // When the request that is not answered yet was sent.

function connect() {
  socket = new WebSocket(`ws://${location.host}/updates`);
  let wasOpen = false;
  socket.onopen = () => ((wasOpen = true), ask());
  socket.onmessage = (message) => receive(JSON.parse(message.data), message.target);
  socket.onclose = ({ code, reason }) => {
    askedMs = null;
    if (code === GOING_AWAY && reason) {
      // A replay has ended. Its last frame stays, in grey and under that notice.
      showDisconnected(`${reason} This is not live.`, lastFrame);
    } else if (wasOpen) {
      const cause = code === GOING_AWAY ? "depthmark has stopped." : "The connection to depthmark is lost.";
      showDisconnected(`${cause} The page reconnects by itself.`);
    }
    lastFrame = null;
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
    shown = update;
    show(update);
    showFrame({ ...update, bitmap, maps });
    if (bitmap) {
      for (const each of [lastFrame?.bitmap, lastFrame?.maps]) each?.close();
      lastFrame = { ...update, bitmap, maps };
    }
  }
  askedMs = null;
  ask();
}

/** Say why nothing is live, and remove the frame unless one is given. The plots stay. */
function showDisconnected(detail, frame = null) {
  const { plots, tasks, face_id, has_depth, sources, source } = shown;
  show({ state: "disconnected", detail, plots, tasks, face_id, has_depth, sources, source });
  showFrame(frame ?? {});
}

function showFrame({ image, bitmap, face_id: faceId, cloud, maps }) {
  drawImage(image, bitmap, faceId);
  drawCloud(cloud);
  drawMaps(maps);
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
  const noDepth = face && update.has_depth === false ? ` ${NO_DEPTH}` : "";
  setText(byId("advice"), (warnings.join(" ") || withoutWarnings(update)) + noDepth);
  showChoices(update);
  drawTasks(update.tasks, state);
  drawPlots(update.plots, update.tasks?.recent ?? [], Boolean(face));
}

function distance({ distance_mm: mm, assumed }) {
  return assumed ? `about ${(mm / 1000).toFixed(1)} m` : `${(mm / 1000).toFixed(2)} m`;
}

function withoutWarnings({ face, image }) {
  if (!face) return "No face is found. Turn towards the camera.";
  return image ? "The face is well placed." : "Waiting for the image.";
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

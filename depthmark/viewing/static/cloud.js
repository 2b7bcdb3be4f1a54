// The 3D view. Points arrive relative to the middle of the face, so the view turns about that.
// There are few enough of them to draw without WebGL, which remote desktops often lack.

import { blankCanvas, byId, decodeBase64 } from "./dom.js";
import { drawFace, drawMesh } from "./marks.js";

const START = { yaw: 0.35, pitch: 0.05, zoom: 1.45 }; // The angles are in radians.
const RADIANS_PER_PX = 0.01;
const SPLAT_SPACINGS = 1.4, MAX_SPLAT_PX = 16; // Points overlap, so that slopes look closed.
const canvas = byId("cloud");
const view = { ...START };
let shown = null;

/** Show a cloud with its face, or nothing if `cloud` is missing. */
export function drawCloud(cloud) {
  shown = cloud && { ...cloud, xyz: new Int16Array(decodeBase64(cloud.xyz).buffer), rgb: decodeBase64(cloud.rgb) };
  redraw();
}

function redraw() {
  const context = blankCanvas(canvas, 1);
  if (!shown) return;
  const { width, height } = canvas;
  const scale = (view.zoom * Math.min(width, height)) / (2 * shown.radius_mm);
  const [cosYaw, sinYaw] = [Math.cos(view.yaw), Math.sin(view.yaw)];
  const [cosPitch, sinPitch] = [Math.cos(view.pitch), Math.sin(view.pitch)];
  function place([x, y, z]) {
    const away = cosYaw * z + sinYaw * x;
    return [
      width / 2 + scale * (cosYaw * x - sinYaw * z),
      height / 2 + scale * (cosPitch * y - sinPitch * away),
      cosPitch * away + sinPitch * y,
    ];
  }
  const size = Math.min(Math.ceil(SPLAT_SPACINGS * shown.spacing_mm * scale), MAX_SPLAT_PX);
  context.putImageData(splat(place, width, height, size), 0, 0);
  drawMesh(context, shown.mesh, place);
  if (shown.face) drawFace(context, shown.face, place);
}

/** Return an image of the points as squares of `size` pixels, with the nearest in front. */
function splat(place, width, height, size) {
  const { xyz, rgb, unit_mm: unit } = shown;
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const nearest = new Float32Array(width * height).fill(Infinity);
  for (let i = 0; i < xyz.length; i += 3) {
    const [x, y, z] = place([xyz[i] * unit, xyz[i + 1] * unit, xyz[i + 2] * unit]);
    const color = (255 << 24) | (rgb[i + 2] << 16) | (rgb[i + 1] << 8) | rgb[i];
    const left = Math.round(x - size / 2), top = Math.round(y - size / 2);
    for (let row = Math.max(top, 0); row < Math.min(top + size, height); row++) {
      for (let column = Math.max(left, 0); column < Math.min(left + size, width); column++) {
        const at = row * width + column;
        if (z < nearest[at]) (nearest[at] = z), (pixels[at] = color);
      }
    }
  }
  return image;
}

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
canvas.addEventListener("pointermove", (event) => {
  if (!canvas.hasPointerCapture(event.pointerId)) return;
  view.yaw += event.movementX * RADIANS_PER_PX;
  view.pitch = clamp(view.pitch + event.movementY * RADIANS_PER_PX, -Math.PI / 2, Math.PI / 2);
  redraw();
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  view.zoom = clamp(view.zoom * (event.deltaY > 0 ? 0.9 : 1.1), 0.5, 6);
  redraw();
});
canvas.addEventListener("dblclick", () => {
  Object.assign(view, START);
  redraw();
});

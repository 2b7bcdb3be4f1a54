// The camera's image with the faces drawn over it, and the five attribute maps.

import { blankCanvas, byId } from "./dom.js";
import { drawFace, drawMesh } from "./marks.js";

const canvas = byId("image");
let boxes = new Map(); // Where each face is on the canvas, by its id.

/** Draw an image and its faces, or nothing if `image` is missing. */
export function drawImage(image, bitmap, chosenId) {
  const context = blankCanvas(canvas);
  boxes = new Map();
  if (!image) return;
  const [width, height] = image.size_px;
  const zoom = Math.min(canvas.width / width, canvas.height / height);
  const left = (canvas.width - zoom * width) / 2, top = (canvas.height - zoom * height) / 2;
  const place = ([x, y]) => [left + (x + 0.5) * zoom, top + (y + 0.5) * zoom];
  context.drawImage(bitmap, left, top, zoom * width, zoom * height);
  drawMesh(context, image.mesh, place);
  for (const face of image.faces) {
    boxes.set(face.id, drawFace(context, face, place));
    drawName(context, `Person ${face.id}`, boxes.get(face.id), face.id === chosenId);
  }
}

function drawName(context, name, [left, top, right, bottom], isChosen) {
  const size = 15 * devicePixelRatio;
  context.font = `600 ${size}px system-ui, sans-serif`;
  const width = context.measureText(name).width + size, height = 1.6 * size;
  const x = Math.min(Math.max((left + right - width) / 2, 0), canvas.width - width);
  const y = Math.max(top - 0.45 * (bottom - top) - height, 0); // This clears the forehead.
  context.fillStyle = isChosen ? "#0b5cad" : "#ffffffdd";
  context.fillRect(x, y, width, height);
  context.fillStyle = isChosen ? "#fff" : "#1c2128";
  context.fillText(name, x + size / 2, y + 1.15 * size);
}

/** Call `choose` with a face's id whenever the user clicks on that face. */
export function onFaceClick(choose) {
  canvas.addEventListener("click", (event) => {
    const x = event.offsetX * devicePixelRatio, y = event.offsetY * devicePixelRatio;
    for (const [id, [left, top, right, bottom]] of boxes) {
      if (x >= left && x <= right && y >= top - (bottom - top) && y <= bottom) return choose(id);
    }
  });
}

/** Cut a strip of square maps into the captioned canvases, or clear those if there is none. */
export function drawMaps(strip) {
  document.querySelectorAll("#maps canvas").forEach((map, n) => {
    map.width = map.height = strip?.height ?? 1;
    if (strip) map.getContext("2d").drawImage(strip, -n * strip.height, 0);
  });
}

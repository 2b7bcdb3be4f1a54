// Draws a face's mesh, landmarks, gaze and axes, for both the image and the point cloud.
// `place` turns one of the face's points into [x, y] on the canvas. A missing point holds nulls.

import { TRIANGLES } from "./triangles.js";

const AXIS_COLORS = ["#ff4646", "#46dc46", "#5082ff"];
const VISIBLE_COLOR = "#28ff50", HIDDEN_COLOR = "#ff3c3c", GAZE_COLOR = "#ffe000";

const isShown = (layer) => document.querySelector(`#layers [name=${layer}]`).checked;

/** Draw the edges of the triangles that face the viewer. */
export function drawMesh(context, vertices, place) {
  if (!vertices || !isShown("mesh")) return;
  const placed = vertices.map(place);
  context.beginPath();
  for (const [i, j, k] of TRIANGLES) {
    const a = placed[i], b = placed[j], c = placed[k];
    if ((b[0] - a[0]) * (c[1] - a[1]) > (b[1] - a[1]) * (c[0] - a[0])) continue;
    // Two triangles share each edge and run along it in opposite directions, so one draws it.
    if (i < j) context.moveTo(a[0], a[1]), context.lineTo(b[0], b[1]);
    if (j < k) context.moveTo(b[0], b[1]), context.lineTo(c[0], c[1]);
    if (k < i) context.moveTo(c[0], c[1]), context.lineTo(a[0], a[1]);
  }
  context.strokeStyle = "#bfe9ff70";
  // The lines are fainter on a small face, which they would otherwise cover.
  const ys = placed.map(([, y]) => y);
  context.lineWidth = Math.min((Math.max(...ys) - Math.min(...ys)) / 350, 1);
  context.stroke();
}

/** Draw a face's axes, landmarks and gaze. Return the box [left, top, right, bottom] around it. */
export function drawFace(context, face, place) {
  const points = face.points.map(place);
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const box = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
  const radius = Math.min(Math.max((box[3] - box[1]) / 85, 1.2), 4 * devicePixelRatio);

  function line(from, to, color) {
    context.beginPath();
    context.moveTo(...place(from));
    context.lineTo(...place(to));
    context.strokeStyle = color;
    context.lineWidth = radius;
    context.stroke();
  }
  function dot([x, y], color) {
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    context.fillStyle = color;
    context.fill();
  }

  if (isShown("axes")) AXIS_COLORS.forEach((color, n) => line(face.axes[0], face.axes[n + 1], color));
  if (isShown("points")) points.forEach((at, n) => dot(at, face.visible[n] ? VISIBLE_COLOR : HIDDEN_COLOR));
  if (isShown("gaze")) {
    for (const [iris, target] of face.gaze) {
      if (!iris.includes(null)) dot(place(iris), GAZE_COLOR);
      if (!target.includes(null)) line(iris, target, GAZE_COLOR);
    }
  }
  return box;
}

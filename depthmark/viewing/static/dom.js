// Small helpers for the document. Text is only ever set as text, so no label can become markup.

export const byId = (id) => document.getElementById(id);

/** Return a new element with these attributes, and with these nodes or texts inside it. */
export function element(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "path", "rect", "text"].includes(tag);
  const namespace = isSvg ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const node = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Set a node's text if it has changed, so that a screen reader does not repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Give a node one child for each item. They are made anew only when the items change, because
 * replacing a button loses a click on it. */
export function setChildren(node, items, makeChild) {
  const key = JSON.stringify(items);
  if (node.itemsKey !== key) node.replaceChildren(...items.map(makeChild));
  node.itemsKey = key;
}

/** Clear a canvas, give it `density` pixels for each CSS pixel, and return its context. */
export function blankCanvas(canvas, density = devicePixelRatio) {
  canvas.width = Math.max(Math.round(canvas.clientWidth * density), 1);
  canvas.height = Math.max(Math.round(canvas.clientHeight * density), 1);
  return canvas.getContext("2d");
}

export function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

// The buttons and keys that mark tasks. They show only what the server has confirmed.

import { byId, element, setChildren, setText } from "./dom.js";

let sendMark = () => {};
let shown = null;

/** Have `send` called with each mark that the user makes. */
export function onMark(send) {
  sendMark = send;
}

/** Show the tasks. One can be started only while frames arrive, and ended while connected. */
export function drawTasks(tasks, state) {
  shown = tasks;
  byId("tasks").hidden = !tasks;
  if (!tasks) return;
  const isConnected = state !== "disconnected";
  setChildren(byId("task-buttons"), tasks.buttons.map(({ label, key }) => [label, key]), newButton);
  tasks.buttons.forEach(({ label, count }, n) => {
    const button = byId("task-buttons").children[n], isUnderWay = label === tasks.under_way;
    button.disabled = !isConnected || (state === "no frames" && !isUnderWay);
    button.setAttribute("aria-pressed", isUnderWay && isConnected);
    setText(button.lastChild, count ? ` ×${count}` : "");
  });
  byId("remove").disabled = !isConnected || !tasks.last;
  byId("task-note").classList.toggle("warning", Boolean(tasks.problem));
  setText(byId("task-note"), isConnected ? note(tasks) : "Nothing can be marked now.");
}

function note({ problem, last, now_s: nowS, files }) {
  if (problem) return `The events are not saved. ${problem}`;
  if (!last) return `Press a task's key to start it, and again to end it. The events go to ${files}.`;
  if (last.end_s === null) return `“${last.label}” has been under way for ${(nowS - last.start_s).toFixed(1)} s.`;
  return `“${last.label}”, from ${last.start_s.toFixed(1)} to ${last.end_s.toFixed(1)} s, is saved in ${files}.`;
}

function newButton([label, key]) {
  const parts = [element("kbd", {}, key), element("bdi", {}, label), element("span")];
  const button = element("button", { "aria-keyshortcuts": key }, ...parts);
  button.onclick = () => sendMark(label === shown.under_way ? { mark: "end" } : { mark: "start", task: label });
  return button;
}

byId("remove").onclick = () => {
  sendMark({ mark: "remove" });
  byId("remove").blur(); // A later press of the space bar must not remove another.
};

addEventListener("keydown", (event) => {
  if (!shown || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // The digits are found by their place, since some keyboards need Shift to type them.
  const key = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1] ?? event.key.toLowerCase();
  const button = byId("task-buttons").children[shown.buttons.findIndex((each) => each.key === key)];
  if (button) event.preventDefault(), button.click();
  if (key === "escape") sendMark({ mark: "end" });
});

// The plots of one person's last seconds. A curve breaks at every null, which marks a time at
// which the value was not measured.

import { byId, element, setChildren, setText } from "./dom.js";

const MARGIN = { left: 32, right: 14, top: 15, bottom: 18 };
const TICK_S = 2;

/** Draw the plots, with the events shaded. The captions show the newest values if `isLive`. */
export function drawPlots(plots, events, isLive) {
  const charts = plots?.charts ?? [];
  setChildren(byId("plots"), charts.map((chart) => [chart.title, Object.keys(chart.curves)]), newFigure);
  charts.forEach((chart, n) => {
    const figure = byId("plots").children[n];
    Object.values(chart.curves).forEach((values, curve) => {
      const newest = isLive ? values.at(-1) : null;
      setText(figure.querySelectorAll("output")[curve], newest?.toFixed(chart.min_span < 1 ? 2 : 1) ?? "–");
    });
    drawChart(figure.querySelector("svg"), chart, plots, events);
  });
}

function newFigure([title, captions]) {
  const key = (caption, n) =>
    element("span", { class: `color-${n}` }, `━ ${caption} `, element("output", { "aria-live": "off" }));
  const caption = element("figcaption", {}, element("b", {}, title), ...captions.map(key));
  return element("figure", {}, caption, element("svg", { role: "img", "aria-label": title }));
}

function drawChart(svg, chart, { span_s: [firstS, lastS], times_s: timesS }, events) {
  const { width, height } = svg.getBoundingClientRect();
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const curves = Object.values(chart.curves);
  const ticks = roundTicks(curves.flat().filter((value) => value !== null), chart.min_span);
  const toX = (s) => MARGIN.left + ((right - MARGIN.left) * Math.max(s - firstS, 0)) / (lastS - firstS);
  const toY = (value) => bottom - ((bottom - MARGIN.top) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const label = (x, y, anchor, text) => element("text", { x, y, "text-anchor": anchor }, text);

  const parts = [];
  for (const tick of ticks) {
    parts.push(element("path", { class: "grid", d: `M${MARGIN.left} ${toY(tick)}H${right}` }));
    parts.push(label(MARGIN.left - 5, toY(tick) + 4, "end", `${tick}`));
  }
  for (let s = Math.max(Math.ceil(firstS / TICK_S), 0) * TICK_S; s <= lastS; s += TICK_S) {
    parts.push(element("path", { class: "grid", d: `M${toX(s)} ${MARGIN.top}V${bottom + 3}` }));
    parts.push(label(toX(s), bottom + 14, "middle", `${s} s`));
  }
  for (const event of events) {
    const x = toX(event.start_s), shaded = Math.max(toX(event.end_s ?? lastS) - x, 0);
    parts.push(element("rect", { class: "event", x, y: MARGIN.top, width: shaded, height: Math.max(bottom - MARGIN.top, 0) }));
    if (shaded > 6 * event.label.length) parts.push(label(x + 3, MARGIN.top - 4, "start", event.label));
  }
  curves.forEach((values, n) => {
    let d = "", isDrawing = false;
    values.forEach((value, i) => {
      const isMeasured = value !== null && timesS[i] >= firstS;
      // "h0" makes a dot of a sample that has no neighbour.
      if (isMeasured) d += `${isDrawing ? "L" : "M"}${toX(timesS[i]).toFixed(1)} ${toY(value).toFixed(1)}${isDrawing ? "" : "h0"}`;
      isDrawing = isMeasured;
    });
    parts.push(element("path", { class: `curve color-${n}`, d }));
  });
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`); // This lets the plot shrink to fit paper.
  svg.replaceChildren(...parts);
}

/** Return round numbers that enclose the values and zero, and span at least `minSpan`. */
function roundTicks(values, minSpan) {
  let [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  if (least < 0) least = Math.min(least, -minSpan / 2);
  most = Math.max(most, least < 0 ? minSpan / 2 : minSpan);
  const power = 10 ** Math.floor(Math.log10((most - least) / 4));
  const step = power * [1, 2, 5, 10].find((factor) => 4 * factor * power >= most - least);
  const ticks = [];
  for (let n = Math.floor(least / step); n <= Math.ceil(most / step); n++) ticks.push(+(n * step).toFixed(6));
  return ticks;
}

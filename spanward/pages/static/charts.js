// Draws each [data-chart] with uPlot. The charts inside one [data-points] share a cursor.
// The data is that of Points and Chart in drawing/charts.py, and the colours are the style sheet's.

const DAY_MS = 86400000;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const MARGIN = { top: 16, side: 46, bottom: 30 }; // as the padding of .plot
const FONT_PX = 12; // a whole number: uPlot scales only the digits after a decimal point
const NEAR_PX = 30; // of a dot, for a click to open it
const drawn = new Map(); // by element
const parsed = new WeakMap();
let showPeriod;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const limitColour = (kind) => colour(["alarm", "watch"].includes(kind) ? kind : "ink");
const isTime = (points) => points.unit === "time" || points.unit === "day";
const figure = (value, unit) => `${Number(value.toPrecision(4))}`.replace(/^-/, "−") + (unit ? `\u00a0${unit}` : "");
const sharing = (chart) => [...drawn.values()].filter((other) => other.points === chart.points && other.plot);

function place(points, at) {
  if (!isTime(points)) return figure(points.xs[at], points.unit);
  const time = new Date(points.xs[at]);
  const day = `${time.getUTCDate()} ${MONTHS[time.getUTCMonth()]} ${time.getUTCFullYear()}`;
  return points.unit === "day" ? day : `${day}, ${time.toISOString().slice(11, 16)} UTC`;
}

function values({ data }, at) {
  const lines = data.dots ? [{ label: "", values: data.dots }] : data.lines.toReversed();
  const told = lines.filter((line) => line.values[at] !== null).map((line) => `${line.label} ${figure(line.values[at], data.unit)}`.trim());
  const [least, most] = data.ranges?.map((each) => each[at]) ?? [];
  const range = told.length && least !== most && most !== data.dots[at] ? ` (${figure(least)} to ${figure(most)})` : "";
  return told.join(", ") + range;
}

// Moves the shared cursor to one point, or hides it.
function pointAt(chart, at, byMouse = false) {
  for (const each of sharing(chart)) {
    const { plot, readout, points } = each;
    each.at = at;
    each.leads = each === chart;
    each.byMouse = byMouse;
    const x = at === null ? null : each.xs[at];
    const y = at === null ? null : each.ys[at];
    const [left, top] = [x === null ? -10 : plot.valToPos(x, "x"), y === null ? -10 : plot.valToPos(y, "y")];
    const inside = left >= 0 && left <= plot.over.clientWidth;
    each.rule.hidden = !inside;
    each.ring.hidden = !inside || y === null;
    each.rule.style.translate = `${left}px`;
    each.ring.style.translate = `${left}px ${top}px`;
    readout.replaceChildren();
    if (at === null) continue;
    const own = each.leads;
    const across = each.data.against && x !== null ? figure(x, each.data.against.unit) : "";
    readout.append([own && place(points, at), values(each, at), across, own && points.states[at]].filter(Boolean).join(" · "));
    // A mouse would pass other dots on its way to a link, and clicks the dot itself.
    if (own && points.address && !byMouse) readout.append(" ", Object.assign(document.createElement("a"), { href: address(points, at), textContent: "Open", tabIndex: -1 }));
  }
}

// Shows the cursor again on charts that were drawn anew.
function pointAgain(chart) {
  const leader = sharing(chart).find((each) => each.leads && each.at !== null);
  if (leader) pointAt(leader, leader.at, leader.byMouse);
}

// Where the point under an old chart's cursor is among new points, which may have gained some and lost others.
function carried(old, points) {
  if (!old || old.at === null) return null;
  const names = (each) => (each.keys?.length ? each.keys : each.xs);
  const at = names(points).indexOf(names(old.points)[old.at]);
  return at < 0 ? null : at;
}

const address = (points, at) => points.address + encodeURIComponent(points.keys[at]);

// The point nearest to the pointer, and its distance. On a line, only the distance along x counts.
function nearest(chart, event) {
  const { plot, xs, ys } = chart;
  const box = plot.over.getBoundingClientRect();
  let best = [null, Infinity];
  for (const at of chart.order) {
    if (ys[at] === null) continue;
    const across = plot.valToPos(xs[at], "x") - (event.clientX - box.left);
    const distance = Math.hypot(across, chart.data.lines.length ? 0 : plot.valToPos(ys[at], "y") - (event.clientY - box.top));
    if (distance < best[1]) best = [at, distance];
  }
  return best;
}

// A zoom that is not in time needs nothing from the server, so it stands after the address's #.
function zoomOf({ points }) {
  const [min, max] = new URLSearchParams(location.hash.slice(1)).get(points.unit)?.split("_").map(Number) ?? [];
  return min < max && isFinite(max - min) ? { min, max } : { min: points.axis.low, max: points.axis.high };
}

function followZooms() {
  for (const chart of drawn.values()) {
    if (!chart.plot || chart.data.against || isTime(chart.points)) continue;
    pointAt(chart, null);
    chart.plot.setScale("x", zoomOf(chart));
  }
}

function zoom(chart, low, high) {
  if (!isTime(chart.points)) {
    const zooms = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
    if (low === undefined) zooms.delete(chart.points.unit);
    else zooms.set(chart.points.unit, `${Number(low.toPrecision(6))}_${Number(high.toPrecision(6))}`);
    history.pushState(null, "", `${location.pathname}${location.search}#${zooms}`.replace(/#$/, ""));
    return followZooms();
  }
  const letters = high - low > 3 * DAY_MS ? "2025-03-01".length : "2025-03-01T06:00:00".length;
  const [from, to] = [low, high + 1000].map((time) => new Date(time).toISOString().slice(0, letters));
  showPeriod(`?from=${from}&to=${to}`);
}

function listen(chart) {
  const { plot, points } = chart;
  let downX, wasAt, dragging;
  const inside = (x) => Math.min(Math.max(x - plot.over.getBoundingClientRect().left, 0), plot.over.clientWidth);
  const select = (from, to) => plot.setSelect({ left: Math.min(from, to), width: Math.abs(to - from), top: 0, height: plot.over.clientHeight }, false);
  const release = () => (select(0, 0), (dragging = false));
  plot.over.addEventListener("pointerdown", (event) => {
    [downX, wasAt] = [event.clientX, event.pointerType === "mouse" ? undefined : chart.at];
    dragging = !chart.data.against && event.isPrimary && event.button === 0;
    if (dragging) plot.over.setPointerCapture(event.pointerId);
  });
  plot.over.addEventListener("pointermove", (event) => {
    if (dragging) select(inside(downX), inside(event.clientX));
    if (event.pointerType === "mouse") pointAt(chart, nearest(chart, event)[0], true);
  });
  plot.over.addEventListener("pointercancel", release);
  plot.over.addEventListener("pointerup", (event) => {
    const { left, width } = plot.select;
    release();
    if (width > (event.pointerType === "mouse" ? 5 : 20)) zoom(chart, plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  });
  plot.over.addEventListener("click", (event) => {
    if (Math.abs(event.clientX - downX) > 5 && wasAt === undefined) return;
    const [at, distance] = nearest(chart, event);
    pointAt(chart, at, wasAt === undefined);
    // A finger cannot hover, so its first tap shows the values and its second opens the dot.
    if (points.address && distance < NEAR_PX && (wasAt === undefined || wasAt === at)) location.assign(address(points, at));
  });
  plot.over.addEventListener("dblclick", () => isTime(points) || zoom(chart));
}

function onKey(event) {
  const chart = drawn.get(event.target);
  if (!chart?.plot) return;
  const shown = chart.order.filter((at) => chart.ys[at] !== null);
  const [index, stride] = [shown.indexOf(chart.at), Math.ceil(shown.length / 20)];
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -stride, PageDown: stride, Home: -Infinity, End: Infinity }[event.key];
  if (step) pointAt(chart, shown[Math.min(Math.max(index < 0 && isFinite(step) ? Infinity : index + step, 0), shown.length - 1)] ?? null);
  else if (event.key === "Enter" && index >= 0 && chart.points.address) location.assign(address(chart.points, chart.at));
  else if (event.key === "Escape") pointAt(chart, null);
  else return;
  event.preventDefault();
}

function drawBehind(plot, { data, points, element }) {
  const { ctx, bbox } = plot;
  const across = (x) => Math.min(Math.max(plot.valToPos(x, "x", true), bbox.left), bbox.left + bbox.width);
  const ratio = uPlot.pxRatio;
  ctx.save();
  Object.assign(ctx, { font: `${Math.round(FONT_PX * ratio)}px ${getComputedStyle(element).fontFamily}`, textAlign: "left", textBaseline: "middle" });
  let freeFrom = 0;
  for (const [low, high, label] of data.against ? [] : points.bands) {
    if (high < plot.scales.x.min || low > plot.scales.x.max) continue;
    ctx.fillStyle = colour("band");
    ctx.fillRect(across(low), bbox.top, Math.max(across(high) - across(low), 2 * ratio), bbox.height);
    if (!("namedBands" in element.dataset) || across(low) < freeFrom) continue;
    ctx.fillStyle = colour("quiet");
    ctx.fillText(label, across(low), bbox.top - 7 * ratio);
    freeFrom = across(low) + ctx.measureText(`${label} `).width;
  }
  ctx.font = `600 ${ctx.font}`;
  for (const [kind, label, percent] of data.labels) {
    ctx.fillStyle = limitColour(kind);
    ctx.fillText(label, bbox.left + bbox.width + 5 * ratio, bbox.top + bbox.height * (1 - percent / 100));
  }
  ctx.restore();
}

function rangePaths(chart) {
  return (plot) => {
    const stroke = new Path2D();
    const [least, most] = chart.data.ranges;
    for (const at of chart.order.filter((each) => least[each] !== null)) {
      const x = plot.valToPos(chart.xs[at], "x", true);
      stroke.moveTo(x, plot.valToPos(least[at], "y", true));
      stroke.lineTo(x, plot.valToPos(most[at], "y", true));
    }
    return { stroke };
  };
}

// A threshold holds from its result to the next, and the last one to the edge.
function limitPaths(chart, levels) {
  return (plot) => {
    const stroke = new Path2D();
    let y = null;
    for (const at of chart.order.filter((each) => levels[each] !== null)) {
      const x = plot.valToPos(chart.xs[at], "x", true);
      const next = Math.round(plot.valToPos(levels[at], "y", true));
      if (y !== null && next !== y) stroke.lineTo(x, y);
      if (next !== y) stroke.lineTo(x, (y = next));
    }
    stroke.lineTo(plot.bbox.left + plot.bbox.width, y);
    return { stroke };
  };
}

// Each entry is a column of values, and how uPlot draws it.
function series(chart) {
  const { data, points } = chart;
  const line = (options) => ({ points: { show: false }, ...options });
  const dots = (marked, size, fill) => [
    data.dots.map((value, at) => (Boolean(points.marked[at]) === marked ? value : null)),
    { paths: () => null, stroke: fill, points: { show: true, size, width: 0, fill } },
  ];
  return [
    ...(data.ranges ? [[data.dots, line({ paths: rangePaths(chart), stroke: `${colour("data")}38`, width: 2 })]] : []),
    ...data.lines.map(({ kind, values }) => [values, line({ stroke: colour(kind === "healthy" ? "healthy" : "data"), width: 1.2 })]),
    ...(data.dots ? [dots(false, chart.order.length > 300 ? 3 : 4.5, colour("data")), dots(true, 6, colour("marked"))] : []),
    ...data.limits.map(({ kind, values }) => [values, line({ paths: limitPaths(chart, values), stroke: limitColour(kind), width: 1.2, dash: kind === "alarm" ? [] : [5, 5] })]),
  ];
}

function axis(element, ticks, options) {
  const font = `${FONT_PX}px ${getComputedStyle(element).fontFamily}`;
  const own = ticks && { splits: () => ticks.map(([value]) => value), values: () => ticks.map(([, , label]) => label), filter: (_, splits) => splits };
  return { font, stroke: colour("quiet"), ticks: { show: false }, ...own, ...options };
}

function draw(chart) {
  const { element, data, points } = chart;
  const x = data.against?.axis ?? points.axis;
  const fixed = Boolean(data.against) || isTime(points);
  const columns = series(chart);
  const options = {
    width: element.clientWidth,
    height: element.clientHeight,
    padding: [MARGIN.top, MARGIN.side, 0, 0],
    legend: { show: false },
    cursor: { x: false, y: false, points: { show: false }, drag: { click: () => null }, bind: { mousedown: () => null, dblclick: () => null } },
    scales: {
      x: { time: false, auto: false, ...(fixed ? { min: x.low, max: x.high } : zoomOf(chart)), range: (_, low, high) => (fixed ? [x.low, x.high] : [low, high]) },
      y: { distr: data.y.logarithmic ? 3 : 1, range: () => [data.y.low, data.y.high] },
    },
    axes: [
      axis(element, fixed && x.ticks, {
        size: MARGIN.bottom,
        grid: { show: false },
        border: { show: true, stroke: colour("healthy"), width: 1 },
        ...(fixed || { space: 70, values: (_, splits) => splits.map((value) => figure(value, points.unit)) }),
      }),
      axis(element, data.y.ticks, { size: MARGIN.side, grid: { stroke: colour("rule"), width: 1 } }),
    ],
    series: [{}, ...columns.map(([, drawing]) => drawing)],
    hooks: { drawAxes: [(plot) => drawBehind(plot, chart)] },
  };
  const sorted = (column) => chart.order.map((at) => column[at]);
  chart.plot?.destroy();
  element.replaceChildren();
  chart.plot = new uPlot(options, [sorted(chart.xs), ...columns.map(([column]) => sorted(column))], element);
  const add = (parent, tag, className) => parent.appendChild(Object.assign(document.createElement(tag), { className }));
  chart.readout = add(element, "output", "readout");
  for (const name of ["rule", "ring"]) (chart[name] = add(chart.plot.over, "div", name)).hidden = true;
  chart.readout.ariaLive = document.activeElement === element ? "polite" : "off";
  listen(chart);
  queueMicrotask(() => pointAgain(chart)); // uPlot sets its scales in a microtask too
}

// A chart is drawn when it first has room, as when its card is opened, and again when that changes.
const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const chart = drawn.get(target);
    if (chart && target.clientWidth && chart.plot?.width !== target.clientWidth) draw(chart);
  }
});

function pointsOf(holder) {
  const text = holder.dataset.points;
  if (parsed.get(holder)?.text !== text) parsed.set(holder, { text, points: JSON.parse(text) });
  return parsed.get(holder).points;
}

// Draws the charts that are new or have changed. `show` is given the query of a zoom in time.
export function drawCharts(show) {
  showPeriod = show;
  for (const [element, chart] of drawn) {
    if (element.isConnected && element.dataset.chart) continue;
    chart.plot?.destroy();
    sizes.unobserve(element);
    drawn.delete(element);
  }
  for (const element of document.querySelectorAll("[data-chart]")) {
    const [text, points, old] = [element.dataset.chart, pointsOf(element.closest("[data-points]")), drawn.get(element)];
    if (old?.text === text && old.points === points) continue;
    const data = JSON.parse(text);
    const xs = data.against?.xs ?? points.xs;
    const order = [...xs.keys()].filter((at) => xs[at] !== null).sort((a, b) => xs[a] - xs[b]);
    const chart = { element, text, data, points, xs, ys: data.dots ?? data.lines.at(-1).values, order, at: carried(old, points), leads: old?.leads, byMouse: old?.byMouse, plot: old?.plot };
    Object.assign(element, { tabIndex: 0, role: "group", ariaLabel: element.dataset.label });
    drawn.set(element, chart);
    if (old?.plot) draw(chart);
    else sizes.observe(element);
  }
}

addEventListener("popstate", followZooms);
document.addEventListener("keydown", onKey);
// A screen reader is told the values of the chart that has the focus, and not of those that follow it.
for (const [type, live] of [["focusin", "polite"], ["focusout", "off"]]) {
  document.addEventListener(type, ({ target }) => drawn.get(target)?.readout?.setAttribute("aria-live", live));
}
document.addEventListener("pointerout", ({ target, relatedTarget, pointerType }) => {
  const chart = drawn.get(target.closest("[data-chart]"));
  if (chart?.plot && pointerType === "mouse" && !chart.element.contains(relatedTarget)) pointAt(chart, null);
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach((chart) => chart.plot && draw(chart)));

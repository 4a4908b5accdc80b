// Draws the profile's page. Names come from a model, so they only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("data").textContent);
const layers = profile.layers.map((layer, index) => ({...layer, index}));
const WIDTH = 1120;
const OWN_COLORS = 6;

function add(parent, tag, attributes = {}, text = "") {
  const element = tag === "svg" || parent instanceof SVGElement
      ? document.createElementNS("http://www.w3.org/2000/svg", tag)
      : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const rounded = (value) => String(Number(value.toPrecision(3)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const size = (bytes) => bytes < 1e6 ? `${rounded(bytes / 1e3)} kB` : `${rounded(bytes / 1e6)} MB`;
const title = (layer) => `${layer.task} ${layer.shape.join("×")}`;
const knobs = (config) => Object.entries(config.knobs).map((knob) => knob.join("=")).join(", ");
const intensity = (layer) => layer.flops / layer.bytes;

const templates = [...new Set(layers.map((layer) => layer.config.template))]
    .map((name) => ({name, share: sum(layers, (l) => l.config.template === name ? l.share : 0)}))
    .sort((a, b) => b.share - a.share);

function colorOf(template) {
  const rank = templates.findIndex(({name}) => name === template);
  return `var(--c${rank < 0 ? OWN_COLORS : Math.min(rank, OWN_COLORS)})`;
}

const addSwatch = (parent, template) =>
    add(parent, "span", {class: "swatch", style: `background: ${colorOf(template)}`});

function explain(element, text) {
  const tip = byId("tip");
  element.onpointerleave = () => tip.hidden = true;
  element.onpointermove = ({clientX, clientY}) => {
    tip.hidden = false;
    tip.textContent = text;
    tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - 420))}px`;
    tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  };
}

function addLayerMark(svg, tag, geometry, layer) {
  const mark = add(svg, tag, {...geometry, class: "mark", fill: colorOf(layer.config.template)});
  explain(mark, [
    `#${layer.index} ${title(layer)}`,
    layer.nodes.join(", "),
    `${rounded(layer.ms)} ms, ${percent(layer.share)}, ${rounded(layer.gflops)} GFLOPS, ${size(layer.bytes)}`,
    `${layer.config.template}(${knobs(layer.config)}), ${layer.config.origin}`,
  ].join("\n"));
  mark.onclick = () => {
    for (const other of layers) other.row.classList.toggle("found", other === layer);
    layer.row.scrollIntoView({block: "center"});
  };
}

// A scale has ticks, and gives a value's position along its axis from 0 to 1.

function linearScale(end, mostTicks, leastStep = 0) {
  const power = 10 ** Math.floor(Math.log10(end / mostTicks));
  const step = Math.max(leastStep, power * [1, 2, 5, 10].find((n) => n * power * mostTicks >= end));
  const ticks = Array.from({length: Math.floor(end / step) + 1}, (_, i) => i * step);
  return {ticks, position: (value) => value / end};
}

function logScale(values) {
  const low = Math.min(...values) / 1.6;
  const high = Math.max(...values) * 1.6;
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; ++power)
    for (const factor of high / low > 1e3 ? [1] : [1, 2, 5]) ticks.push(factor * 10 ** power);
  return {
    low, high, ticks: ticks.filter((tick) => low <= tick && tick <= high),
    position: (value) => Math.log(value / low) / Math.log(high / low),
  };
}

// Draws axes, and returns the picture with the functions from values to its coordinates.
function addChart(parent, {width = WIDTH, height, xScale, yScale, xLabel, yLabel}) {
  const svg = add(parent, "svg", {viewBox: `0 0 ${width} ${height}`});
  const [left, right, top, bottom] = [48, width - 12, 22, height - 36];
  const x = (value) => left + (right - left) * xScale.position(value);
  const y = (value) => bottom - (bottom - top) * yScale.position(value);
  for (const tick of xScale.ticks) {
    add(svg, "line", {class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom});
    add(svg, "text", {x: x(tick), y: bottom + 15, "text-anchor": "middle"}, rounded(tick));
  }
  for (const tick of yScale.ticks) {
    add(svg, "line", {class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick)});
    add(svg, "text", {x: left - 6, y: y(tick) + 4, "text-anchor": "end"}, rounded(tick));
  }
  add(svg, "text", {x: right, y: height - 4, "text-anchor": "end"}, xLabel);
  add(svg, "text", {x: 0, y: 12}, yLabel);
  return {svg, x, y, top, bottom};
}

function drawHeader() {
  document.title = `${profile.artifact} · onnxc profile`;
  byId("title").textContent = profile.artifact;
  byId("simulated").hidden = profile.timing !== "simulated";
  byId("conditions").textContent = [
    ...Object.entries(profile.dimensions).map((dimension) => dimension.join("=")),
    profile.target, profile.device, profile.threads && `threads: ${profile.threads}`,
    `runs: ${profile.runs}, ${profile.timing}`,
  ].filter(Boolean).join(" · ");
  const flops = sum(layers, (layer) => layer.flops);
  const totals = {
    "A whole run": `${rounded(profile.run_ms)} ms`,
    "The layers' sum": `${rounded(profile.layers_ms)} ms`,
    "Work": `${rounded(flops / 1e9)} GFLOP`,
    "Speed": `${rounded(flops / 1e6 / (profile.layers_ms || Infinity))} GFLOPS`,
    "Time in untuned layers": percent(sum(layers, (l) => l.config.origin === "fallback" ? l.share : 0)),
  };
  for (const [name, value] of Object.entries(totals)) {
    const tile = add(byId("totals"), "div");
    add(tile, "dt", {}, name);
    add(tile, "dd", {}, value);
  }
}

function drawTimeline(timed) {
  const {svg, x, y, bottom} = addChart(byId("timeline"), {
    height: 220, xLabel: "ms", yLabel: "GFLOPS", xScale: linearScale(profile.layers_ms, 12),
    yScale: linearScale(1.1 * Math.max(...timed.map((layer) => layer.gflops)), 5),
  });
  let now = 0;
  for (const layer of layers) {
    const height = Math.max(6, bottom - y(layer.gflops));
    addLayerMark(svg, "rect", {x: x(now), width: x(layer.ms) - x(0), y: bottom - height, height}, layer);
    now += layer.ms;
  }
  for (const {name, share} of templates) {
    const item = add(byId("legend"), "li");
    addSwatch(item, name);
    item.append(`${name} `);
    add(item, "small", {}, percent(share));
  }
}

function drawRoofline(timed) {
  const highest = (of) => Math.max(...timed.map(of));
  const peak = profile.nominal_gflops ?? highest((layer) => layer.gflops);
  const bandwidth = profile.nominal_gigabytes_per_second ?? highest((l) => l.bytes / l.ms / 1e6);
  const source = (nominal) => nominal ? "the target's nominal" : "the best layer's";
  const ridge = peak / bandwidth;
  const xScale = logScale([...timed.map(intensity), ridge]);
  const yScale = logScale([...timed.map((layer) => layer.gflops), peak]);
  const {svg, x, y} = addChart(byId("roofline"), {
    height: 380, xScale, yScale, yLabel: "GFLOPS", xLabel: "FLOP per byte of inputs, weights and result",
  });
  const start = Math.max(xScale.low, yScale.low / bandwidth);
  const corners = [[start, start * bandwidth], [ridge, peak], [xScale.high, peak]];
  add(svg, "polyline", {class: "roof", points: corners.map(([a, b]) => `${x(a)},${y(b)}`).join(" ")});
  add(svg, "text", {x: x(xScale.high), y: 12, "text-anchor": "end"},
      `roof: ${source(profile.nominal_gigabytes_per_second)} ${rounded(bandwidth)} GB/s, ` +
      `up to ${source(profile.nominal_gflops)} ${rounded(peak)} GFLOPS`);
  for (const layer of [...timed].sort((a, b) => b.ms - a.ms)) {
    const r = 2.5 + 22 * Math.sqrt(layer.share);
    addLayerMark(svg, "circle", {cx: x(intensity(layer)), cy: y(layer.gflops), r}, layer);
  }
}

function drawCurve({layer, timing, trials}) {
  const times = trials.map(({ms}) => ms).filter((ms) => ms > 0);
  if (times.length === 0 || trials.length === 1) return;
  const fastest = Math.min(...times);
  const figure = add(byId("curves"), "figure");
  const caption = add(figure, "figcaption");
  add(caption, "b", {}, `#${layer} ${title(layers[layer])}`);
  add(caption, "span", {}, `best ${rounded(fastest)} ms, speed-up ${(times[0] / fastest).toFixed(2)}×`);
  // Slower trials sit on the upper edge, so that they do not flatten the curve.
  const ceiling = Math.max(Math.min(Math.max(...times), 3 * fastest), times[0]);
  const {svg, x, y, top} = addChart(figure, {
    width: 270, height: 150, xLabel: "trial", yLabel: `${timing} ms`,
    xScale: linearScale(trials.length + 0.5, 5, 1), yScale: linearScale(1.1 * ceiling, 4),
  });
  let best = times[0];
  const steps = trials.map(({ms}, i) => `H${x(i + 1)}V${y(best = Math.min(best, ms ?? best))}`);
  add(svg, "path", {class: "best", d: `M${x(1)},${y(times[0])}${steps.join("")}`});
  trials.forEach(({config, ms}, i) => explain(
      ms === null ? add(svg, "text", {x: x(i + 1), y: top + 8, "text-anchor": "middle"}, "×")
                  : add(svg, "circle", {class: "mark", cx: x(i + 1), cy: y(Math.min(ms, ceiling)), r: 3.5,
                                        fill: colorOf(config.template)}),
      `${ms === null ? "failed" : `${rounded(ms)} ms`}\n${config.template}(${knobs(config)})`));
}

function drawRow(layer, largestShare) {
  const row = layer.row = add(byId("rows"), "tr");
  const addNumber = (text) => add(row, "td", {class: "number"}, text);
  addNumber(layer.index);
  add(add(row, "td", {}, title(layer)), "small", {}, layer.nodes.join(", "));
  const time = addNumber(layer.ms.toFixed(4));
  if (layer.launches.length > 1)
    for (const launch of layer.launches) explain(add(time, "small", {}, launch.ms.toFixed(4)), launch.kernel);
  add(addNumber(percent(layer.share)), "div", {
    class: "bar",
    style: `width: ${60 * layer.share / largestShare}px; background: ${colorOf(layer.config.template)}`,
  });
  addNumber(layer.gflops.toFixed(1));
  addNumber(size(layer.bytes));
  const config = add(row, "td");
  addSwatch(config, layer.config.template);
  config.append(layer.config.template);
  add(config, "small", {}, knobs(layer.config));
  add(row, "td", {}, layer.config.origin);
}

function drawTable() {
  const largestShare = Math.max(...layers.map((layer) => layer.share));
  for (const layer of layers) drawRow(layer, largestShare);
  const columns = [
    ["#", "number", (l) => l.index], ["Layer and its nodes", "", title], ["ms", "number", (l) => -l.ms],
    ["Share", "number", (l) => -l.ms], ["GFLOPS", "number", (l) => l.gflops], ["Bytes", "number", (l) => -l.bytes],
    ["Config", "", (l) => l.config.template], ["Origin", "", (l) => l.config.origin],
  ];
  for (const [name, kind, key] of columns) {
    const heading = add(byId("headings"), "th", {class: kind});
    add(heading, "button", {title: "Sort"}, name).onclick = () => {
      for (const other of byId("headings").children) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", "other");
      const sorted = [...layers].sort((a, b) => (key(a) > key(b)) - (key(a) < key(b)));
      byId("rows").append(...sorted.map((layer) => layer.row));
    };
  }
}

drawHeader();
drawTable();
const timed = layers.filter((layer) => layer.gflops > 0 && layer.bytes > 0);
if (timed.length > 0) {
  drawTimeline(timed);
  drawRoofline(timed);
}
profile.curves.sort((a, b) => layers[b.layer].ms - layers[a.layer].ms).forEach(drawCurve);
if (byId("curves").children.length === 0)
  byId("tuning-note").textContent =
      "The log has no search for these layers. Use --tune or a longer --tune-time, or name the log with --log.";

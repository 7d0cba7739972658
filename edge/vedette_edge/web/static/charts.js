// uPlot options and drawing hooks for line plots and heat maps.

import { getColour } from "./dom.js";
import { formatTime, formatNumber } from "./format.js";

const FONT = "system-ui, sans-serif";
const CURVE_COLOURS = 6;
const AXIS_PX = 54;
const BLANK_LEVEL = 255;
const COLOUR_STOPS = [
  [8, 10, 30],
  [62, 22, 108],
  [148, 42, 104],
  [226, 88, 56],
  [250, 170, 30],
  [252, 250, 190],
];
const DATE_FORMAT = "{D} {MMM}";
const TIME_STEPS_S = [
  0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 21600, 86400, 864000,
];
// Minimum tick step in seconds, and the tick format from that step on.
const TIME_TICKS = [
  [86400, DATE_FORMAT],
  [3600, `${DATE_FORMAT} {HH}:{mm}`],
  [60, "{HH}:{mm}"],
  [1, "{HH}:{mm}:{ss}"],
  [0, "{mm}:{ss}.{fff}"],
];

const toDevicePixels = (size) => size * uPlot.pxRatio;

export function buildLinesOptions(getPlot, isThumbnail) {
  const plot = getPlot();
  const series = plot.series.map(([label], i) => ({
    label,
    scale: plot.lanes ? `lane${i}` : "y",
    stroke: getColour(`curve${plot.lanes ? 0 : i % CURVE_COLOURS}`),
    width: plot.x.length > 600 || isThumbnail ? 1 : 1.6,
    pxAlign: 0,
    points: { show: (chart) => chart.data[0].length < 5 },
    value: (_, value) => (value == null ? "" : formatNumber(value)),
  }));
  const scales = Object.fromEntries(
    series.map(({ scale }, i) => [
      scale,
      { range: (_, low, high) => computeYRange(getPlot(), i, low, high) },
    ]),
  );
  const options = buildBaseOptions(plot, isThumbnail, series, scales);
  options.legend.show = !isThumbnail && !plot.lanes;
  options.axes[1].show &&= !plot.lanes;
  if (plot.lanes) options.padding[3] = AXIS_PX;
  options.hooks = {
    drawClear: [(chart) => drawSpans(chart, getPlot().spans, isThumbnail)],
    draw: [(chart) => (plot.lanes ? drawLanes(chart) : drawLimits(chart, getPlot(), isThumbnail))],
  };
  return options;
}

export const buildLinesData = (plot) => [
  [plot.extent[0], ...plot.x, plot.extent[1]],
  ...plot.series.map(([, values]) => [null, ...values, null]),
];

export function buildHeatMapOptions(getPlot, isThumbnail) {
  const scales = { y: { range: () => getPlot().y_range } };
  const options = buildBaseOptions(
    getPlot(),
    isThumbnail,
    [{ paths: () => null, points: { show: false } }],
    scales,
  );
  options.axes.forEach((createAxis) => (createAxis.grid.show = false));
  options.hooks = { draw: [(chart) => drawHeatMap(chart, getPlot())] };
  return options;
}

export const buildHeatMapData = (plot) => [plot.extent, plot.y_range];

function buildBaseOptions(plot, isThumbnail, series, scales) {
  const createAxis = () => ({
    show: !isThumbnail,
    stroke: getColour("muted"),
    font: `11px ${FONT}`,
    grid: { stroke: getColour("grid"), width: 1 },
    ticks: { show: false },
  });
  const isTime = plot.x_unit == null;
  const formatTick = (x, step) =>
    isTime
      ? uPlot.fmtDate(TIME_TICKS.find(([minStep]) => step >= minStep)[1])(new Date(x * 1000))
      : `${formatNumber(x)} ${plot.x_unit}`;
  const isCutOff = (chart, x) => chart.valToPos(x, "x") > chart.bbox.width / toDevicePixels(1) - 22;
  const formatTicks = (chart, xs, _axis, _space, step) =>
    xs.map((x) => (isCutOff(chart, x) ? null : formatTick(x, step)));
  const formatCursorValue = (_, x) =>
    x == null ? "" : isTime ? formatTime(x * 1000) : `${formatNumber(x)} ${plot.x_unit}`;
  return {
    padding: isThumbnail ? [3, 0, 3, 0] : [plot.spans ? 16 : 6, 6, 0, 0],
    legend: { show: false },
    cursor: {
      show: !isThumbnail,
      y: false,
      points: { show: false },
      drag: { x: true, y: false },
      sync: { key: isTime ? plot.group : null },
    },
    scales: { x: { time: isTime }, ...scales },
    series: [{ label: isTime ? "time" : "at", value: formatCursorValue }, ...series],
    axes: [
      {
        ...createAxis(),
        size: 24,
        space: 66,
        values: formatTicks,
        ...(isTime && { incrs: TIME_STEPS_S }),
      },
      {
        ...createAxis(),
        size: AXIS_PX,
        space: 26,
        values: (_, ticks) => ticks.map((tick) => formatNumber(tick, 7)),
      },
    ],
  };
}

function computeYRange(plot, lane, low, high) {
  const levels = [low, high, ...plot.limits.map(([, level]) => level)].filter((y) => y != null);
  [low, high] = levels.length ? [Math.min(...levels), Math.max(...levels)] : [0, 1];
  const margin = (high - low || Math.abs(high) || 1) * 0.12;
  if (!plot.lanes)
    return [low >= 0 ? Math.max(low - margin, -margin / 8) : low - margin, high + margin];
  const [bottom, top] = [low - margin / 2, high + 3 * margin]; // room for the range label
  const height = top - bottom;
  return [bottom - height * (plot.series.length - 1 - lane), top + height * lane];
}

function drawText(ctx, text, x, y, fillStyle, align = "left", maxWidth = undefined) {
  Object.assign(ctx, {
    font: `${toDevicePixels(11)}px ${FONT}`,
    textAlign: align,
    textBaseline: "middle",
  });
  Object.assign(ctx, {
    strokeStyle: getColour("card"),
    lineWidth: toDevicePixels(3),
    lineJoin: "round",
    fillStyle,
  });
  ctx.strokeText(text, x, y, maxWidth);
  ctx.fillText(text, x, y, maxWidth);
}

function drawSpans(chart, spans, isThumbnail) {
  const { ctx, bbox } = chart;
  const right = bbox.left + bbox.width;
  let lastLabelEndX = 0;
  ctx.save();
  for (const { start, end, name } of spans) {
    const [from, to] = [start, end].map((x) => chart.valToPos(x, "x", true));
    if (to < bbox.left || from > right) continue;
    const left = Math.max(from, bbox.left);
    ctx.fillStyle = getColour(start === end ? "warn" : "span");
    ctx.fillRect(
      left,
      bbox.top,
      Math.max(Math.min(to, right) - left, toDevicePixels(1.5)),
      bbox.height,
    );
    if (isThumbnail) continue;
    ctx.font = `${toDevicePixels(11)}px ${FONT}`;
    const { width } = ctx.measureText(name);
    const x = Math.min(left, right - width);
    if (x < lastLabelEndX) continue;
    drawText(ctx, name, x, bbox.top - toDevicePixels(8), getColour("warn"));
    lastLabelEndX = x + width + toDevicePixels(6);
  }
  ctx.restore();
}

function drawLimits(chart, { limits }, isThumbnail) {
  const { ctx, bbox } = chart;
  const maxLevel = Math.max(...limits.map(([, level]) => level));
  ctx.save();
  for (const [name, level] of limits) {
    const y = chart.valToPos(level, "y", true);
    const lineColour = getColour(level === maxLevel ? "bad" : "warn");
    Object.assign(ctx, { strokeStyle: lineColour, lineWidth: toDevicePixels(1) });
    ctx.setLineDash([toDevicePixels(5), toDevicePixels(4)]);
    ctx.beginPath();
    ctx.moveTo(bbox.left, y);
    ctx.lineTo(bbox.left + bbox.width, y);
    ctx.stroke();
    ctx.setLineDash([]);
    if (!isThumbnail)
      drawText(
        ctx,
        `${name} ${formatNumber(level)}`,
        bbox.left + toDevicePixels(6),
        y - toDevicePixels(8),
        lineColour,
      );
  }
  ctx.restore();
}

// A lane has no y axis, so it is labelled with its name and its range.
function drawLanes(chart) {
  const { ctx, bbox } = chart;
  const lanes = chart.series.slice(1);
  const height = bbox.height / lanes.length;
  ctx.save();
  lanes.forEach((lane, i) => {
    const top = bbox.top + i * height;
    ctx.fillStyle = getColour("grid");
    ctx.fillRect(0, top + height, bbox.left + bbox.width, toDevicePixels(1));
    const name = lane.label.length > 9 ? `…${lane.label.slice(-8)}` : lane.label;
    drawText(
      ctx,
      name,
      0,
      top + height / 2,
      getColour("text"),
      "left",
      bbox.left - toDevicePixels(4),
    );
    const digits =
      3 +
      Math.max(0, Math.floor(Math.log10(Math.abs(lane.max) / (lane.max - lane.min || Infinity))));
    const bounds = [lane.min, lane.max].map((end) => formatNumber(end, Math.min(digits, 9)));
    const range = Number.isFinite(lane.min) ? bounds.join(" to ") : "no data";
    drawText(
      ctx,
      range,
      bbox.left + toDevicePixels(3),
      top + toDevicePixels(8),
      getColour("muted"),
    );
  });
  ctx.restore();
}

function drawHeatMap(chart, { values, shape: [rows, columns], x_range }) {
  const levels = atob(values);
  const image = new ImageData(columns, rows);
  for (let i = 0; i < levels.length; i++) {
    const pixelIndex = (rows - 1 - Math.floor(i / columns)) * columns + (i % columns);
    image.data.set(PALETTE[levels.charCodeAt(i)], 4 * pixelIndex);
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const [left, right] = x_range.map((x) => chart.valToPos(x, "x", true));
  const { ctx, bbox } = chart;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.drawImage(canvas, left, bbox.top, right - left, bbox.height);
  ctx.restore();
}

const PALETTE = Array.from({ length: BLANK_LEVEL + 1 }, (_, level) => {
  if (level === BLANK_LEVEL) return [0, 0, 0, 0];
  const position = (level / BLANK_LEVEL) * (COLOUR_STOPS.length - 1);
  const [below, above] = COLOUR_STOPS.slice(Math.floor(position));
  return [...below.map((component, i) => component + (above[i] - component) * (position % 1)), 255];
});

export const HEAT_GRADIENT = `linear-gradient(90deg, ${COLOUR_STOPS.map((rgb) => `rgb(${rgb})`)})`;

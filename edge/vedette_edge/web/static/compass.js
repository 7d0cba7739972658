// A polar plot, which uPlot does not have.

import { formatBearing, formatNumber } from "./format.js";

const OUTER_RADIUS = 84;

function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function toCartesian(azimuthDeg, radius) {
  const angle = (azimuthDeg * Math.PI) / 180;
  return [radius * Math.sin(angle), -radius * Math.cos(angle)];
}

export function createCompass({ title, rays, max_radius, unit }) {
  const createSpoke = ([x2, y2], className) =>
    createSvgElement("line", { x2, y2, class: className });
  const createText = ([x, y], content, className) =>
    createSvgElement("text", { x, y, class: className }, content);
  const createRay = ({ azimuth_deg, radius, name }, i) => {
    const [cx, cy] = toCartesian(azimuth_deg, OUTER_RADIUS * Math.min(radius / max_radius, 1));
    const tooltip = createSvgElement(
      "title",
      {},
      `${name} ${formatBearing(azimuth_deg)}, ${formatNumber(radius, 3)} ${unit ?? ""}`,
    );
    const className = i === rays.length - 1 ? "ray last" : "ray";
    return createSvgElement(
      "g",
      { class: className },
      tooltip,
      createSpoke([cx, cy], ""),
      createSvgElement("circle", { cx, cy, r: 4 }),
    );
  };
  return createSvgElement(
    "svg",
    { viewBox: "-102 -102 204 204", class: "compass", role: "img", "aria-label": title },
    ...[0.5, 1].map((fraction) =>
      createSvgElement("circle", { r: OUTER_RADIUS * fraction, class: "grid" }),
    ),
    ...Array.from({ length: 12 }, (_, i) => createSpoke(toCartesian(30 * i, OUTER_RADIUS), "grid")),
    ...[..."NESW"].map((point, i) =>
      createText(toCartesian(90 * i, OUTER_RADIUS + 10), point, "point"),
    ),
    ...[0.5, 1].map((fraction) =>
      createText(
        toCartesian(165, OUTER_RADIUS * fraction - 7),
        formatNumber(max_radius * fraction),
        "ring",
      ),
    ),
    ...rays.map(createRay),
  );
}

// The health tab.

import { getElement, createElement, createFieldList, updateChildren } from "./dom.js";
import {
  formatBytes,
  capitalize,
  formatDuration,
  formatField,
  formatDateTime,
  formatNumber,
} from "./format.js";

export const STATUS_SEVERITIES = { ok: "good", degraded: "warn", down: "bad" };
const MAX_TEMPERATURE_C = 80; // a Raspberry Pi throttles above this
const MIN_FREE_BYTES = 200e6;
const MAX_CLOCK_OFFSET_S = 120;
const BOX_KEYS = [
  "box",
  "version",
  "time",
  "status",
  "reason",
  "since",
  "active_faults",
  "uptime_s",
  "clock_synced",
  "temperature_c",
  "disk",
  "sensors",
];

export const getRuleSeverity = ({ state, latched }) =>
  state === "alarm" || latched ? "bad" : state === "ok" ? "good" : "warn";

// A row is [name, text, severity].
function listBoxRows({ health, last_update }) {
  const { clock_synced, temperature_c } = health;
  const offsetS = (Date.parse(health.time) - Date.now()) / 1000;
  const syncState = { true: "synchronised", false: "not synchronised", null: "unknown" }[
    clock_synced
  ];
  const offsetText = `${formatDuration(Math.abs(offsetS))} ${offsetS > 0 ? "ahead of" : "behind"} this device`;
  return [
    ["Version", health.version],
    ["Running for", formatDuration(health.uptime_s)],
    ["Time", formatDateTime(health.time)],
    Math.abs(offsetS) > MAX_CLOCK_OFFSET_S
      ? ["Clock", `${syncState}, ${offsetText}`, "bad"]
      : ["Clock", syncState, clock_synced === false && "warn"],
    [
      "Temperature",
      temperature_c == null ? "not measured" : `${formatNumber(temperature_c, 3)} °C`,
      temperature_c >= MAX_TEMPERATURE_C && "bad",
    ],
    ["Last update", last_update ? formatUpdate(last_update) : "none"],
  ];
}

function formatUpdate({ time, what, model, reason }) {
  return [formatDateTime(time), what?.replaceAll("_", " "), model, reason]
    .filter(Boolean)
    .join(" · ");
}

function listDiskRows({ free_bytes, stored_bytes, quota_bytes, store_failing, dropped_events }) {
  return [
    ["Stored", `${formatBytes(stored_bytes)} of ${formatBytes(quota_bytes)}`],
    ["Free space", formatBytes(free_bytes), free_bytes < MIN_FREE_BYTES && "bad"],
    ["Event store", store_failing ? "cannot be written" : "working", store_failing && "bad"],
    ["Events dropped", formatNumber(dropped_events), dropped_events && "warn"],
  ];
}

function listSensorRows(sensor) {
  const {
    state,
    device,
    protocol,
    baud,
    rate_hz,
    measured_rate_hz,
    channels,
    samples,
    rejects,
    gaps,
    errors,
    application,
    model,
    rules,
    monitored_fraction,
    ...rest
  } = sensor;
  const rates = [
    rate_hz && `${formatNumber(rate_hz)} Hz`,
    measured_rate_hz && `${formatNumber(measured_rate_hz)} Hz measured`,
  ];
  const joinParts = (parts) => parts.filter(Boolean).join(", ") || "–";
  return [
    ["State", state, state !== "running" && "warn"],
    monitored_fraction != null && [
      "Monitored",
      `${Math.floor(1000 * monitored_fraction) / 10}% of this run`,
    ],
    ["Source", joinParts([device, protocol, baud && `${baud} baud`])],
    ["Rate", joinParts(rates)],
    ["Channels", joinParts(channels ?? [])],
    ["Samples", formatNumber(samples)],
    ["Rejects", formatNumber(rejects)],
    ["Gaps", formatNumber(gaps), gaps && "warn"],
    ["Analysis errors", formatNumber(errors), errors && "warn"],
    ["Model", model ?? (application ? "none needed" : "none")],
    ...listServiceRows(rest),
  ];
}

function listServiceRows(service) {
  if (service?.constructor !== Object && !Array.isArray(service))
    return [formatField("state", service)];
  return Object.entries(service).flatMap(([key, value]) => {
    if (value?.constructor === Object) {
      const prefix = Array.isArray(service) ? `${Number(key) + 1}` : key;
      return listServiceRows(value).map(([name, ...rest]) => [
        `${prefix}: ${name.toLowerCase()}`,
        ...rest,
      ]);
    }
    return value == null ? [] : [[...formatField(key, value), key === "trouble" && "bad"]];
  });
}

function listSections(status) {
  const { health } = status;
  const services = Object.entries(health).filter(
    ([name, service]) => !BOX_KEYS.includes(name) && service != null,
  );
  const formatTitle = (name) => (name === "mqtt" ? "MQTT" : capitalize(name.replaceAll("_", " ")));
  const sections = [
    ...Object.entries(health.sensors).map(([name, sensor]) => [name, listSensorRows(sensor)]),
    ["Box", listBoxRows(status)],
    ["Disk", listDiskRows(health.disk)],
    ...services.map(([name, service]) => [formatTitle(name), listServiceRows(service)]),
  ];
  return sections
    .map(([name, rows]) => [name, rows.filter(Boolean)])
    .filter(([, rows]) => rows.length);
}

// Rows with the severity "bad" that the status does not already report, such as a wrong clock.
export function listErrors(status) {
  const { reason, active_faults } = status.health;
  const reasons = [reason, ...active_faults.map((fault) => fault.reason)].join("\n");
  return listSections(status).flatMap(([title, rows]) =>
    rows
      .filter(([, text, severity]) => severity === "bad" && !reasons.includes(text))
      .map(([name, text]) => `${title}, ${name.toLowerCase()}: ${text}`),
  );
}

function createEntry({ title, state, severity, since, reason, condition }) {
  return createElement(
    "div.entry",
    {},
    createElement("p", {}, title, createElement(`span.${severity}`, {}, state)),
    reason && createElement("p", {}, reason),
    createElement("p.muted", {}, `Since ${formatDateTime(since)}`),
    condition && createElement("p.muted", {}, `Condition: ${condition}`),
  );
}

// Returns [title, entries] for the status, the active faults and each sensor's rules.
function listMonitoringSections({ health, rule_state_texts }) {
  const statusEntry = {
    title: health.box,
    state: health.status,
    severity: STATUS_SEVERITIES[health.status],
    since: health.since,
    reason: health.reason,
  };
  const faultEntries = health.active_faults.map(({ sensor, what, channel, reason, since }) => ({
    title: [sensor, channel].filter(Boolean).join(", "),
    state: what.replaceAll("_", " "),
    severity: "warn",
    since,
    reason,
  }));
  const ruleSections = Object.entries(health.sensors).map(([sensor, { rules }]) => [
    `Rules of ${sensor}`,
    Object.entries(rules).map(([name, rule]) => ({
      title: name,
      state: rule_state_texts[sensor][name],
      severity: getRuleSeverity(rule),
      since: rule.since,
      reason: rule.reason,
      condition: rule.description,
    })),
  ]);
  return [["Status", [statusEntry]], ...ruleSections, ["Active faults", faultEntries]].filter(
    ([, entries]) => entries.length,
  );
}

export function refreshHealth(status) {
  const createCard = (title, ...children) =>
    createElement("article.card", {}, createElement("h3", {}, title), ...children);
  updateChildren(
    getElement("health"),
    ...listMonitoringSections(status).map(([title, entries]) =>
      createCard(title, ...entries.map(createEntry)),
    ),
    ...listSections(status).map(([title, rows]) => createCard(title, createFieldList(rows))),
  );
}

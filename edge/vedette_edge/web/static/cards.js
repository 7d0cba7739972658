// An event's card in a list, and its details dialog.

import { getJson, putJson } from "./api.js";
import {
  KeyedList,
  getElement,
  createElement,
  createFieldList,
  updateChildren,
  setMessage,
} from "./dom.js";
import { createPlotList } from "./plots.js";
import {
  formatBearing,
  capitalize,
  formatDuration,
  formatField,
  formatDateTime,
} from "./format.js";

const SEVERITIES = { alarm: "bad", fault: "warn", gap: "warn", recovery: "good" };
const ICONS = { gap: "⋯", fault: "!", recovery: "✓", update: "↻" };
const HEADING_FIELDS = new Set([
  "id",
  "kind",
  "time",
  "end",
  "box",
  "sensor",
  "model",
  "input",
  "offset_s",
  "clock_synced",
  "label",
  "user_label",
  "confidence",
  "what",
  "reason",
  "ongoing",
  "interrupted",
  "duration_s",
  "peak_time",
]);
const MAX_SUMMARY_FIELDS = 3;
const REDRAW_INTERVAL_MS = 3000;

export function createCardList(parent, emptyMessage) {
  parent.dataset.empty = emptyMessage;
  const cards = new KeyedList(
    parent,
    ({ event }) => event.id,
    () => new Card(),
  );
  return (events, status) => cards.show(events.map((event) => ({ event, status })));
}

export function formatHeadline(event) {
  if (event.level === "normal") return "Back to normal";
  if (event.kind === "recovery" && event.what)
    return `Resolved: ${event.what.replaceAll("_", " ")}`;
  return capitalize(
    String(
      event.user_label ??
        event.label ??
        event.what?.replaceAll("_", " ") ??
        event.level ??
        event.kind,
    ),
  );
}

function renderHeading(event, status) {
  const createTag = (text, severity = "") => createElement(`span.tag.${severity}`, {}, text);
  const isCorrected = event.user_label != null && event.user_label !== event.label;
  const showsConfidence = event.confidence != null && event.label !== "unknown" && !isCorrected;
  const hasTitle = formatHeadline(event) !== capitalize(event.kind);
  const durationS = event.end && (Date.parse(event.end) - Date.parse(event.time)) / 1000;
  const isClockUnsynced = event.clock_synced === false;
  const metadata = [
    `${isClockUnsynced ? "≈ " : ""}${formatDateTime(event.time)}`,
    durationS && formatDuration(durationS),
  ];
  if (["fault", "recovery"].includes(event.kind)) metadata.push(event.channel);
  if (Object.keys(status.health.sensors).length > 1) metadata.push(event.sensor);
  return [
    createElement(
      "h3",
      {},
      formatHeadline(event),
      showsConfidence && createElement("span.muted", {}, `${Math.round(100 * event.confidence)}%`),
      hasTitle &&
        event.kind !== "detection" &&
        event.level !== "normal" &&
        createTag(event.kind, SEVERITIES[event.kind]),
      event.steady && createTag("steady"),
      event.ongoing && createTag("ongoing", "good"),
      event.interrupted && createTag("interrupted", "warn"),
      event.user_label != null &&
        createTag(isCorrected ? `was ${event.label}` : "confirmed", "good"),
    ),
    createElement("p.muted", {}, metadata.filter(Boolean).join(" · ")),
    event.reason && createElement("p", {}, event.reason),
  ];
}

function renderSummary(event) {
  const isSummaryField = ([key, value]) =>
    !HEADING_FIELDS.has(key) &&
    !key.includes("_error") &&
    ["number", "string"].includes(typeof value);
  const fields = event.reason ? [] : Object.entries(event).filter(isSummaryField);
  const formatShortField = ([key, value]) => {
    if (key === "back_azimuth_deg") return `From ${formatBearing(value)}`;
    if (key === "trace_velocity_m_s") return `${Math.round(value)} m/s`;
    if (key === "peak_db") return `${Math.round(value)} dB`;
    return formatField(key, typeof value === "number" ? Number(value.toPrecision(3)) : value).join(
      " ",
    );
  };
  return createElement(
    "p.summary",
    {},
    ...fields
      .slice(0, MAX_SUMMARY_FIELDS)
      .map((field) => createElement("span", {}, formatShortField(field))),
  );
}

class Card {
  #text = createElement("div.text");
  #labels = createElement("div.labels");
  #error = createElement("p.error", { hidden: true, role: "alert" });
  #thumbnail = createElement("button.thumbnail", {
    ariaLabel: "Show details",
    onclick: () => showDetails(this.event, this.status),
  });
  #plots = createPlotList(this.#thumbnail, { isThumbnail: true });
  #visibilityObserver = new IntersectionObserver(
    (entries) => {
      this.isVisible = entries.at(-1).isIntersecting;
      this.#drawThumbnail();
    },
    { rootMargin: "600px" },
  );
  #lastDraw = { state: null, atMs: 0 };
  root = createElement(
    "article.card.event",
    {},
    this.#thumbnail,
    this.#text,
    this.#labels,
    this.#error,
  );

  constructor() {
    this.#visibilityObserver.observe(this.root);
  }

  show({ event, status }) {
    Object.assign(this, { event, status });
    Object.assign(this.root.dataset, { id: event.id, kind: event.kind, level: event.level ?? "" });
    this.#thumbnail.dataset.icon = ICONS[event.kind] ?? "–";
    updateChildren(this.#text, ...renderHeading(event, status), renderSummary(event));
    if (!this.#labels.querySelector("input"))
      updateChildren(this.#labels, ...this.#createLabelButtons());
    this.#drawThumbnail();
  }

  remove() {
    this.isVisible = false;
    this.#visibilityObserver.disconnect();
    this.#plots.show([]);
    this.root.remove();
  }

  async #drawThumbnail() {
    const state = JSON.stringify([this.event.end, this.event.ongoing]);
    const isDue = this.event.ongoing
      ? Date.now() - this.#lastDraw.atMs > REDRAW_INTERVAL_MS
      : state !== this.#lastDraw.state;
    if (!this.isVisible || !isDue || this.event.kind in ICONS) return;
    this.#lastDraw = { state, atMs: Date.now() };
    try {
      const plots = await getJson(`events/${this.event.id}/plots`, { small: 1 });
      if (this.root.isConnected) this.#plots.show(plots);
    } catch {
      this.#lastDraw.state = null; // retried at the next refresh; the details dialog shows the error
    }
  }

  #createLabelButtons() {
    const { label, user_label, sensor, kind } = this.event;
    if (label == null || kind === "alarm") return [];
    const names = new Set([label, ...(this.status.labels[sensor] ?? []), user_label ?? label]);
    names.delete("unknown");
    const createLabelButton = (name) =>
      createElement(
        "button.chip",
        {
          ariaPressed: String(name === user_label),
          title: `${name === label ? "Confirm" : "Correct to"} ${name}`,
          onclick: () => this.#saveLabel(name),
        },
        name === user_label ? `✓ ${name}` : name === label ? "Confirm" : name,
      );
    return [
      ...[...names].map(createLabelButton),
      createElement("button.chip", { onclick: () => this.#openLabelForm() }, "other…"),
    ];
  }

  #openLabelForm() {
    const input = createElement("input", {
      maxLength: 100,
      required: true,
      ariaLabel: "Your label",
      placeholder: "Your label",
    });
    const closeForm = () => updateChildren(this.#labels, ...this.#createLabelButtons());
    const onsubmit = (submitEvent) => {
      submitEvent.preventDefault();
      closeForm();
      this.#saveLabel(input.value);
    };
    const cancel = createElement("button.chip", { type: "button", onclick: closeForm }, "Cancel");
    updateChildren(
      this.#labels,
      createElement("form", { onsubmit }, input, createElement("button.chip", {}, "Save"), cancel),
    );
    input.focus();
  }

  async #saveLabel(label) {
    try {
      this.show({
        event: await putJson(`events/${this.event.id}/label`, { label }),
        status: this.status,
      });
      setMessage(this.#error, "");
    } catch (error) {
      setMessage(
        this.#error,
        `The label was not saved. ${error.status ? error.message : "The box does not answer."}`,
      );
    }
  }
}

async function showDetails(event, status) {
  const dialog = getElement("details");
  const plotContainer = createElement("div.plots");
  const plots = createPlotList(plotContainer);
  const isObject = (value) => value?.constructor === Object;
  const fields = Object.entries(event).filter(([key, value]) => value != null && key !== "reason");
  const createTable = (rows) => createFieldList(rows.map((row) => formatField(...row)));
  const groups = fields.filter(([, value]) => isObject(value));
  const tables = [
    createTable(fields.filter(([, value]) => !isObject(value))),
    ...groups.flatMap(([key, group]) => [
      createElement("h3", {}, formatField(key)[0]),
      createTable(Object.entries(group)),
    ]),
  ];
  const text = createElement("div.text", {}, ...renderHeading(event, status));
  dialog.lastElementChild.replaceChildren(text, plotContainer, ...tables);
  dialog.onclose = () => plots.show([]);
  dialog.onclick = (clickEvent) => clickEvent.target === dialog && dialog.close();
  dialog.showModal();
  const showPlaceholder = (message) =>
    updateChildren(plotContainer, createElement("p.muted", {}, message));
  try {
    const eventPlots = await getJson(`events/${event.id}/plots`);
    if (dialog.open && plotContainer.isConnected) plots.show(eventPlots);
    if (!eventPlots.length && !(event.kind in ICONS))
      showPlaceholder("Its raw signal is no longer on the box.");
  } catch (error) {
    showPlaceholder(`No picture. ${error.message}`);
  }
}

// The live view: each sensor's plots, beside the latest events.

import { getJson } from "./api.js";
import { createCardList } from "./cards.js";
import { KeyedList, getElement, createElement, updateChildren } from "./dom.js";
import { createPlotList } from "./plots.js";
import { getRuleSeverity } from "./health.js";
import { formatNumber, formatQuantity } from "./format.js";

const LATEST_EVENT_COUNT = 5;

class SensorCard {
  #heading = createElement("div.title");
  #readings = createElement("div.readings");
  #plotContainer = createElement("div.plots");
  #plots = createPlotList(this.#plotContainer);
  root = createElement(
    "article.card.sensor",
    {},
    this.#heading,
    this.#readings,
    this.#plotContainer,
  );

  show({ name, status }) {
    const { state, rate_hz, model, samples, application, rules } = status.health.sensors[name];
    const ruleTags = Object.entries(rules)
      .filter(([, rule]) => rule.state !== "ok")
      .map(([ruleName, rule]) =>
        createElement(
          `span.tag.${getRuleSeverity(rule)}`,
          {},
          `${ruleName}: ${status.rule_state_texts[name][ruleName]}`,
        ),
      );
    const lacksData = Object.values(rules).some((rule) => rule.state === "no_data");
    const details = [
      rate_hz && `${formatNumber(rate_hz)} Hz`,
      model ?? (samples && !application && "no model: recording"),
    ];
    this.name = name;
    this.#plotContainer.dataset.empty = "No samples yet.";
    this.root.classList.toggle("stale", state !== "running");
    updateChildren(
      this.#heading,
      createElement("h3", {}, name),
      createElement(`span.tag.${state === "running" && !lacksData ? "good" : "warn"}`, {}, state),
      ...ruleTags,
      createElement("span.muted", {}, details.filter(Boolean).join(" · ")),
    );
    const { values, label, level, state: readiness } = status.readings[name] ?? {};
    const createTile = (title, value, unit) =>
      createElement(
        "div",
        {},
        createElement("span.muted", {}, title),
        createElement("b", {}, value, unit && createElement("small", {}, ` ${unit}`)),
      );
    const tiles = Object.entries(values ?? {}).map(([target, value]) =>
      createTile(
        formatQuantity(target, status.units[name]?.[target]),
        formatNumber(value, 3),
        status.units[name]?.[target],
      ),
    );
    updateChildren(
      this.#readings,
      ...tiles,
      label && createTile("Label", label),
      level && createTile("Level", lacksData && level === "normal" ? "unknown" : level),
      readiness === "warming_up" && createTile("State", "warming up"),
    );
  }

  async drawPlots() {
    const path = `sensors/${encodeURIComponent(this.name)}/plots`;
    this.#plots.show(await getJson(path, { seconds: getElement("seconds").value }));
  }

  remove() {
    this.#plots.show([]);
    this.root.remove();
  }
}

const sensors = new KeyedList(
  getElement("sensors"),
  ({ name }) => name,
  () => new SensorCard(),
);
const showLatest = createCardList(getElement("latest"), "No events yet.");

export async function refreshLive(status, eventsChanged) {
  const cards = sensors.show(Object.keys(status.health.sensors).map((name) => ({ name, status })));
  const refreshLatest = async () =>
    showLatest((await getJson("events", { count: LATEST_EVENT_COUNT })).events, status);
  await Promise.all([eventsChanged && refreshLatest(), ...cards.map((card) => card.drawPlots())]);
}

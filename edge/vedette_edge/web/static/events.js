// The paginated event list.

import { getJson } from "./api.js";
import { createCardList } from "./cards.js";
import { getElement, createElement, updateChildren } from "./dom.js";

const showCards = createCardList(getElement("list"), "No events match.");
const filters = getElement("filters");
let pageCursors = []; // the before_seq of each page after the first
let nextCursor = null;
const resultsOption = getElement("result-kinds");
const BUILTIN_RESULT_KINDS = resultsOption.value;

export function bindEventControls(refresh) {
  const goToPage = (cursors) => {
    pageCursors = cursors;
    getElement("newer").disabled = getElement("older").disabled = true;
    scrollTo(0, 0);
    refresh();
  };
  filters.onchange = () => goToPage([]);
  filters.onsubmit = (submitEvent) => submitEvent.preventDefault();
  getElement("older").onclick = () => goToPage([...pageCursors, nextCursor]);
  getElement("newer").onclick = () => goToPage(pageCursors.slice(0, -1));
}

export async function refreshEvents(status, eventsChanged) {
  const createOption = (value, text = value) => createElement("option", { value }, text);
  const sensors = Object.keys(status.health.sensors);
  updateChildren(
    filters.elements.sensor,
    createOption("", "All"),
    ...sensors.map((name) => createOption(name)),
  );
  filters.elements.sensor.parentElement.hidden = sensors.length < 2;
  updateChildren(
    getElement("known-labels"),
    ...[...new Set(Object.values(status.labels).flat())].map((name) => createOption(name)),
  );
  resultsOption.value = [BUILTIN_RESULT_KINDS, ...status.plugin_kinds].join(",");
  if (!eventsChanged) return;
  const { kinds, sensor, label, day } = Object.fromEntries(new FormData(filters));
  const until_s = day ? new Date(`${day}T24:00`) / 1000 || null : null;
  const requestedCursors = pageCursors;
  const page = await getJson("events", {
    kinds,
    sensor,
    label: label.trim(),
    until_s,
    before_seq: requestedCursors.at(-1),
  });
  if (requestedCursors !== pageCursors) return;
  nextCursor = page.before_seq;
  getElement("older").disabled = nextCursor == null;
  getElement("newer").disabled = !pageCursors.length;
  showCards(page.events, status);
}

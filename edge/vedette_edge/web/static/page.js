// Polls the box's status once a second while the page is visible, and refreshes the open tab.

import { HttpError, getJson, hasToken, setToken } from "./api.js";
import { formatHeadline } from "./cards.js";
import { getElement, setMessage } from "./dom.js";
import { refreshEvents, bindEventControls } from "./events.js";
import { STATUS_SEVERITIES, refreshHealth, listErrors } from "./health.js";
import { refreshLive } from "./live.js";
import { capitalize, formatTime, formatDateTime } from "./format.js";

const POLL_INTERVAL_MS = 1000;
const OPEN_EVENT_REFRESH_MS = 4000; // how often open events are listed and plotted again
const ALARM_BANNER_MS = 10 * 60_000;
const TABS = { live: refreshLive, events: refreshEvents, health: refreshHealth };

let shownRevision = null;
let lastResponseMs = null;
let isRefreshRequested = false;
let cancelDelay = () => {};

function refreshNow() {
  isRefreshRequested = true;
  cancelDelay();
}

function setStatusBadge(text, severity) {
  Object.assign(getElement("status"), { textContent: text, className: `pill ${severity}` });
}

function openTab() {
  const tab = Object.keys(TABS).find((name) => location.hash === `#${name}`) ?? "live";
  for (const name of Object.keys(TABS)) {
    getElement(name).hidden = name !== tab;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === tab ? "page" : null;
  }
  return TABS[tab];
}

function showSignIn(isLocked) {
  getElement("sign-in").hidden = !isLocked;
  document.querySelector("main").hidden = isLocked;
}

function showConnectionState(isLost) {
  const since = lastResponseMs
    ? ` since ${formatDateTime(lastResponseMs)}. What you see is from then`
    : "";
  setMessage(
    getElement("disconnected"),
    isLost && `No contact with the box${since}. Trying again…`,
  );
  document.body.classList.toggle("disconnected", isLost);
}

// An active alarm comes from the health. A brief one, such as a blast, stays for ALARM_BANNER_MS.
function listAlarms({ alarm_messages: messages, last_alarm: last, health }) {
  const isRecent =
    last && !last.level && Date.parse(health.time) - Date.parse(last.time) < ALARM_BANNER_MS;
  if (!isRecent || messages.some((message) => message.endsWith(last.reason))) return messages;
  const reason = last.reason ?? formatHeadline(last);
  return [...messages, `Alarm on ${last.sensor} at ${formatTime(last.time)}: ${reason}`];
}

function showStatus(status) {
  const { box, status: boxStatus, reason, since } = status.health;
  const alarms = listAlarms(status);
  const severity = STATUS_SEVERITIES[boxStatus];
  const problem = boxStatus !== "ok" && capitalize(boxStatus);
  document.title = [alarms.length && "Alarm", problem, box, "Vedette"].filter(Boolean).join(" · ");
  setMessage(getElement("box"), box);
  setMessage(getElement("alarm"), alarms.join("\n"));
  getElement("alarm-badge").hidden = !alarms.length;
  setStatusBadge(`Health: ${boxStatus}`, severity);
  const banner = getElement("status-reason");
  banner.className = `banner ${severity}`;
  setMessage(banner, problem && `${problem} since ${formatDateTime(since)}. ${reason}`);
  return listErrors(status);
}

async function refreshPage(isForced) {
  let status;
  try {
    status = await getJson("status");
  } catch (error) {
    const isLocked = error instanceof HttpError && error.status === 401;
    showSignIn(isLocked);
    showConnectionState(!isLocked);
    setStatusBadge(...(isLocked ? ["Locked", "warn"] : ["No contact", "bad"]));
    getElement("wrong-token").hidden = !hasToken();
    document.title = `${isLocked ? "Locked" : "No contact"} · Vedette`;
    shownRevision = null;
    return;
  }
  lastResponseMs = Date.now();
  showSignIn(false);
  showConnectionState(false);
  const errors = showStatus(status);
  const openEventRevisions = status.ongoing.map((id) => [
    id,
    Math.floor(lastResponseMs / OPEN_EVENT_REFRESH_MS),
  ]);
  const revision = JSON.stringify([status.revision, status.labels, openEventRevisions]);
  try {
    await openTab()(status, isForced || revision !== shownRevision);
    shownRevision = revision;
  } catch (error) {
    errors.push(`This view is not up to date: ${error.message}`);
    shownRevision = null;
  }
  setMessage(getElement("errors"), errors.join("\n"));
}

getElement("zone").textContent =
  `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}; ≈ marks one from a clock that was not synchronised.`;
getElement("seconds").onchange = document.onvisibilitychange = refreshNow;
getElement("sign-in").onsubmit = (submitEvent) => {
  submitEvent.preventDefault();
  setToken(submitEvent.target.elements.token.value.trim());
  submitEvent.target.reset();
  refreshNow();
};
onhashchange = () => {
  openTab();
  scrollTo(0, 0);
  refreshNow();
};
bindEventControls(refreshNow);
openTab();

(async () => {
  for (;;) {
    const isForced = isRefreshRequested;
    isRefreshRequested = false;
    if (!document.hidden) await refreshPage(isForced);
    if (!isRefreshRequested)
      await new Promise((resolve) => setTimeout((cancelDelay = resolve), POLL_INTERVAL_MS));
  }
})();

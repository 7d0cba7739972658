// Client for the box's JSON API.

const TIMEOUT_MS = 8000;

export class HttpError extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem("token") !== null;
export const setToken = (token) => localStorage.setItem("token", token);

async function sendRequest(path, options) {
  const headers = hasToken() ? { Authorization: `Bearer ${localStorage.getItem("token")}` } : {};
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`api/${path}`, { headers, signal, ...options });
  if (!response.ok) throw new HttpError(response.status, await response.text());
  return response.json();
}

export function getJson(path, query = {}) {
  const parameters = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return sendRequest(`${path}?${new URLSearchParams(parameters)}`);
}

export const putJson = (path, body) =>
  sendRequest(path, { method: "PUT", body: JSON.stringify(body) });

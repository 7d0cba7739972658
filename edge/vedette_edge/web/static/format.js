// Formatting of numbers, times and event fields. A field's key ends in its unit.

const UNITS = Object.entries({
  _m_s: " m/s",
  _mg_m3: " mg/m³",
  _deg: "°",
  _pa: " Pa",
  _counts: " counts",
  _hz: " Hz",
  _thz: " THz",
  _db: " dB",
  _km: " km",
  _km2: " km²",
  _kg: " kg",
  _ppm: " ppm",
  _ppb: " ppb",
  _c: " °C",
  _m: " m",
});
const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]+Z$/;
const COMPASS_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split(" ");

export function formatNumber(value, digits = 4) {
  if (value == null) return "–";
  if (value !== 0 && Math.abs(value) < 1e-4) return value.toExponential(1);
  const isLarge = Math.abs(value) >= 10 ** digits;
  const precision = isLarge ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return (value + 0).toLocaleString("en", precision);
}

function formatScaled(value, steps) {
  const [size, unit] = steps.findLast(([size]) => Math.abs(value) >= size) ?? steps[0];
  return `${formatNumber(value / size, 3)} ${unit}`;
}

export const formatBytes = (count) =>
  formatScaled(count, [
    [1, "B"],
    [1e3, "kB"],
    [1e6, "MB"],
    [1e9, "GB"],
  ]);
export const formatDuration = (seconds) =>
  formatScaled(seconds, [
    [1, "s"],
    [60, "min"],
    [3600, "h"],
    [86400, "days"],
  ]);
export const formatBearing = (deg) =>
  `${Math.round(deg) % 360}° ${COMPASS_POINTS[Math.round(deg / 22.5) % 16]}`;
export const capitalize = (formatValue) =>
  formatValue.charAt(0).toUpperCase() + formatValue.slice(1);
export const formatTime = (time) => new Date(time).toLocaleTimeString("en-GB");

export function formatDateTime(time) {
  const day = new Date(time).toLocaleDateString("en-GB", { dateStyle: "medium" });
  return `${day}, ${formatTime(time)}`;
}

// "formaldehyde_mg_m3" becomes "Formaldehyde" if its unit is shown beside it.
export function formatQuantity(name, unit) {
  const suffix = `_${unit?.toLowerCase().replaceAll("/", "_")}`;
  return name.toLowerCase().endsWith(suffix)
    ? capitalize(name.slice(0, -suffix.length).replaceAll("_", " "))
    : name;
}

// Returns [name, text] for any key and value.
export function formatField(key, value) {
  const formatName = (suffix) =>
    capitalize(key.slice(0, key.length - suffix.length).replaceAll("_", " "));
  if (typeof value === "number") {
    const [suffix, unit] = UNITS.find(([suffix]) => key.endsWith(suffix)) ?? [];
    if (suffix) return [formatName(suffix), formatNumber(value) + unit];
    if (key.endsWith("_bytes")) return [formatName("_bytes"), formatBytes(value)];
    if (key.endsWith("_s")) return [formatName("_s"), formatDuration(value)];
  }
  return [formatName(""), formatValue(value)];
}

function formatValue(value) {
  if (value == null) return "–";
  if (typeof value === "number") return formatNumber(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string") return ISO_TIME.test(value) ? formatDateTime(value) : value;
  if (Array.isArray(value)) return value.map(formatValue).join("; ") || "none";
  const entries = Object.entries(value).filter(([, item]) => item != null);
  return entries.map(([key, item]) => formatField(key, item).join(" ")).join(", ") || "none";
}

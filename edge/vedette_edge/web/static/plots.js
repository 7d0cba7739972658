// A list of serialized plots, updated in place.

import {
  HEAT_GRADIENT,
  buildHeatMapData,
  buildHeatMapOptions,
  buildLinesData,
  buildLinesOptions,
} from "./charts.js";
import { createCompass } from "./compass.js";
import { KeyedList, createElement, updateChildren } from "./dom.js";
import { formatBearing, formatNumber, formatQuantity } from "./format.js";

const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
const LANE_PX = 44;
let listCount = 0;

export function createPlotList(parent, { isThumbnail = false } = {}) {
  const getKey = (plot, i) =>
    JSON.stringify([i, plot.type, plot.title, plot.series?.map(([name]) => name)]);
  const figureTypes = {
    lines: ChartFigure,
    heat_map: ChartFigure,
    polar: PolarFigure,
    image: ImageFigure,
  };
  const figures = new KeyedList(
    parent,
    getKey,
    (plot) => new figureTypes[plot.type](plot, isThumbnail),
  );
  const group = isThumbnail ? null : `list${++listCount}`; // its time plots share a cursor and a zoom
  const getXBounds = (plot) => plot.x_range ?? (plot.x?.length ? [plot.x[0], plot.x.at(-1)] : []);
  const show = (plots) => {
    const times = plots.filter((plot) => plot.x_unit === null).flatMap(getXBounds);
    const addLayout = (plot) => ({
      ...plot,
      group,
      extent: computeExtent(plot.x_unit ? getXBounds(plot) : times),
    });
    figures.show(
      plots
        .map(addLayout)
        .map((plot) => (isThumbnail && plot.lanes ? selectThumbnailSeries(plot) : plot)),
    );
  };
  return { show };
}

// A thumbnail has room for one curve: the first that is not constant.
function selectThumbnailSeries(plot) {
  const varying = plot.series.find(([, values]) => new Set(values).size > 2);
  return { ...plot, lanes: false, series: [varying ?? plot.series[0]] };
}

function computeExtent(values) {
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  return low < high ? [low, high] : [low - 1, high + 1];
}

class Figure {
  constructor(plot, isThumbnail) {
    this.isThumbnail = isThumbnail;
    this.note = createElement("span.note");
    this.body = createElement("div.body");
    const unit = plot.y_unit ?? plot.unit;
    const title = createElement(
      "span",
      {},
      formatQuantity(plot.title, plot.unit),
      unit && createElement("span.muted", {}, ` ${unit}`),
    );
    const caption = !isThumbnail && createElement("figcaption", {}, title, this.note);
    this.root = createElement(`figure.${plot.type}`, {}, caption, this.body);
  }

  remove() {
    this.root.remove();
  }
}

class ChartFigure extends Figure {
  #resizeObserver = new ResizeObserver(() => this.#chart?.setSize(this.#getSize()));
  #chart;
  #plot;

  #rebuildChart = () => {
    const isLines = this.#plot.type === "lines";
    const options = (isLines ? buildLinesOptions : buildHeatMapOptions)(
      () => this.#plot,
      this.isThumbnail,
    );
    options.legend.mount = (_, legend) => this.note.replaceChildren(legend);
    this.#chart?.destroy();
    this.#chart = new uPlot({ ...options, ...this.#getSize() }, this.#buildData(), this.body);
  };

  show(plot) {
    const xValues = this.#chart?.data[0] ?? [];
    const { min, max } = this.#chart?.scales.x ?? {};
    if (min > xValues[0] || max < xValues.at(-1)) return; // frozen while zoomed, until a double click
    this.#plot = plot;
    if (this.#chart) this.#chart.setData(this.#buildData());
    else {
      this.#rebuildChart();
      this.#resizeObserver.observe(this.body);
      darkModeQuery.addEventListener("change", this.#rebuildChart);
    }
    if (plot.type === "heat_map") {
      const [low, high] = plot.colour_range.map((end) => formatNumber(end));
      const colourBar = createElement("span.ramp");
      colourBar.style.background = HEAT_GRADIENT;
      updateChildren(
        this.note,
        createElement("span", {}, low, colourBar, `${high} ${plot.unit ?? ""}`),
      );
    }
  }

  remove() {
    darkModeQuery.removeEventListener("change", this.#rebuildChart);
    this.#resizeObserver.disconnect();
    this.#chart?.destroy();
    super.remove();
  }

  #buildData() {
    return (this.#plot.type === "lines" ? buildLinesData : buildHeatMapData)(this.#plot);
  }

  #getSize() {
    const lanes = this.#plot.lanes ? this.#plot.series.length : 0;
    const height = this.isThumbnail
      ? this.body.clientHeight
      : Math.max(lanes ? 260 : 190, LANE_PX * lanes + 40);
    return { width: this.body.clientWidth || 300, height: height || 64 };
  }
}

class PolarFigure extends Figure {
  show(plot) {
    const createRow = ({ name, azimuth_deg, radius }) =>
      createElement(
        "li",
        {},
        createElement("b", {}, formatBearing(azimuth_deg)),
        createElement("span", {}, `${formatNumber(radius, 3)} ${plot.unit ?? ""}`),
        createElement("span", {}, name),
      );
    const rows = plot.rays.slice(-6).reverse().map(createRow);
    const list = rows.length
      ? createElement("ol", {}, ...rows)
      : createElement("p.muted", {}, "None in this time.");
    updateChildren(this.body, createCompass(plot), !this.isThumbnail && list);
  }
}

class ImageFigure extends Figure {
  show({ png, title }) {
    updateChildren(
      this.body,
      createElement("img", { src: `data:image/png;base64,${png}`, alt: title }),
    );
  }
}

"use strict";

// All data enters the DOM through this function, as text nodes, so it is never parsed as HTML.
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const formatUtc = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
const DAY_FORMAT = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const formatDay = (seconds) => DAY_FORMAT.format(seconds * 1000);

// Show the values of the plot `area` at the step that `selectStep(currentStep, lastStep)` returns.
function showTooltip(area, selectStep) {
  const plot = area.parentNode.dataset, stepLabels = plot.stepLabels.split(";"), lastStep = stepLabels.length - 1;
  const step = Math.max(0, Math.min(lastStep, Math.round(selectStep(Number(area.dataset.step ?? 0), lastStep))));
  const [observed, healthy] = stepLabels[step].split("|");
  const tooltip = createElement(
    "div",
    "tooltip",
    createElement("span", "muted", formatUtc(Number(plot.start) + step * plot.stepSeconds).slice(11)),
    createElement("b", "observed", observed),
    createElement("b", "healthy", healthy),
  );
  const cursor = createElement("div", step > lastStep / 2 ? "cursor right-half" : "cursor", tooltip);
  cursor.style.left = `${(100 * step) / (lastStep || 1)}%`;
  area.dataset.step = step;
  area.querySelector(".cursor")?.remove();
  area.append(cursor);
}

for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    const area = event.target.closest?.(".area"), bounds = area?.getBoundingClientRect();
    if (area) showTooltip(area, (_, lastStep) => (lastStep * (event.clientX - bounds.left)) / bounds.width);
  });
}
addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (offset && event.target.matches(".area")) showTooltip(event.target, (step) => step + offset);
});

const BIN_COUNT = 360, MAX_TRACKS = 12, PALETTE_SIZE = 8;
const TICK_SECONDS = [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Split the time from `from` to `to` (epoch seconds) into segments of bins with the same active incidents.
// This is a sweep over start and end points, so the cost does not depend on the incidents' durations.
function computeSegments(incidents, from, to) {
  const convertToBin = (time) => Math.max(0, Math.min(BIN_COUNT, (BIN_COUNT * (time - from)) / (to - from)));
  const deltas = new Map();
  const addDelta = (bin, sign, index) => {
    const [count, indexSum] = deltas.get(bin) ?? [0, 0];
    deltas.set(bin, [count + sign, indexSum + sign * index]);
  };
  incidents.forEach((incident, index) => {
    const startBin = Math.min(BIN_COUNT - 1, Math.floor(convertToBin(incident.started)));
    addDelta(startBin, 1, index);
    addDelta(Math.max(startBin + 1, Math.ceil(convertToBin(incident.ended ?? to))), -1, index);
  });
  const boundaries = [...deltas.keys()].sort((a, b) => a - b), segments = [];
  let count = 0, indexSum = 0;
  boundaries.forEach((startBin, index) => {
    count += deltas.get(startBin)[0];
    indexSum += deltas.get(startBin)[1];
    // With one active incident, the sum of the indices is its index.
    const soleIncident = count === 1 ? incidents[indexSum] : null;
    if (count) segments.push({ startBin, endBin: boundaries[index + 1], count, soleIncident });
  });
  return segments;
}

function createTimeAxis(from, to) {
  const minStep = (to - from) / (innerWidth < 700 ? 3 : 8);
  const step = TICK_SECONDS.find((seconds) => seconds >= minStep) ?? 86400 * Math.ceil(minStep / 86400);
  const axis = createElement("div", "axis");
  for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
    const label = time % 86400 ? formatUtc(time).slice(11, step < 60 ? 19 : 16) : formatDay(time);
    const tick = createElement("span", "", label);
    tick.style.left = `${(100 * (time - from)) / (to - from)}%`;
    axis.append(tick);
  }
  return axis;
}

// Return the timeline's grid cells, with one track per fault. A bar's height encodes its incident count.
function createTimeline(incidents, from, to, links) {
  const byFault = [...groupBy(incidents, (incident) => incident.faults[0])].sort((a, b) => b[1].length - a[1].length);
  const tracks = byFault.slice(0, MAX_TRACKS), overflow = byFault.slice(MAX_TRACKS).flatMap(([, members]) => members);
  if (overflow.length) tracks.push(["", overflow]);
  const convertToTime = (bin) => Math.round(from + (bin * (to - from)) / BIN_COUNT);
  const cells = tracks.flatMap(([fault, members]) => {
    const segments = computeSegments(members, from, to), maxCount = Math.max(...segments.map(({ count }) => count));
    const bars = segments.map(({ startBin, endBin, count, soleIncident }) => {
      const bar = createElement("a", ""), start = convertToTime(startBin), end = convertToTime(endBin);
      bar.href = soleIncident ? links.buildIncidentUrl(soleIncident) : links.buildFilterUrl({ fault, from: start, to: end });
      bar.title = soleIncident ? `${soleIncident.node}: ${soleIncident.cause}` : `${formatCount(count, "incident")} at ${formatUtc(start)}`;
      bar.tabIndex = -1;
      bar.style.left = `${(100 * startBin) / BIN_COUNT}%`;
      bar.style.width = `${(100 * (endBin - startBin)) / BIN_COUNT}%`;
      bar.style.height = `${20 + 80 * Math.sqrt((count - 1) / (maxCount - 1) || Number(maxCount === 1))}%`;
      return bar;
    });
    const label = createElement("a", "fault", fault || "other faults");
    label.href = links.buildFilterUrl({ fault });
    const total = createElement("span", "number muted small", members.length.toLocaleString("en"));
    return [applyFaultColor(label, fault), applyFaultColor(createElement("div", "track", ...bars), fault), total];
  });
  return [...cells, createTimeAxis(from, to)];
}

function groupBy(items, getKey) {
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    groups.has(key) ? groups.get(key).push(item) : groups.set(key, [item]);
  }
  return groups;
}

// Colours are assigned on first use, and are stable until the page is reloaded.
const faultColors = new Map([["silent", "var(--muted)"], ["", "var(--muted)"]]);
function applyFaultColor(element, fault) {
  if (!faultColors.has(fault)) faultColors.set(fault, `var(--palette${(faultColors.size - 2) % PALETTE_SIZE})`);
  element.style.setProperty("--fault-color", faultColors.get(fault));
  return element;
}

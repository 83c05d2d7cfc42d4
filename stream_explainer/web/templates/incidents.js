const REFRESH_MS = 5000, REDRAW_MS = 60000, FETCH_TIMEOUT_MS = 30000;
const ROWS_PER_PAGE = 100, SEVERITIES = ["info", "warning", "critical"];
const getElement = (id) => document.getElementById(id);

// Await `callback` repeatedly, `intervalMs` after the previous call ends, unless the tab is hidden.
function startPolling(intervalMs, callback) {
  setTimeout(async () => {
    if (!document.hidden) await callback();
    startPolling(intervalMs, callback);
  }, intervalMs);
}

const fetchWithTimeout = (url) => fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });

function formatDuration(seconds) {
  if (seconds < 180) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

// Return a predicate on node names. `query` holds terms separated by commas or spaces.
// A term matches exactly if `isKnownNode(term)`, and otherwise as a substring, a glob with * or a host list.
function compileNodeFilter(query, isKnownNode) {
  if (!query || isKnownNode(query)) return (node) => !query || node === query;
  const predicates = (query.match(/(?:\[[\d,-]+\]|[^,\s])+/g) ?? []).map((term) => {
    if (isKnownNode(term)) return (node) => node === term;
    const ranges = [];
    const source = term.replace(/\[([\d,-]+)\]|\*+|\W/g, (match, rangeList) => {
      if (!rangeList) return match[0] === "*" ? ".*" : `\\${match}`;
      ranges.push(rangeList.split(",").map((range) => range.split("-").map(Number)));
      return "(\\d+)";
    });
    const pattern = new RegExp(ranges.length || term.includes("*") ? `^${source}$` : source, "i");
    const isInRange = (digits, index) => ranges[index].some(([low, high = low]) => low <= digits && digits <= high);
    return (node) => pattern.exec(node)?.slice(1).every(isInRange);
  });
  return (node) => predicates.some((predicate) => predicate(node));
}

class IncidentList {
  constructor() {
    this.mode = getElement("list").dataset.mode;
    this.form = getElement("filters");
    this.incidents = new Map();
    // A proxy may serve the list at /prefix as well as at /prefix/.
    this.baseUrl = this.mode === "file" ? "#" : location.pathname.replace(/\/?$/, "/");
    this.links = {
      buildIncidentUrl: (incident) => `${this.baseUrl}incidents/${incident.id}`,
      buildFilterUrl: (overrides) => this.buildListUrl({ ...this.filters, ...overrides }),
    };
    this.mergeListing(JSON.parse(getElement("listing").textContent));
    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = () => this.applyFilters(Object.fromEntries(new FormData(this.form)));
    getElement("reset-zoom").onclick = () => this.applyFilters({ ...this.filters, from: "", to: "" });
    onhashchange = () => this.renderRoute();
    this.renderRoute();
    if (this.mode === "live") startPolling(REFRESH_MS, () => this.refreshListing());
  }

  buildListUrl(filters) {
    const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value)).toString();
    return this.baseUrl + (query && `?${query}`);
  }

  // The argument is an `IncidentListing` of incident_cache.py.
  mergeListing({ cursor, whole: isComplete, count: incidentCount, dropped: evictedCount, rows, notice }) {
    if (isComplete) this.incidents.clear();
    for (const [id, node, job, faults, severity, started, ended, windowEnd, cause] of rows) {
      const priority = ended ? -1 : SEVERITIES.indexOf(severity);
      this.incidents.set(id, { id, node, job, faults, severity, started, ended, windowEnd, cause, priority });
    }
    // A different count means that the server has evicted incidents, so the next request omits the cursor.
    this.cursor = this.incidents.size === incidentCount ? cursor : "";
    this.sortedIncidents = [...this.incidents.values()].sort(
      (a, b) => b.priority - a.priority || b.started - a.started || (a.node < b.node ? -1 : 1),
    );
    this.nodes = new Set(this.sortedIncidents.map((incident) => incident.node));
    const evictionNotice = `${formatCount(evictedCount, "older incident")} did not fit in page.memory_mib.`;
    this.showNotice(notice ?? (evictedCount ? evictionNotice : ""));
  }

  showNotice(text) {
    Object.assign(getElement("notice"), { textContent: text, hidden: !text });
  }

  async refreshListing() {
    try {
      const listing = await (await fetchWithTimeout(`${this.baseUrl}incidents.json?cursor=${this.cursor}`)).json();
      this.mergeListing(listing);
      // Rendering clears a text selection and closes a menu, so without changes it only updates the durations.
      if (listing.rows.length || listing.whole || Date.now() - this.renderedAtMs > REDRAW_MS) this.renderList();
    } catch {
      this.showNotice("The daemon does not answer, so this list may be out of date.");
    }
  }

  // Render the list or the incident that the URL selects. In a report file, the route is the URL's fragment.
  renderRoute() {
    const route = this.mode === "file" ? location.hash.slice(1) : location.search;
    const template = route.startsWith("incidents/") && getElement(route);
    getElement("list").hidden = Boolean(template);
    getElement("incident").innerHTML = template ? template.textContent : "";
    document.title = `${template ? getElement("incident").querySelector("h1").textContent : "Incidents"} · stream-explainer`;
    if (template) return scrollTo(0, 0);
    const query = new URLSearchParams(route), fields = [...this.form.elements];
    this.applyFilters(Object.fromEntries(fields.map(({ name }) => [name, query.get(name) ?? ""])));
  }

  applyFilters(filters) {
    this.filters = filters;
    this.rowLimit = ROWS_PER_PAGE;
    this.renderList();
    history.replaceState(null, "", this.buildListUrl(filters));
  }

  renderList() {
    const { node, job, fault, state } = this.filters;
    const [from, to] = [this.filters.from, this.filters.to].map((text) => (text > 0 && text < 1e11 ? Number(text) : null));
    const matchesNode = compileNodeFilter(node.trim(), (name) => this.nodes.has(name));
    const matches = this.sortedIncidents.filter(
      (incident) =>
        (!job.trim() || incident.job === job.trim()) &&
        (!fault || incident.faults.includes(fault)) &&
        (!state || (state === "open") === !incident.ended) &&
        (!from || (incident.ended ?? Infinity) > from) &&
        (!to || incident.started < to) &&
        matchesNode(incident.node),
    );
    const findLatestTime = (incidents) => incidents.reduce((time, { ended, windowEnd }) => Math.max(time, ended ?? 0, windowEnd), 0);
    this.renderedAtMs = Date.now();
    this.now = Math.max(findLatestTime(this.sortedIncidents), this.mode === "live" ? this.renderedAtMs / 1000 : 0);
    const start = from ?? matches.reduce((time, { started }) => Math.min(time, started), this.now);
    const end = Math.max(start + 1, to ?? (matches.every(({ ended }) => ended) ? findLatestTime(matches) : this.now));

    this.renderFilters();
    this.renderStats(matches);
    getElement("timeline-card").hidden = !matches.length && !from && !to;
    getElement("timeline").replaceChildren(...createTimeline(matches, start, end, this.links));
    getElement("period").textContent = `${formatUtc(start).slice(0, 16)} to ${formatUtc(end).slice(0, 16)} UTC`;
    getElement("reset-zoom").hidden = !from && !to;
    this.renderRows(matches);
  }

  renderFilters() {
    const faults = new Set([this.filters.fault, ...this.sortedIncidents.flatMap((incident) => incident.faults)]);
    const options = [...faults.add("")].sort(), select = this.form.elements.fault;
    if (options.length !== select.length || options.some((fault, index) => select[index].value !== fault)) {
      select.replaceChildren(...options.map((fault) => new Option(fault || "Any", fault)));
    }
    for (const field of this.form.elements) {
      if (field.value !== this.filters[field.name]) field.value = this.filters[field.name];
    }
  }

  renderStats(matches) {
    const open = matches.filter((incident) => !incident.ended);
    const countDistinct = (key) => new Set(matches.map((incident) => incident[key]).filter(Boolean)).size;
    const createCard = (count, caption, className = "") =>
      createElement("div", "card", createElement("b", className, count.toLocaleString("en")), caption);
    getElement("stats").replaceChildren(
      createCard(open.length, this.mode === "live" ? "open now" : "open at the end", open[0]?.severity),
      createCard(matches.length - open.length, "resolved"),
      createCard(countDistinct("node"), countDistinct("node") === 1 ? "node" : "nodes"),
      createCard(countDistinct("job"), countDistinct("job") === 1 ? "job" : "jobs"),
    );
  }

  renderRows(matches) {
    getElement("rows").replaceChildren(...matches.slice(0, this.rowLimit).map((incident) => this.createRow(incident)));
    const moreButton = createElement("button", "", "Show more");
    moreButton.onclick = () => {
      this.rowLimit += ROWS_PER_PAGE;
      this.renderRows(matches);
    };
    const emptyMessage = this.sortedIncidents.length ? "No incident matches these filters." : "No incidents.";
    const pagination = [`${this.rowLimit.toLocaleString("en")} of ${formatCount(matches.length, "incident")} `, moreButton];
    getElement("pagination").replaceChildren(...(matches.length > this.rowLimit ? pagination : matches.length ? [] : [emptyMessage]));
  }

  createRow(incident) {
    const { node, job, faults, severity, started, ended, cause } = incident;
    const createSpan = (className, ...children) => createElement("span", className, ...children);
    const duration = formatDuration((ended ?? this.now) - started);
    const row = createElement(
      "a",
      "row",
      createSpan("node-cell", createElement("b", "", node), createSpan("muted small", job ? `job ${job}` : "no job")),
      createSpan("fault-cell", applyFaultColor(createElement("b", "fault", faults[0]), faults[0]), createSpan("muted", cause)),
      createSpan("time-cell", `${formatDay(started)}, ${formatUtc(started).slice(11)}`, createSpan("muted small", `for ${duration}`)),
      createSpan(ended ? "badge good" : `badge live ${severity}`, ended ? "resolved" : severity),
    );
    row.href = this.links.buildIncidentUrl(incident);
    return row;
  }
}

// Refetch the page of an incident that is open or not yet cached, and replace its article if it has changed.
async function refreshIncident() {
  const article = document.querySelector("article[data-poll]");
  if (!article) return;
  const html = await fetchWithTimeout(location.href).then((response) => response.text()).catch(() => "");
  const page = new DOMParser().parseFromString(html, "text/html"), newArticle = page.querySelector("#incident article");
  getElement("stale").hidden = Boolean(newArticle);
  if (newArticle && newArticle.dataset.version !== article.dataset.version) {
    article.replaceWith(newArticle);
    document.title = page.title;
  }
}

getElement("list") ? new IncidentList() : startPolling(REFRESH_MS, refreshIncident);

"use strict";
// Every text from the data goes in through textContent or Vega, never as markup.
const content = JSON.parse(document.getElementById("content").textContent);
const tables = Object.fromEntries(Object.entries(content.tables).map(([name, packed]) => [name, unpack(packed)]));
const state = {};
const switchedOff = new Set();
const views = new Map();
const sorting = new Map();
const byId = (id) => document.getElementById(id);
const distinct = (rows, key) => [...new Set(rows.map((row) => row[key]))];
const chosen = (rows, keys, values = state) => rows.filter((row) => keys.every((key) => row[key] === values[key]));
const fixed = (value, digits = 1) => (value === null || Number.isNaN(value) || value === undefined ? "" : value.toFixed(digits));
const range = (low, high) => (low === null ? "" : low === high ? `${low}` : `${low}–${high}`);
const figureName = () => (state.parameter === "sd" ? "SD" : state.parameter);

function unpack(packed) {
  const columns = Object.entries(packed);
  return (columns[0]?.[1].values ?? []).map((_, place) => {
    const row = {};
    for (const [name, { values, names }] of columns) row[name] = names ? names[values[place]] : values[place];
    return row;
  });
}

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function control(parent, key, label, values) {
  if (!values.includes(state[key])) state[key] = values[0];
  if (values.length < 2) return;
  const select = element("select", element("label", parent, { textContent: `${label} ` }), { id: `choose-${key}` });
  for (const value of values) element("option", select, { value, textContent: value, selected: value === state[key] });
  select.onchange = () => choose({ [key]: select.value });
}

function choose(values) {
  Object.assign(state, values);
  const focused = document.activeElement.id;
  draw();
  byId(focused)?.focus({ preventScroll: true });
}

// A column is [heading, key to sort by, optional function from a row and its cell to text].
function table(id, rows, columns, onRow) {
  const holder = byId(id);
  if (!holder) return;
  holder.replaceChildren();
  byId(`${id}-section`)?.toggleAttribute("hidden", !rows.length && id !== "league");
  if (!rows.length) return;
  const [sortKey, sign] = sorting.get(id) ?? [];
  if (sortKey) rows = [...rows].sort((a, b) => sign * (a[sortKey] > b[sortKey] ? 1 : a[sortKey] < b[sortKey] ? -1 : 0));
  const grid = element("table", holder);
  const head = element("tr", element("thead", grid));
  const body = element("tbody", grid);
  const kind = (key) => (rows.some((row) => typeof row[key] === "number") ? "number" : "");
  for (const [heading, key] of columns) {
    const cell = element("th", head, { className: kind(key), scope: "col" });
    if (key === sortKey) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    element("button", cell, { textContent: heading }).onclick = () => {
      sorting.set(id, [key, key === sortKey ? -sign : kind(key) ? -1 : 1]);
      table(id, rows, columns, onRow);
    };
  }
  const kinds = columns.map(([, key]) => kind(key));
  for (const row of rows) {
    const line = element("tr", body);
    onRow?.(line, row);
    columns.forEach(([, key, show], place) => {
      const cell = element("td", line, { className: kinds[place] });
      cell.dataset.column = key;
      cell.append(show ? show(row, cell) : kinds[place] ? fixed(row[key]) : (row[key] ?? ""));
    });
  }
}

function countryRow(line, row) {
  line.dataset.country = row.country;
  line.classList.toggle("chosen", row.country === state.country);
  line.onclick = () => choose({ country: row.country });
}

function fitted(spec, width) {
  return JSON.parse(JSON.stringify(spec), (key, value) => (key === "width" && value === content.width ? width : value));
}

async function chart(name, rows, values = state) {
  const { keys, spec } = content.charts[name];
  const selected = chosen(rows ?? tables[name], keys, values);
  const holder = byId(name);
  byId(`${name}-section`).hidden = !selected.length;
  const width = Math.max(Math.min(document.body.clientWidth - 245, 760), 190);
  const shown = JSON.stringify([width, selected.length, name === "curve" && [...switchedOff], keys.map((key) => values[key])]);
  if (!selected.length || views.get(name)?.shown === shown) return;
  const earlier = views.get(name)?.drawn;
  const drawn = (async () => {
    (await earlier)?.finalize();
    const whole = { ...fitted(spec, width) };
    whole.datasets = { ...whole.datasets, rows: selected.map((row) => ({ ...row })) };
    const result = await vegaEmbed(holder, whole, { actions: false, config: { axisQuantitative: { tickCount: width < 400 ? 4 : 8 } }, renderer: name === "dif" ? "canvas" : "svg" });
    if (name === "dif") result.view.addEventListener("click", (_, mark) => mark?.datum?.item && choose({ item: mark.datum.item, country: mark.datum.country }));
    return result;
  })();
  views.set(name, { shown, drawn });
  await drawn;
}

function normalShare(z) {
  const t = 1 / (1 + 0.2316419 * Math.abs(z)); // Abramowitz and Stegun 26.2.17
  const tail = 0.3989422804 * Math.exp((-z * z) / 2) * t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
  return z > 0 ? 1 - tail : tail;
}

// The pool of the accepted specifications, by the definitions of summary.csv.
function pooled(rows) {
  const weights = rows.map((row) => content.levels.reduce((product, [factor]) => product * (content.weights[factor]?.[row[factor]] ?? 1), 1));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  const mean = (value) => rows.reduce((sum, row, place) => sum + weights[place] * value(row), 0) / total;
  const composite = mean((row) => row.estimate);
  const model = mean((row) => (row.estimate - composite) ** 2);
  const scale = content.log_scale.includes(state.parameter) ? Math.log : (value) => value;
  const quantile = (level) => {
    let [low, high] = [Math.min(...rows.map((row) => row.lower)), Math.max(...rows.map((row) => row.upper))];
    for (let step = 0; step < 16; step++) {
      const middle = (low + high) / 2;
      const below = mean((row) => normalShare(((scale(middle) - scale(row.estimate)) * 3.919928) / (scale(row.upper) - scale(row.lower) + 1e-9)));
      [low, high] = below < level ? [middle, high] : [low, middle];
    }
    return (low + high) / 2;
  };
  const errors = { composite_se: mean((row) => row.se), model_error: Math.sqrt(model), total_se: Math.sqrt(mean((row) => row.se ** 2) + model) };
  const result = { ...errors, lower: quantile(0.025), upper: quantile(0.975) };
  // What the data do not measure in the whole pool, they do not measure in a part of it.
  const [whole] = chosen(tables.league, ["method", "domain", "cycle", "parameter", "country"], rows[0]);
  for (const key in result) if (whole[key] === null) result[key] = null;
  return { country: rows[0].country, n_specs: rows.length, composite, note: whole.note, ...result };
}

function leagueRows(accepted) {
  const keys = ["method", "domain", "cycle", "parameter"];
  const estimates = chosen(accepted, keys);
  const rows = switchedOff.size ? [...Map.groupBy(estimates, (row) => row.country).values()].map(pooled) : chosen(tables.league, keys);
  const ranks = new Map(rows.map((row) => [row.country, []]));
  for (const spec of Map.groupBy(estimates, (row) => JSON.stringify(content.levels.map(([factor]) => row[factor]))).values()) {
    spec.toSorted((a, b) => b.estimate - a.estimate).forEach((row, place) => ranks.get(row.country).push(place + 1));
  }
  const intervals = new Map(chosen(tables.ranks, keys).map((row) => [row.country, range(row.lower, row.upper)]));
  return rows
    .filter((row) => Number.isFinite(row.composite))
    .toSorted((a, b) => b.composite - a.composite)
    .map((row, place) => ({ ...row, rank: place + 1, best: Math.min(...ranks.get(row.country)), worst: Math.max(...ranks.get(row.country)), ranks: intervals.get(row.country) }));
}

function drawMultiverse() {
  const accepted = tables.curve.filter((row) => content.levels.every(([factor]) => !switchedOff.has(`${factor}=${row[factor]}`)));
  const rows = leagueRows(accepted);
  const [low, high] = [Math.min(...rows.map((row) => row.lower ?? row.composite)), Math.max(...rows.map((row) => row.upper ?? row.composite))];
  const present = (key) => rows.some((row) => row[key]);
  const bars = (row) => {
    if (row.lower === null) return "";
    const holder = Object.assign(document.createElement("div"), { className: "bars" });
    const spans = { total: [row.lower, row.upper], sampling: [row.composite - 1.96 * row.composite_se, row.composite + 1.96 * row.composite_se] };
    for (const [className, [from, to]] of Object.entries(spans)) {
      Object.assign(element("span", holder, { className }).style, { left: `${(100 * (from - low)) / (high - low)}%`, width: `${(100 * (to - from)) / (high - low)}%` });
    }
    return holder;
  };
  table("league", rows, [
    ["rank", "rank", (row) => row.rank],
    ["country", "country"],
    [figureName(), "composite"],
    [switchedOff.size ? "sampling error, at most" : "sampling error", "composite_se"],
    ["model error", "model_error"],
    ["total error", "total_se"],
    ["total interval", "lower", (row) => (row.lower === null ? "" : `${fixed(row.lower)}–${fixed(row.upper)}`)],
    ...(present("generalised_se") ? [["total error on other items", "generalised_se"]] : []),
    [`${fixed(low, 0)} to ${fixed(high, 0)}`, "upper", bars],
    ["ranks over choices", "best", (row) => range(row.best, row.worst)],
    ...(switchedOff.size ? [] : [["ranks, 95%", "ranks"]]),
    ...(present("note") ? [["note", "note"]] : []),
  ], countryRow);
  byId("league-note").textContent = rows.length ? `${rows[0].n_specs} specification(s), ${rows.length} countries.` : "No specification is left.";
  const focus = rows.find((row) => row.country === state.country);
  byId("about-country").textContent = focus
    ? `${focus.country}'s ${figureName()} is ${fixed(focus.composite)}, rank ${focus.rank} among ${rows.length} countries. ` +
      (focus.model_error === null || focus.total_se === null
        ? `It has ${focus.note}.`
        : `Its model error is ${fixed(focus.model_error)} points and its total error ${fixed(focus.total_se)}; the choices alone put it ${focus.best === focus.worst ? `always at rank ${focus.best}` : `at ranks ${focus.best} to ${focus.worst}`}.`)
    : "";
  table("groups", chosen(tables.groups, ["method", "domain", "cycle", "parameter", "country"]), [
    ["variable", "variable"], ["group", "group", (row) => (row.versus ? `${row.group} less ${row.versus}` : row.group)], ["estimate", "composite"], ["total error", "total_se"], ["lower", "lower"], ["upper", "upper"], ["", "note"],
  ]);
  byId("item-control").replaceChildren();
  const cells = chosen(tables.dif, ["domain", "cycle", "country"]).toSorted((a, b) => b.rmsd - a.rmsd);
  control(byId("item-control"), "item", "Item, worst fit first", distinct(cells, "item"));
  const components = byId("average").checked ? { ...state, country: "all" } : state;
  return [chart("curve", accepted), chart("components", null, components), chart("dif"), chart("item"), chart("methods")];
}

function drawTrends() {
  const keys = ["method", "domain", "from", "to"];
  const trends = chosen(tables.trends, keys);
  const cell = (row) => (row ? `${fixed(row.estimate)} (${fixed(row.total_se)})${row.lower * row.upper > 0 ? "*" : "\u2007"}` : "");
  const names = distinct(trends, "trend");
  const rows = [...Map.groupBy(trends, (row) => row.country)].map(([country, each]) => ({ country, each, ...Object.fromEntries(each.map((row) => [row.trend, row.estimate])) }));
  table("trends", rows, [["country", "country"], ...names.map((name) => [name, name, (row) => cell(row.each.find((entry) => entry.trend === name))])], countryRow);
  const pool = chosen(tables.trend_summary, [...keys, "country"]);
  const mean = pool.find((row) => row.parameter === "mean");
  byId("about-country").textContent = mean
    ? `${mean.country}'s ${mean.adjustment ?? ""} trend from ${mean.from} to ${mean.to} is between ${fixed(mean.min)} and ${fixed(mean.max)} points, depending on the choices. Pooled, its 95% interval is ${fixed(mean.lower)} to ${fixed(mean.upper)}.`
    : "";
  table("pooled", pool, [
    ["trend in", "parameter"], ["adjustment", "adjustment"], ["cells", "n_specs", (row) => row.n_specs], ["composite", "composite"], ["least", "min"], ["greatest", "max"],
    ["model error", "model_error"], ["total error", "total_se"], ["lower", "lower"], ["upper", "upper"],
  ]);
  table("trend-components", chosen(tables.trend_components, [...keys, "country"]).filter((row) => row.srvc !== null), [
    ["trend in", "parameter"], ["adjustment", "adjustment"], ["choice", "component"], ["points", "srvc"], ["net of chance", "srvc_net"],
  ]);
  return [chart("z"), chart("link", tables.link.filter((row) => Number.isFinite(row.original_less_marginal_z))), chart("split")];
}

async function draw() {
  const isTrend = content.kind === "trend";
  const labels = isTrend ? { method: "Method", domain: "Domain", from: "From", to: "To" } : { method: "Method", domain: "Domain", cycle: "Cycle", parameter: "Figure" };
  let rows = isTrend ? tables.trends : tables.league;
  document.body.dataset.drawn = "";
  byId("controls").replaceChildren();
  for (const [key, label] of Object.entries({ ...labels, country: "Country" })) {
    control(byId("controls"), key, label, distinct(rows, key));
    rows = chosen(rows, [key]);
  }
  await Promise.all(isTrend ? drawTrends() : drawMultiverse());
  document.body.dataset.drawn = "yes";
}

function everyColumn(rows, digits) {
  const used = Object.keys(rows[0] ?? {}).filter((key) => rows.some((row) => row[key] !== "" && row[key] !== null));
  const show = (value) => (typeof value === "number" && !Number.isInteger(value) ? fixed(value, digits) : String(value ?? ""));
  return used.map((key) => [key.replaceAll("_", " "), key, (row) => show(row[key])]);
}

byId("every-fit").ontoggle = () => table("diagnostics", tables.diagnostics, everyColumn(tables.diagnostics, 3));
if (byId("controls")) {
  state.country = content.focus;
  if (content.kind !== "trend") {
    for (const [factor, levels] of content.levels.filter(([, names]) => names.length > 1)) {
      const group = element("fieldset", byId("switches"));
      element("legend", group, { textContent: factor });
      for (const level of levels) {
        const label = element("label", group);
        const box = element("input", label, { type: "checkbox", checked: true, name: factor, value: level });
        label.append(level);
        box.onchange = () => {
          switchedOff[box.checked ? "delete" : "add"](`${factor}=${level}`);
          draw();
        };
      }
    }
    byId("average").onchange = draw;
    const varied = content.levels.filter(([, names]) => names.length > 1).map(([factor]) => [factor, factor]);
    const parts = ["domain", "cycle"].filter((key) => tables.disagreements.some((row) => row[key])).map((key) => [key, key]);
    table("disagreements", tables.disagreements, [
      ["country", "country"], ["figure", "parameter"], ["ML", "ml"], ["its SE", "ml_se"], ["Bayesian", "estimate"], ["concurrent part", "concurrent_part"],
      ["method", "method"], ...parts, ...varied,
    ]);
  }
  addEventListener("resize", draw);
  draw();
}

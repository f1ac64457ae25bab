// The first page: the clusters, and workloads against them. Only one page of rows is ever in the document.

import { badge, byId, cellText, h, linkTo, prose, show, toneOf } from "./dom.js";

const STATES = ["Failing", "Unclaimed", "Suspended", "Progressing", "Healthy"];
const PAGE = 50;
const MOST_COLUMNS = 10;
const MOST_CHIPS = 6;
const UNITS = { cpu: ["CPU", 1, ""], memory: ["Memory", 2 ** 30, " GiB"], pods: ["Pods", 1, ""] };

const view = { board: null, state: "", cluster: "", page: 0 };

export function drawOverview(board) {
  view.board = board;
  const { clusters, columns } = board.surroundings;
  const none = h("p", { class: "muted" }, "No cluster has joined, or you may not list them.");
  show(byId("clusters"), clusters.length ? clusters.map(card) : [none]);
  byId("clusters").classList.toggle("many", clusters.length > MOST_COLUMNS);

  const words = byId("search").value.toLowerCase().split(/\s+/);
  const found = [...board.rows.values()].filter((row) => {
    const text = `${row.namespace}/${row.name} ${row.kind}`.toLowerCase();
    const there = !view.cluster || row.clusters.some((cell) => cell.cluster === view.cluster);
    return there && words.every((word) => text.includes(word));
  });
  show(byId("states"), ["", ...STATES].map((state) => stateFilter(state, found)));

  const rows = found.filter((row) => !view.state || row.state === view.state).sort(problemsFirst);
  view.page = Math.max(0, Math.min(view.page, Math.ceil(rows.length / PAGE) - 1));
  const first = view.page * PAGE;
  const shown = rows.slice(first, first + PAGE);
  const matrix = columns.length <= MOST_COLUMNS ? columns : null;
  const titles = ["Workload", "State", "Ready"].map((title) => h("th", {}, title));
  const places = matrix?.map((name) => h("th", { class: "cell" }, name)) ?? h("th", {}, "Clusters");
  show(byId("workloads").tHead, [h("tr", {}, titles, places, h("th", { class: "message" }, "Message"))]);
  show(byId("workloads").tBodies[0], shown.map((row) => line(row, matrix)));

  byId("empty").hidden = rows.length > 0;
  byId("empty").textContent = board.rows.size ? "Nothing matches." : "Apply a workload and a policy to the hub.";
  byId("pager").hidden = rows.length <= PAGE;
  byId("range").textContent = `${first + 1}–${first + shown.length} of ${rows.length.toLocaleString("en")}`;
  byId("previous").disabled = view.page === 0;
  byId("next").disabled = first + PAGE >= rows.length;
}

const collator = new Intl.Collator("en", { numeric: true });

const problemsFirst = (a, b) =>
  STATES.indexOf(a.state) - STATES.indexOf(b.state) ||
  collator.compare(a.namespace, b.namespace) ||
  collator.compare(a.name, b.name) ||
  collator.compare(a.kind, b.kind);

function card({ name, state, facts, labels, usage, notes }) {
  const chooser = { type: "button", "data-cluster": name, "aria-pressed": view.cluster === name };
  return h(
    "section",
    { class: `panel card ${toneOf(state)}`, "aria-label": name },
    h("h3", {}, h("button", { ...chooser, title: "Show only this cluster's workloads" }, name), badge(state)),
    h("p", { class: "muted facts" }, facts.join(" · ")),
    usage.map(gauge),
    h("p", { class: "tags" }, Object.entries(labels).map(([key, value]) => h("code", {}, `${key}=${value}`))),
    notes.map((note) => h("p", { class: "note" }, note)),
  );
}

function gauge({ resource, requested, allocatable }) {
  const [title, unit, suffix] = UNITS[resource];
  const amount = (value) => (value / unit).toLocaleString("en", { maximumFractionDigits: 1 });
  const bar = { max: allocatable || 1, value: requested, "aria-label": `${title} requested` };
  return h(
    "div",
    { class: `gauge ${requested > 0.9 * allocatable ? "doubt" : "busy"}` },
    h("span", {}, title),
    h("progress", bar),
    h("span", {}, `${amount(requested)} of ${amount(allocatable)}${suffix}`),
  );
}

function stateFilter(state, rows) {
  const count = rows.filter((row) => !state || row.state === state).length;
  const attributes = { type: "button", class: toneOf(state), "data-state": state, "aria-pressed": view.state === state };
  const wanted = count > 0 || !state || view.state === state;
  return wanted && h("button", attributes, state || "All", h("b", {}, count.toLocaleString("en")));
}

function line(row, matrix) {
  const cells = new Map(row.clusters.map((cell) => [cell.cluster, cell]));
  const place = (name) => h("td", { class: "cell" }, cells.has(name) ? chip(cells.get(name)) : h("i", {}, "·"));
  return h(
    "tr",
    {},
    h(
      "td",
      { class: "name" },
      h("a", { href: linkTo(row) }, row.name),
      h("small", {}, [row.kind, row.namespace].filter(Boolean).join(" in ")),
    ),
    h("td", {}, badge(row.state)),
    h("td", { class: "count" }, row.wanted === null ? "" : `${row.ready}/${row.wanted}`),
    matrix?.map(place) ?? h("td", { class: "chips" }, chips(row.clusters)),
    h("td", { class: "message", title: row.message }, h("span", {}, prose(row.message))),
  );
}

function chips(cells) {
  const worstFirst = cells.toSorted((a, b) => (a.state === "healthy") - (b.state === "healthy"));
  const more = cells.length - MOST_CHIPS;
  return [...worstFirst.slice(0, MOST_CHIPS).map((cell) => chip(cell, `${cell.cluster} `)), more > 0 && `+${more}`];
}

function chip(cell, lead = "") {
  const title = `${cell.cluster} ${cell.message || "is healthy"}`;
  return h("span", { class: `chip ${toneOf(cell.state)}`, title }, lead + cellText(cell));
}

function change(changes) {
  Object.assign(view, { page: 0 }, changes);
  if (view.board) drawOverview(view.board);
}

function onChoice(id, field) {
  byId(id).onclick = ({ target }) => {
    const choice = target.closest(`[data-${field}]`)?.dataset[field];
    if (choice === undefined) return;
    change({ [field]: view[field] === choice ? "" : choice });
    [...byId(id).querySelectorAll("button")].find((button) => button.dataset[field] === choice)?.focus();
  };
}

onChoice("states", "state");
onChoice("clusters", "cluster");
byId("search").oninput = () => change({});
byId("previous").onclick = () => change({ page: view.page - 1 });
byId("next").onclick = () => change({ page: view.page + 1 });

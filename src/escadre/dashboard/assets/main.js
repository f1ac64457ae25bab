// Keeps a copy of the board from the server's stream, and shows the page that the address asks for.

import { byId, h, prose, show } from "./dom.js";
import { drawOverview } from "./overview.js";
import { followStory, refreshStory } from "./story.js";

const board = { rows: new Map(), surroundings: null };
let stream = null;

function connect() {
  stream?.close();
  // A browser allows six connections to a server, so a tab out of sight gives its own up.
  if (document.hidden) return;
  stream = new EventSource("api/events");
  stream.onmessage = ({ data }) => receive(JSON.parse(data));
  stream.onerror = () => {
    showLink("Disconnected", "bad");
    showNotices(["The page has lost `escadre dashboard`, and is no longer current. A new start has a new address."]);
  };
}

function receive({ whole, surroundings, changed, removed }) {
  if (whole) board.rows.clear();
  for (const id of removed) board.rows.delete(id);
  for (const [id, row] of Object.entries(changed)) board.rows.set(id, row);
  board.surroundings = surroundings;
  byId("hub").textContent = surroundings.hub + (surroundings.namespace && ` · namespace ${surroundings.namespace}`);
  showLink("Live", "good");
  showNotices(surroundings.notices);
  const name = wanted().get("name");
  if (!name) drawOverview(board);
  else if (removed.length || Object.values(changed).some((row) => row.name === name)) refreshStory();
}

function showLink(text, tone) {
  byId("link").textContent = text;
  byId("link").className = `badge ${tone}`;
}

const showNotices = (notices) => show(byId("notices"), notices.map((text) => h("p", {}, prose(text))));

const wanted = () => new URLSearchParams(location.hash.slice(1));

function route() {
  const name = wanted().get("name");
  byId("overview").hidden = Boolean(name);
  byId("story").hidden = !name;
  document.title = name ? `${name} · Escadre` : "Escadre";
  followStory(name ? wanted() : null);
  if (name) scrollTo(0, 0);
  else if (board.surroundings) drawOverview(board);
}

function useTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark";
  useTheme(theme);
  localStorage.setItem("escadre-theme", theme);
};
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", connect);
useTheme(localStorage.getItem("escadre-theme"));
route();
connect();

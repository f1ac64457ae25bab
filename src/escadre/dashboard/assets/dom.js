// The only way that anything reaches the page: as elements and text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves alone the children that have not changed, so that an update takes away no focus, selection or click.
export function show(parent, children) {
  const wanted = children.filter(Boolean);
  wanted.forEach((child, index) => {
    const present = parent.children[index];
    if (!present) parent.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
}

export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

const TONES = {
  good: ["Healthy", "Ready", "healthy", "claims", "delivered", "done", "Complete"],
  bad: ["Failing", "NotReady", "failed", "unreachable", "degraded", "problem", "missing", "Halted", "RolledBack"],
  busy: ["Progressing", "Leaving", "pending", "unready", "leaving", "waiting", "Soaking"],
  doubt: ["Unclaimed", "Suspended", "suspended", "paused", "warning", "not sent", "AwaitingApproval", "Paused"],
};
const MARKS = { good: "✓", bad: "✕", busy: "…", doubt: "!", quiet: "–" };

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";
export const badge = (state) => h("span", { class: `badge ${toneOf(state)}` }, state);
export const mark = (state) => h("span", { class: `mark ${toneOf(state)}`, title: state }, MARKS[toneOf(state)]);

export function cellText(cell) {
  if (cell.wanted !== null && ["healthy", "unready", "degraded"].includes(cell.state)) {
    return `${cell.ready}/${cell.wanted}`;
  }
  return cell.state === "healthy" ? "✓" : cell.state;
}

export function linkTo({ apiVersion, kind, namespace, name }) {
  const group = apiVersion.includes("/") ? `.${apiVersion.split("/")[0]}` : "";
  return `#${new URLSearchParams({ kind: kind + group, namespace, name })}`;
}

// Elements, tables and charts. Text only ever enters the page as a text node.

export function html(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function number(value, options = {}) {
  if (value === null || value === undefined) return "–";
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return (Number(value.toFixed(4)) || 0).toLocaleString("en", { ...digits, ...options }).replace("-", "−");
}

export const signed = (value) => number(value, { signDisplay: "exceptZero" });
export const percent = (share) => `${number(100 * share, { maximumSignificantDigits: 2 })}%`;
export const note = (text) => html("p", "note", text);

export function moment(ms) {
  const date = new Date(ms ?? NaN);
  return isNaN(date) ? "–" : date.toISOString().slice(0, 19).replace("T", " ");
}

export const clock = (ms) => moment(ms).slice(11);

export function table(headings, rows, empty) {
  if (!rows.length) return note(empty);
  const cell = (tag, content, column) => {
    const node = html(tag, "", content ?? "–");
    node.dataset.heading = headings[column];
    return node;
  };
  const row = (tag, cells) => html("tr", "", ...cells.map((content, column) => cell(tag, content, column)));
  const body = html("tbody", "", ...rows.map((cells) => row("td", cells)));
  return html("table", "", html("thead", "", row("th", headings)), body);
}

// A name from the data, which may be of any length.
export const wrapped = (name) => html("span", "name", name);

// A sentence whose commands stand between backticks.
export const sentence = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", "", part) : part));

// rows: [label, remark, share]
export function bars(rows, colour, empty) {
  if (!rows.length) return note(empty);
  return html("div", "", ...rows.flatMap(([label, remark, share]) => {
    const fill = html("div");
    fill.style.width = `${100 * share}%`;
    const name = html("span", "", `${label} `, html("small", "", remark));
    return [html("div", "share", name, percent(share)), html("div", `bar ${colour}`, fill)];
  }));
}

// An interval and its estimate, beside a line at zero.
export function interval({ low, high, difference }, colour) {
  if (low === null) return "";
  const reach = Math.max(Math.abs(low), Math.abs(high));
  const x = (value) => 65 + (60 * value) / reach;
  return svg("svg", { class: `interval ${colour}`, viewBox: "0 0 130 16", "aria-hidden": true },
    svg("path", { class: "ink faint", d: "M65 0v16", opacity: 0.5 }),
    svg("path", { class: "ink", d: `M${x(low)} 8H${x(high)}` }),
    svg("circle", { class: "dot", cx: x(difference), cy: 8, r: 3.5 }));
}

function ticks(least, most) {
  const rough = (most - least || Math.abs(most) || 3) / 3;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(least / step);
  const count = Math.max(Math.ceil(most / step) - first, 1);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
}

// series: [field, label, colour]
export function chart(points, series, { x = "ts", label = clock, fromZero = true, empty }) {
  const values = points.flatMap((point) => series.map(([field]) => point[field] ?? []).flat());
  if (!values.length) return note(empty);
  const [left, right, top, bottom] = [46, 374, 8, 118];
  const levels = ticks(Math.min(...values, fromZero ? 0 : Infinity), Math.max(...values));
  const [first, last] = [points[0][x], points.at(-1)[x]];
  const across = (value) => (last > first ? left + ((right - left) * (value - first)) / (last - first) : right);
  const up = (value) => bottom - ((bottom - top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const text = (px, py, anchor, words) => svg("text", { x: px, y: py, "text-anchor": anchor }, words);
  const picture = svg("svg", { viewBox: "0 0 380 138", role: "img" },
    svg("title", {}, series.map(([, name]) => name).join(", ")),
    text(left, 134, "start", last > first ? label(first) : ""),
    text(right, 134, "end", label(last)));
  for (const level of levels) {
    picture.append(
      svg("path", { class: "grid", d: `M${left} ${up(level)}H${right}` }),
      text(left - 6, up(level) + 4, "end", number(level, { notation: "compact", maximumSignificantDigits: 4 })));
  }
  const legend = html("div", "legend");
  for (const [field, name, colour] of series) {
    const known = points.filter((point) => point[field] !== null);
    if (!known.length) continue;
    const places = known.map((point) => [across(point[x]), up(point[field])]);
    picture.append(
      svg("polyline", { class: `ink ${colour}`, points: places.join(" ") }),
      svg("circle", { class: `dot ${colour}`, cx: places.at(-1)[0], cy: places.at(-1)[1], r: 3 }));
    legend.append(html("span", colour, `${name} ${number(known.at(-1)[field])}`));
  }
  return html("div", "", legend, picture);
}

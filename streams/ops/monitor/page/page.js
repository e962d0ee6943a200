// Fetches the monitor's view, and fills each panel from it.

import { bars, chart, clock, html, interval, moment, note, number, percent, sentence, signed, table, wrapped } from "./draw.js";

const REFRESH_MS = 1000;
const STALE_MS = 15000;
const NO_REPORTS = "No worker has reported yet.";
const TROUBLE = ["stuck", "unowned", "recovering", "stalled", "silent", "held"];

const STEERING = {
  correcting: "Spend is being steered to the target",
  holding: "Spend is not being corrected",
  unreachable: "The target cannot be reached",
  unserved: "Nothing aims at the target",
};

const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
const state = (word) => html("span", TROUBLE.includes(word) ? "bad" : "", word);
const workers = (report) => report.processes.filter((p) => p.role === "worker" && p.state !== "silent");

function latency({ latency_p99_s: within, latency_over_s: over }) {
  if (over !== null) return `over ${over} s`;
  return within === null ? "–" : `${within} s`;
}

function answer({ answer: found }) {
  return [
    html("p", "", found.mode),
    html("p", "figure", found.earning),
    ...found.notes.map((text) => html("p", "warning", ...sentence(text))),
    html("p", "", html("b", "", "Next: "), ...sentence(found.next_step)),
  ];
}

function tiles({ report, rates, users }) {
  const recent = report.last_minute;
  const steps = sum(["first", "fresh", "stale", "unreported"].map((how) => recent[`served:${how}`]));
  const models = [...new Set(workers(report).map((worker) => worker.model ?? "none"))];
  const figures = [
    ["Events per second", workers(report).length ? number(Math.round(rates.at(-1)?.events ?? 0)) : "–"],
    ["Recent users", number(users)],
    ["Intent model", models.join(", ") || "–"],
    ["99% of events answered within", latency(report)],
    ["Ads served from an outdated δ", steps ? percent((recent["served:stale"] ?? 0) / steps) : "–"],
    ["Refused events", number(sum(Object.values(report.dead_letters)))],
  ];
  return figures.map(([name, value]) =>
    html("div", "tile", html("div", "note", name), html("div", "figure", value)));
}

function forecast({ report: { forecast: found } }) {
  if (!found) return note(NO_REPORTS);
  if (!found.served || !found.revenue) return html("p", "", found.reason);
  const change = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}%`;
  const figures = [["Revenue", found.revenue], ["Spend", found.spend]]
    .map(([name, c]) => [name, change(c.value), `${change(c.low)} to ${change(c.high)}`]);
  const choices = found.categories.map((c) => [c.category === null ? "(all others)" : wrapped(c.category), c.gets, c.why]);
  return [
    table(["Outside the experiment", "Change", "95% interval"], figures),
    note(found.reason),
    choices.length ? table(["Category", "Gets", "Why"], choices) : "",
  ];
}

function lift(view) {
  if (!view.lift) return note(view.spend.blind ? `No comparison: ${view.spend.blind}.` : "No users yet.");
  const measures = [
    ["Revenue per user", view.lift.revenue, 1],
    ...(view.lift.net_revenue ? [["Revenue net of refunds", view.lift.net_revenue, 1]] : []),
    ["Revenue, top 1% of buyers capped", view.lift.capped_revenue, 1],
    ["Cost per user", view.lift.cost, -1],
    ["Revenue over cost (ROI)", view.lift.roi, 1],
    ["Training score per user (reward)", view.lift.reward, 1],
  ];
  const rows = measures.map(([name, c, better]) => {
    const direction = c.low > 0 ? better : c.high < 0 ? -better : 0;
    const colour = ["orange", "faint", "good"][direction + 1];
    const withheld = c.too_few ? "too few users" : view.lift.mismatch && "withheld";
    const range = c.low === null ? withheld : `${signed(c.low)} to ${signed(c.high)}`;
    return [name, number(c.treatment), number(c.holdout), signed(c.difference), range, interval(c, colour)];
  });
  const [treated, held] = view.lift.users.map((count) => number(count));
  return [
    table(["", "Treatment", "Holdout", "Difference", "95% interval", ""], rows),
    note(`About ${treated} treated and ${held} holdout users, since ${moment(view.since_ms)} UTC.`),
    view.lift.mismatch
      ? html("p", "bad", `No verdict: the arms' split is off beyond chance, as ${view.lift.mismatch}.`)
      : note("All purchases count, credited or not, most of them a minute or two late. The intervals hold however often you look."),
  ];
}

function spend({ spend: guard }) {
  if (guard.blind) return note(`The arms cannot be compared: ${guard.blind}.`);
  const over = guard.low > Math.min(guard.alert_ratio, guard.ceiling_ratio ?? Infinity);
  const times = (ratio) => (ratio === null ? null : `${ratio.toFixed(2)}×`);
  const limits = [
    ["Allowing for chance, it is no less than", guard.low < 0.005 ? "too few users to say" : times(guard.low)],
    ["Alert above", times(guard.alert_ratio)],
    ["Drop to shadow above", times(guard.ceiling_ratio) ?? "not set"],
  ];
  return [
    html("div", over ? "figure bad" : "figure", times(guard.ratio) ?? "–"),
    note("Cost per user, treatment over holdout, in the spend window."),
    table(["", ""], limits),
  ];
}

function target({ spend: { target: aim } }) {
  if (!aim) return note("None is set: the policy maximises the reward.");
  const figure = (value, unit = "") => (value === null ? "–" : `${value.toFixed(2)}${unit}`);
  const rows = [
    ["Cost per user, over the holdout's", figure(aim.spend_target, "×"), figure(aim.spend, "×")],
    ["Revenue over cost, at least", figure(aim.min_roas), figure(aim.roas)],
    ["Least return asked of extra spend", "", figure(aim.multiplier)],
  ];
  const state = aim.reason ? `${STEERING[aim.state]}, as ${aim.reason}` : STEERING[aim.state];
  return [table(["As events arrive", "Target", "Actual"], rows), note(`${state}.`)];
}

function states(view) {
  const rows = view.states.map(({ name, response, share }) => {
    const remark = response ? `if shown: ${percent(response[1])} only click, ${percent(response[2])} buy` : "";
    return [name, remark, share];
  });
  return bars(rows, "teal", "No beliefs yet: they need a model.");
}

function deltas(view) {
  const meaning = (delta) => (delta > 1 ? "boost" : delta < 1 ? "restrain" : "leave alone");
  const rows = view.deltas.map(([delta, share]) => [`δ = ${delta}`, meaning(delta), share]);
  const shadow = view.report.mode === "shadow" ? note("In shadow: chosen, while δ = 1 is served.") : "";
  return [bars(rows, "blue", "No treated user has an action yet."), shadow];
}

function models({ versions, model, model_is_from_file: fromFile }) {
  if (fromFile) {
    const policy = `${model.has_policy ? "a" : "no"} policy`;
    return note(`The workers serve version ${model.version} from a file (--model). It has ${policy}. Published models are not served.`);
  }
  const live = versions.at(-1);
  if (!live) return note("No model is published yet.");
  const series = [["likelihood", "model", "blue"], ["one_state", "with no hidden state", "faint"]];
  const axes = { x: "version", label: (v) => `version ${v}`, fromZero: false, empty: "No likelihood is recorded." };
  return [chart(versions, series, axes), note(`Version ${live.version} has ${live.has_policy ? "a" : "no"} policy.`)];
}

function scenarios(view) {
  const rows = view.scenarios.map(([scenario, arm, m]) => [
    scenario === "(none)" ? "(after no ad)" : wrapped(scenario), arm === "waiting" ? "outside the ramp" : arm,
    ...[m.clicks, m.purchases, m.cost, m.click_credited, m.view_credited, m.revenue - m.click_credited - m.view_credited].map((value) => number(value))]);
  return table(["Scenario", "Arm", "Clicks", "Purchases", "Cost", "Credited to clicks", "Credited to views", "Not credited"], rows, "No click or purchase since then.");
}

const PANELS = {
  answer, tiles, forecast, lift, spend, target, states, deltas, models, scenarios,
  updated: ({ report }) => `${moment(report.ts)} UTC`,
  started: (view) => `since ${moment(view.since_ms)} UTC`,
  findings: (view) => view.findings.map(({ level, text }) => html("li", level, ...sentence(text))),
  rates: (view) => chart(view.rates,
    [["events", "events", "blue"], ["actions", "actions", "teal dashed"], ["rewards", "rewards", "orange"], ["refused", "refused", "bad"]],
    { empty: NO_REPORTS }),
  money: (view) => chart(view.money, [["revenue", "revenue", "blue"], ["cost", "cost", "orange"]],
    { empty: "No click or purchase in the last five minutes." }),
  lag: (view) => chart(view.rates, [["lag", "all inputs", "blue"]], { empty: NO_REPORTS }),
  partitions: ({ report }) => table(["Partition", "State", "Lag", "Complete up to (UTC)", "Slowest input", "Open journeys"],
    report.partitions.map((p) => [p.partition, state(p.state), number(p.lag), moment(p.watermark), p.held_by && wrapped(p.held_by), number(p.keys)]),
    NO_REPORTS),
  processes: ({ report }) => table(["Name", "Role", "State", "Model"],
    report.processes.map((p) => [wrapped(p.name), p.role, state(p.state), p.model]), "No process reports."),
};

function showHealth(words, colour, stale) {
  const badge = document.getElementById("health");
  if (badge.textContent !== words) badge.textContent = words;
  badge.className = `badge ${colour}`;
  document.body.classList.toggle("stale", stale);
}

let shown = null;
let changedAt = performance.now();

// A panel in which text is selected waits, so that the text can be copied.
function fill(id, content) {
  const [panel, selection] = [document.getElementById(id), getSelection()];
  if (selection.isCollapsed || !selection.containsNode(panel, true)) panel.replaceChildren(...[content].flat());
}

function show(view) {
  const outage = view.findings.some(({ kind }) => kind === "kafka_silent");
  document.body.classList.toggle("loading", view.loading && !outage);
  if (view.loading && !outage) return showHealth("Loading the figures from Kafka", "faint", false);
  if (outage || view.report.ts !== shown?.report.ts) {
    for (const [id, panel] of Object.entries(PANELS)) fill(id, panel(view));
    [shown, changedAt] = [view, performance.now()];
  }
  if (outage) showHealth("Kafka does not answer", "bad", true);
  else if (performance.now() - changedAt > STALE_MS) showHealth(`No news since ${clock(view.report.ts)} UTC`, "bad", true);
  else if (view.findings.some(({ level }) => level === "problem")) showHealth("Unhealthy", "bad", false);
  else showHealth("Healthy", "good", false);
}

async function refresh() {
  let view = null;
  try {
    view = await (await fetch("view.json", { signal: AbortSignal.timeout(STALE_MS) })).json();
  } catch {
    showHealth("The dashboard does not answer", "bad", true);
  }
  setTimeout(refresh, REFRESH_MS);
  if (view) show(view);
}

refresh();

// The patient page's what-if form. Suppositions add up until they are cleared, and follow the live findings.

import { range } from "./bedside.js";
import { banner, byId, h, note, offer, percent, plainUnit, show, words } from "./dom.js";
import { call } from "./live.js";

/** Returns a function that asks again, for a horizon. */
export function startWhatIf(path, { variables }) {
  const select = byId("variable"), form = byId("what-if");
  let supposed = {}, horizon, turn = 0;

  function offerValue() {
    const { unit, choices } = variables[select.value];
    const field = choices.length ? h("select", { name: "value" }, choices.map((one) => h("option", null, one))) : h("input", { name: "value", type: "number", step: "any", required: true });
    byId("value").replaceChildren(h("label", null, plainUnit(unit) ? `Value in ${plainUnit(unit)} ` : "Value ", field));
  }

  async function answer(asked = horizon, blocked = false) {
    const own = ++turn, entries = Object.entries(supposed);
    horizon = asked;
    if (blocked || !entries.length) return show("supposed", note(blocked ? "There is no risk to reason from." : "Nothing that you try here is stored."));
    const part = (treatment) => Object.fromEntries(entries.filter(([name]) => variables[name].treatment === treatment));
    let content;
    try {
      const { what_if: found } = await call(`${path}/what-if`, {}, { ...horizon, findings: part(false), do: part(true) });
      content = !found ? note("There is no risk to reason from.") : [
        h("p", null, `With ${entries.map(([name, value]) => `${words(name)} ${value}`).join(", ")}:`),
        found.unsupported?.length ? banner("⚠ ", found.unsupported[0]) : h("p", null, `${percent(found.before)} → `, h("span", { class: "figure" }, percent(found.probability)), h("small", null, ` ${range(found.interval)}`)),
        note(found.assumption),
      ];
    } catch (error) {
      content = banner(error.status ? error.message : "No answer came.");
    }
    if (own === turn) show("supposed", content);
  }

  form.hidden = !Object.keys(variables).length;
  offer(select, Object.keys(variables).sort().map((name) => [name, words(name)]));
  if (!form.hidden) offerValue();
  select.addEventListener("change", offerValue);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const { value, type } = form.elements.value;
    supposed[select.value] = type === "number" ? +value : value;
    answer();
  });
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    supposed = {};
    answer();
  });
  return answer;
}

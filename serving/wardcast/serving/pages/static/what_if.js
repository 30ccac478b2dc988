// The patient page's what-if form. Suppositions add up until they are cleared, and follow the live findings.

import { range } from "./bedside.js";
import { banner, byId, h, note, offer, percent, plainUnit, show, words } from "./dom.js";
import { call } from "./live.js";

/** Returns the elements of an answer. An arrow would make a treatment look like a cause, so only a causal model's gets one. */
function described(whatIf, suppositions, setsTreatment) {
  const supposed = suppositions.map(([name, value]) => `${words(name)} ${value}`).join(", ");
  const risk = [h("span", { class: "figure" }, percent(whatIf.probability)), h("small", null, ` ${range(whatIf.interval)}`)];
  if (whatIf.unsupported?.length) return [h("p", null, `With ${supposed}:`), banner("⚠ ", whatIf.unsupported[0])];
  if (setsTreatment && !whatIf.causal) {
    return [
      banner(whatIf.assumption),
      h("p", null, `Among similar patients with ${supposed}: `, risk),
      h("p", null, `Among those recorded as this patient is: ${percent(whatIf.before)}`),
    ];
  }
  return [h("p", null, `With ${supposed}:`), h("p", null, `${percent(whatIf.before)} → `, risk), note(whatIf.assumption)];
}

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
      content = found ? described(found, entries, Object.keys(part(true)).length > 0) : note("There is no risk to reason from.");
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
